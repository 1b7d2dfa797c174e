//! Whose memory cgroup steps get: Slurm's, steptally's or none. It only reads.

use steptally_linux::cgroup::{Cgroups, Parent, ProcessCgroups, Refusal, Version};
use steptally_linux::procfs::numbered_entries;
use steptally_linux::root::Root;
use steptally_slurm::enforcement::is_confined;

use super::check_result::CheckResult;
use super::site::Site;
use crate::places::own_uid;

const CHECK: &str = "cgroup";
const NONE: &str = "steps get no memory cgroup, so their memory is worked out from /proc";
const USE_SLURMS: &str = "have Slurm make one: set ProctrackType=proctrack/cgroup and \
     JobAcctGatherType=jobacct_gather/cgroup in slurm.conf, or constrain memory with task/cgroup";

/// What this machine's slurmd shows.
struct Slurmd {
    /// That of the hierarchy which has the memory controller.
    version: Option<Version>,
    /// Where steptally would make its cgroups.
    parent: Result<Parent, Refusal>,
    /// Only root can tell whether root may write there.
    is_write_checked: bool,
}

pub fn check(site: &Site) -> CheckResult {
    let slurmd = site
        .is_live
        .then(|| find_slurmd(&Root::SYSTEM, own_uid() == 0));
    judge(site, slurmd.flatten())
}

fn find_slurmd(root: &Root, is_root: bool) -> Option<Slurmd> {
    let is_slurmd =
        |pid: &u32| std::fs::read(root.process(*pid, "comm")).is_ok_and(|it| it == b"slurmd\n");
    let pid = numbered_entries(root.proc("")).find(is_slurmd)?;
    let parent = Parent::for_memory(&ProcessCgroups::of(root, pid));
    Some(Slurmd {
        version: Cgroups::memory_version(root, pid),
        parent: parent.and_then(|it| {
            if is_root {
                it.check_writable().map(|()| it)
            } else {
                Ok(it)
            }
        }),
        is_write_checked: is_root,
    })
}

fn judge(site: &Site, slurmd: Option<Slurmd>) -> CheckResult {
    let named = [("v1", Version::V1), ("v2", Version::V2)]
        .into_iter()
        .find(|(name, _)| site.cgroup.uses("cgroupplugin", name));
    let version = (slurmd.as_ref().and_then(|it| it.version)).or(named.map(|it| it.1));
    if let Some(why) = why_slurms(site, version) {
        return CheckResult::ok(
            CHECK,
            format!("the kernel counts each step's memory in Slurm's cgroup, as {why}"),
        );
    }
    let proviso = if version.is_none() && uses_cgroups(site) {
        "on cgroup v2 Slurm gives each step a memory cgroup; on v1, "
    } else {
        ""
    };
    if site.options.as_ref().is_some_and(|it| !it.makes_cgroup) {
        let message =
            format!("{proviso}{NONE}: Slurm makes none, and plugstack.conf says cgroup=off");
        return CheckResult::warning(CHECK, message, "remove cgroup=off from plugstack.conf");
    }
    let Some(slurmd) = slurmd else {
        return CheckResult::ok(
            CHECK,
            format!(
                "{proviso}Slurm gives steps no memory cgroup, so steptally makes one where it can; \
                 only steptally doctor on a compute node, without --conf, can tell whether it can"
            ),
        );
    };
    match slurmd.parent {
        Ok(parent) => {
            let unchecked = if slurmd.is_write_checked {
                ""
            } else {
                ", if root may write there (run steptally doctor as root to check)"
            };
            let folder = parent.folder().display();
            CheckResult::ok(
                CHECK,
                format!(
                    "Slurm gives steps no memory cgroup, so steptally makes one that only \
                     measures, in {folder}{unchecked}"
                ),
            )
        }
        Err(refusal) => {
            let fix = match refusal {
                Refusal::NoHierarchy => "enable the memory controller, and mount its hierarchy",
                _ => USE_SLURMS,
            };
            CheckResult::warning(CHECK, format!("{NONE}: {refusal}"), fix)
        }
    }
}

/// On v2 a step's cgroup has every controller, whichever plugin made it.
fn why_slurms(site: &Site, version: Option<Version>) -> Option<&'static str> {
    // Before 23.02 task/cgroup makes one even for a job that it gives no limit.
    let constrains = site.anywhere(|it| it.by_kernel)
        || is_confined(&site.slurm, &site.cgroup) && site.is_before((23, 2));
    if !uses_cgroups(site) {
        None
    } else if constrains {
        Some("task/cgroup makes one")
    } else if site.slurm.uses("jobacctgathertype", "cgroup") {
        Some("jobacct_gather/cgroup is in use")
    } else {
        (version == Some(Version::V2)).then_some("Slurm uses cgroup v2")
    }
}

fn uses_cgroups(site: &Site) -> bool {
    let slurm = &site.slurm;
    let plugins = ["proctracktype", "taskplugin", "jobacctgathertype"];
    // proctrack/cgroup is the default.
    (slurm.get("proctracktype").is_none() || plugins.iter().any(|it| slurm.uses(it, "cgroup")))
        && !site.cgroup.uses("cgroupplugin", "disabled")
}

#[cfg(test)]
mod tests {
    use steptally_slurm::conf::SlurmConf;

    use super::super::check_result::Severity;
    use super::*;

    fn judged(settings: &str, version: Option<Version>) -> (Severity, String) {
        let conf = SlurmConf::from_listing(&settings.replace(' ', "\n"));
        let site = Site {
            slurm: conf.clone(),
            cgroup: conf,
            ..Site::default()
        };
        let slurmd = version.map(|it| Slurmd {
            version: Some(it),
            parent: Err(Refusal::NotDelegated("/slurmd.service".into())),
            is_write_checked: true,
        });
        let result = judge(&site, slurmd);
        (result.level, result.message)
    }

    #[test]
    fn slurm_gives_a_memory_cgroup_on_v1_only_when_asked_for_one() {
        let (v1, v2) = (Some(Version::V1), Some(Version::V2));
        for (settings, version, is_slurms) in [
            ("TaskPlugin=task/cgroup ConstrainRAMSpace=yes", v1, true),
            ("JobAcctGatherType=jobacct_gather/cgroup", v1, true),
            ("TaskPlugin=task/cgroup", v1, false),
            ("ConstrainRAMSpace=yes", v1, false),
            ("ProctrackType=proctrack/cgroup", v2, true),
            ("CgroupPlugin=cgroup/v2", None, true),
            ("ProctrackType=proctrack/pgid", v2, false),
            ("CgroupPlugin=disabled", v2, false),
        ] {
            let (_, message) = judged(settings, version);
            assert_eq!(
                message.contains("in Slurm's cgroup"),
                is_slurms,
                "{settings}: {message}"
            );
        }
    }

    #[test]
    fn only_a_slurmd_shows_that_there_can_be_none() {
        let (level, message) = judged("ProctrackType=proctrack/pgid", Some(Version::V2));
        assert!(level == Severity::Warning && message.contains("/slurmd.service"));
        let (level, message) = judged("ProctrackType=proctrack/cgroup", None);
        assert!(level == Severity::Ok && message.contains("on a compute node"));
        assert!(message.starts_with("on cgroup v2 Slurm gives"));
    }
}
