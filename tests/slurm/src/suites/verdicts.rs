//! Figures while a job runs, and how its end is told.

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::case::{Case, case};
use crate::job::{self, Attached, ROOMY};
use crate::process::{quoted, stdout_of};
use crate::report::Report;
use crate::rig::{self, eventually, scaled, workload};
use crate::truth::{MIB, Truth, expect_bytes, shown};

pub fn cases() -> Vec<Case> {
    vec![
        case!(children_killed_one_by_one),
        case!(dead_childrens_cpu_shows_while_the_job_runs),
        case!(nested_shells_count_once),
        case!(a_small_program_is_not_charged_its_parents_size),
        case!(a_program_seen_only_dead_is_not_charged_its_parents_size),
        case!(cancelled_step_keeps_all_its_cpu),
        Case::new("sigkill_is_not_an_oom", || is_plain_failure("kill -9 $$")),
        Case::new("exit_137_is_not_an_oom", || is_plain_failure("exit 137")),
        case!(a_quiet_step_beside_an_oom_is_not_one).needs(rig::KERNEL_LIMIT),
    ]
}

fn memory_now(report: &Report) -> Result<u64> {
    Ok(report
        .node()?
        .now
        .as_ref()
        .context("a running step has no 'now'")?
        .memory_bytes)
}

fn children_killed_one_by_one() -> Result<()> {
    let mut job = Attached::srun("--mem=100M", "workload killed-one-by-one")?;
    for alive in (0..=4).rev() {
        job.process.expect("at ")?;
        job::report_when(&job.id, |report| {
            let now = memory_now(report)?;
            // Up to a MiB of each child's may be taken for its parent's.
            let expected = alive * 9 * MIB..(alive * 10 + 4) * MIB;
            ensure!(
                expected.contains(&now),
                "{alive} children of 10 MiB are alive, but memory is {}",
                shown(now)
            );
            // The children burnt a quarter of a second each before the first pause.
            ensure!(
                report.cpu_of_work().seconds() >= 0.97,
                "with {alive} alive, CPU time is {:?}",
                report.cpu
            );
            Ok(())
        })?;
        job.process.send_line("")?;
    }
    let job = job.finish()?.completed()?;
    job.truth()?.expect_report(&job.report)
}

fn dead_childrens_cpu_shows_while_the_job_runs() -> Result<()> {
    let mut job = Attached::start(
        &format!("srun {ROOMY}"),
        &format!("{} serial; read go || true", workload()),
    )?;
    let truth: Truth = serde_json::from_str(&job.process.expect("truth ")?)?;
    job::report_when(&job.id, |report| {
        report.expect_outcome("running")?;
        expect_bytes(
            "memory after the children's end",
            Some(memory_now(report)?),
            0,
        )?;
        truth.with_helpers(1).expect_report(report)
    })?;
    job.finish()?.completed().map(drop)
}

fn nested_shells_count_once() -> Result<()> {
    // The trailing `true` keeps each shell from replacing itself with its command.
    let nest = |inner: String| format!("sh -c {}", quoted(&format!("{inner}; true")));
    let started = Instant::now();
    let job = Attached::srun(ROOMY, &nest(nest(nest("workload burn 5".to_owned()))))?;
    let mut readings = Vec::new();
    eventually(rig::PATIENCE, || {
        let report = job::report(&job.id)?;
        let cpu_seconds = report.step("0")?.cpu.seconds();
        readings.push((cpu_seconds, started.elapsed().as_secs_f64()));
        ensure!(
            report.step("0")?.outcome != "running",
            "the step is running"
        );
        Ok(())
    })?;
    ensure!(
        readings.is_sorted_by(|a, b| a.0 <= b.0),
        "the total fell: {readings:.2?}"
    );
    ensure!(
        readings.iter().all(|(cpu, wall)| cpu <= wall),
        "one burner used more than one core: {readings:.2?}"
    );
    ensure!(
        readings.iter().any(|(cpu, _)| (0.5..4.5).contains(cpu)),
        "no progress showed: {readings:.2?}"
    );
    let job = job.finish()?.completed()?;
    job.truth()?.expect_cpu(&job.report.cpu_of_work())
}

fn a_small_program_is_not_charged_its_parents_size() -> Result<()> {
    let start = |command| Attached::srun(ROOMY, &format!("{} hold 400 {command}", workload()));
    // `true` may be gone before anything sees it; `cat` stays until it has been seen.
    let (brief, lasting) = (start("true")?.finish()?, start("cat")?);
    job::report_when(&lasting.id, |it| it.node()?.command("cat").map(drop))?;
    for (job, command) in [(brief, "true"), (lasting.finish()?, "cat")] {
        let job = job.completed()?;
        job.truth()?
            .with_helpers(1)
            .expect_memory(&job.report.memory)?;
        let node = job.report.node()?;
        expect_bytes(
            "the parent's size",
            node.command("workload")?.largest_bytes,
            scaled(400),
        )?;
        if let Ok(child) = node.command(command) {
            expect_bytes(command, child.largest_bytes.or(Some(0)), 0)?;
        }
    }
    Ok(())
}

fn a_program_seen_only_dead_is_not_charged_its_parents_size() -> Result<()> {
    let mut job = Attached::srun(ROOMY, &format!("{} brief-exec", workload()))?;
    for (pause, command, count) in [("at forked", "workload", 2), ("at zombie", "true", 1)] {
        job.process.expect(pause)?;
        job::report_when(&job.id, |report| {
            let seen = report.node()?.command(command)?.count;
            ensure!(seen == count, "{seen} of {count} `{command}` were seen");
            Ok(())
        })?;
        job.process.send_line("")?;
    }
    let report = job.finish()?.completed()?.report;
    let size = |command| Ok::<_, anyhow::Error>(report.node()?.command(command)?.largest_bytes);
    expect_bytes("the parent's size", size("workload")?, scaled(400))?;
    expect_bytes("true", size("true")?.or(Some(0)), 0)
}

fn cancelled_step_keeps_all_its_cpu() -> Result<()> {
    let mut job = Attached::srun(ROOMY, &format!("{} burn-and-stay 2", workload()))?;
    job.process.expect("truth ")?;
    stdout_of(&format!("scancel {}", job.id))?;
    let job = job.finish()?;
    job.report.expect_outcome("cancelled")?;
    job.truth()?.expect_report(&job.report)
}

fn is_plain_failure(script: &str) -> Result<()> {
    let job = Attached::start("srun --mem=100M", script)?.finish()?;
    job.report.expect_outcome("failed")?;
    let said = job.output.steptally_lines().concat().to_lowercase();
    ensure!(
        !said.contains("out of memory"),
        "it speaks of memory: {said}"
    );
    Ok(())
}

fn a_quiet_step_beside_an_oom_is_not_one() -> Result<()> {
    let greedy = "srun --overlap --mem=64M workload grow 1000";
    let script = format!("srun --overlap --mem=200M sh -c '! {greedy}'");
    let job = Attached::start("salloc --mem=1G", &script)?.finish()?;
    let outcomes = [
        &job.report.step("0")?.outcome,
        &job.report.step("1")?.outcome,
    ];
    ensure!(
        outcomes == ["completed", "kernel_oom"],
        "the quiet and the greedy step are {outcomes:?}: {}",
        job.output
    );
    Ok(())
}
