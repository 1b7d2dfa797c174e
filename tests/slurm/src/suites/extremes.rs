//! Jobs far larger than usual. Our time, our memory and the record stay bounded, and totals right.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::case::{Case, case};
use crate::job::{self, Attached, Ended, ROOMY};
use crate::rig;
use crate::slurm::as_admin_reading;
use crate::truth::{MIB, shown};

/// Once the burst is spent, a sample is followed by a gap of 100 times its cost. Finding
/// thousands of new processes costs seconds on a slow machine.
const BUDGET_PATIENCE: Duration = Duration::from_secs(600);

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(processes_20_000),
        case!(threads_10_000),
        case!(command_names_100_000),
    ];
    cases.map(Case::undisturbed).into()
}

/// The documented budget: 1% of a core, a burst of 3 s, and the last samples.
fn expect_bounded(job: &Ended) -> Result<()> {
    let node = job.report.node()?;
    let (spent, elapsed) = (node.effort.cpu_seconds, node.elapsed_seconds);
    let bytes: u64 = as_admin_reading(&format!(
        "cat $RIG_DIR/records/*/rig/*/{}/* | wc -c",
        job.id
    ))?
    .parse()?;
    let (truth, memory) = (shown(job.truth()?.peak_bytes), &job.report.memory);
    println!(
        "{spent:.2} s of our CPU in {elapsed:.1} s; a record of {bytes} bytes; truth {truth}, {memory:?}"
    );
    ensure!(
        spent < 2.0 * (3.0 + elapsed / 100.0),
        "we spent {spent} s of CPU in {elapsed} s"
    );
    ensure!(bytes < 32 << 10, "the record has {bytes} bytes");
    job.truth()?
        .with_exits()
        .expect_cpu(&job.report.cpu_of_work())
}

fn processes_20_000() -> Result<()> {
    const COUNT: u64 = 20_000;
    let mut job = Attached::start(
        &format!("srun {ROOMY}"),
        &format!("echo stepd $PPID; exec workload crowd {COUNT}"),
    )?;
    let status = format!("/proc/{}/status", job.process.expect("stepd ")?);
    job.process.expect("at crowded")?;
    rig::eventually(BUDGET_PATIENCE, || {
        let count = job::report(&job.id)?.node()?.command("workload")?.count;
        ensure!(count == COUNT + 1, "{count} processes were found");
        Ok(())
    })?;
    let status = rig::read(status);
    let anonymous = status
        .split("RssAnon:")
        .nth(1)
        .and_then(|it| it.split_whitespace().next());
    let held = anonymous.context("slurmstepd is gone")?.parse::<u64>()? << 10;
    println!("slurmstepd holds {}", shown(held));
    ensure!(
        held < 8 * MIB + COUNT * 2048,
        "slurmstepd holds {}",
        shown(held)
    );
    let job = job.finish()?.completed()?;
    expect_bounded(&job)?;
    job.truth()?.expect_honest_bounds(&job.report)
}

fn threads_10_000() -> Result<()> {
    let job = job::srun(ROOMY, "workload threads 10000")?.completed()?;
    expect_bounded(&job)?;
    job.truth()?.expect_memory(&job.report.memory)
}

fn command_names_100_000() -> Result<()> {
    let job = job::srun(ROOMY, "workload many-names 100000")?.completed()?;
    expect_bounded(&job)?;
    let commands = &job.report.node()?.commands;
    let listed: f64 = commands.iter().map(|it| it.cpu.seconds()).sum();
    let total = job.report.cpu.seconds();
    ensure!(
        (listed - total).abs() < total / 100.0,
        "{} commands have {listed} s of {total} s",
        commands.len()
    );
    job.truth()?.expect_honest_bounds(&job.report)
}
