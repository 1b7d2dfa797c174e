//! The names of the cgroups that we make. None can be taken for Slurm's, or for a systemd unit.

use std::ffi::OsStr;

const STEP: &str = "steptally-step-";
const RUN: &str = "steptally-run-";

/// `unique` tells apart a requeued job's runs, and the nodes that share a machine.
pub fn new(step: Option<(u64, &str)>, unique: u128) -> String {
    match step {
        Some((job_id, step)) => format!("{STEP}{job_id}.{step}-{unique:x}"),
        None => format!("{RUN}{unique:x}"),
    }
}

pub fn is_ours(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    name.starts_with(STEP) || name.starts_with(RUN)
}

/// Whether Slurm or the plugin made a cgroup of this name for a job or step.
pub fn is_a_jobs(name: &str) -> bool {
    ["job_", "step_", STEP]
        .iter()
        .any(|it| name.starts_with(it))
}
