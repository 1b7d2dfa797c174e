//! The commands that read records, on archives with known content, good and bad.

mod common;

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use common::{Scratch, text};
use serde_json::{Value, json};
use steptally_core::bounds::Bounds;
use steptally_core::record::{
    ArrayTask, Command, Cpu, FORMAT, Job, Memory, Outcome, Point, Process, Record, Task,
};
use steptally_core::units::{GIB, MIB};
use steptally_probe::store::{Archive, Owner};

const DAY_MS: u64 = 86_400_000;
const VIEWS: [&str; 8] = [
    "report 1",
    "explain 1",
    "advise 1",
    "top 1 --once",
    "list",
    "list --csv",
    "list --group-by name",
    "report 1 --html /dev/stdout",
];

/// It starts `job_id` days into 1970, and for an hour keeps 1 of 4 CPUs and `gib` of 8 GiB busy.
fn job(job_id: u64, name: &str, gib: u64) -> Record {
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

fn store(scratch: &Scratch, record: &Record) -> PathBuf {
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

fn archive(records: impl IntoIterator<Item = Record>) -> Scratch {
    let scratch = Scratch::new();
    records
        .into_iter()
        .for_each(|it| drop(store(&scratch, &it)));
    scratch
}

fn shown(scratch: &Scratch, words: &str) -> String {
    let output = scratch.run(&format!("{words} --dir records"));
    assert!(output.status.success(), "{words}: {}", text(&output.stderr));
    text(&output.stdout)
}

fn listed(scratch: &Scratch, options: &str) -> Vec<u64> {
    let listing = scratch.json(format!("list --dir records {options}").trim_end());
    listing["jobs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["job_id"].as_u64().unwrap())
        .collect()
}

#[test]
fn a_list_is_filtered_sorted_and_grouped() {
    let mut killed = job(3, "b", 8);
    (killed.outcome, killed.job.account) = (Outcome::KernelOom, Some("lab".into()));
    let scratch = archive([job(1, "a", 6), job(2, "a", 2), killed]);
    for (options, ids) in [
        ("", &[1, 2, 3][..]),
        ("--sort wasted-mem", &[2, 1, 3]),
        ("--sort peak --reverse --limit 1", &[2]),
        ("-s OOM,timeout", &[3]),
        ("-A lab", &[3]),
        ("-j 1,3", &[1, 3]),
        ("-S 1970-01-03T00:30 -E 1970-01-03T23:00", &[2]),
    ] {
        assert_eq!(listed(&scratch, options), ids, "{options}");
    }
    let first = json!({
        "group": "a", "jobs": 2, "memory_efficiency": 0.5, "cpu_efficiency": 0.25,
        "allocated_gib_hours": 16.0, "wasted_gib_hours": 8.0,
        "allocated_core_hours": 8.0, "wasted_core_hours": 6.0,
    });
    assert_eq!(
        scratch.json("list --dir records -g name")["groups"][0],
        first
    );
}

#[test]
fn advice_covers_an_array_a_list_or_a_name() {
    let task = |job_id, task_id, gib| {
        let mut record = job(job_id, "sweep", gib);
        record.job.array = Some(ArrayTask { job_id: 1, task_id });
        record
    };
    let scratch = archive([task(2, 0, 4), task(1, 1, 1), job(3, "other", 2)]);
    for (jobs, runs, mib) in [
        ("1", 2, 4600),
        ("1_1", 1, 1200),
        ("1_1,3", 2, 2300),
        ("--name sweep -S 1970-01-01", 2, 4600),
    ] {
        let advice = scratch.json(&format!("advise --dir records {jobs}"));
        assert_eq!(
            (&advice["runs"], &advice["mem_bytes"]),
            (&json!(runs), &json!(mib * MIB)),
            "{jobs}"
        );
    }
    let lines = shown(&scratch, "advise");
    assert!(
        lines.starts_with(
            "#SBATCH --mem=2300M\n#SBATCH --cpus-per-task=1\n#SBATCH --time=01:30:00\n"
        )
    );
    assert!(lines.lines().all(|it| it.starts_with('#')));
}

#[test]
fn a_report_has_seffs_figures_and_a_plot_that_fit_the_terminal() {
    let scratch = archive([job(1, "fit", 2)]);
    let report = shown(&scratch, "report");
    let bar = format!("2 GiB |{}{}\n", " ".repeat(34), "#".repeat(35));
    for part in [
        "1 node, 4 CPUs",
        "code 0",
        "25% of the 8 GiB",
        "25% of 4:00:00",
        &bar,
    ] {
        assert!(report.contains(part), "{part} is not in {report}");
    }
    for view in ["report", "explain", "advise", "list", "top --once"] {
        let output = scratch
            .command(&format!("{view} 1 --dir records").replace("list 1", "list"))
            .env("COLUMNS", "40")
            .output()
            .unwrap();
        let widest = text(&output.stdout).lines().map(str::len).max();
        assert!(widest.is_some_and(|it| it <= 40), "{output:?}");
    }
}

#[test]
fn a_bad_file_is_named_once_and_the_others_are_still_shown() {
    let line = job(1, "good", 1).to_line();
    for (content, cause) in [
        (line[..line.len() / 2].to_owned(), "EOF"),
        (String::new(), "empty"),
        ("dear diary\n".repeat(50), "not a steptally record"),
        (job(2, "stray", 7).to_line(), "does not belong"),
        ("x".repeat(17 << 20), "too long"),
        (line.replace("\"format\":1", "\"format\":2"), "newer"),
    ] {
        let scratch = Scratch::new();
        fs::write(
            store(&scratch, &job(1, "good", 1)).with_file_name("bad.jsonl"),
            content,
        )
        .unwrap();
        for view in ["report 1", "list"] {
            let output = scratch.run(&format!("{view} --dir records"));
            let said = text(&output.stderr);
            assert!(
                said.lines().count() == 1 && said.contains("bad.jsonl") && said.contains(cause),
                "{said}"
            );
            assert!(text(&output.stdout).contains("1 GiB"));
        }
    }
}

#[test]
fn names_stay_text() {
    let scratch = archive([job(1, "=1+1;@x,\"\x1b[2J\n<script>", 1)]);
    for view in VIEWS {
        assert!(!shown(&scratch, view).contains('\x1b'), "{view}");
    }
    assert!(!shown(&scratch, "report 1 --html /dev/stdout").contains("<script"));
    let csv = shown(&scratch, "list --csv");
    let row = csv::Reader::from_reader(csv.as_bytes())
        .into_records()
        .next()
        .unwrap()
        .unwrap();
    assert_eq!(&row[6], "'=1+1;'@x,\"\\x1b[2J\\x0a<script>");
}

#[test]
fn a_browser_finds_the_charts_and_no_element_made_of_a_name() {
    let scratch = archive([job(1, "</title></td><img src=x>", 1)]);
    shown(&scratch, "report 1 --html page.html");
    let browser = std::process::Command::new("chromium")
        // Chromium's sandbox does not start as root, which the real-Slurm tests need.
        .args([
            "--headless",
            "--no-sandbox",
            "--disable-background-networking",
            "--dump-dom",
        ])
        .arg(format!(
            "--user-data-dir={}",
            scratch.path("profile").display()
        ))
        .arg(scratch.path("page.html"))
        .output();
    let Ok(output) = browser else {
        return eprintln!("skipped: needs chromium");
    };
    let page = text(&output.stdout);
    assert_eq!(page.matches("<svg").count(), 2, "{output:?}");
    assert!(
        page.contains("&lt;img src=x&gt;") && !page.contains("<img"),
        "{page}"
    );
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
        fill(&mut record, whole, real);
        fs::write(store(&scratch, &job(1, "odd", 1)), record.to_string()).unwrap();
        for view in VIEWS {
            assert!(!shown(&scratch, view).is_empty(), "{view}");
        }
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let scratch = archive([job(1, "piped", 1)]);
    let others = [
        "report 1 --json --dir records",
        "schema report",
        "completions bash",
    ];
    let views = VIEWS[..7].iter().map(|it| format!("{it} --dir records"));
    for words in views.chain(others.map(String::from)) {
        let (_, writer) = std::io::pipe().unwrap();
        let output = scratch.command(&words).stdout(writer).output().unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{words}: {output:?}"
        );
    }
}

#[test]
fn prune_removes_old_jobs_only_and_follows_no_link() {
    let scratch = archive([job(2, "new", 1)]);
    let old = store(&scratch, &job(1, "old", 1));
    let folder = old.parent().unwrap();
    let (outside, kept) = (scratch.path("outside"), scratch.path("outside/kept"));
    fs::create_dir(&outside).unwrap();
    fs::write(&kept, "").unwrap();
    std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();
    let long_ago = SystemTime::now() - Duration::from_millis(10 * DAY_MS);
    let epoch = rustix::fs::Timespec::default();
    let times = rustix::fs::Timestamps {
        last_access: epoch,
        last_modification: epoch,
    };
    let no_follow = rustix::fs::AtFlags::SYMLINK_NOFOLLOW;
    rustix::fs::utimensat(rustix::fs::CWD, folder.join("link"), &times, no_follow).unwrap();
    for path in [&old, folder] {
        File::open(path).unwrap().set_modified(long_ago).unwrap();
    }
    assert!(shown(&scratch, "prune --older-than 11d").starts_with("Removed 0 jobs"));
    assert!(shown(&scratch, "prune --older-than 9d --dry-run").contains("Would remove 1 job"));
    assert_eq!(listed(&scratch, ""), [1, 2]);
    assert!(shown(&scratch, "prune --older-than 9d").starts_with("Removed 1 job"));
    assert_eq!(listed(&scratch, ""), [2]);
    assert!(kept.exists() && !folder.exists());
}

#[test]
fn the_schemas_name_every_field_that_is_printed() {
    let scratch = archive([job(1, "typed", 1)]);
    for command in ["report", "explain", "advise"] {
        let schema: Value =
            serde_json::from_slice(&scratch.run(&format!("schema {command}")).stdout).unwrap();
        let printed = scratch.json(&format!("{command} --dir records"));
        for field in printed.as_object().unwrap().keys() {
            assert!(
                schema["properties"].get(field).is_some(),
                "{command}: {field}"
            );
        }
    }
}
