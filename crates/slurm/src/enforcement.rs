//! What Slurm itself does about a job that passes its memory limit. Records and `doctor` both take
//! their answer from here.

use steptally_core::record::Enforcer;

use crate::conf::{Entry, SlurmConf, counts_memory};

/// Whose figure OverMemoryKill acts on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gatherer {
    Rss,
    Pss,
    Cgroup {
        may_count_cache: bool,
    },
    /// Our gather role. It lifts each step's own check.
    Steptally,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Enforcement {
    /// Whether Slurm tells the node what memory a job may use. Without that, nothing of Slurm's acts.
    pub gives_limit: bool,
    /// Whether task/cgroup has the kernel hold the job to that limit.
    pub by_kernel: bool,
    /// `None` where OverMemoryKill is off, or has no figure or no limit to act on.
    pub gatherer: Option<Gatherer>,
    /// Whether OverMemoryKill kills at each of a step's polls. Without that only slurmd's check of
    /// whole jobs is left, which runs when slurmctld pings the node, and misses many jobs.
    pub kills_at_polls: bool,
}

impl Enforcement {
    /// For a job in `partition`, or in one with no settings of its own. Where the release is not
    /// known, a recent one is assumed.
    pub fn of(slurm: &SlurmConf, cgroup: &SlurmConf, partition: Option<&Entry>) -> Self {
        let release = slurm.release;
        let is_consumable = slurm.is_memory_consumable(release) != Some(false);
        let own = partition.and_then(|it| slurm.own_selection(it));
        // 20.11 passes the request on as it is. Later releases pass on what they allocated.
        let gives_limit =
            own.map_or(is_consumable, counts_memory) || release.is_some_and(|it| it < (21, 8));
        // From 23.02 task/cgroup goes by the cluster's setting, whatever the partition's.
        let sets_limit = release.is_some_and(|it| it < (23, 2))
            || is_consumable && !slurm.slurmd_lacks_default_selection();
        let gatherer = gatherer(slurm).filter(|_| gives_limit && slurm.wants_over_memory_kill());
        let is_stock = gatherer.is_some_and(|it| it != Gatherer::Steptally);
        Self {
            gives_limit,
            by_kernel: gives_limit && sets_limit && is_confined(slurm, cgroup),
            gatherer,
            kills_at_polls: is_stock && polls(slurm),
        }
    }

    pub fn in_partition(slurm: &SlurmConf, cgroup: &SlurmConf, name: Option<&str>) -> Self {
        let partition = name.and_then(|name| slurm.partitions().find(|it| it.name == name));
        Self::of(slurm, cgroup, partition.as_ref())
    }

    /// What holds where our gather role only passes the stock gatherer's figures on.
    pub fn with_stock_gatherer(self, slurm: &SlurmConf) -> Self {
        Self {
            gatherer: self.gatherer.map(|_| linux_gatherer(slurm)),
            kills_at_polls: self.gatherer.is_some() && polls(slurm),

            ..self
        }
    }

    /// Whether Slurm kills on the sum of RSS, which is what [`Enforcer::OverMemoryKill`] means.
    pub fn kills_on_rss(&self) -> bool {
        self.kills_at_polls && self.gatherer == Some(Gatherer::Rss)
    }
}

/// Whether task/cgroup is asked to limit memory. A limit on RAM and swap together binds RAM too.
pub fn is_confined(slurm: &SlurmConf, cgroup: &SlurmConf) -> bool {
    slurm.uses("taskplugin", "cgroup")
        && constrains_memory(cgroup)
        && !cgroup.uses("cgroupplugin", "disabled")
}

pub fn constrains_memory(cgroup: &SlurmConf) -> bool {
    cgroup.is_on("constrainramspace") || cgroup.is_on("constrainswapspace")
}

/// The configured gatherer, whether or not OverMemoryKill is on.
pub fn gatherer(slurm: &SlurmConf) -> Option<Gatherer> {
    let uses = |plugin| slurm.uses("jobacctgathertype", plugin);
    if uses("linux") {
        Some(linux_gatherer(slurm))
    } else if uses("cgroup") {
        let may_count_cache = !slurm.lists("jobacctgatherparams", "no_file_cache");
        Some(Gatherer::Cgroup { may_count_cache })
    } else {
        uses("steptally").then_some(Gatherer::Steptally)
    }
}

fn linux_gatherer(slurm: &SlurmConf) -> Gatherer {
    match slurm.lists("jobacctgatherparams", "UsePss") {
        true => Gatherer::Pss,
        false => Gatherer::Rss,
    }
}

/// Whether tasks are polled. A list that gives no figure for them turns that off.
pub fn polls(slurm: &SlurmConf) -> bool {
    let list = slurm
        .get("jobacctgatherfrequency")
        .unwrap_or("30")
        .to_ascii_lowercase();
    let seconds = |text: &str| {
        text.split(|it: char| !it.is_ascii_digit())
            .next()?
            .parse::<u64>()
            .ok()
    };
    let for_tasks = seconds(&list).or_else(|| seconds(list.split_once("task=")?.1));
    for_tasks.is_some_and(|it| it > 0)
}

impl SlurmConf {
    /// The enforcers that the configuration alone shows, for a job in this partition.
    pub fn enforcers(&self, partition: Option<&str>) -> Vec<Enforcer> {
        let found = Enforcement::in_partition(self, &self.cgroup_conf(), partition);
        let kernel = found.by_kernel.then_some(Enforcer::Kernel);
        let slurm = found.kills_on_rss().then_some(Enforcer::OverMemoryKill);
        kernel.into_iter().chain(slurm).collect()
    }

    /// Whether Slurm kills on the sum of RSS.
    pub fn has_over_memory_kill(&self) -> bool {
        Enforcement::of(self, &Self::default(), None).kills_on_rss()
    }

    pub fn wants_over_memory_kill(&self) -> bool {
        self.lists("jobacctgatherparams", "OverMemoryKill")
    }

    /// On 23.02 and 23.11 only slurmctld fills in the default of `SelectTypeParameters`, so
    /// task/cgroup takes memory for not consumable.
    pub fn slurmd_lacks_default_selection(&self) -> bool {
        self.get("selecttypeparameters").is_none()
            && matches!(self.release, Some((23, 2) | (23, 11)))
    }

    /// The settings of cgroup.conf, as far as they have a say in limits.
    pub fn cgroup_conf(&self) -> Self {
        let path = (self.uses("taskplugin", "cgroup")).then(|| self.beside("cgroup.conf"));
        path.and_then(|it| Self::read(&it).ok())
            .unwrap_or_default()
            .on(self.release)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::release::YearAndMonth;

    /// Both files' settings are in `text`, and the job is in partition `p`.
    fn judged(text: &str, release: YearAndMonth) -> Enforcement {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), text).unwrap();
        let conf = SlurmConf::read(file.path()).unwrap().on(Some(release));
        Enforcement::in_partition(&conf, &conf, Some("p"))
    }

    #[test]
    fn the_kernel_holds_a_job_only_where_slurmd_has_a_limit_and_sets_it() {
        const RELEASES: [YearAndMonth; 5] = [(20, 11), (22, 5), (23, 2), (23, 11), (24, 5)];
        let own = |cluster: &str, partition: &str| {
            format!(
                "SelectType=select/cons_tres\nSelectTypeParameters={cluster}\n\
                 PartitionName=p SelectTypeParameters={partition}"
            )
        };
        for (selection, expected) in [
            ("SelectTypeParameters=CR_Core_Memory", "yyyyy"),
            ("SelectTypeParameters=CR_Core", "y----"),
            ("SelectType=select/cons_tres", "yy--y"),
            ("SelectType=select/linear", "y----"),
            ("", "y---y"),
            (&own("CR_Core_Memory", "CR_Core"), "y----"),
            (&own("CR_Core", "CR_Core_Memory"), "yy---"),
            (&own("CR_CPU_Memory", "CR_Core"), "yyyyy"),
        ] {
            let text = format!("TaskPlugin=task/cgroup\nConstrainRAMSpace=yes\n{selection}");
            let found = RELEASES.map(|it| {
                if judged(&text, it).by_kernel {
                    'y'
                } else {
                    '-'
                }
            });
            assert_eq!(String::from_iter(found), expected, "{selection}");
        }
    }

    #[test]
    fn over_memory_kill_needs_a_limit_and_a_gatherer() {
        let cgroup = Gatherer::Cgroup {
            may_count_cache: true,
        };
        for (change, gatherer, at_polls) in [
            ("", Some(Gatherer::Rss), true),
            ("SelectTypeParameters=CR_Core", None, false),
            ("JobAcctGatherParams=NoOverMemoryKill", None, false),
            ("JobAcctGatherFrequency=task=0", Some(Gatherer::Rss), false),
            (
                "JobAcctGatherFrequency=energy=30",
                Some(Gatherer::Rss),
                false,
            ),
            (
                "JobAcctGatherFrequency=energy=0,Task=5",
                Some(Gatherer::Rss),
                true,
            ),
            (
                "JobAcctGatherFrequency=5,energy=0",
                Some(Gatherer::Rss),
                true,
            ),
            ("JobAcctGatherType=jobacct_gather/none", None, false),
            ("JobAcctGatherType=cgroup", Some(cgroup), true),
            (
                "JobAcctGatherType=steptally",
                Some(Gatherer::Steptally),
                false,
            ),
        ] {
            let text =
                format!("JobAcctGatherType=linux\nJobAcctGatherParams=OverMemoryKill\n{change}");
            let found = judged(&text, (24, 11));
            assert_eq!(
                (found.gatherer, found.kills_at_polls),
                (gatherer, at_polls),
                "{change}"
            );
        }
    }
}
