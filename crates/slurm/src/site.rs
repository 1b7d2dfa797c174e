//! What the site gave a job, and the rules that its next request must keep to.

use std::collections::HashSet;

use steptally_core::record::{Counting, MemoryRequest, MemoryUnit, PartitionRules, Site};
use steptally_core::units::MIB;

use crate::conf::{Entry, SlurmConf};
use crate::enforcement::{Enforcement, Gatherer};
use crate::environment::Environment;
use crate::host_list::expand;
use crate::release::{RELEASES, YearAndMonth};
use crate::request::time_limit_seconds;

/// All but the partition's rules and the margins. `counts_cache` is asked only where Slurm kills on
/// a cgroup's figure, and says whether that includes the file cache.
pub fn find(
    conf: &SlurmConf,
    environment: &impl Environment,
    job_id: u64,
    counts_cache: impl FnOnce() -> bool,
) -> Site {
    let suffix = environment.suffix(job_id);
    let number = |name: &str| environment.number::<u64>(&format!("SLURM_{name}{suffix}"));
    let memory = |(per, name)| {
        Some(MemoryRequest {
            per,
            bytes: number(name)?.checked_mul(MIB)?,
        })
    };
    let forms = [
        (MemoryUnit::Gpu, "MEM_PER_GPU"),
        (MemoryUnit::Cpu, "MEM_PER_CPU"),
        (MemoryUnit::Node, "MEM_PER_NODE"),
    ];
    let moment = |name| environment.number::<u64>(name);
    let time = moment("SLURM_JOB_END_TIME").zip(moment("SLURM_JOB_START_TIME"));
    let partition = environment.label(&format!("SLURM_JOB_PARTITION{suffix}"));
    let cgroup = conf.cgroup_conf();
    let enforcement = Enforcement::in_partition(conf, &cgroup, partition.as_deref());
    let allowed_ram_percent = (cgroup.percent("allowedramspace"))
        .filter(|it| enforcement.by_kernel && cgroup.is_on("constrainramspace") && *it != 100.0);
    Site {
        memory: forms.into_iter().find_map(memory),
        // A job with no limit is given a year.
        time_seconds: time
            .and_then(|(end, start)| end.checked_sub(start))
            .filter(|it| *it < 365 * 86400),
        qos: environment.label("SLURM_JOB_QOS"),
        gpus: environment.number("SLURM_GPUS_ON_NODE"),
        allowed_ram_percent,
        kills_on: enforcement
            .gatherer
            // Under our gather role only slurmd's check is left, and before 26.05 that cancels a wrong id.
            .filter(|it| *it != Gatherer::Steptally || conf.release >= Some((26, 5)))
            .map(|it| kills_on(it, counts_cache)),
        ..Site::default()
    }
}

/// The release that runs a job, where its environment tells: old ones put their protocol's version
/// there, as in `name:host:port:9216:101`.
pub fn old_release(environment: &impl Environment) -> Option<YearAndMonth> {
    const PROTOCOL_OF_OLDEST: usize = 36;
    let cluster = environment.label("SLURM_WORKING_CLUSTER")?;
    let protocol = cluster.rsplit(':').nth(1)?.parse::<usize>().ok()? >> 8;
    Some(RELEASES.get(protocol.checked_sub(PROTOCOL_OF_OLDEST)?)?.0)
}

fn kills_on(gatherer: Gatherer, counts_cache: impl FnOnce() -> bool) -> Counting {
    match gatherer {
        Gatherer::Rss => Counting::Rss,
        Gatherer::Pss => Counting::Pss,
        Gatherer::Cgroup { may_count_cache } if may_count_cache && counts_cache() => {
            Counting::CgroupWithCache
        }
        Gatherer::Cgroup { .. } => Counting::Cgroup,
        Gatherer::Steptally => Counting::InUse,
    }
}

/// The rules of a partition that has `node`. This reads all of the site's node lists.
pub fn partition_rules(conf: &SlurmConf, name: &str, node: &str) -> PartitionRules {
    let partition = conf.partitions().find(|it| it.name == name);
    let own = |key| partition.as_ref().and_then(|it| it.get(key));
    let bytes = |text: Option<&str>| {
        text?
            .parse::<u64>()
            .ok()?
            .checked_mul(MIB)
            .filter(|it| *it > 0)
    };
    let has_own_cap = bytes(own("maxmempercpu").or(own("maxmempernode"))).is_some();
    let cap = |key| bytes(if has_own_cap { own(key) } else { conf.get(key) });

    // Where the list names a node set, any node may be in the partition.
    let members = own("nodes")
        .and_then(expand)
        .map(HashSet::<String>::from_iter);
    let members = members
        .filter(|it| it.contains(node) && !conf.node_sets().any(|set| it.contains(&set.name)));
    let (mut largest_bytes, mut threads) = (None, None);
    for entry in conf.nodes() {
        let hosts = expand(&entry.name).unwrap_or_default();
        if members
            .as_ref()
            .is_none_or(|members| hosts.iter().any(|it| members.contains(it)))
        {
            let reserved_bytes = bytes(entry.get("memspeclimit")).unwrap_or(0);
            largest_bytes = largest_bytes
                .max(bytes(entry.get("realmemory")).and_then(|it| it.checked_sub(reserved_bytes)));
        }
        if hosts.iter().any(|it| it == node) {
            threads = cpus_per_core(&entry);
        }
    }
    let selection = own("selecttypeparameters").or(conf.get("selecttypeparameters"));
    let by_cpu = selection.is_some_and(|it| it.to_ascii_lowercase().contains("cr_cpu"));
    let is_exclusive = |key| own(key).is_some_and(|it| it.eq_ignore_ascii_case("exclusive"));
    PartitionRules {
        max_time_seconds: own("maxtime").and_then(time_limit_seconds),
        max_node_bytes: largest_bytes.into_iter().chain(cap("maxmempernode")).min(),
        max_bytes_per_cpu: cap("maxmempercpu"),
        cpus_per_core: threads.filter(|it| *it > 1 && !by_cpu),
        gives_whole_nodes: is_exclusive("oversubscribe")
            || is_exclusive("shared")
            || own("exclusive").is_some_and(|it| it.eq_ignore_ascii_case("node"))
            || conf.uses("selecttype", "linear"),
    }
}

/// A node whose `CPUs` is its number of cores has one CPU for each, however many threads.
fn cpus_per_core(node: &Entry) -> Option<u32> {
    let count = |key| node.get(key)?.parse::<u32>().ok();
    let sockets = count("sockets").or(count("socketsperboard")).unwrap_or(1);
    let cores = sockets.saturating_mul(count("corespersocket").unwrap_or(1));
    count("threadspercore").filter(|_| count("cpus") != Some(cores))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(slurm: &str, cgroup: &str) -> (SlurmConf, Site) {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("slurm.conf"), slurm).unwrap();
        std::fs::write(folder.path().join("cgroup.conf"), cgroup).unwrap();
        let conf = SlurmConf::read(&folder.path().join("slurm.conf")).unwrap();
        let site = find(&conf, &[("SLURM_MEM_PER_CPU", "500")].as_slice(), 1, || {
            true
        });
        (conf, site)
    }

    #[test]
    fn a_partition_has_its_own_nodes_defaults_and_caps() {
        let text = "SelectTypeParameters=CR_Core_Memory\r\nMaxMemPerCPU=4000\r\n\
            NodeName=DEFAULT Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=1000\r\n\
            nodename=n[01-10] MemSpecLimit=100\r\nNodeName=big CPUs=16 realmemory=9000\r\n\
            NodeSet=fat Nodes=big\r\nPartitionName=DEFAULT MaxTime=90\r\nPartitionName=short Nodes=n[01-05]\r\n\
            PartitionName=whole Nodes=n01,fat OverSubscribe=Exclusive MaxTime=2-00:00:00\r\n\
            PartitionName=capped Nodes=ALL MaxMemPerNode=5000 MaxTime=INFINITE";
        let (conf, _) = site(text, "");
        let short = PartitionRules {
            max_time_seconds: Some(5400),
            max_node_bytes: Some(900 * MIB),
            max_bytes_per_cpu: Some(4000 * MIB),
            cpus_per_core: Some(2),
            gives_whole_nodes: false,
        };
        assert_eq!(partition_rules(&conf, "short", "n02"), short);
        let whole = PartitionRules {
            max_time_seconds: Some(2 * 86400),
            max_node_bytes: Some(9000 * MIB),
            gives_whole_nodes: true,
            ..short
        };
        assert_eq!(partition_rules(&conf, "whole", "n01"), whole);
        let capped = PartitionRules {
            max_node_bytes: Some(5000 * MIB),
            ..PartitionRules::default()
        };
        assert_eq!(partition_rules(&conf, "capped", "big"), capped);
    }

    #[test]
    fn an_old_release_shows_in_the_environment() {
        let release = |text| old_release(&[("SLURM_WORKING_CLUSTER", text)].as_slice());
        assert_eq!(release("hive:10.0.0.1:6817:9216:109"), Some((20, 11)));
        assert_eq!(release("hive:ctl:6817:9984:109"), Some((23, 2)));
        assert_eq!(release("hive"), None);
    }

    #[test]
    fn allowed_ram_space_counts_only_where_the_kernel_enforces_it() {
        let percent = |slurm, cgroup| site(slurm, cgroup).1.allowed_ram_percent;
        let constrained = "ConstrainRAMSpace=yes\nAllowedRAMSpace=80";
        assert_eq!(percent("TaskPlugin=task/cgroup", constrained), Some(80.0));
        assert_eq!(percent("TaskPlugin=task/affinity", constrained), None);
        assert_eq!(
            percent("TaskPlugin=task/cgroup", "AllowedRAMSpace=80"),
            None
        );
    }

    #[test]
    fn over_memory_kill_counts_as_the_gatherer_does() {
        for (gatherer, parameters, counting) in [
            ("linux", "OverMemoryKill", Some(Counting::Rss)),
            ("linux", "UsePss,OverMemoryKill", Some(Counting::Pss)),
            ("cgroup", "OverMemoryKill", Some(Counting::CgroupWithCache)),
            (
                "cgroup",
                "OverMemoryKill,no_file_cache",
                Some(Counting::Cgroup),
            ),
            ("linux", "UsePss", None),
        ] {
            let text = format!("JobAcctGatherType={gatherer}\nJobAcctGatherParams={parameters}");
            assert_eq!(site(&text, "").1.kills_on, counting, "{text}");
        }
    }
}
