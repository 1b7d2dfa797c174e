//! Fixes, worked out from the site's settings. Each names only what has to change, and all of it:
//! making memory consumable, say, is of no use while nodes have no `RealMemory`.

use std::path::Path;

use steptally_slurm::conf::{Entry, counts_memory, number};
use steptally_slurm::enforcement::constrains_memory;

use super::check_result::listed;
use super::default_memory::{
    PER_CPU, PER_NODE, Source, flaw, flaw_of, of_cluster, of_partition, usable_mib,
};
use super::site::Site;

const SLURM_CONF: &str = "slurm.conf";
const CGROUP_CONF: &str = "cgroup.conf";

#[derive(Debug, Default)]
pub struct Remedy {
    /// Each is a file and a `Key=value`.
    settings: Vec<(&'static str, String)>,
    steps: Vec<String>,
    /// Whether it changes a file that the daemons read only when they start.
    needs_restart: bool,
}

impl Remedy {
    pub fn enforce_by_kernel(site: &Site) -> Self {
        let mut remedy = Self::default();
        if !site.slurm.uses("taskplugin", "cgroup") {
            remedy = Self::task_plugins(site, Some("task/cgroup"));
        }
        if !site.cgroup.is_on("constrainramspace") {
            remedy.set(CGROUP_CONF, "ConstrainRAMSpace=yes".into());
        }
        if site.cgroup.uses("cgroupplugin", "disabled") {
            remedy.step("remove CgroupPlugin from cgroup.conf".into());
        }
        remedy
            .and(Self::drop_over_memory_kill(site))
            .and(Self::make_consumable(site))
    }

    /// `place` is that of the plugin's line.
    pub fn enforce_by_steptally(site: &Site, place: &str) -> Self {
        let remedy = Self::drop_over_memory_kill(site).and(Self::make_consumable(site));
        remedy.then(format!("set enforce=kill on {place}"))
    }

    /// Adds a step that needs no restart.
    pub fn then(mut self, step: String) -> Self {
        self.steps.push(step);
        self
    }

    pub fn set_in_cgroup_conf(setting: &str) -> Self {
        let mut remedy = Self::default();
        remedy.set(CGROUP_CONF, setting.into());
        remedy
    }

    pub fn drop_from_cgroup_conf(name: &str) -> Self {
        let mut remedy = Self::default();
        remedy.step(format!("remove {name} from {CGROUP_CONF}"));
        remedy
    }

    pub fn drop_over_memory_kill(site: &Site) -> Self {
        let mut remedy = Self::default();
        if site.slurm.wants_over_memory_kill() {
            remedy.step("remove OverMemoryKill from JobAcctGatherParams".into());
        }
        remedy
    }

    /// It is empty if memory is consumable everywhere, and slurmd knows it.
    pub fn make_consumable(site: &Site) -> Self {
        let slurm = &site.slurm;
        let mut remedy = Self::default();
        if slurm.is_memory_consumable(slurm.release) != Some(true)
            || slurm.slurmd_lacks_default_selection()
        {
            let has_unit = slurm.items("selecttypeparameters").any(Self::is_unit);
            remedy = match slurm.uses("selecttype", "linear") && !has_unit {
                true => {
                    Self::selection(site, "CR_Memory").and(Self::with_memory_counted(site, false))
                }
                false => Self::share_nodes(site),
            };
        }
        for partition in slurm.partitions() {
            if slurm
                .own_selection(&partition)
                .is_some_and(|it| !counts_memory(it))
            {
                remedy.drop_from_partition(&partition, "SelectTypeParameters", |it| {
                    !counts_memory(it)
                });
                remedy = remedy.and(Self::with_memory_counted(site, true));
            }
        }
        remedy
    }

    /// Has Slurm share nodes by the unit that the site has chosen, and by memory.
    pub fn share_nodes(site: &Site) -> Self {
        let slurm = &site.slurm;
        let mut remedy = Self::default();
        if slurm.shares_nodes(slurm.release) != Some(true) {
            remedy.set(SLURM_CONF, "SelectType=select/cons_tres".into());
        }
        let unit = slurm
            .items("selecttypeparameters")
            .find(|it| Self::is_unit(it));
        let unit = match unit.unwrap_or("CR_Core") {
            unit if counts_memory(unit) => unit.to_owned(),
            unit => format!("{unit}_Memory"),
        };
        remedy
            .and(Self::selection(site, &unit))
            .and(Self::with_memory_counted(site, true))
    }

    /// Whether an item of `SelectTypeParameters` says in what pieces a node's CPUs are given out.
    pub fn is_unit(item: &str) -> bool {
        let item = item.to_ascii_lowercase();
        matches!(
            item.trim_end_matches("_memory"),
            "cr_cpu" | "cr_core" | "cr_socket"
        )
    }

    /// Puts `unit` in `SelectTypeParameters`, and keeps the flags there.
    fn selection(site: &Site, unit: &str) -> Self {
        let is_flag = |it: &&str| !Self::is_unit(it) && !counts_memory(it) && *it != "NONE";
        let flags = site.slurm.items("selecttypeparameters").filter(is_flag);
        let value = Vec::from_iter([unit].into_iter().chain(flags)).join(",");
        let mut remedy = Self::default();
        if !site.slurm.lists("selecttypeparameters", unit) {
            remedy.set(SLURM_CONF, format!("SelectTypeParameters={value}"));
        }
        remedy
    }

    /// What else must change once Slurm counts memory.
    fn with_memory_counted(site: &Site, shares_nodes: bool) -> Self {
        let mut remedy = Self::give_real_memory(site);
        if shares_nodes
            && site
                .partitions()
                .iter()
                .any(|it| flaw(site, it.as_ref()).is_some())
        {
            remedy = remedy.and(Self::give_default_memory(site));
        }
        // It has had no limit to act on, and would start to kill.
        if !site.anywhere(|it| it.gives_limit) {
            remedy = remedy.and(Self::drop_over_memory_kill(site));
        }
        remedy
    }

    pub fn give_real_memory(site: &Site) -> Self {
        let mut remedy = Self::default();
        let nodes = nodes_without_memory(site);
        if !nodes.is_empty() {
            remedy.step(format!(
                "add RealMemory to the NodeName line of {}, as `slurmd -C` prints it there",
                listed(&nodes)
            ));
        }
        remedy
    }

    pub fn give_default_memory(site: &Site) -> Self {
        let mut remedy = Self::default();
        let mut flawed = site.partitions();
        flawed.retain(|it| flaw(site, it.as_ref()).is_some());
        for partition in flawed
            .iter()
            .flatten()
            .filter(|it| of_partition(site, Some(it)).is_some())
        {
            for setting in [PER_NODE, PER_CPU] {
                remedy.drop_from_partition(partition, setting, |value| {
                    let mib = number(value).unwrap_or(0);
                    flaw_of(site, Some(partition), Some(Source { setting, mib })).is_some()
                });
            }
        }
        let serves = |default| {
            flawed
                .iter()
                .all(|it| flaw_of(site, it.as_ref(), default).is_none())
        };
        if serves(of_cluster(site)) {
            return remedy;
        }
        let per_cpu = positive(site.slurm.get("defmempercpu")).map(|mib| Source {
            setting: PER_CPU,
            mib,
        });
        if !serves(per_cpu) {
            remedy = remedy.and(Self::share_memory_by_cpus(site));
        }
        // Even as 0, it makes Slurm ignore DefMemPerCPU.
        if site.slurm.get("defmempernode").is_some() && !site.has_no_files {
            remedy.step("remove DefMemPerNode from slurm.conf".into());
        }
        remedy
    }

    fn share_memory_by_cpus(site: &Site) -> Self {
        let slurm = &site.slurm;
        let mut remedy = Self::default();
        let shares: Option<Vec<_>> = slurm.nodes().map(|it| mib_per_cpu(&it)).collect();
        let least = shares.and_then(|it| it.into_iter().min());
        let caps = slurm
            .partitions()
            .filter_map(|it| positive(it.get("maxmempercpu")));
        let cap = caps.chain(positive(slurm.get("maxmempercpu"))).min();
        match least {
            Some(mib) => remedy.set(
                SLURM_CONF,
                format!("DefMemPerCPU={}", mib.min(cap.unwrap_or(mib))),
            ),
            None => remedy.step(
                "set DefMemPerCPU in slurm.conf to a node's RealMemory divided by its CPUs".into(),
            ),
        }
        remedy
    }

    pub fn track_by_cgroup(site: &Site) -> Self {
        let mut remedy = Self::default();
        remedy.set(SLURM_CONF, "ProctrackType=proctrack/cgroup".into());
        match site.cgroup.uses("cgroupplugin", "disabled") {
            true => remedy.and(Self::allow_cgroups(site)),
            false => remedy,
        }
    }

    pub fn allow_cgroups(site: &Site) -> Self {
        let remedy = Self::drop_from_cgroup_conf("CgroupPlugin");
        // task/cgroup would then limit memory, which slurmd does not allow beside OverMemoryKill.
        let would_confine =
            site.slurm.uses("taskplugin", "cgroup") && constrains_memory(&site.cgroup);
        match would_confine && site.slurm.wants_over_memory_kill() {
            true => Self::enforce_by_kernel(site).and(remedy),
            false => remedy,
        }
    }

    /// The site's task plugins and one more, with ours last.
    pub fn task_plugins(site: &Site, added: Option<&str>) -> Self {
        let kept = site
            .slurm
            .items("taskplugin")
            .filter(|it| !it.ends_with("none"));
        let mut plugins: Vec<_> = kept.chain(added).collect();
        plugins.sort_by_key(|it| it.ends_with("steptally"));
        let mut remedy = Self::default();
        remedy.set(SLURM_CONF, format!("TaskPlugin={}", plugins.join(",")));
        remedy
    }

    /// The site's folders of plugins, with Slurm's own and one more.
    pub fn list_plugin_folders(site: &Site, added: Option<&Path>) -> Self {
        let mut folders = site.plugin_folders();
        let has_stock = folders
            .iter()
            .any(|it| it.join("select_linear.so").exists());
        let stock = site.installed.plugin_folder();
        if !has_stock {
            folders.insert(0, stock.unwrap_or("SLURMS_OWN".as_ref()));
        }
        folders.extend(added);
        let list: Vec<_> = folders.iter().map(|it| it.to_string_lossy()).collect();
        let mut remedy = Self::default();
        remedy.set(SLURM_CONF, format!("PluginDir={}", list.join(":")));
        if !has_stock && stock.is_none() {
            remedy.step("SLURMS_OWN is the folder that has select_linear.so".into());
        }
        remedy
    }

    /// Removes a setting from each line that would give the partition a bad value.
    fn drop_from_partition(
        &mut self,
        partition: &Entry,
        setting: &str,
        is_bad: impl Fn(&str) -> bool,
    ) {
        let values = partition.values(&setting.to_ascii_lowercase());
        for (line, _) in values.take_while(|it| is_bad(it.1)) {
            self.step(format!("remove {setting} from PartitionName={line}"));
        }
    }

    fn set(&mut self, file: &'static str, setting: String) {
        self.needs_restart = true;
        if !self.settings.iter().any(|it| it.1 == setting) {
            self.settings.push((file, setting));
        }
    }

    fn step(&mut self, step: String) {
        self.needs_restart = true;
        if !self.steps.contains(&step) {
            self.steps.push(step);
        }
    }

    fn and(mut self, other: Self) -> Self {
        other
            .settings
            .into_iter()
            .for_each(|(file, it)| self.set(file, it));
        other.steps.into_iter().for_each(|it| self.step(it));
        self
    }
}

impl From<Remedy> for String {
    fn from(remedy: Remedy) -> Self {
        let in_file = |file: &str| {
            let settings = remedy.settings.iter().filter(|it| it.0 == file);
            let settings: Vec<_> = settings.map(|it| it.1.as_str()).collect();
            (!settings.is_empty()).then(|| format!("set {} in {file}", settings.join(" and ")))
        };
        let settings = [SLURM_CONF, CGROUP_CONF].map(in_file).into_iter().flatten();
        let changes = Vec::from_iter(settings.chain(remedy.steps)).join("; ");
        match remedy.needs_restart {
            true => changes + ". Then restart slurmctld and each slurmd",
            false => changes,
        }
    }
}

/// The `NodeName` of each line that leaves `RealMemory` at its default of 1 MiB.
pub fn nodes_without_memory(site: &Site) -> Vec<String> {
    let lacks = |it: &Entry| {
        it.get("realmemory")
            .is_none_or(|it| matches!(it, "0" | "1"))
    };
    site.slurm.nodes().filter(lacks).map(|it| it.name).collect()
}

fn positive(text: Option<&str>) -> Option<u64> {
    number(text?).filter(|it| *it > 0)
}

fn mib_per_cpu(node: &Entry) -> Option<u64> {
    let number = |key| positive(node.get(key));
    let parts = [
        "boards",
        "socketsperboard",
        "sockets",
        "corespersocket",
        "threadspercore",
    ];
    let threads = parts
        .into_iter()
        .filter_map(number)
        .fold(1, u64::saturating_mul);
    let mib = usable_mib(node)?;
    Some(mib / number("cpus").or(number("procs")).unwrap_or(threads)).filter(|it| *it > 1)
}
