//! Whether Slurm keeps track of a job's processes.

use super::check_result::CheckResult;
use super::remedy::Remedy;
use super::site::Site;

pub fn check(site: &Site) -> CheckResult {
    const CHECK: &str = "proctrack";
    let (plugin, lost) = if site.slurm.uses("proctracktype", "linuxproc") {
        ("linuxproc", "whose parent has exited")
    } else if site.slurm.uses("proctracktype", "pgid") {
        ("pgid", "that start a process group of their own")
    } else {
        let plugin = site
            .slurm
            .get("proctracktype")
            .unwrap_or("proctrack/cgroup");
        return CheckResult::ok(CHECK, format!("{plugin} keeps track of every process"));
    };
    CheckResult::fault(
        CHECK,
        format!(
            "proctrack/{plugin} loses processes {lost}: Slurm neither counts them nor ends them with the job"
        ),
        Remedy::track_by_cgroup(site),
    )
}
