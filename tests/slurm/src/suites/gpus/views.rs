//! What users and admins are shown of GPUs: the views, the notice of an idle one, and `doctor`.

use anyhow::{Context, Result, ensure};

use super::stand_in::*;
use crate::case::{Case, case};
use crate::job::{self, Batch};
use crate::node::Log;
use crate::process;
use crate::report::Report;
use crate::rig::{self, with_plugin_options};

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(every_view_shows_a_running_jobs_gpu),
        case!(a_job_is_told_once_of_an_idle_gpu).alone(),
        case!(doctor_reads_the_gpus).alone(),
    ];
    cases.map(|it| it.needs(GPUS)).into()
}

fn every_view_shows_a_running_jobs_gpu() -> Result<()> {
    let (job, _) = start_load("-w node1 --gres=gpu:1", "0 1000:80")?;
    await_level(&job.id, 1000, Some(80))?;
    for (view, words) in [
        ("top --once", ": 80% busy, 1000 MiB of 16 GiB"),
        ("top --once", "80%  1000 MiB  1000 MiB"),
        ("report", "Largest on GPU"),
        ("report --html /dev/stdout", "GPU memory on node1"),
        ("list", "Idle GPU-h"),
    ] {
        let shown = process::stdout_of(&format!("sh -c 'steptally {view} {} | cat'", job.id))?;
        ensure!(shown.contains(words), "{view} lacks '{words}':\n{shown}");
    }
    job.finish().map(drop)
}

fn a_job_is_told_once_of_an_idle_gpu() -> Result<()> {
    const WORDS: &str = "has been idle for 2.0 s";
    let has_measured = |id: &str, seconds: f64| {
        let is_long = |it: &Report| {
            (only_gpu(it)?.measured_seconds > seconds)
                .then_some(())
                .context("not yet")
        };
        job::report_when(id, is_long)
    };
    with_plugin_options("gpu_idle=2", || {
        let log = Log::from_now();
        // The script itself never opens the GPU that its step keeps busy.
        let gate = rig::fresh_path("gate");
        let wait = format!("until [ -e {gate} ]; do sleep 0.1; done");
        let start = |percent: u32| {
            let script = format!("({wait}) | srun gpu-load 0 100:{percent}");
            let job = Batch::submit("-N1 --gres=gpu:1", &script)?;
            rig::eventually(rig::PATIENCE, || {
                job.stdout().find("phase 1").context("not begun")
            })?;
            anyhow::Ok(job)
        };
        // However long a step takes to start, that time is not read.
        let (busy, idle) = with_fault("wait", || Ok((start(5)?, start(0)?)))?;
        log.expect(WORDS)?;
        has_measured(&idle.id, 5.0).and(has_measured(&busy.id, 5.0))?;
        std::fs::write(gate, "")?;
        for (job, times) in [(busy, 0), (idle, 1)] {
            let output = job.finish()?.completed()?.output;
            ensure!(output.stderr.matches(WORDS).count() == times, "{output}");
        }
        Ok(())
    })
}

fn doctor_reads_the_gpus() -> Result<()> {
    let about_gpus = || {
        let diagnosis: serde_json::Value =
            serde_json::from_str(&process::run("steptally doctor --json")?.stdout)?;
        let findings = diagnosis["findings"].as_array().into_iter().flatten();
        let lines = findings
            .filter(|it| it["check"] == "gpus")
            .map(|it| format!("{} {}", it["level"], it["message"]));
        Ok(Vec::from_iter(lines).join("\n"))
    };
    let expect = |found: String, level: &str, words: &str| {
        ensure!(found.contains(level) && found.contains(words), "{found}");
        Ok(())
    };
    expect(about_gpus()?, "ok", "GPUs can be read (Stand-in GPU)")?;
    expect(
        with_fault("lost", about_gpus)?,
        "warning",
        "the driver has lost it",
    )?;
    expect(
        with_file("lib/libnvidia-ml.so.1", None, about_gpus)?,
        "warning",
        "cannot be loaded",
    )?;
    expect(
        with_plugin_options("gpu_helper=/no/such", about_gpus)?,
        "warning",
        "/no/such, which is not there",
    )?;
    expect_no_helper()
}
