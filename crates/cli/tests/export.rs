//! `steptally export jobstats` on folders of records, with scripts in place of sacct and sacctmgr.

mod common;

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Output;

use base64::Engine;
use common::records::{archive, job, store};
use common::{Scratch, text};
use serde_json::{Value, json};
use steptally_core::bounds::Bounds;
use steptally_core::record::{ArrayTask, Memory, Outcome, Record};
use steptally_core::units::GIB;

/// It prints the file `rows`, with the file `comment` as the first row's AdminComment.
const SACCT: &str = r#"#!/bin/sh
for word; do case $word in --delimiter=*) d=${word#*=} ;; -X*) steps='/^[0-9_+]*\./d' ;; esac; done
sed "${steps:-}" rows | sed "s/;/$d/g" | {
  read -r first && printf '%s%s%s%s\n' "$first" "$d" "$(cat comment)" "$d"
  sed "s/\$/$d$d/"
}
"#;
/// It passes the comment through the command in the file `filter`.
const SACCTMGR: &str = r#"#!/bin/sh
[ "$1" != --version ] || exec cat version
echo "$*" >>changes
for word; do :; done
printf %s "${word#AdminComment=}" | sh filter >comment
"#;

fn unpacked(value: &str) -> Value {
    let base64 = value.trim_end().strip_prefix("JS1:").unwrap();
    let packed = base64::engine::general_purpose::STANDARD
        .decode(base64)
        .unwrap();
    let mut json = String::new();
    flate2::read::GzDecoder::new(&packed[..])
        .read_to_string(&mut json)
        .unwrap();
    serde_json::from_str(&json).unwrap()
}

fn export(scratch: &Scratch, words: &str) -> Output {
    let line = format!("PATH=$PWD/bin:$PATH steptally export jobstats --dir records {words}");
    scratch.shell(&line).output().unwrap()
}

fn printed(scratch: &Scratch, words: &str) -> Value {
    let output = export(scratch, words);
    assert!(output.status.success(), "{output:?}");
    unpacked(&text(&output.stdout))
}

fn refusal(scratch: &Scratch, words: &str) -> String {
    let output = export(scratch, words);
    assert!(
        !output.status.success() && output.stdout.is_empty(),
        "{output:?}"
    );
    text(&output.stderr)
}

fn write(scratch: &Scratch, name: &str, content: &str) {
    fs::write(scratch.path(name), content).unwrap();
}

fn read(scratch: &Scratch, name: &str) -> String {
    fs::read_to_string(scratch.path(name)).unwrap_or_default()
}

/// sacct's row for job 1 of [`job`].
fn row(nodes: &str, tres: &str) -> String {
    let uid = rustix::process::geteuid().as_raw();
    format!("1;1;hive;{uid};COMPLETED;86400;90000;3600;{nodes};{tres}\n")
}

fn with_slurm(records: impl IntoIterator<Item = Record>, rows: &str) -> Scratch {
    let scratch = archive(records);
    fs::create_dir(scratch.path("bin")).unwrap();
    for (name, script) in [("bin/sacct", SACCT), ("bin/sacctmgr", SACCTMGR)] {
        write(&scratch, name, script);
        fs::set_permissions(scratch.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    let files = [
        ("rows", rows),
        ("comment", ""),
        ("filter", "cat"),
        ("version", "slurm 24.11.5"),
    ];
    files
        .iter()
        .for_each(|(name, content)| write(&scratch, name, content));
    scratch
}

fn one_job() -> Scratch {
    with_slurm([job(1, "a", 2)], &row("n1", "cpu=4,mem=8192M"))
}

fn with_gpus(gpus: Value) -> Record {
    Record {
        gpus: serde_json::from_value(gpus).unwrap(),
        ..job(1, "a", 2)
    }
}

#[test]
fn the_value_is_the_same_with_sacct_and_without() {
    let expected = json!({
        "nodes": { "n1": { "cpus": 4, "total_time": 3600.0, "total_memory": 8 * GIB, "used_memory": 2 * GIB } },
        "total_time": 3600, "gpus": 0, "steptally": { "cpu_seconds": 3600.0 },
    });
    assert_eq!(printed(&one_job(), "1"), expected);
    assert_eq!(printed(&with_slurm([job(1, "a", 2)], ""), "1"), expected);
}

#[test]
fn a_node_that_ran_no_step_gets_the_rest_of_the_allocation() {
    let scratch = with_slurm([job(1, "a", 2)], &row("n[1-2]", "cpu=6,mem=12288M"));
    let idle = json!({ "cpus": 2, "total_time": 0.0, "total_memory": 4 * GIB, "used_memory": 0 });
    assert_eq!(printed(&scratch, "1")["nodes"]["n2"], idle);
}

#[test]
fn cpu_time_is_cut_to_what_the_cpus_could_give() {
    let mut record = job(1, "a", 2);
    record.cpu.user_seconds = 20_000.0;
    let value = printed(&with_slurm([record], ""), "1");
    assert_eq!(value["nodes"]["n1"]["total_time"], 14_400.0);
    assert_eq!(value["steptally"]["cpu_seconds"], 20_000.0);
}

#[test]
fn with_no_limit_the_nodes_size_stands_in_or_memory_is_left_out() {
    for limit in [None, Some(0)] {
        let mut record = job(1, "a", 2);
        record.memory.limit_bytes = limit;
        let scratch = with_slurm([record], &row("n1", "cpu=4"));
        assert_eq!(
            printed(&scratch, "1")["nodes"]["n1"],
            json!({ "cpus": 4, "total_time": 3600.0 })
        );
        write(
            &scratch,
            "site/slurm.conf",
            "NodeName=n[1-2] RealMemory=16384",
        );
        assert_eq!(
            printed(&scratch, "1")["nodes"]["n1"]["total_memory"],
            16 * GIB
        );
    }
}

#[test]
fn a_gpu_has_only_the_keys_that_the_readers_can_use() {
    let gpu = |minor: u32, total: u64, share: Option<f64>| {
        json!({
            "device": { "uuid": format!("{minor}-{total}"), "minor": minor, "total_memory_bytes": total },
            "timeline": [{ "seconds": 3600, "utilization": share, "memory_bytes": 3 * GIB }],
        })
    };
    let gpus = json!([
        gpu(3, 2 * GIB, Some(0.5)),
        gpu(4, 0, Some(9.0)),
        gpu(5, 8 * GIB, None)
    ]);
    let scratch = with_slurm(
        [with_gpus(gpus)],
        &row("n[1-2]", "cpu=6,mem=12288M,gres/gpu=3"),
    );
    let value = printed(&scratch, "1");
    let node = &value["nodes"]["n1"];
    assert_eq!(node["gpu_utilization"], json!({ "3": 50.0, "4": 100.0 }));
    assert_eq!(node["gpu_total_memory"], json!({ "3": 2 * GIB }));
    assert_eq!(node["gpu_used_memory"], json!({ "3": 2 * GIB }));
    assert_eq!(
        (&value["gpus"], value["nodes"]["n2"].get("gpu_utilization")),
        (&json!(3), None)
    );

    let gpus = json!([gpu(3, 4 * GIB, Some(0.5)), gpu(3, 8 * GIB, Some(0.25))]);
    let scratch = with_slurm(
        [with_gpus(gpus)],
        &row("n[1-2]", "cpu=6,mem=12288M,gres/gpu=2"),
    );
    let nodes = &printed(&scratch, "1")["nodes"];
    assert_eq!(
        nodes["n1"]["gpu_utilization"],
        json!({ "3": 50.0, "3.1": 25.0 })
    );
    assert_eq!(nodes["n2"]["gpu_utilization"], json!({}));
    assert_eq!(nodes["n2"].get("gpu_total_memory"), None);
}

#[test]
fn a_forged_record_changes_no_node_and_no_divisor() {
    let mut forged = job(1, "a", 2);
    (forged.cpus, forged.job.cpus, forged.memory.limit_bytes) = (Some(0), Some(0), Some(0));
    (forged.cpu.user_seconds, forged.job.node_list) = (-1e308, Some("x[1-9]".into()));
    forged.job.array = Some(ArrayTask {
        job_id: 5,
        task_id: 1,
    });
    let stray = Record {
        node: "x';1".into(),
        step: "0".into(),
        ..forged.clone()
    };
    let scratch = with_slurm([forged, stray], &row("n1", "cpu=4,mem=8192M"));
    assert!(export(&scratch, "1 --store").status.success());
    let node =
        json!({ "cpus": 4, "total_time": 0.0, "total_memory": 8 * GIB, "used_memory": 2 * GIB });
    assert_eq!(
        unpacked(&read(&scratch, "comment"))["nodes"],
        json!({ "n1": node })
    );
    assert!(read(&scratch, "changes").contains(" Cluster=hive JobID=1 set "));
}

#[test]
fn a_job_on_thousands_of_nodes_is_rounded_to_fit_the_column() {
    const NODES: u64 = 6000;
    let scattered = |node: u64| {
        node.wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .swap_bytes()
            .wrapping_mul(node | 1)
    };
    let peak = |node: u64| scattered(node) % (8 * GIB);
    let record = |node: u64| {
        let mut record = job(1, "a", 2);
        (record.node, record.step) = (format!("n{node}"), "0".into());
        record.memory = Memory::new(Bounds::exact(peak(node)), Some(8 * GIB), 0);
        record.cpu.user_seconds = (scattered(node + NODES) % 1_440_000) as f64 / 100.0;
        record
    };
    let tres = format!("cpu={},mem={}M", 4 * NODES, 8192 * NODES);
    let scratch = with_slurm([], &row(&format!("n[1-{NODES}]"), &tres));
    let lines = String::from_iter((1..=NODES).map(|it| record(it).to_line()));
    fs::write(store(&scratch, &record(1)), lines).unwrap();
    let value = text(&export(&scratch, "1").stdout);
    assert!(value.len() <= 65_001, "{} bytes", value.len());
    let value = unpacked(&value);
    let parts = value["steptally"]["rounded_to_parts"].as_u64().unwrap();
    for node in 1..=NODES {
        let used = value["nodes"][format!("n{node}")]["used_memory"]
            .as_u64()
            .unwrap();
        assert!(
            used.abs_diff(peak(node)) <= 4 * GIB / parts + parts,
            "n{node}: {used}"
        );
    }
    write(&scratch, "rows", &row("n[1-60000]", &tres));
    assert!(refusal(&scratch, "1").contains("60000 nodes pass the 65000 bytes"));
}

#[test]
fn only_our_own_comment_is_replaced() {
    let scratch = one_job();
    let pack = r#"printf JS1:; echo '{"nodes":{},"gpus":0}' | gzip | base64 -w0"#;
    let jobstats = text(&scratch.shell(pack).output().unwrap().stdout);
    for theirs in ["paid", "\npaid", "JS1:Short", "JS1:None", &jobstats] {
        write(&scratch, "comment", theirs);
        assert!(refusal(&scratch, "1 --store").contains("that is not steptally's"));
    }
    assert_eq!(read(&scratch, "changes"), "");

    let older = export(&with_slurm([job(1, "a", 1)], ""), "1").stdout;
    write(&scratch, "comment", text(&older).trim_end());
    for _ in 0..2 {
        assert!(export(&scratch, "1 --store").status.success());
    }
    assert_eq!(unpacked(&read(&scratch, "comment")), printed(&scratch, "1"));
    assert_eq!(read(&scratch, "changes").lines().count(), 1);
}

#[test]
fn a_value_that_slurm_ruins_is_cleared() {
    for filter in ["tr A-Z a-z", "head -c 40"] {
        let scratch = one_job();
        write(&scratch, "filter", filter);
        assert!(refusal(&scratch, "1 --store").contains("Slurm altered the value"));
        assert_eq!(read(&scratch, "comment"), "");
    }
}

#[test]
fn nothing_is_stored_on_a_doubt() {
    let usual = row("n1", "cpu=4,mem=8192M");
    let uid = rustix::process::geteuid().as_raw();
    let step = format!("{usual}1.0;1.0;hive;;COMPLETED;86400;90000;3600;n1;cpu=4\n");
    let whole = job(1, "a", 2);
    let checkpoint = Record {
        outcome: Outcome::Running,
        ..whole.clone()
    };
    let half = Record {
        node_count: 2,
        ..whole.clone()
    };
    let cases = [
        (
            &checkpoint,
            usual.clone(),
            "step batch has not sent its last record",
        ),
        (&half, usual.clone(), "step batch lacks a node's record"),
        (&whole, step, "step 0 lacks a node's record"),
        (
            &whole,
            usual.replace("COMPLETED", "REQUEUED"),
            "has it as REQUEUED",
        ),
        (
            &whole,
            usual.replace("86400", "87000"),
            "its last run has no record",
        ),
        (
            &whole,
            usual.replace("hive", "other"),
            "its last run has no record",
        ),
        (
            &whole,
            usual.replace(&format!("hive;{uid};"), "hive;4321;"),
            "its last run has no record",
        ),
        (&whole, usual.repeat(2), "sacct has 2 rows"),
        (&whole, String::new(), "sacct knows no such job"),
    ];
    for (record, rows, reason) in cases {
        let scratch = with_slurm([record.clone()], &rows);
        let said = refusal(&scratch, "1 --store");
        assert!(said.contains(reason), "{reason}: {said}");
        assert_eq!(read(&scratch, "changes"), "");
    }
    let scratch = one_job();
    assert!(refusal(&scratch, "1 --store --uid 4321").contains("no such job of uid 4321"));
    write(&scratch, "version", "slurm-wlm 21.08.5");
    assert!(refusal(&scratch, "1 --store").contains("Slurm 21.08 cannot"));
}

#[test]
fn an_id_that_is_not_one_job_is_refused() {
    let mut task = job(1, "a", 2);
    task.job.array = Some(ArrayTask {
        job_id: 1,
        task_id: 4,
    });
    let scratch = with_slurm([task], "");
    assert!(refusal(&scratch, "1").contains("name one, such as 1_4"));
    assert!(refusal(&scratch, "1.batch").contains("not a step"));
    assert_eq!(printed(&scratch, "1_4")["total_time"], 3600);
}
