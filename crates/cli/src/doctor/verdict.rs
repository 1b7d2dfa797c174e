//! What happens to a job that passes its memory limit, partition by partition.

use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::limit::Enforce;
use steptally_slurm::conf::Entry;
use steptally_slurm::enforcement::{Enforcement, Gatherer};
use steptally_slurm::release::Service;

use super::plugin::service;
use super::rollout::{has_partition, killable_accounts};
use super::site::Site;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EnforcedBy {
    Kernel,
    Steptally,
    /// steptally, but only for a job that gives `--mem` or `--mem-per-cpu`.
    SteptallyOnRequests,
    OverMemoryKill,
    Nothing,
    /// Nothing that doctor could read enforces memory, but it could not read all.
    Unknown,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Enforcement")]
pub struct Verdict {
    pub by: EnforcedBy,
    /// Empty if it holds in all.
    pub partitions: Vec<String>,
    /// Empty if it holds for all.
    pub accounts: Vec<String>,
}

/// The site, and whether our plugin is at work there.
#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub site: &'a Site,
    pub plugin_works: bool,
}

impl Judge<'_> {
    pub fn verdicts(self) -> Vec<Verdict> {
        let mut verdicts: Vec<Verdict> = Vec::new();
        for partition in self.site.partitions() {
            let by = self.enforcer(partition.as_ref());
            let name = partition.map(|it| it.name);
            match verdicts.iter_mut().find(|it| it.by == by) {
                Some(verdict) => verdict.partitions.extend(name),
                None => verdicts.push(Verdict {
                    by,
                    partitions: Vec::from_iter(name),
                    accounts: match by {
                        EnforcedBy::Steptally | EnforcedBy::SteptallyOnRequests => {
                            self.accounts().unwrap_or_default()
                        }
                        _ => Vec::new(),
                    },
                }),
            }
        }
        if let [only] = &mut verdicts[..] {
            only.partitions.clear();
        }
        verdicts
    }

    fn enforcer(self, partition: Option<&Entry>) -> EnforcedBy {
        let slurms = self.slurms(partition);
        let kills = self.kills_in(partition);
        if slurms.by_kernel {
            EnforcedBy::Kernel
        } else if kills && slurms.gives_limit {
            EnforcedBy::Steptally
        } else if kills && service(self.site) == Service::Full {
            EnforcedBy::SteptallyOnRequests
        } else if slurms.kills_at_polls {
            EnforcedBy::OverMemoryKill
        } else if self.blind_spot().is_some() {
            EnforcedBy::Unknown
        } else {
            EnforcedBy::Nothing
        }
    }

    /// Why a setting that enforces memory may have been missed.
    pub fn blind_spot(self) -> Option<&'static str> {
        let site = self.site;
        if !site.slurm.unread.is_empty() {
            Some("some of the files cannot be read")
        } else if site.is_cgroup_hidden && site.slurm.uses("taskplugin", "cgroup") {
            Some("you may not read cgroup.conf")
        } else if site.is_plugin_hidden() {
            Some("you may not read the plugin's line or its file")
        } else if site.has_no_files && site.opinions.srun_loads_plugin != Some(false) {
            Some(
                "Slurm does not, and plugstack.conf, which may have enforce=kill, is not on this machine",
            )
        } else {
            None
        }
    }

    /// What Slurm itself does. In a step that we leave alone, our gather role is the stock one.
    pub fn slurms(self, partition: Option<&Entry>) -> Enforcement {
        let found = self.site.enforcement(partition);
        let name = partition.map(|it| it.name.as_str());
        let options = self.site.options.as_ref().filter(|_| self.plugin_works);
        let is_measured = options.is_some_and(|it| has_partition(&it.measured.partitions, name));
        match found.gatherer {
            Some(Gatherer::Steptally) if !is_measured || service(self.site) != Service::Full => {
                found.with_stock_gatherer(&self.site.slurm)
            }
            _ => found,
        }
    }

    /// Whether `enforce=kill` applies to any job in the partition.
    pub fn kills_in(self, partition: Option<&Entry>) -> bool {
        let name = partition.map(|it| it.name.as_str());
        let options = self.site.options.as_ref().filter(|_| self.plugin_works);
        options.is_some_and(|it| {
            it.policy.enforce == Enforce::Kill
                && has_partition(&it.measured.partitions, name)
                && has_partition(&it.killable.partitions, name)
                && self.accounts().is_none_or(|it| !it.is_empty())
        })
    }

    fn accounts(self) -> Option<Vec<String>> {
        killable_accounts(self.site, self.site.options.as_ref()?)
    }
}
