//! A driver that misbehaves costs a job its GPU figures, and nothing else.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::stand_in::*;
use crate::case::{Case, case};
use crate::job::{self, Attached, Ended, ROOMY};
use crate::node;
use crate::report::Report;
use crate::rig::{self, eventually, with_plugin_options};
use crate::slurm::{self, as_admin};

const LIBRARY: &str = "lib/libnvidia-ml.so.1";
const SILENT: &str = "the driver did not answer";

pub fn cases() -> Vec<Case> {
    let from_the_start = |name, fault, cause| {
        Case::new(name, move || {
            with_fault(fault, || lacks_only_its_gpu(cause))
        })
    };
    let later = |name, fault, cause| Case::new(name, move || keeps_what_was_read(fault, cause));
    let cases = [
        from_the_start("the_library_hangs", "hang", SILENT),
        from_the_start("the_library_crashes", "crash", "library crashes"),
        from_the_start("the_gpu_is_lost", "lost", "the driver has lost it"),
        later("the_library_hangs_later", "hang", SILENT),
        later("the_gpu_is_lost_later", "lost", "the driver has lost it"),
        case!(there_is_no_library),
        case!(there_is_no_helper),
        case!(the_library_starts_in_10_s),
        case!(older_and_wider_structs_are_read),
        case!(a_thread_that_cannot_be_killed_holds_up_no_step).needs(rig::CGROUP_V1),
    ];
    cases.map(|it| it.needs(GPUS).alone()).into()
}

fn gpu_notes(report: &Report) -> Vec<&String> {
    report
        .notes
        .iter()
        .filter(|it| it.contains("GPU"))
        .collect()
}

/// Holds 200 MiB and its GPU until its report passes `is_ready`, and then fails with 7.
fn run_until(
    is_ready: impl Fn(&Report) -> Result<()>,
    meanwhile: impl FnOnce(&str) -> Result<()>,
) -> Result<Ended> {
    // A step that does nothing at all has a checkpoint only once a minute.
    let stir = "while sleep 0.3; do :; done &";
    let script = format!(
        "workload hold 200 >/dev/null; {stir} gpu-load 0 900:50; kill $!; echo done; exit 7"
    );
    let mut job = Attached::start(&format!("srun -N1 {ROOMY} --gres=gpu:1"), &script)?;
    job.process.expect("phase 1")?;
    meanwhile(&job.id)?;
    job::report_when(&job.id, is_ready)?;
    let ended = job.finish()?;
    let (output, report) = (&ended.output, &ended.report);
    ensure!(
        output.status.code() == Some(7) && output.stdout.ends_with("\ndone\n"),
        "{output}"
    );
    ensure!(output.stdout.lines().count() == 5, "{output}");
    ensure!(
        (200 * MIB..220 * MIB).contains(&report.memory.peak_bytes.unwrap_or(0)),
        "{:?}",
        report.memory
    );
    ensure!(
        report.notes.iter().all(|it| !it.contains("incomplete")),
        "{:?}",
        report.notes
    );
    node::expect_no_step()?;
    slurm::expect_all_nodes_in_service()?;
    Ok(ended)
}

fn expect_one_note(ended: &Ended, cause: &str) -> Result<()> {
    let notes = gpu_notes(&ended.report);
    ensure!(notes.len() == 1 && notes[0].contains(cause), "{notes:?}");
    ensure!(
        ended.output.stderr.matches(cause).count() == 1,
        "{}",
        ended.output
    );
    Ok(())
}

fn lacks_only_its_gpu(cause: &str) -> Result<()> {
    let ended = run_until(|it| it.expect_note(cause), |_| Ok(()))?;
    expect_one_note(&ended, cause)?;
    let gpu = only_gpu(&ended.report)?;
    ensure!(
        gpu.mean_utilization.is_none() && gpu.peak_memory_bytes.is_none(),
        "{gpu:?}"
    );
    ensure!(
        ended
            .report
            .findings
            .iter()
            .all(|it| !it.code.starts_with("gpu_")),
        "{:?}",
        ended.report.findings
    );
    expect_no_helper()
}

fn keeps_what_was_read(fault: &str, cause: &str) -> Result<()> {
    let begin = |id: &str| {
        await_level(id, 900, Some(50))?;
        Ok(fs::write(rig::path("gpus/fault"), fault)?)
    };
    let ended = with_fault("", || {
        run_until(|it| it.expect_note("could be read for only"), begin)
    })?;
    expect_one_note(&ended, cause)?;
    ensure!(only_gpu(&ended.report)?.peak_memory_bytes == Some(900 * MIB));
    expect_no_helper()
}

fn there_is_no_library() -> Result<()> {
    with_file(LIBRARY, None, || {
        lacks_only_its_gpu("libnvidia-ml.so.1 cannot be loaded")
    })
}

fn there_is_no_helper() -> Result<()> {
    with_plugin_options("gpu_helper=/no/such", || {
        lacks_only_its_gpu("/no/such cannot be run")
    })
}

fn the_library_starts_in_10_s() -> Result<()> {
    let wait = |id: &str| await_level(id, 900, Some(50)).map(drop);
    let ended = with_fault("slow", || run_until(|_| Ok(()), wait))?;
    expect_one_note(&ended, "could be read for only")
}

fn older_and_wider_structs_are_read() -> Result<()> {
    // With two entries, a wrong size loses the second.
    let reads_both = || {
        let script = "gpu-load 0 600:25:1000 & gpu-load 0 400:35; kill $!";
        let job = Attached::start("srun -N1 --gres=gpu:1", script)?;
        await_level(&job.id, 1000, Some(60))?;
        let report = job.finish()?.completed()?.report;
        ensure!(
            gpu_notes(&report).is_empty() && report.gpus[0].commands[0].count == 2,
            "{:?}",
            report.gpus
        );
        Ok(())
    };
    let old = fs::read(rig::path("prefix/bin/libnvidia-ml-old.so"))?;
    with_file(LIBRARY, Some(&old), reads_both).context("older")?;
    with_fault("wide", reads_both).context("wider")
}

/// A frozen thread of cgroup v1 takes no signal, like one in a driver.
fn a_thread_that_cannot_be_killed_holds_up_no_step() -> Result<()> {
    const FREEZER: &str = "/sys/fs/cgroup/freezer/driver";
    let stuck_threads = || rig::read(format!("{FREEZER}/tasks")).lines().count();
    as_admin(&format!(
        "mkdir {FREEZER}; echo FROZEN >{FREEZER}/freezer.state"
    ))?;
    let result = with_fault(&format!("stuck {FREEZER}/tasks"), || {
        lacks_only_its_gpu(SILENT)?;
        lacks_only_its_gpu("an earlier step's helper is still stuck")?;
        ensure!(
            stuck_threads() == 1,
            "{} threads are stuck",
            stuck_threads()
        );
        Ok(())
    });
    as_admin(&format!("echo THAWED >{FREEZER}/freezer.state"))?;
    eventually(rig::RECORD_PATIENCE, || Ok(fs::remove_dir(FREEZER)?))?;
    result?;
    let (job, _) = start_load("--gres=gpu:1", "0 100:0")?;
    await_level(&job.id, 100, None)?;
    job.finish().map(drop)
}
