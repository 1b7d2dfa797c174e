//! How fast the command line reads a large archive: `cargo bench -p steptally-cli`.
//!
//! The records are copies of one that `steptally run` makes, with the detail of a job that ran
//! for longer. They take about 2 GiB under `TMPDIR`, and are read from the page cache.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use steptally_core::bounds::Bounds;
use steptally_core::record::{self, Job, Memory, Origin, Outcome, Point, Process, Record, Request};
use steptally_core::units::{GIB, size};
use steptally_linux::sys::children_rusage;
use steptally_store::{Archive, Found};

const JOBS: u64 = 100_000;
const RULES: u64 = 20;
const NODES: u32 = 10_000;
/// A timeline has up to 20 points in a step's first two minutes, and up to 600 later.
const SHORT_POINTS: u32 = 20;
const LONG_POINTS: u32 = 450;
/// One job in this many has a long timeline.
const LONG_EVERY: u64 = 10;
const REPEATS: usize = 3;

fn main() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let folder = |name: &str| Archive {
        root: scratch.path().join(name),
    };
    let (many, wide) = (folder("many"), folder("wide"));
    let seed = real_record(&folder("seed"))?;
    let (short, long) = (
        lengthened(&seed, SHORT_POINTS),
        lengthened(&seed, LONG_POINTS),
    );
    let mut bytes = 0;
    for job_id in 1..=JOBS {
        let step = if job_id % LONG_EVERY == 0 {
            &long
        } else {
            &short
        };
        let job = Job {
            job_id,
            ..seed.job.clone()
        };
        let script = Record {
            job: job.clone(),
            step: "batch".into(),
            ..short.clone()
        };
        bytes += write(
            &many,
            &[
                script,
                Record {
                    job,
                    ..step.clone()
                },
            ],
        )?;
    }
    println!("{JOBS} jobs of two steps: {}", size(bytes));
    measure(&many.root, &["report", &(JOBS / 2).to_string()])?;
    measure(&many.root, &["report"])?;
    for format in ["--sort=wasted-mem", "--json"] {
        measure(&many.root, &["list", format])?;
    }

    for jobs in [JOBS / 10, JOBS] {
        let workflows = folder(&format!("workflows-{jobs}"));
        (1..=jobs).try_for_each(|it| write(&workflows, &[of_rule(&short, it)]).map(drop))?;
        println!("{jobs} jobs of {RULES} rules, a tenth of them killed:");
        measure(&workflows.root, &["report", "--workflow=all"])?;
        measure(&workflows.root, &["advise", "-grule", "--retries=2"])?;
        measure(&workflows.root, &["advise", "-Jrun", "--pattern=(run)"])?;
        std::fs::remove_dir_all(&workflows.root)?;
    }

    bytes = 0;
    for node in 0..NODES {
        let node = format!("node{node}");
        bytes += write(
            &wide,
            &[Record {
                node,
                node_count: NODES,
                ..long.clone()
            }],
        )?;
    }
    println!(
        "one job on {NODES} nodes, with {LONG_POINTS} points each: {}",
        size(bytes)
    );
    measure(&wide.root, &["report", &seed.job.job_id.to_string()])
}

fn steptally(arguments: &[&str], dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_steptally"));
    command
        .args(arguments)
        .arg("--dir")
        .arg(dir)
        .stdout(Stdio::null());
    command
}

fn real_record(archive: &Archive) -> Result<Record> {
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

fn lengthened(seed: &Record, points: u32) -> Record {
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

/// Peaks vary within a rule.
fn of_rule(seed: &Record, job_id: u64) -> Record {
    let mut record = seed.clone();
    let peak_bytes = (1 + job_id % RULES) * (100_000 + job_id * 7919 % 50_021) * 1024;
    record.memory = Memory::new(Bounds::exact(peak_bytes), Some(4 * GIB), peak_bytes);
    (record.job.job_id, record.job.name) = (job_id, Some("run".into()));
    record.step = "batch".into();
    record.started_ms = seed.started_ms + job_id;
    record.request = Some(Request {
        comment: Some(format!("rule_r{}_wildcards_{job_id}", job_id % RULES)),
        ..Request::default()
    });
    if job_id / RULES % 10 == 9 {
        record.outcome = Outcome::KernelOom;
    }
    record
}

fn write(archive: &Archive, records: &[Record]) -> Result<u64> {
    let path = archive.path_of(&records[0]);
    let text: String = records.iter().map(Record::to_line).collect();
    std::fs::create_dir_all(path.parent().context("a record's path has no folder")?)?;
    std::fs::write(path, &text)?;
    Ok(text.len() as u64)
}

/// Of one more run, which steptally itself measures.
fn peak_bytes(dir: &Path, arguments: &[&str]) -> Result<u64> {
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

fn measure(dir: &Path, arguments: &[&str]) -> Result<()> {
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
    let (command, median, best) = (arguments.join(" "), times[REPEATS / 2], times[0]);
    let peak = size(peak_bytes(dir, arguments)?);
    println!(
        "  {command:<30} median {median:>9.1?}   best {best:>9.1?}   CPU {cpu:.3} s   peak {peak}"
    );
    Ok(())
}
