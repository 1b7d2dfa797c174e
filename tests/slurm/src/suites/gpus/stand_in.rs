//! The rig's made-up GPUs: changing them, and waiting for their readings.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::case::Need;
use crate::job::{self, Attached};
use crate::report::{Gpu, Report};
use crate::rig::{self, eventually};
use crate::slurm::{self, as_admin, as_admin_reading};

pub const MIB: u64 = 1 << 20;

pub const GPUS: Need = Need {
    what: "--gpus",
    is_met: || std::env::var_os("RIG_GPUS").is_some(),
};
pub const UNCONFINED: Need = Need {
    what: "no ConstrainDevices",
    is_met: || rig::setting("RIG_CGROUPS") == "none",
};

/// Runs `body` while a file of the made-up node has this content, or is absent. Only for cases that
/// run alone.
pub fn with_file<T>(
    name: &str,
    content: Option<&[u8]>,
    body: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let path = rig::path(&format!("gpus/{name}"));
    // A new file each time, as a helper may still have the library mapped.
    let put = |content: Option<&[u8]>| {
        let _ = fs::remove_file(&path);
        content.map_or(Ok(()), |it| fs::write(&path, it))
    };
    let usual = fs::read(&path).ok();
    put(content)?;
    let result = body();
    put(usual.as_deref())?;
    result
}

pub fn with_fault<T>(fault: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    with_file("fault", Some(fault.as_bytes()), body)
}

/// Runs `body` while node1 has one GPU in four MIG slices, which Slurm names by UUID as after
/// `AutoDetect=nvml`. Only for cases that run alone.
pub fn with_slices<T>(has_gpm: bool, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let folder = rig::path("gpus").display().to_string();
    let detected = (0..4).map(|it| {
        format!(
            "1g|64|0-63|(null)|{folder}/slice{it}|MIG-0-{}|nvidia_gpu_env\n",
            3 - it
        )
    });
    let usual = ["slurm.conf", "gres.conf"].map(|it| (rig::path(it), rig::read(rig::path(it))));
    let resized = usual[0]
        .1
        .lines()
        .map(|line| match line.split_once(" Gres=") {
            Some((node, _)) => format!("{node} Gres=gpu:1g:4\n"),
            None => format!("{line}\n"),
        });
    fs::write(&usual[0].0, String::from_iter(resized))?;
    fs::write(&usual[1].0, "")?;
    as_admin(&format!(
        "cd {folder}; for it in 0 1 2 3; do [ -e slice$it ] || mknod -m 666 slice$it c 195 10$it; done"
    ))?;
    fs::write(rig::path("fake_gpus.conf"), String::from_iter(detected))?;
    let device = format!("0 16384 4{}\n", if has_gpm { " gpm" } else { "" });
    let result = as_admin("restart-slurm -c")
        .and_then(|()| with_file("devices", Some(device.as_bytes()), body));
    fs::remove_file(rig::path("fake_gpus.conf"))?;
    usual
        .iter()
        .try_for_each(|(path, text)| fs::write(path, text))?;
    as_admin("restart-slurm -c")?;
    slurm::expect_all_nodes_in_service()?;
    result
}

pub fn only_gpu(report: &Report) -> Result<&Gpu> {
    ensure!(report.gpus.len() == 1, "not one GPU: {:?}", report.gpus);
    Ok(&report.gpus[0])
}

/// Starts `gpu-load` with these arguments, and returns the job and the UUID that it is on.
pub fn start_load(options: &str, arguments: &str) -> Result<(Attached, String)> {
    let mut job = Attached::srun(&format!("-N1 {options}"), &format!("gpu-load {arguments}"))?;
    let uuid = job.process.expect("on ")?;
    Ok((job, uuid))
}

/// Waits until a running job's GPUs together show this memory and, if it is given, this use.
pub fn await_level(id: &str, mib: u64, percent: Option<u32>) -> Result<Report> {
    job::report_when(id, |report| {
        let levels = || report.gpus.iter().filter_map(|it| it.now.as_ref());
        let bytes: u64 = levels().filter_map(|it| it.memory_bytes).sum();
        let share: f64 = levels().filter_map(|it| it.utilization).sum();
        let is_used_so = percent.is_none_or(|it| (share * 100.0).round() == f64::from(it));
        ensure!(
            bytes == mib * MIB && is_used_so,
            "not {mib} MiB and {percent:?}: {:?}",
            report.gpus
        );
        Ok(())
    })
}

pub fn expect_device(gpu: &Gpu, uuid: &str, peak_mib: u64) -> Result<()> {
    let found = (gpu.uuid.as_deref(), gpu.peak_memory_bytes);
    ensure!(
        found == (Some(uuid), Some(peak_mib * MIB)),
        "not {peak_mib} MiB on {uuid}: {gpu:?}"
    );
    Ok(())
}

/// The sum of what the loads say that they did.
pub fn busy_seconds(stdout: &str) -> Result<f64> {
    let figures = stdout
        .lines()
        .filter_map(|it| it.strip_prefix("busy ")?.parse::<f64>().ok());
    figures.reduce(|a, b| a + b).context("no load has ended")
}

/// The pids of the helpers that have not begun to exit.
pub fn helpers() -> Result<Vec<String>> {
    let found = as_admin_reading("grep -slx tally-listen /proc/[0-9]*/task/*/comm || true")?;
    Ok(found
        .lines()
        .filter_map(|it| it.split('/').nth(2).map(String::from))
        .collect())
}

pub fn expect_no_helper() -> Result<()> {
    eventually(rig::RECORD_PATIENCE, || {
        let pids = helpers()?;
        ensure!(pids.is_empty(), "helpers are left: {pids:?}");
        Ok(())
    })
}
