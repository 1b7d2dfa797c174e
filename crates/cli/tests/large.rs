//! Jobs that are too large to hold in memory, those past the limits, and folders of another owner.

mod common;

use std::fs::{self, File};
use std::process::Output;

use common::records::{job, store};
use common::{Scratch, text};
use serde::Deserialize;
use steptally_core::record::Record;
use steptally_core::units::MIB;

const NODES: u64 = 150;
const STEPS: u64 = 200;
/// Less than it takes to hold the job's records together.
const CAP_KIB: u64 = 70_000;
const READERS: [&str; 9] = [
    "report 1",
    "report 1 --json",
    "report 1 --html /dev/stdout",
    "report",
    "explain 1",
    "advise 1",
    "top 1 --once",
    "list",
    "list --json",
];

/// Each step takes a second of CPU on each node. Step 77 on n42 is the heaviest, with 2 GiB.
fn wide_job() -> Scratch {
    let scratch = Scratch::new();
    let first = store(&scratch, &job(1, "wide", 1));
    let line = |gib| {
        let mut record = Record {
            step: "STEP".into(),
            node: "NODE".into(),
            node_count: NODES as u32,
            ..job(1, "wide", gib)
        };
        record.cpu.user_seconds = 1.0;
        record.to_line()
    };
    let (usual, heaviest) = (line(1), line(2));
    for node in 0..NODES {
        let of_step = |step: u64| {
            let line = if (step, node) == (77, 42) {
                &heaviest
            } else {
                &usual
            };
            let line = line.replace("STEP", &step.to_string());
            line.replace("NODE", &format!("n{node}"))
        };
        let lines: String = (0..STEPS).map(of_step).collect();
        fs::write(first.with_file_name(format!("n{node}.jsonl")), lines).unwrap();
    }
    scratch
}

fn capped(scratch: &Scratch, words: &str) -> Output {
    // Each thread's stack counts as data.
    let settings = "RAYON_NUM_THREADS=2 RUST_MIN_STACK=500000 MALLOC_ARENA_MAX=1";
    let script = format!("ulimit -d {CAP_KIB} && {settings} exec steptally {words} --dir records");
    scratch.shell(&script).output().unwrap()
}

fn shown(scratch: &Scratch, words: &str) -> String {
    let output = capped(scratch, words);
    assert!(output.status.success(), "{words}: {}", text(&output.stderr));
    text(&output.stdout)
}

#[test]
fn the_views_of_a_wide_job_fit_in_less_memory_than_its_records() {
    let scratch = wide_job();
    for (words, parts) in [
        // The job's CPU time, a step's nodes, and a command's count.
        (
            "report 1",
            &["8:20:00 in", "77 completed 150 2 GiB", "wide 30000"][..],
        ),
        ("advise 1", &["--mem=", "too many records"]),
        ("list", &["2 GiB"]),
    ] {
        let shown = Vec::from_iter(shown(&scratch, words).split_whitespace()).join(" ");
        for part in parts {
            assert!(shown.contains(part), "{part} is not in {shown}");
        }
    }
}

#[test]
fn the_json_of_a_wide_job_has_every_record_in_order() {
    #[derive(Deserialize)]
    struct Report {
        peak_node: String,
        steps: Vec<Step>,
    }
    #[derive(Deserialize)]
    struct Step {
        step: String,
        nodes: Vec<Place>,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct Place {
        step: String,
        node: String,
    }
    let scratch = wide_job();
    let mut names = Vec::from_iter((0..NODES).map(|it| format!("n{it}")));
    names.sort();
    for (words, steps) in [("report 1 --json", STEPS), ("report 1.77 --json", 1)] {
        let report: Report = serde_json::from_str(&shown(&scratch, words)).unwrap();
        assert_eq!(
            (&report.peak_node[..], report.steps.len() as u64),
            ("n42", steps)
        );
        for step in report.steps {
            assert!(step.nodes.iter().all(|it| it.step == step.step));
            assert!(step.nodes.iter().map(|it| &it.node).eq(&names));
        }
    }
}

/// The files are holes: what is refused by its size is never read.
#[test]
fn a_job_or_a_file_past_its_limit_is_refused_with_the_limit() {
    for (files, mib, limit, shows_the_rest) in [
        (17, 256, "4 GiB, which is the limit", false),
        (1, 257, "the limit for a file is 256 MiB", true),
    ] {
        let scratch = Scratch::new();
        let real = store(&scratch, &job(1, "sizeable", 1));
        for file in 0..files {
            let file = File::create(real.with_file_name(format!("big{file}.jsonl")));
            file.unwrap().set_len(mib * MIB).unwrap();
        }
        for words in READERS {
            let output = capped(&scratch, words);
            assert!(text(&output.stderr).contains(limit), "{words}: {output:?}");
            let has_figures = ["sizeable", "--mem="].map(|it| text(&output.stdout).contains(it));
            assert_eq!(has_figures.contains(&true), shows_the_rest, "{words}");
        }
        let json = text(&capped(&scratch, "report 1 --json").stdout);
        assert_eq!(json.contains("may lack part of the job"), shows_the_rest);
    }
}

#[test]
fn every_command_names_a_folder_that_has_another_owner() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: needs root");
    }
    let scratch = Scratch::new();
    let path = store(&scratch, &job(1, "restored", 1));
    std::os::unix::fs::chown(scratch.path("records/0"), Some(61234), None).unwrap();
    for words in READERS.into_iter().chain(["prune --older-than 1d"]) {
        let said = text(&capped(&scratch, words).stderr);
        let reason = "records/0: it belongs to uid 61234 and should belong to uid 0";
        assert!(
            said.contains(reason) && said.contains("chown -R 0"),
            "{words}: {said}"
        );
    }
    assert!(path.exists());
}
