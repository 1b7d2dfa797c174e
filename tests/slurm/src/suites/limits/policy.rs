//! The site's margin and grace time, what users cannot change, and unusual limits.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{expect_said, expect_steps, holds_on, only_verdict};
use crate::case::{Case, Need, case};
use crate::job::{self, Attached};
use crate::rig::{self, mem, with_plugin_options, workload};
use crate::slurm::{self, TASK_ROLE};

const LOWERING: Need = Need {
    what: "Slurm 26.05, the first that lowers a running job's memory",
    is_met: || slurm::release() >= (26, 5),
};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_margin_moves_the_limit).alone(),
        case!(a_grace_time_spares_a_brief_excess).alone(),
        case!(a_grace_time_runs_out).alone(),
        case!(enforce_off_says_and_does_nothing).alone(),
        case!(a_user_cannot_switch_it_off),
        case!(a_lowered_limit_is_enforced)
            .needs(LOWERING)
            .needs(TASK_ROLE),
    ]
}

fn is_spared(mib: u64) -> Result<()> {
    let command = format!("{} --plateau 0.4 hold {mib}", workload());
    let job = job::srun(&mem(200), &command)?.completed()?;
    let memory = &job.report.memory;
    ensure!(
        memory.limit_is_below(memory.peak_min_bytes),
        "it never was over its limit: {memory:?}"
    );
    expect_said(&job.output, "killed", 0)
}

fn a_margin_moves_the_limit() -> Result<()> {
    with_plugin_options("margin=50%", || {
        is_spared(260)?;
        only_verdict(&job::srun(&mem(200), &holds_on(340))?, "was killed").map(drop)
    })
}

fn a_grace_time_spares_a_brief_excess() -> Result<()> {
    with_plugin_options("grace=100s", || is_spared(300))
}

fn a_grace_time_runs_out() -> Result<()> {
    let started = Instant::now();
    let job = with_plugin_options("grace=2s", || job::srun(&mem(200), &holds_on(300)))?;
    ensure!(
        started.elapsed() >= Duration::from_secs(2),
        "killed within the grace time: {}",
        job.output
    );
    only_verdict(&job, "was killed").map(drop)
}

fn enforce_off_says_and_does_nothing() -> Result<()> {
    with_plugin_options("enforce=off", || is_spared(300))
}

fn a_user_cannot_switch_it_off() -> Result<()> {
    let variables = "SLURM_MEM_PER_NODE=0,SLURM_CONF=/dev/null,STEPTALLY_RECORD=/dev/null";
    let options = format!("{} --tally-summary=off --export=ALL,{variables}", mem(200));
    expect_steps(
        &job::srun(&options, &holds_on(300))?,
        &[("0", "over_limit")],
    )
}

/// Slurm refuses to go below what the job holds, so the job grows afterwards.
fn a_lowered_limit_is_enforced() -> Result<()> {
    let script = format!("read go; exec {}", holds_on(600));
    let mut job = Attached::start(&format!("srun {}", mem(1000)), &script)?;
    let lowered = rig::scaled(400);
    slurm::as_admin(&format!(
        "scontrol update JobId={} MinMemoryNode={}",
        job.id,
        lowered >> 20
    ))?;
    job.process.send_line("")?;
    let job = job.finish()?;
    only_verdict(&job, "was killed")?;
    let memory = &job.report.memory;
    ensure!(memory.limit_bytes == Some(lowered), "{memory:?}");
    Ok(())
}
