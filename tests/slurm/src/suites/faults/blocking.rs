//! A process that a dead file server holds, so that reads of its /proc files block.
//!
//! Slurm's own gatherers and proctrack/linuxproc would hang too, so the cluster must use neither.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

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
    // Later kernels than the guest's let go of the lock before they wait.
    let blocked_file = (rig::GUEST.is_met)().then_some("stat");
    is_enforced_despite("exec", blocked_file, "is stuck in exec")
}

fn a_process_is_stuck_with_its_mmap_lock() -> Result<()> {
    is_enforced_despite(
        "mmap",
        Some("smaps_rollup"),
        "blocks, so it is no longer read",
    )
}

fn is_enforced_despite(call: &str, blocked_file: Option<&str>, message: &str) -> Result<()> {
    let (share, log) = (Share::mount()?, Log::from_now());
    let file = format!("{}/file", share.path);
    stdout_of(&format!("cp /bin/true {file}"))?;
    let mut job = Attached::srun(&mem(600), &format!("{} stuck {call} {file}", workload()))?;
    let stray = job.process.expect("stray ")?;
    job.process.expect("at opened")?;
    share.freeze()?;
    job.process.send_line("")?;
    expect_asleep_for_good(&stray)?;
    if let Some(file) = blocked_file {
        expect_to_block(&format!("/proc/{stray}/{file}"))?;
    }
    job.process.send_line("")?;
    log.expect(message)?;
    job.finish()?.report.expect_outcome("over_limit")?;
    node::expect_no_step()?;
    slurm::expect_all_nodes_in_service()
}

fn expect_asleep_for_good(pid: &str) -> Result<()> {
    let mut before = String::new();
    eventually(rig::RECORD_PATIENCE, || {
        let now = rig::read(format!("/proc/{pid}/status"));
        let is_unchanged = std::mem::replace(&mut before, now) == before;
        ensure!(
            is_unchanged && before.contains("State:\tD"),
            "process {pid} is not stuck"
        );
        Ok(())
    })
}

/// Shows that the fault is real.
fn expect_to_block(path: &str) -> Result<()> {
    let mut reader = Command::new("cat")
        .arg(path)
        .stdout(Stdio::null())
        .spawn()?;
    let result = expect_asleep_for_good(&reader.id().to_string());
    reader.kill()?;
    reader.wait()?;
    result.context(format!("{path} can still be read"))
}
