//! Faults around a job. Its output and exit status must not change, and its node stays in service.

mod blocking;
mod outside;
mod panics;
mod storage;

use anyhow::{Result, ensure};

use crate::case::Case;
use crate::job::{Attached, Batch, ROOMY};
use crate::process::Output;
use crate::rig::workload;
use crate::slurm;

pub use self::outside::clock_cases;
pub use self::storage::cases as storage_cases;

pub fn cases() -> Vec<Case> {
    let all = [panics::cases(), blocking::cases(), outside::cases()];
    all.into_iter().flatten().map(Case::alone).collect()
}

/// Runs a batch job with a step, as that is where a failing hook drains the node.
fn runs_unharmed() -> Result<(String, Output)> {
    let job = Batch::submit(ROOMY, "srun echo a step; echo the script; exit 3")?;
    let output = job.output()?;
    ensure!(
        output.status.code() == Some(3) && output.stdout == "a step\nthe script\n",
        "the job was harmed: {output}"
    );
    slurm::expect_all_nodes_in_service()?;
    Ok((job.id, output))
}

/// A step that holds 100 until it is sent a line, and then runs `script`. With its slurmstepd's pid.
fn paused_before(script: &str) -> Result<(Attached, String)> {
    let script = format!("echo stepd $PPID; {} pause 100; {script}", workload());
    let mut job = Attached::start(&format!("srun {ROOMY}"), &script)?;
    let stepd = job.process.expect("stepd ")?;
    job.process.expect("at holding")?;
    Ok((job, stepd))
}
