//! Settings that Slurm's parser takes, and on which a daemon then refuses to start.

use std::collections::HashSet;

use steptally_slurm::enforcement::is_confined;

use super::ask::Opinion;
use super::check_result::{CheckResult, listed};
use super::remedy::Remedy;
use super::site::Site;

const CHECK: &str = "startup";

pub fn check(site: &Site) -> Vec<CheckResult> {
    // A misspelt value would be named twice.
    let is_parsed = !matches!(site.opinions.slurm_conf, Opinion::Refuses(_));
    let mut findings = Vec::from_iter(selection(site).filter(|_| is_parsed));
    findings.extend(cgroup_plugin(site));
    if !site.has_no_files && site.slurm.unread.is_empty() {
        findings.extend(nodes_and_partitions(site));
    }
    if site.slurm.wants_over_memory_kill() && is_confined(&site.slurm, &site.cgroup) {
        findings.push(CheckResult::fault(
            "two_enforcers",
            "both OverMemoryKill and task/cgroup are set to limit memory, and slurmd refuses to start so",
            Remedy::enforce_by_kernel(site),
        ));
    }
    findings
}

fn selection(site: &Site) -> Option<CheckResult> {
    let slurm = &site.slurm;
    let has_unit = slurm.items("selecttypeparameters").any(Remedy::is_unit);
    let has_default = slurm.get("selecttypeparameters").is_none() && !site.is_before((21, 8));
    let why = match slurm.shares_nodes(slurm.release)? {
        true if !has_unit && !has_default => {
            "select/cons_tres and cons_res need CR_CPU, CR_Core or CR_Socket in SelectTypeParameters"
        }
        false
            if has_unit
                && slurm
                    .get("selecttype")
                    .is_none_or(|it| it.ends_with("linear")) =>
        {
            "select/linear, which is the default before 23.11, takes no CR_CPU, CR_Core or CR_Socket"
        }
        _ => return None,
    };
    let message = format!("slurmctld refuses to start: {why}");
    Some(CheckResult::fault(
        CHECK,
        message,
        Remedy::share_nodes(site),
    ))
}

fn cgroup_plugin(site: &Site) -> Option<CheckResult> {
    let name = site.cgroup.get("cgroupplugin")?;
    let users = ["taskplugin", "proctracktype", "jobacctgathertype"];
    let is_needed = site.slurm.get("proctracktype").is_none()
        || users.iter().any(|it| site.slurm.uses(it, "cgroup"));
    let why = match name {
        "autodetect" | "cgroup/v1" => return None,
        "cgroup/v2" if !site.is_before((22, 5)) => return None,
        "disabled" if !site.is_before((24, 5)) && !is_needed => return None,
        "disabled" if !site.is_before((24, 5)) => {
            "Slurm's cgroup plugins cannot work, and slurm.conf uses one"
        }
        _ => "slurmd refuses to start, as this release has no such plugin",
    };
    let message = format!("with CgroupPlugin={name}, {why}");
    Some(CheckResult::fault(
        CHECK,
        message,
        Remedy::allow_cgroups(site),
    ))
}

fn nodes_and_partitions(site: &Site) -> Vec<CheckResult> {
    let mut findings = Vec::new();
    let mut refuse = |why: String, fix: &str| {
        findings.push(CheckResult::fault(
            CHECK,
            format!("slurmctld refuses to start: {why}"),
            fix,
        ));
    };
    let Some(lists) = site
        .slurm
        .nodes()
        .map(|it| it.hosts())
        .collect::<Option<Vec<_>>>()
    else {
        refuse(
            "a NodeName is no list of nodes".into(),
            "write it as in NodeName=node[01-16,20]",
        );
        return findings;
    };
    let mut names = HashSet::new();
    let repeated: Vec<_> = (lists.into_iter().flatten())
        .filter(|it| !names.insert(it.clone()))
        .collect();
    if !repeated.is_empty() {
        refuse(
            format!("more than one NodeName line has {}", listed(&repeated)),
            "keep one line for each node",
        );
    }
    if names.is_empty() && site.is_before((22, 5)) {
        refuse(
            "there is no NodeName line".into(),
            "add the line that `slurmd -C` prints on each node",
        );
    }
    names.extend(site.slurm.node_sets().map(|it| it.name));
    let mut partitions = HashSet::new();
    for partition in site.slurm.partitions() {
        let name = &partition.name;
        if !partitions.insert(name.clone()) {
            refuse(
                format!("partition {name} is defined twice"),
                "keep one line for each partition",
            );
        }
        let mut unknown = (partition.members())
            .unwrap_or_else(|| Vec::from_iter(partition.get("nodes").map(String::from)));
        unknown.retain(|it| !names.contains(it) && !it.eq_ignore_ascii_case("all"));
        if !unknown.is_empty() {
            refuse(
                format!(
                    "partition {name} lists {}, which no NodeName line has",
                    listed(&unknown)
                ),
                "correct the partition's Nodes, or add the nodes",
            );
        }
    }
    if partitions.is_empty() && site.is_before((23, 2)) {
        refuse(
            "there is no PartitionName line".into(),
            "add one such as PartitionName=main Nodes=ALL Default=YES",
        );
    }
    findings
}
