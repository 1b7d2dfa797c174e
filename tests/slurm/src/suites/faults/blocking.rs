//! A process that a dead file server holds, so that reads of its /proc files block.
//!
//! Slurm's own gatherers and proctrack/linuxproc would hang too, so the cluster must use neither.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use crate::case::{Case, case};
use crate::job::Attached;
use crate::node::{self, Log};
use crate::process::stdout_of;
use crate::rig::{self, eventually, mem, workload};
use crate::share::{FUSE, Share};
use crate::slurm;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(a_process_is_stuck_in_exec),
        case!(a_process_is_stuck_with_its_mmap_lock),
    ];
    cases
        .map(|it| it.needs(FUSE).needs(rig::ENFORCEMENT))
        .into()
}

fn a_process_is_stuck_in_exec() -> Result<()> {
    is_enforced_despite("stuck-in-exec", "stat", "is stuck in exec", |_| Ok(()))
}

fn a_process_is_stuck_with_its_mmap_lock() -> Result<()> {
    is_enforced_despite(
        "stuck-on-mmap-lock",
        "smaps_rollup",
        "blocks, so it is no longer read",
        |job| job.process.send_line(""),
    )
}

fn is_enforced_despite(
    name: &str,
    blocked_file: &str,
    message: &str,
    once_stuck: fn(&mut Attached) -> Result<()>,
) -> Result<()> {
    let (share, log) = (Share::mount()?, Log::from_now());
    let file = format!("{}/file", share.path);
    stdout_of(&format!("cp /bin/true {file}"))?;
    let mut job = Attached::srun(&mem(600), &format!("{} {name} {file}", workload()))?;
    let stray = job.process.expect("stray ")?;
    job.process.expect("at opened")?;
    share.freeze()?;
    job.process.send_line("")?;
    expect_to_block(&format!("/proc/{stray}/{blocked_file}"))?;
    once_stuck(&mut job)?;
    log.expect(message)?;
    job.finish()?.report.expect_outcome("over_limit")?;
    node::expect_no_step()?;
    slurm::expect_all_nodes_in_service()
}

/// Shows that the fault is real: a loop that reads the file goes to sleep, and uses no more CPU.
fn expect_to_block(path: &str) -> Result<()> {
    let mut reader = Command::new("sh")
        .args(["-c", "while read -r line <$0; do :; done", path])
        .stderr(Stdio::null())
        .spawn()?;
    let mut before = String::new();
    let result = eventually(rig::RECORD_PATIENCE, || {
        let now = rig::read(format!("/proc/{}/status", reader.id()));
        let is_asleep =
            std::mem::replace(&mut before, now) == before && before.contains("State:\tD");
        ensure!(is_asleep, "{path} can still be read");
        Ok(())
    });
    reader.kill()?;
    reader.wait()?;
    result
}
