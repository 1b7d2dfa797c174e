//! Archives with known content.

use std::path::PathBuf;

use steptally_core::bounds::Bounds;
use steptally_core::record::{
    Command, Cpu, FORMAT, Job, Memory, Outcome, Point, Process, Record, Task,
};
use steptally_core::units::GIB;
use steptally_store::{Archive, Owner};

use super::{Scratch, text};

pub const DAY_MS: u64 = 86_400_000;
pub const VIEWS: [&str; 10] = [
    "report 1",
    "explain 1",
    "advise 1",
    "top 1 --once",
    "list",
    "list --csv",
    "list --group-by name",
    "report 1 --html /dev/stdout",
    "site -S 1970-01-01 -E 1970-02-01",
    "site -S 1970-01-01 -E 1970-02-01 --html /dev/stdout",
];

/// It starts `job_id` days into 1970, and for an hour keeps 1 of 4 CPUs and `gib` of 8 GiB busy.
pub fn job(job_id: u64, name: &str, gib: u64) -> Record {
    let cpu = Cpu {
        user_seconds: 3600.0,
        system_seconds: 0.0,
    };
    let point = |seconds, memory_bytes| Point {
        seconds,
        memory_bytes,
        cpu_seconds: seconds,
        ..Point::default()
    };
    Record {
        format: FORMAT,
        job: Job {
            cluster: "hive".into(),
            job_id,
            uid: rustix::process::geteuid().as_raw(),
            name: Some(name.into()),
            cpus: Some(4),
            ..Job::default()
        },
        step: "batch".into(),
        node: "n1".into(),
        cpus: Some(4),
        started_ms: job_id * DAY_MS,
        elapsed_seconds: 3600.0,
        outcome: Outcome::Completed,
        memory: Memory::new(Bounds::exact(gib * GIB), Some(8 * GIB), gib * GIB),
        cpu,
        tasks: vec![Task {
            cpu,
            exit_code: Some(0),
            ..Task::default()
        }],
        commands: vec![Command {
            name: name.into(),
            count: 1,
            cpu,
            ..Command::default()
        }],
        peak_processes: vec![Process {
            name: name.into(),
            ..Process::default()
        }],
        timeline: vec![point(1800.0, 0), point(3600.0, gib * GIB)],
        ..Record::default()
    }
}

/// A warning of `enforce=warn`, for a record that is over its limit.
pub fn warned(mut record: Record) -> Record {
    let event = serde_json::json!({
        "seconds": 1, "kind": "over_limit", "scope": "job", "killed": false, "scene": {},
        "limit_bytes": record.memory.limit_bytes, "used_bytes": record.memory.peak_bytes,
    });
    record.events.push(serde_json::from_value(event).unwrap());
    record
}

pub fn store(scratch: &Scratch, record: &Record) -> PathBuf {
    let archive = Archive {
        root: scratch.path("records"),
    };
    let owner = Owner {
        uid: record.job.uid,
        gid: rustix::process::getegid().as_raw(),
    };
    archive.merge(owner, std::slice::from_ref(record)).unwrap();
    archive.path_of(record)
}

pub fn archive(records: impl IntoIterator<Item = Record>) -> Scratch {
    let scratch = Scratch::new();
    records
        .into_iter()
        .for_each(|it| drop(store(&scratch, &it)));
    scratch
}

pub fn shown(scratch: &Scratch, words: &str) -> String {
    let output = scratch.run(&format!("{words} --dir records"));
    assert!(output.status.success(), "{words}: {}", text(&output.stderr));
    text(&output.stdout)
}

pub fn listed(scratch: &Scratch, options: &str) -> Vec<u64> {
    let listing = scratch.json(format!("list --dir records {options}").trim_end());
    listing["jobs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["job_id"].as_u64().unwrap())
        .collect()
}
