//! Life cycle and safety on each release: the real-Slurm part of `make test`.
//!
//! These cases must pass on a crowded machine. So a job holds its memory until the case has seen
//! it, and a figure or a limit is off by a factor of two before it matters.

use anyhow::{Context, Result, ensure};

use super::limits::{expect_said, expect_steps, only_verdict};
use crate::case::{Case, case};
use crate::job::{self, Attached, ROOMY};
use crate::node;
use crate::process::{self, stdout_of};
use crate::rig::{self, eventually};
use crate::slurm::{self, GATHER_ROLE, OVER_MEMORY_KILL, SLURMDBD, TASK_ROLE};
use crate::truth::{MIB, shown};

/// Holds three times `SMALL_LIMIT` until it is killed.
const RUNAWAY: &str = "workload hold 150 sleep 1000";
const SMALL_LIMIT: &str = "--mem=50M";

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(sstat_and_sacct_show_our_figures)
            .needs(GATHER_ROLE)
            .needs(SLURMDBD),
        case!(a_runaway_step_is_killed_on_all_its_nodes)
            .needs(rig::TWO_NODES)
            .needs(TASK_ROLE)
            .needs(SLURMDBD),
        case!(a_runaway_script_ends_out_of_memory),
        case!(an_innocent_pool_is_spared).needs(OVER_MEMORY_KILL),
        case!(exit_codes_and_output_pass_through),
        case!(every_step_has_its_record).needs(rig::EXTERN_STEP),
        case!(a_dead_process_loses_its_memory_and_keeps_its_cpu),
        case!(a_cancelled_job_is_recorded_as_such),
        case!(steptally_run_passes_a_failure_on_and_kills_a_runaway),
        case!(nothing_is_left_on_the_nodes).alone(),
    ];
    cases
        .map(|it| it.needs(rig::ENFORCEMENT).needs(rig::NO_KERNEL_LIMIT))
        .into()
}

fn expect_about(what: &str, bytes: Option<u64>, mib: u64) -> Result<()> {
    let bytes = bytes.with_context(|| format!("{what} is absent"))?;
    ensure!(
        (mib * MIB / 2..mib * MIB * 2).contains(&bytes),
        "{what} is {}, far from {mib} MiB",
        shown(bytes)
    );
    Ok(())
}

/// A pool of 20 workers that share 100 MiB, once a sample has seen them all.
fn paused_pool(options: &str) -> Result<Attached> {
    let mut job = Attached::srun(options, "workload paused-pool")?;
    job.process.expect("at holding")?;
    job::report_when(&job.id, |report| {
        report.expect_outcome("running")?;
        expect_about("the sum of RSS", report.memory.rss_sum_peak_bytes, 2100)?;
        expect_about("the peak so far", report.memory.peak_bytes, 100)
    })?;
    Ok(job)
}

/// Slurm's own gatherer would show the sum of RSS.
fn sstat_and_sacct_show_our_figures() -> Result<()> {
    let job = paused_pool(ROOMY)?;
    let step = format!("{}.0", job.id);
    eventually(rig::RECORD_PATIENCE, || {
        let live = stdout_of(&format!("sstat -nP --noconvert -j {step} -o MaxRSS"))?;
        expect_about("sstat's MaxRSS", slurm::bytes(&live), 100)
    })?;
    job.finish()?.completed()?;
    let [max_rss] = slurm::sacct(&step, ["MaxRSS"])?;
    expect_about("sacct's MaxRSS", slurm::bytes(&max_rss), 100)
}

/// The sum of RSS is five times the limit, and the memory in use a quarter of it.
fn an_innocent_pool_is_spared() -> Result<()> {
    let job = paused_pool("--mem=400M")?;
    // This makes Slurm poll, which is when its OverMemoryKill strikes.
    stdout_of(&format!("sstat -j {}.0", job.id))?;
    let job = job.finish()?.completed()?;
    let enforcers = &job.report.node()?.enforcers;
    ensure!(
        enforcers.iter().any(|it| it == "steptally"),
        "the enforcers are {enforcers:?}"
    );
    job.truth()?.expect_within_bounds(&job.report.memory)?;
    expect_said(&job.output, "killed", 0)
}

fn a_runaway_step_is_killed_on_all_its_nodes() -> Result<()> {
    let task = format!("[ $SLURM_NODEID = 0 ] && exec sleep 1000; exec {RUNAWAY}");
    let script = format!("srun -N2 {SMALL_LIMIT} sh -c '{task}' || echo carried on");
    let job = job::sbatch(&format!("-N2 {ROOMY}"), &script)?;
    ensure!(job.output.stdout == "carried on\n", "{}", job.output);
    job::report_when(&job.id, |report| {
        let step = report.step("0")?;
        ensure!(
            step.outcome == "over_limit" && step.nodes.len() == 2,
            "{step:?}"
        );
        Ok(())
    })?;
    expect_steps(&job, &[("batch", "completed")])?;
    slurm::expect_sacct_state(&format!("{}.0", job.id), "OUT_OF_MEMORY")
}

fn a_runaway_script_ends_out_of_memory() -> Result<()> {
    let job = job::sbatch(SMALL_LIMIT, &format!("{RUNAWAY} || echo carried on"))?;
    ensure!(job.output.stdout.is_empty(), "{}", job.output);
    job.report.expect_outcome("over_limit")?;
    let memory = &job.report.memory;
    ensure!(
        memory.limit_is_below(memory.peak_min_bytes),
        "killed with no lower bound over the limit: {memory:?}"
    );
    only_verdict(&job, "was killed")?;
    slurm::expect_job_state(&job.id, "OUT_OF_MEMORY")
}

fn exit_codes_and_output_pass_through() -> Result<()> {
    let endings = [
        ("true", 0, "completed"),
        ("exit 3", 3, "failed"),
        ("kill -9 $$", 137, "failed"),
    ];
    for (ending, code, outcome) in endings {
        let script = format!("echo last words; {ending}");
        let job = Attached::start(&format!("srun {ROOMY}"), &script)?.finish()?;
        let output = &job.output;
        ensure!(
            output.status.code() == Some(code)
                && output.stdout == format!("job {}\nlast words\n", job.id),
            "after '{ending}': {output}"
        );
        job.report.expect_outcome(outcome)?;
        expect_said(output, "peak memory", 1)?;
    }
    Ok(())
}

fn every_step_has_its_record() -> Result<()> {
    let job = job::sbatch(
        &format!("{ROOMY} -N1 -n2"),
        "srun true; srun -n1 /no/such/program || exit 3",
    )?;
    ensure!(job.output.status.code() == Some(3), "{}", job.output);
    expect_steps(
        &job,
        &[("0", "completed"), ("1", "failed"), ("batch", "failed")],
    )?;
    job::report_when(&job.id, |report| report.step("extern").map(drop))?;
    expect_said(&job.output, "peak memory", 1)?;
    slurm::expect_job_state(&job.id, "FAILED")
}

fn a_dead_process_loses_its_memory_and_keeps_its_cpu() -> Result<()> {
    let script = "workload burn 0.5; workload pause 200; workload pause 40";
    let mut job = Attached::start(&format!("srun {ROOMY}"), script)?;
    for mib in [200, 40] {
        job.process.expect("at holding")?;
        job::report_when(&job.id, |report| {
            let now = report.node()?.now.as_ref();
            expect_about("memory now", now.map(|it| it.memory_bytes), mib)
        })?;
        job.process.send_line("")?;
    }
    let job = job.finish()?.completed()?;
    expect_about("the peak", job.report.memory.peak_bytes, 200)?;
    let (reported, used) = (
        job.report.cpu_of_work().seconds(),
        job.truth()?.cpu_with_exits_seconds,
    );
    ensure!(
        (used / 2.0..used * 2.0).contains(&reported),
        "CPU time is {reported:.2} s, far from {used:.2} s"
    );
    Ok(())
}

fn a_cancelled_job_is_recorded_as_such() -> Result<()> {
    let job = Attached::srun(ROOMY, "sleep 1000")?;
    stdout_of(&format!("scancel {}", job.id))?;
    job.finish()?.report.expect_outcome("cancelled")
}

fn steptally_run_passes_a_failure_on_and_kills_a_runaway() -> Result<()> {
    let (output, report) = job::measure("", "sh -c 'exit 3'")?;
    ensure!(output.status.code() == Some(3), "{output}");
    report.expect_outcome("failed")?;
    let output = process::run(&format!("steptally run {SMALL_LIMIT} -- {RUNAWAY}"))?;
    ensure!(!output.status.success(), "{output}");
    expect_said(&output, "was killed", 1)
}

fn nothing_is_left_on_the_nodes() -> Result<()> {
    job::sbatch(ROOMY, "srun true")?.completed()?;
    node::expect_no_step()?;
    node::expect_empty_spool()?;
    slurm::expect_all_nodes_in_service()
}
