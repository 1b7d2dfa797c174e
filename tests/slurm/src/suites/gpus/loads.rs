//! Scripted loads: the figures, and that each finding fires where it should and nowhere else.

use anyhow::{Context, Result, ensure};

use super::stand_in::*;
use crate::case::{Case, case};
use crate::job::{self, Attached, Batch, Ended};
use crate::slurm::as_admin;

const MOST_POINTS_OFF: f64 = 3.0;
const STAND_IN_WATTS: f64 = 100.0;

/// A name, sbatch's options, the script, the peak in MiB, and the findings about GPUs.
const LOADS: [(&str, &str, &str, u64, &[&str]); 12] = [
    ("steady", "-G1", "gpu-load 0 9000:90:20", 9000, &[]),
    (
        "phases",
        "-G1",
        "srun gpu-load 0 5000:100:6 9001:35:7 200:0:3 6000:70:8",
        9001,
        &[],
    ),
    (
        "square_wave",
        "-G1",
        "gpu-load 0 $(yes '5000:100:0.7 5000:0:0.3' | head -n 25)",
        5000,
        &[],
    ),
    (
        "short_programs",
        "-G1",
        "for it in $(seq 30); do gpu-load 0 5000:80:0.7; done",
        5000,
        &[],
    ),
    (
        "late_start",
        "-G1",
        "sleep 8; gpu-load 0 5000:90:12",
        5000,
        &[],
    ),
    (
        "busy_cpu_and_busy_gpu",
        "-G1",
        "gpu-load 0 5000:95:20:spin",
        5000,
        &[],
    ),
    (
        "little_use_but_full",
        "-G1",
        "gpu-load 0 12000:10:15",
        12000,
        &[],
    ),
    (
        "never_opened",
        "-G1",
        "sleep 8; echo busy 0",
        0,
        &["gpu_unused"],
    ),
    (
        "one_of_three",
        "-N1 -G3",
        "gpu-load 0 5000:90:15",
        5000,
        &["gpu_unused"],
    ),
    (
        "idle_from_then_on",
        "-G1",
        "gpu-load 0 5000:90:8 5000:0:12",
        5000,
        &["gpu_idle"],
    ),
    (
        "behind_a_loader",
        "-G1 -c1",
        "gpu-load 0 1000:15:15:spin",
        1000,
        &["gpu_starved"],
    ),
    (
        "small",
        "-G1",
        "gpu-load 0 1000:10:15",
        1000,
        &["gpu_oversized"],
    ),
];

pub fn cases() -> Vec<Case> {
    let load = |(name, options, script, mib, findings): (_, _, _, _, &'static [&str])| {
        Case::new(name, move || {
            is_measured(&job::sbatch(options, script)?.completed()?, mib, findings)
        })
    };
    let others = [
        case!(shards_each_have_their_own_use).alone(),
        case!(suspended_time_is_left_out),
        case!(an_salloc_has_its_gpus_with_or_without_a_step),
    ];
    (LOADS.map(load).into_iter().chain(others))
        .map(|it| it.needs(GPUS))
        .collect()
}

fn is_measured(ended: &Ended, peak_mib: u64, findings: &[&str]) -> Result<()> {
    let report = &ended.report;
    let gpu = report
        .gpus
        .iter()
        .max_by_key(|it| it.peak_memory_bytes)
        .context("no GPU")?;
    ensure!(gpu.peak_memory_bytes == Some(peak_mib * MIB), "{gpu:?}");
    let truth = 100.0 * busy_seconds(&ended.output.stdout)? / report.elapsed_seconds;
    let found = 100.0 * gpu.mean_utilization.context("no use")?;
    println!("job {}: use {found:.1}%, true {truth:.1}%", ended.id);
    ensure!(
        (found - truth).abs() <= MOST_POINTS_OFF,
        "{found:.1}% for a true {truth:.1}%"
    );
    let watts = gpu.energy_joules.context("no energy")? / report.elapsed_seconds;
    ensure!((watts / STAND_IN_WATTS - 1.0).abs() < 0.08, "{watts} W");
    let codes = report.findings.iter().map(|it| it.code.as_str());
    let codes = Vec::from_iter(codes.filter(|it| it.starts_with("gpu_")));
    ensure!(codes == findings, "{codes:?}: {}", ended.output);
    Ok(())
}

fn shards_each_have_their_own_use() -> Result<()> {
    let submit = |script| Batch::submit("-w node1 --gres=shard:1", script);
    let busy = submit("gpu-load 0 3000:60:10 3000:20:14")?;
    let idle = submit("gpu-load 0 1000:30:8 1000:0:12")?;
    is_measured(&idle.finish()?.completed()?, 1000, &["gpu_idle"])?;
    is_measured(&busy.finish()?.completed()?, 3000, &[])
}

fn an_salloc_has_its_gpus_with_or_without_a_step() -> Result<()> {
    let script = "sleep 4; srun --gres=gpu:1 gpu-load 0 5000:90:6; sleep 12";
    let ended = Attached::start("salloc -N1 --gres=gpu:2", script)?.finish()?;
    ensure!(ended.report.gpus.len() == 2, "{:?}", ended.report.gpus);
    let gpu = &ended.report.gpus[0];
    let truth = busy_seconds(&ended.output.stdout)? / ended.report.elapsed_seconds;
    let points_off = 100.0 * (gpu.mean_utilization.context("no use")? - truth).abs();
    ensure!(points_off <= MOST_POINTS_OFF, "not {truth}: {gpu:?}");
    let codes = Vec::from_iter(ended.report.findings.iter().map(|it| it.code.as_str()));
    ensure!(codes == ["gpu_unused", "gpu_idle"], "{codes:?}");
    Ok(())
}

/// The load's clock runs on meanwhile, and its use stays as it is, so only the time shows it.
fn suspended_time_is_left_out() -> Result<()> {
    let (job, _) = start_load("--gres=gpu:1", "0 5000:90")?;
    await_level(&job.id, 5000, Some(90))?;
    as_admin(&format!(
        "scontrol suspend {0}; sleep 15; scontrol resume {0}; sleep 5",
        job.id
    ))?;
    let report = job.finish()?.completed()?.report;
    let gpu = only_gpu(&report)?;
    ensure!(
        (gpu.measured_seconds - report.elapsed_seconds).abs() < 3.0,
        "{gpu:?}"
    );
    ensure!(
        report.notes.iter().all(|it| !it.contains("GPU")),
        "{:?}",
        report.notes
    );
    Ok(())
}
