//! Records to fill an archive with, and the cost of a command that reads it.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use steptally_core::record::{self, Origin, Point, Process, Record};
use steptally_core::units::{GIB, size};
use steptally_linux::sys::children_rusage;
use steptally_store::{Archive, Found};

const REPEATS: usize = 3;

pub fn steptally(arguments: &[&str], dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_steptally"));
    command
        .args(arguments)
        .arg("--dir")
        .arg(dir)
        .stdout(Stdio::null());
    command
}

pub fn real_record(archive: &Archive) -> Result<Record> {
    steptally(&["run", "--quiet"], &archive.root)
        .args(["--", "sleep", "0.1"])
        .status()?;
    let uid = rustix::process::geteuid().as_raw();
    let mut found = Found::default();
    for job_id in archive.job_ids(uid).into_iter().flatten() {
        archive.find(uid, job_id, &mut found);
    }
    found.records.pop().context("steptally run left no record")
}

pub fn lengthened(seed: &Record, points: u32) -> Record {
    let point = |index: u32| Point {
        seconds: f64::from(index) * 4.001,
        memory_bytes: GIB + u64::from(index) * 4096,
        rss_sum_bytes: GIB + u64::from(index) * 8192,
        cpu_seconds: f64::from(index * 3907) / 1000.0,
        ..Point::default()
    };
    let command = |index| record::Command {
        name: format!("program{index}"),
        count: 1,
        ..Default::default()
    };
    let mut record = Record {
        origin: Origin::Plugin,
        elapsed_seconds: point(points).seconds,
        timeline: (1..=points)
            .map(|it| Point {
                seconds: f64::from(it * 4001) / 1000.0,
                ..point(it)
            })
            .collect(),
        commands: (0..4).map(command).collect(),
        peak_processes: vec![Process::default(); 3],
        ..seed.clone()
    };
    record.memory.limit_bytes = Some(4 * GIB);
    record
}

pub fn write(archive: &Archive, records: &[Record]) -> Result<u64> {
    let path = archive.path_of(&records[0]);
    let text: String = records.iter().map(Record::to_line).collect();
    std::fs::create_dir_all(path.parent().context("a record's path has no folder")?)?;
    std::fs::write(path, &text)?;
    Ok(text.len() as u64)
}

/// Of one more run, which steptally itself measures.
pub fn peak_bytes(dir: &Path, arguments: &[&str]) -> Result<u64> {
    let scratch = tempfile::tempdir()?;
    let result = scratch.path().join("result.json");
    let measured = steptally(arguments, dir);
    steptally(&["run", "--quiet"], scratch.path())
        .arg("--json")
        .arg(&result)
        .arg("--")
        .arg(measured.get_program())
        .args(measured.get_args())
        .status()?;
    let result: serde_json::Value = serde_json::from_slice(&std::fs::read(result)?)?;
    result["memory"]["peak_bytes"]
        .as_u64()
        .context("steptally run gave no peak")
}

pub fn measure(dir: &Path, arguments: &[&str]) -> Result<()> {
    let cpu_seconds = || {
        let usage = children_rusage();
        let seconds = |it: libc::timeval| it.tv_sec as f64 + it.tv_usec as f64 / 1e6;
        seconds(usage.ru_utime) + seconds(usage.ru_stime)
    };
    let (mut times, cpu_before) = (Vec::new(), cpu_seconds());
    for _ in 0..REPEATS {
        let started = Instant::now();
        ensure!(
            steptally(arguments, dir).status()?.success(),
            "{arguments:?} failed"
        );
        times.push(started.elapsed());
    }
    times.sort();
    let cpu = (cpu_seconds() - cpu_before) / REPEATS as f64;
    // Times and paths would only crowd the line.
    let is_shown = |it: &&str| {
        !["-S", "-E", "--index="]
            .iter()
            .any(|start| it.starts_with(start))
    };
    let shown = Vec::from_iter(arguments.iter().copied().filter(is_shown));
    let (command, median, best) = (shown.join(" "), times[REPEATS / 2], times[0]);
    let peak = size(peak_bytes(dir, arguments)?);
    println!(
        "  {command:<30} median {median:>9.1?}   best {best:>9.1?}   CPU {cpu:.3} s   peak {peak}"
    );
    Ok(())
}
