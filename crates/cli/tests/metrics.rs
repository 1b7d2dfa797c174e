//! `steptally metrics` on made-up state= folders.

mod common;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use common::{Scratch, files_under, records, text};
use serde_json::json;
use steptally_core::record::{Cpu, Gpu, Now, Outcome, Record, Writer};
use steptally_core::units::GIB;
use steptally_linux::procfs::process::Stat;
use steptally_linux::procfs::{Reader, node};
use steptally_linux::root::Root;
use steptally_store::{JobFolder, Spool};

const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const JOB: &str = r#"cluster="hive",job_id="7",node="n1""#;
const USER_CPU: &str = r#"job_cpu_seconds_total{cluster="hive",job_id="7",mode="user",node="n1"}"#;
const ALL_LABELS: &str = "--labels user,account,name,comment,command";

/// A step of job 7 that holds `gib`, has used 10 s of CPU, and has this process for its writer.
fn running(step: &str, gib: u64) -> Record {
    let pid = std::process::id();
    let usual = records::job(7, "train", gib);
    Record {
        step: step.into(),
        started_ms: usual.started_ms + step.parse().map_or(0, |it: u64| it + 1),
        outcome: Outcome::Running,
        writer: Some(Writer {
            pid_space: node::pid_space(&Root::SYSTEM),
            pid,
            start_ticks: Stat::of(pid, &mut Reader::default()).unwrap().start_ticks,
            expires_ms: u64::MAX,
        }),
        now: Some(Now {
            memory_bytes: gib * GIB,
            ..Now::default()
        }),
        job_memory: usual.memory,
        cpu: Cpu {
            user_seconds: 10.0,
            system_seconds: 0.0,
        },
        complete: true,
        ..usual
    }
}

fn ended(step: &str, gib: u64) -> Record {
    Record {
        outcome: Outcome::Completed,
        writer: None,
        ..running(step, gib)
    }
}

fn gpu(index: u32, read_until_seconds: f64, now: serde_json::Value) -> Gpu {
    let device = json!({"index": index, "uuid": format!("GPU-{index}"), "total_memory_bytes": 80});
    let timeline = [json!({"seconds": read_until_seconds})];
    serde_json::from_value(json!({"device": device, "now": now, "timeline": timeline})).unwrap()
}

fn spool(scratch: &Scratch, record: &Record) -> Spool {
    Spool::new(&scratch.path("site/state"), "hive", &record.node)
}

fn checkpoint(scratch: &Scratch, record: &Record) -> JobFolder {
    let folder = spool(scratch, record).enter(record.job.job_id).unwrap();
    folder.checkpoint(record).unwrap();
    folder
}

fn node_with(records: &[Record]) -> Scratch {
    let scratch = Scratch::new();
    (records.iter()).for_each(|it| drop(checkpoint(&scratch, it)));
    scratch
}

fn set_age(scratch: &Scratch, record: &Record, seconds: u64) {
    let name = format!("{}.{}.jsonl", record.step, record.started_ms);
    let path = spool(scratch, record).job_path(record.job.job_id);
    let written = SystemTime::now() - Duration::from_secs(seconds);
    (File::open(path.join(name)).unwrap().set_modified(written)).unwrap();
}

/// Values by name and labels, without `steptally_`.
#[derive(Debug)]
struct Series(BTreeMap<String, f64>);

impl Series {
    fn of(scratch: &Scratch) -> Self {
        Self::parse(&printed(scratch, "metrics"))
    }

    fn parse(text: &str) -> Self {
        let mut series = BTreeMap::new();
        for line in text.lines().filter(|it| !it.starts_with('#')) {
            let (name, value) = line["steptally_".len()..].rsplit_once(' ').unwrap();
            let earlier = series.insert(name.to_owned(), value.parse().unwrap());
            assert_eq!(earlier, None, "{name} is there twice");
        }
        Self(series)
    }

    fn get(&self, name: &str) -> Option<f64> {
        self.0.get(name).copied()
    }

    fn job(&self, name: &str) -> Option<f64> {
        self.get(&format!("job_{name}{{{JOB}}}"))
    }

    fn gib(&self, name: &str) -> Option<f64> {
        self.job(name).map(|it| it / GIB as f64)
    }

    fn names(&self, start: &str) -> Vec<&str> {
        let names = self.0.keys().filter_map(|it| it.split('{').next());
        names.filter(|it| it.starts_with(start)).collect()
    }
}

fn printed(scratch: &Scratch, words: &str) -> String {
    let output = scratch.run(words);
    assert!(output.status.success(), "{output:?}");
    text(&output.stdout)
}

#[test]
fn running_steps_memory_adds_and_their_peaks_do_not() {
    let mut script = running("batch", 1);
    script.memory.peak_bytes = 5 * GIB;
    let series = Series::of(&node_with(&[script, running("1", 2), ended("0", 6)]));
    assert_eq!(series.gib("memory_bytes"), Some(3.0));
    assert_eq!(series.gib("memory_peak_bytes"), Some(6.0));
    assert_eq!(series.gib("memory_limit_bytes"), Some(8.0));
    assert_eq!(series.get(USER_CPU), Some(30.0));
    assert_eq!(series.job("cpus"), Some(4.0));
    assert_eq!(series.get("running_steps"), Some(2.0));
}

#[test]
fn a_delivered_step_stays_in_the_totals_once() {
    let scratch = node_with(&[running("batch", 1)]);
    let mut step = ended("0", 6);
    let expect = |seconds: f64| {
        let series = Series::of(&scratch);
        assert_eq!(series.get(USER_CPU), Some(seconds));
        assert_eq!(series.gib("memory_peak_bytes"), Some(6.0));
    };
    // A step whose processes outlive its tasks stores a second final record.
    for total_seconds in [20.0, 21.0] {
        let folder = checkpoint(&scratch, &step);
        expect(total_seconds);
        folder.forget(&[step.clone()]);
        assert_eq!(folder.records().unwrap().len(), 1);
        expect(total_seconds);
        step.cpu.user_seconds += 1.0;
    }
}

#[test]
fn the_counter_never_falls_while_steps_come_and_go() {
    let scratch = node_with(&[running("batch", 1)]);
    let is_done = AtomicBool::new(false);
    let counts = std::thread::scope(|scope| {
        scope.spawn(|| {
            let steps = (0..40_000).take_while(|_| !is_done.load(Ordering::Relaxed));
            for step in steps.map(|it: u32| it.to_string()) {
                checkpoint(&scratch, &running(&step, 1));
                checkpoint(&scratch, &ended(&step, 1)).forget(&[ended(&step, 1)]);
            }
        });
        let counts = Vec::from_iter((0..40).map(|_| Series::of(&scratch).get(USER_CPU)));
        is_done.store(true, Ordering::Relaxed);
        counts
    });
    assert!(counts[0].is_some() && counts.is_sorted(), "{counts:?}");
}

#[test]
fn a_requeued_job_does_not_inherit_its_earlier_run() {
    let mut again = running("batch", 1);
    again.started_ms += 1000;
    let series = Series::of(&node_with(&[ended("batch", 6), ended("0", 6), again]));
    assert_eq!(series.get(USER_CPU), Some(10.0));
    assert_eq!(series.gib("memory_peak_bytes"), Some(1.0));
}

#[test]
fn a_dead_writers_checkpoint_is_no_running_job() {
    let (mut killed, mut rebooted) = (running("batch", 1), running("0", 1));
    killed.writer.as_mut().unwrap().start_ticks += 1;
    rebooted.writer.as_mut().unwrap().pid_space = "another-boot/1".into();
    let series = Series::of(&node_with(&[killed, rebooted]));
    assert_eq!(series.names("job_"), [""; 0]);
    assert_eq!(series.get("running_jobs"), Some(0.0));
    assert_eq!(series.get("interrupted_steps"), Some(2.0));
}

#[test]
fn what_is_not_measured_has_no_series() {
    let mut record = running("batch", 1);
    (record.now, record.cpus, record.job_memory.limit_bytes) = (None, None, None);
    let series = Series::of(&node_with(&[record]));
    for name in ["memory_bytes", "memory_limit_bytes", "over_limit", "cpus"] {
        assert_eq!(series.job(name), None, "{name}");
    }
    assert_eq!(series.names("job_gpu"), [""; 0]);
    assert_eq!(series.names("undelivered_oldest"), [""; 0]);
    assert_eq!(series.get(USER_CPU), Some(10.0));
}

#[test]
fn a_job_keeps_only_its_allocation_when_its_figures_cannot_be_trusted() {
    let stale = |scratch: &Scratch| set_age(scratch, &running("0", 2), 700);
    let off = |scratch: &Scratch| fs::write(scratch.path("site/state/off"), "").unwrap();
    let damaged = |scratch: &Scratch| {
        fs::write(scratch.path("site/state/hive/n1/7/1.1.jsonl"), "{").unwrap();
    };
    let faults: [(fn(&Scratch), _, _); 3] = [
        (stale, format!("job_checkpoint_age_seconds{{{JOB}}}"), 700.0),
        (off, "switched_off".into(), 1.0),
        (damaged, "unreadable_files".into(), 1.0),
    ];
    for (cause, sign, least) in faults {
        let scratch = node_with(&[running("batch", 1), running("0", 2)]);
        assert!(Series::of(&scratch).get(&sign).unwrap() < least, "{sign}");
        cause(&scratch);
        let series = Series::of(&scratch);
        assert!(series.get(&sign) >= Some(least), "{series:?}");
        let left = [
            "checkpoint_age_seconds",
            "cpus",
            "info",
            "memory_limit_bytes",
        ];
        assert_eq!(series.names("job_"), left.map(|it| format!("job_{it}")));
    }
}

#[test]
fn stray_files_are_counted_and_named_and_spare_other_jobs() {
    let scratch = node_with(&[running("batch", 1)]);
    let folder = scratch.path("site/state/hive/n1/8");
    fs::create_dir_all(folder.join("folder.jsonl")).unwrap();
    fs::write(folder.join("0.1.jsonl"), r#"{"format":2}"#).unwrap();
    fs::write(folder.join(".draft.jsonl"), "{").unwrap();
    symlink("/dev/zero", folder.join("link.jsonl")).unwrap();
    let made = scratch
        .shell("mkfifo site/state/hive/n1/8/fifo.jsonl")
        .status();
    assert!(made.unwrap().success());
    let output = scratch.run("metrics");
    let (series, said) = (Series::parse(&text(&output.stdout)), text(&output.stderr));
    assert_eq!(series.get("unreadable_files"), Some(4.0));
    assert_eq!(series.gib("memory_bytes"), Some(1.0));
    assert!(
        said.contains("8/0.1.jsonl") && said.contains("newer"),
        "{said}"
    );
}

#[test]
fn waiting_records_are_told_apart_by_their_jobs_state() {
    let mut left = ended("batch", 1);
    left.job.job_id = 8;
    let scratch = node_with(&[
        running("batch", 1),
        ended("0", 1),
        ended("1", 1),
        left.clone(),
    ]);
    set_age(&scratch, &ended("1", 1), 5000);
    set_age(&scratch, &left, 9000);
    let series = Series::of(&scratch);
    let of = |name, state| series.get(&format!("undelivered_{name}{{job_state=\"{state}\"}}"));
    assert_eq!(of("records", "running"), Some(2.0));
    assert_eq!(of("records", "ended"), Some(1.0));
    assert_eq!(of("bytes", "ended"), Some(left.to_line().len() as f64));
    assert!((5000.0..9000.0).contains(&of("oldest_age_seconds", "running").unwrap()));
    assert!(of("oldest_age_seconds", "ended") >= Some(9000.0));
    assert_eq!(series.names("job_info").len(), 1);
}

#[test]
fn faults_breaches_and_missing_cgroups_show() {
    let with = |step, fields: serde_json::Value| {
        let mut record = serde_json::to_value(running(step, 1)).unwrap();
        (record.as_object_mut().unwrap()).extend(fields.as_object().unwrap().clone());
        serde_json::from_value::<Record>(record).unwrap()
    };
    let no_cgroup = json!({"cgroup": {"kind": "none"}});
    let scratch = node_with(&[
        with("extern", no_cgroup.clone()),
        with("batch", no_cgroup),
        with("0", json!({"complete": false, "cgroup": {"kind": "slurm"}})),
    ]);
    let series = Series::of(&scratch);
    assert_eq!(series.get("steps_without_cgroup"), Some(1.0));
    assert_eq!(series.get("incomplete_steps"), Some(1.0));
    assert_eq!(series.job("over_limit"), Some(0.0));
    let breach = json!({"seconds": 1, "kind": "over_limit", "scope": "job", "limit_bytes": 1,
        "used_bytes": 2, "killed": false, "scene": {}});
    checkpoint(&scratch, &with("1", json!({"events": [breach]})));
    assert_eq!(Series::of(&scratch).job("over_limit"), Some(1.0));
}

#[test]
fn a_gpu_has_its_newest_reading_and_none_from_a_silent_driver() {
    let (mut script, mut step) = (running("batch", 1), running("0", 1));
    let level = |share: f64| json!({"utilization": share, "memory_bytes": 40});
    script.gpus = vec![
        gpu(0, 3600.0, level(0.25)),
        gpu(1, 3600.0, json!({"memory_bytes": 8})),
        gpu(2, 100.0, level(1.0)),
    ];
    step.gpus = vec![gpu(0, 3600.0, level(0.5))];
    let scratch = node_with(&[script.clone(), step]);
    set_age(&scratch, &script, 5);
    let series = Series::of(&scratch);
    let of = |name: &str| {
        [0, 1, 2].map(|it| {
            let labels = format!(r#"gpu="{it}",job_id="7",node="n1",uuid="GPU-{it}""#);
            series.get(&format!(r#"job_gpu_{name}{{cluster="hive",{labels}}}"#))
        })
    };
    assert_eq!(of("utilization_ratio"), [Some(0.5), None, None]);
    assert_eq!(of("memory_bytes"), [Some(40.0), Some(8.0), None]);
    assert_eq!(series.job("gpus"), Some(3.0));
}

#[test]
fn each_node_of_a_host_has_its_own_series() {
    let mut elsewhere = running("0", 2);
    elsewhere.node = "n2".into();
    let series = Series::of(&node_with(&[running("0", 1), elsewhere]));
    let second = series.get(r#"job_memory_bytes{cluster="hive",job_id="7",node="n2"}"#);
    assert_eq!(series.gib("memory_bytes"), Some(1.0));
    assert_eq!(second, Some(2.0 * GIB as f64));
}

#[test]
fn private_labels_are_left_out_until_asked_for_and_stay_text() {
    let (mut script, mut step) = (running("batch", 1), running("0", 1));
    script.job.partition = Some("gpu".into());
    script.job.name = Some("a\"} 1\nb\\".into());
    script.job.account = Some("x".repeat(5000));
    script.request = serde_json::from_value(json!({"comment": "größe\r"})).unwrap();
    (step.job.name, step.commands[0].name) = (Some("other".into()), "py\"thon".into());
    step.commands[0].cpu.user_seconds += 1.0;
    let scratch = node_with(&[script, step]);
    let info = |words: &str| {
        let text = printed(&scratch, words);
        let lines = text
            .lines()
            .filter(|it| it.starts_with("steptally_job_info"));
        Vec::from_iter(lines).join("\n")
    };
    assert_eq!(
        info("metrics"),
        format!(r#"steptally_job_info{{{JOB},partition="gpu"}} 1"#)
    );
    let all = info(&format!("metrics {ALL_LABELS}"));
    for label in [
        r#"name="a\"} 1\\x0ab\\","#,
        r#"comment="größe\\x0d","#,
        r#"command="py\"thon","#,
        &format!(r#"account="{}","#, "x".repeat(128)),
        ",user=\"",
    ] {
        assert!(all.contains(label), "no {label} in {all}");
    }
    let refused = text(&scratch.run("metrics --labels uid").stderr);
    assert!(
        refused.contains("'uid'") && refused.contains("account"),
        "{refused}"
    );
}

#[test]
fn the_textfile_is_readable_whatever_the_umask_and_is_replaced_whole() {
    let scratch = node_with(&[running("batch", 1)]);
    let (folder, path) = (scratch.path("out"), scratch.path("out/steptally.prom"));
    fs::create_dir(&folder).unwrap();
    fs::write(&path, "old").unwrap();
    let being_read = File::open(&path).unwrap();
    let mut write = scratch.shell("umask 077; steptally metrics --textfile-dir out");
    let output = write.output().unwrap();
    assert!(
        output.status.success() && output.stdout.is_empty(),
        "{output:?}"
    );
    assert_eq!(std::io::read_to_string(being_read).unwrap(), "old");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o644);
    let written = fs::read_to_string(&path).unwrap();
    assert!(written.ends_with('\n'));
    assert_eq!(Series::parse(&written).gib("memory_bytes"), Some(1.0));
    assert_eq!(files_under(&folder), [path]);
}

#[test]
fn a_failed_write_names_its_cause_and_leaves_the_old_file_alone() {
    let scratch = Scratch::new();
    let fails = |script: &str, words: &str| {
        let output = scratch.shell(script).output().unwrap();
        let said = text(&output.stderr);
        assert!(
            !output.status.success() && said.contains(words),
            "{output:?}"
        );
    };
    let write = "steptally metrics --textfile-dir out";
    fails(write, "out is not a folder");
    let path = scratch.path("out/steptally.prom");
    fs::create_dir(scratch.path("out")).unwrap();
    fs::write(&path, "old").unwrap();
    fails(
        &format!("trap '' XFSZ; ulimit -f 1; {write}"),
        "File too large",
    );
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
    assert_eq!(files_under(&scratch.path("out")), [path]);
}

#[test]
fn a_node_that_has_run_no_job_is_healthy_and_state_can_be_named() {
    let scratch = node_with(&[running("batch", 1)]);
    let output = scratch.run("metrics --state not-yet");
    let series = Series::parse(&text(&output.stdout));
    assert_eq!(text(&output.stderr), "");
    assert_eq!(series.get("running_jobs"), Some(0.0));
    assert_eq!(series.get("unreadable_files"), Some(0.0));
}

#[test]
fn the_documented_series_are_those_that_are_written() {
    let mut script = running("batch", 1);
    script.gpus = vec![gpu(0, 3600.0, json!({"utilization": 1, "memory_bytes": 1}))];
    let series = Series::of(&node_with(&[script, ended("0", 1)]));
    let page = fs::read_to_string(Path::new(WORKSPACE).join("docs/metrics.md")).unwrap();
    let rows = page
        .lines()
        .filter_map(|it| it.strip_prefix("| `steptally_"));
    let documented = BTreeSet::from_iter(rows.filter_map(|it| it.split('`').next()));
    assert_eq!(documented, BTreeSet::from_iter(series.names("")));
}

#[test]
fn systemd_accepts_the_units() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("bin")).unwrap();
    symlink(
        env!("CARGO_BIN_EXE_steptally"),
        scratch.path("bin/steptally"),
    )
    .unwrap();
    let install = |kind: &str| -> PathBuf {
        let name = format!("steptally-metrics.{kind}");
        let unit = fs::read_to_string(format!("{WORKSPACE}/packaging/lib/systemd/system/{name}"));
        let unit = (unit.unwrap()).replace("@PREFIX@/", scratch.path("").to_str().unwrap());
        fs::write(scratch.path(&name), unit).unwrap();
        scratch.path(&name)
    };
    let mut verify = Command::new("systemd-analyze");
    verify.args(["verify", "--man=no"]);
    let Ok(output) = verify.args(["service", "timer"].map(install)).output() else {
        return eprintln!("skipped: needs systemd-analyze");
    };
    // A setting that it does not know is only a warning.
    let is_silent = !text(&output.stderr).contains("steptally-metrics");
    assert!(output.status.success() && is_silent, "{output:?}");
}
