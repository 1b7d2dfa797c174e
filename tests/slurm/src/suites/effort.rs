//! What measuring costs, counted and not timed.

use anyhow::{Result, ensure};

use crate::case::{Case, case};
use crate::job::{self, Attached, ROOMY};
use crate::report::Effort;
use crate::rig::{self, workload};

pub fn cases() -> Vec<Case> {
    vec![
        // Each process that another case starts is read once, to see whose it is.
        case!(idle_processes_are_not_read).alone(),
        // Another case's shared memory would be a reason for a whole sample.
        case!(a_steady_crowd_is_only_glanced_at)
            .alone()
            .undisturbed(),
        // Another case's MADV_FREE would be a reason to read page tables.
        case!(programs_that_share_nothing_need_no_deep_read)
            .alone()
            .undisturbed(),
        case!(perf_off_attaches_nothing_and_says_what_is_missing).alone(),
        case!(quiet_mode_reads_only_the_cgroup)
            .needs(rig::KERNEL_LIMIT)
            .alone()
            .undisturbed(),
    ]
}

fn idle_processes_are_not_read() -> Result<()> {
    const IDLE: u64 = 200;
    // The loop keeps the sampler looking, and the checkpoints coming.
    let script = format!(
        "for i in $(seq {IDLE}); do sleep 600 & idle=\"$idle $!\"; done; echo ready; \
         while :; do :; done & read go; kill $! $idle"
    );
    let mut job = Attached::start(&format!("srun {ROOMY}"), &script)?;
    job.process.expect("ready")?;
    let after = |samples: u64| -> Result<Effort> {
        let report = job::report_when(&job.id, |report| {
            let node = report.node()?;
            ensure!(
                node.command("sleep")?.count == IDLE && node.effort.samples >= samples,
                "{:?}",
                node.effort
            );
            Ok(())
        })?;
        Ok(report.node()?.effort)
    };
    let first = after(after(0)?.samples + 3)?;
    let second = after(first.samples + 5)?;
    let (reads, samples) = (second.reads - first.reads, second.samples - first.samples);
    ensure!(
        reads <= 10 * samples,
        "{reads} reads in {samples} samples of {IDLE} idle processes"
    );
    job.process.send_line("")?;
    job.finish().map(drop)
}

fn a_steady_crowd_is_only_glanced_at() -> Result<()> {
    let mut job = Attached::srun(ROOMY, &format!("{} restless 400", workload()))?;
    job.process.expect("at restless")?;
    rig::eventually(rig::PATIENCE, || {
        let effort = job::report(&job.id)?.node()?.effort;
        ensure!(effort.glances > 0, "{effort:?}");
        Ok(())
    })?;
    job.process.send_line("")?;
    job::report_when(&job.id, |report| {
        let memory = &report.memory;
        ensure!(
            memory.peak_min_bytes >= Some(rig::scaled(200)),
            "{memory:?}"
        );
        Ok(())
    })?;
    let job = job.finish()?.completed()?;
    job.truth()?.expect_within_bounds(&job.report.memory)?;
    job.truth()?.expect_cpu(&job.report.cpu_of_work())
}

fn programs_that_share_nothing_need_no_deep_read() -> Result<()> {
    for name in ["spike", "spike-exec", "mapped"] {
        let job =
            job::srun(ROOMY, &format!("workload --scale 4 --plateau 0.2 {name}"))?.completed()?;
        let effort = job.report.node()?.effort;
        ensure!(effort.deep_reads <= 2, "{name}: {effort:?}");
    }
    Ok(())
}

fn perf_off_attaches_nothing_and_says_what_is_missing() -> Result<()> {
    let job = rig::with_plugin_options("perf=off", || {
        job::srun(ROOMY, &format!("{} serial", workload()))
    })?
    .completed()?;
    let node = job.report.node()?;
    ensure!(!node.used("perf"), "it used {:?}", node.sources);
    let is_said = job.report.expect_note("CPU time is a lower bound").is_ok();
    ensure!(is_said != node.used("cgroup_cpu"), "{:?}", job.report.notes);
    job.truth()?.expect_cpu(&job.report.cpu_of_work())
}

fn quiet_mode_reads_only_the_cgroup() -> Result<()> {
    for name in ["spike", "cache"] {
        let job = rig::with_plugin_options("mode=quiet", || {
            job::srun(ROOMY, &format!("{} {name}", workload()))
        })?
        .completed()?;
        let node = job.report.node()?;
        ensure!(
            !node.used("proc") && !node.used("perf"),
            "it used {:?}",
            node.sources
        );
        ensure!(
            node.memory.rss_sum_peak_bytes.is_none(),
            "{:?}",
            node.memory
        );
        job.truth()?.expect_report(&job.report)?;
    }
    Ok(())
}
