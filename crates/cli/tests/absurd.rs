//! A user can write anything in their own records, and an admin's command must survive reading it.

mod common;

use std::fs;
use std::process::Output;

use common::records::{VIEWS, archive, job, shown, store};
use common::{Scratch, text};
use serde_json::{Value, json};
use steptally_core::record::{ArrayTask, Record, Task};

/// Far more than any view needs, and less than a byte or a turn for each 32-bit number.
const LIMITS: &str = "ulimit -d 1000000 && ulimit -t 20";

fn shown_within_limits(scratch: &Scratch, words: &str) -> Output {
    // Each thread's stack counts as data.
    let script = format!("{LIMITS} && RAYON_NUM_THREADS=2 exec steptally {words} --dir records");
    let output = scratch.shell(&script).output().unwrap();
    assert!(
        output.status.success(),
        "{words}: {}: {}",
        output.status,
        text(&output.stderr)
    );
    output
}

fn assert_shows(scratch: &Scratch, words: &str, part: &str) {
    let shown = text(&shown_within_limits(scratch, words).stdout);
    assert!(shown.contains(part), "{part} is not in {shown}");
}

#[test]
fn no_number_in_a_record_panics_a_view() {
    fn fill(value: &mut Value, whole: u64, real: f64) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|it| fill(it, whole, real)),
            Value::Object(fields) => {
                for (key, field) in fields {
                    match key {
                        _ if key.ends_with("_bytes") || key.ends_with("_ms") => {
                            *field = json!(whole)
                        }
                        _ if key.ends_with("seconds") => *field = json!(real),
                        _ if key == "cpus" => *field = json!(whole as u32),
                        _ => fill(field, whole, real),
                    }
                }
            }
            _ => {}
        }
    }
    for (whole, real) in [
        (0, 0.0),
        (u64::MAX, f64::MAX),
        (1, f64::MIN),
        (u64::MAX / 2, 1e-300),
        (1, 1e15),
    ] {
        let scratch = Scratch::new();
        let mut record = json!(job(1, "odd", 1));
        record["enforcers"] = json!(["over_memory_kill"]);
        record["events"] = json!([{
            "seconds": 0, "kind": "over_limit", "scope": "job", "limit_bytes": 0, "used_bytes": 0,
            "killed": whole == 1, "scene": { "memory_bytes": 0, "climb_from_bytes": 0 },
        }]);
        let (count, per) = (whole as u32, if real > 0.0 { "cpu" } else { "node" });
        record["job"]["node_count"] = json!(count);
        record["request"] = json!({
            "memory": { "per": per, "bytes": whole }, "tasks": count, "nodes": count, "cpus_per_task": count,
        });
        record["site"] = json!({
            "allowed_ram_percent": real, "kills_on": "pss", "margins": { "memory": real, "time": real },
            "partition": { "max_node_bytes": 0, "max_bytes_per_cpu": whole, "cpus_per_core": count },
        });
        record["waiting"] = json!({
            "cpu_wait_seconds": 0, "blocked_seconds": 0, "refault_bytes": 0, "storage_read_bytes": 0,
        });
        record["parallelism"] =
            json!({ "seen_cpu_seconds": 0, "needed_cpus": count, "workers": count });
        record["files"] = json!({ "needed_bytes": 0, "reread_bytes": 0, "charged_peak_bytes": 0 });
        record["heaps"] = json!({ "max_bytes": 0, "room_bytes": 0 });
        let span = json!({ "seconds": 0, "unread_seconds": 0, "utilization": real, "memory_bytes": 0, "unattributed_bytes": 0 });
        let gpu = |index: u32| {
            json!({
                "device": { "index": index, "total_memory_bytes": 0 }, "was_opened": index == 0, "has_unattributed": true,
                "busy_seconds": 0, "energy_counter_joules": [-real, real], "now": span, "timeline": [span, span],
                "commands": [{ "count": whole, "busy_seconds": 0 }], "processes": [{ "busy_seconds": 0 }],
            })
        };
        record["gpus"] = json!([gpu(0), gpu(0), gpu(1)]);
        fill(&mut record, whole, real);
        record["gpus"][0]["timeline"][0] =
            json!({ "seconds": 9, "utilization": real, "memory_bytes": whole });
        fs::write(store(&scratch, &job(1, "odd", 1)), record.to_string()).unwrap();
        for view in VIEWS {
            assert!(!shown(&scratch, view).is_empty(), "{view}");
        }
        // The same among a rule's jobs, some of them sound, and some killed.
        record["job"]["name"] = json!("nf-odd");
        for id in 2..12 {
            let path = store(&scratch, &job(id, "nf-odd", 1));
            record["job"]["job_id"] = json!(id);
            record["events"][0]["killed"] = json!(id % 4 == 0);
            if id % 2 == 0 {
                fs::write(path, record.to_string()).unwrap();
            }
        }
        for view in [
            "report -g rule",
            "report -g rule --html /dev/stdout",
            "list -g rule",
        ] {
            shown_within_limits(&scratch, view);
        }
        for options in [
            "-g rule",
            "-g rule --retries 10",
            "--name nf-odd --retries 1",
        ] {
            shown_within_limits(&scratch, &format!("advise {options} -S 1970-01-01"));
        }
    }
}

#[test]
fn an_array_costs_its_tasks_and_not_their_indices() {
    let task = |job_id, task_id| {
        let mut record = job(1, "sparse", 1);
        record.job.job_id = job_id;
        record.job.array = Some(ArrayTask { job_id: 1, task_id });
        record
    };
    let scratch = archive([task(1, 0), task(u64::MAX, u32::MAX)]);
    for view in VIEWS {
        shown_within_limits(&scratch, view);
    }
    assert_shows(&scratch, "advise 1", "From 2 runs");
    assert_shows(&scratch, "report 1_4294967295", "Job 1_4294967295");
    assert_shows(&scratch, "list -j 1_4294967295", "1_4294967295");
}

#[test]
fn a_step_costs_its_records_and_not_the_ranks_and_nodes_that_they_claim() {
    let part = |node: &str, task, largest_bytes| {
        let mut record = Record {
            step: u32::MAX.to_string(),
            node: node.into(),
            node_count: u32::MAX,
            tasks: vec![Task {
                task,
                count: u64::MAX,
                largest_bytes,
                ..Task::default()
            }],
            peak_process_count: u64::MAX,
            ..job(1, "wide", 1)
        };
        record.job.node_count = Some(u32::MAX);
        record.job.restarts = Some(u32::MAX);
        record
    };
    let scratch = archive([part("n0", 0, 1024), part("n4294967295", u32::MAX, 2048)]);
    for view in VIEWS {
        shown_within_limits(&scratch, view);
    }
    assert_shows(&scratch, "report 1", "cover 2 of 4294967295 nodes");
    assert_shows(
        &scratch,
        "report 1",
        "rank 4294967295 of step 4294967295 on n4294967295 held 2 KiB; the median of 2 ranks is 1 KiB",
    );
}

#[test]
fn a_file_that_would_swell_when_parsed_is_skipped() {
    let scratch = Scratch::new();
    let good = store(&scratch, &job(1, "good", 1));
    let line = format!(
        "{{\"format\":1,\"tasks\":[{}{{}}]}}\n",
        "{},".repeat(5 << 20)
    );
    fs::write(good.with_file_name("swollen.jsonl"), line).unwrap();
    for view in ["report 1", "list"] {
        let output = shown_within_limits(&scratch, view);
        assert!(text(&output.stdout).contains("good"));
        assert!(text(&output.stderr).contains("the limit is 250000 objects"));
    }
}

#[test]
fn one_long_name_does_not_widen_every_row() {
    let scratch = archive([job(1, &"x".repeat(100_000), 1), job(2, "short", 1)]);
    let widest = shown(&scratch, "list").lines().map(str::len).max();
    assert!(widest.is_some_and(|it| it < 2000), "{widest:?}");
}

#[test]
fn a_name_of_marks_with_no_width_is_shortened_in_one_pass() {
    let name = "\u{301}".repeat(200_000) + &"x".repeat(2000);
    assert_shows(&archive([job(1, &name, 1)]), "list", "x+");
}
