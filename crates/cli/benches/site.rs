//! A year of a large site, with the index and without: `cargo bench -p steptally-cli --bench site`.
//!
//! It needs root, strace, and 13 GiB under `TMPDIR`. `JOBS` changes the number of jobs.

mod common;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use steptally_core::bounds::Bounds;
use steptally_core::record::{
    Event, EventKind, Job, Memory, MemoryRequest, MemoryUnit, Record, Request, Scope, Site,
};
use steptally_core::units::{GIB, MIB, size};
use steptally_linux::clock::unix_ms;
use steptally_store::Archive;

use self::common::{lengthened, measure, peak_bytes, real_record, steptally, write};

const YEAR_MS: u64 = 365 * 86_400_000;
const USERS: u64 = 300;
const NODES: u64 = 500;
/// So many jobs in a row are one user's.
const BURST: u64 = 20;
const NEW_JOBS: u64 = 1000;

fn main() -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "only root can make many users' records"
    );
    let jobs: u64 = std::env::var("JOBS").map_or(Ok(1_000_000), |it| it.parse())?;
    let scratch = tempfile::tempdir()?;
    let folder = |name: &str| Archive {
        root: scratch.path().join(name),
    };
    let (archive, seed) = (
        folder("records"),
        lengthened(&real_record(&folder("seed"))?, 20),
    );
    let (dir, now_ms) = (&archive.root, unix_ms());
    let path = scratch.path().join("index.sqlite");
    let index = &format!("--index={}", path.display());
    let ended_ms = |job_id: u64| now_ms - 120_000 - YEAR_MS / jobs * jobs.saturating_sub(job_id);
    let add = |job_id| store(&archive, &job(&seed, job_id, ended_ms(job_id)));
    // One thread fills each bucket, so that it ends with the time of its last job.
    let thousand = |it: u64| {
        (it * 1000..(it * 1000 + 1000).min(jobs))
            .map(add)
            .sum::<Result<u64>>()
    };
    let bytes = (0..jobs.div_ceil(1000))
        .into_par_iter()
        .map(thousand)
        .sum::<Result<u64>>()?;
    println!("{jobs} jobs of {USERS} users in a year: {}", size(bytes));

    let started = Instant::now();
    let peak = size(peak_bytes(dir, &["index", index])?);
    println!(
        "  the first index: {:.0?}, peak {peak}, {} on disk",
        started.elapsed(),
        size(path.metadata()?.len())
    );
    measure(dir, &["index", index])?;
    measure(dir, &["index", "--full", index])?;
    (jobs..jobs + NEW_JOBS).try_for_each(|it| add(it).map(drop))?;
    println!(
        "  after {NEW_JOBS} more jobs, an update opened {} records",
        opened_records(dir, &["index", index])?
    );

    measure(dir, &["list", "-a", "-j", &(jobs / 2).to_string(), index])?;
    measure(dir, &["list", "-a", "-s", "would_kill", index])?;
    let until = format!("-E{}", now_ms / 1000);
    for (name, days) in [("a day", 1), ("a month", 30)] {
        println!("{name}:");
        let since = format!("-S{}", now_ms / 1000 - days * 86_400);
        for command in [
            &["list", "-a"][..],
            &["list", "-a", "--json"],
            &["site"],
            &["site", "--json"],
        ] {
            let with = |choice| [command, &[&since, &until, choice]].concat();
            let timed = |arguments: &[&str]| {
                let started = Instant::now();
                let output = steptally(arguments, dir).stdout(Stdio::piped()).output()?;
                anyhow::Ok((output.stdout, started.elapsed()))
            };
            let (unindexed, time) = timed(&with("--no-index"))?;
            ensure!(
                timed(&with(index))?.0 == unindexed,
                "{command:?} differs with the index"
            );
            measure(dir, &with(index))?;
            let opened = opened_records(dir, &with(index))?;
            ensure!(opened == 0, "{command:?} opened {opened} records");
            println!("    it opened no record; the same output took {time:.1?} without the index");
        }
    }
    Ok(())
}

/// Jobs differ in all that the report groups by. One in 200 passes its limit.
fn job(seed: &Record, job_id: u64, ended_ms: u64) -> Record {
    let mixed = |number: u64| number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
    let (user, own) = (mixed(job_id / BURST) % USERS, mixed(job_id));
    let (cpus, limit_bytes) = (1 << (user % 5), (1 + user % 16) * GIB);
    let is_over = own % 200 == 0;
    let peak_bytes = if is_over { limit_bytes } else { 50 * MIB } + own % 900 * MIB;
    let memory = Memory::new(Bounds::exact(peak_bytes), Some(limit_bytes), peak_bytes);
    let warning = is_over.then(|| Event {
        seconds: 1.0,
        what: EventKind::OverLimit {
            scope: Scope::Job,
            limit_bytes,
            used_bytes: peak_bytes,
            killed: false,
            scene: Default::default(),
        },
    });
    let node = format!("node{:03}", own % NODES);
    let mut record = Record {
        job: Job {
            cluster: "hive".into(),
            job_id,
            uid: 70_000 + user as u32,
            name: Some(format!("analysis-{}", job_id / BURST % 1000)),
            account: Some(format!("lab{}", user % 40)),
            partition: Some(["short", "long", "bigmem"][(user % 3) as usize].into()),
            qos: Some("normal".into()),
            node_list: Some(node.clone()),
            node_count: Some(1),
            cpus: Some(cpus),
            ..Job::default()
        },
        step: "batch".into(),
        node,
        cpus: Some(cpus),
        started_ms: ended_ms - (seed.elapsed_seconds * 1000.0) as u64,
        memory,
        job_memory: memory,
        events: warning.into_iter().collect(),
        request: Some(Request {
            is_as_made: true,
            memory: Some(MemoryRequest {
                per: MemoryUnit::Node,
                bytes: limit_bytes,
            }),
            cpus_per_task: Some(cpus),
            comment: (user % 4 == 0).then(|| format!("rule_r{}_wildcards_{job_id}", own % 20)),
            ..Request::default()
        }),
        site: Some(Site::default()),
        ..seed.clone()
    };
    record.cpu.user_seconds = record.timeline.last().map_or(0.0, |it| it.cpu_seconds);
    record
}

/// With its owner, and with the time at which the plugin would have written it.
fn store(archive: &Archive, record: &Record) -> Result<u64> {
    let bytes = write(archive, std::slice::from_ref(record))?;
    let path = archive.path_of(record);
    for path in path.ancestors().take(3) {
        File::open(path)?.set_modified(UNIX_EPOCH + Duration::from_millis(record.updated_ms()))?;
    }
    std::os::unix::fs::chown(
        archive.root.join(record.job.uid.to_string()),
        Some(record.job.uid),
        None,
    )?;
    Ok(bytes)
}

fn opened_records(dir: &Path, arguments: &[&str]) -> Result<usize> {
    let (log, command) = (tempfile::NamedTempFile::new()?, steptally(arguments, dir));
    let mut strace = Command::new("strace");
    strace
        .args(["-f", "--seccomp-bpf", "-e", "trace=openat", "-o"])
        .arg(log.path());
    strace
        .arg(command.get_program())
        .args(command.get_args())
        .stdout(Stdio::null());
    ensure!(
        strace.status().context("cannot run strace")?.success(),
        "{arguments:?} failed under strace"
    );
    Ok(fs::read_to_string(log.path())?.matches(".jsonl\"").count())
}
