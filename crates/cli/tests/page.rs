//! The HTML page: what it says, and how a browser lays it out.

mod common;

use common::records::{archive, job, shown};
use common::{Scratch, browser};
use serde_json::{Value, json};
use steptally_core::record::{Outcome, Point, Process, Record};
use steptally_core::units::GIB;

/// It grows evenly for an hour, is warned `warnings` times in its last minute, and is killed.
fn killed_ramp(warnings: u32) -> Record {
    let warning =
        |it| json!({ "seconds": 3540 + it, "kind": "signalled", "signal": 10, "used_bytes": GIB });
    let kill = json!({
        "seconds": 3600, "kind": "over_limit", "scope": "job", "limit_bytes": 8 * GIB,
        "used_bytes": 9 * GIB, "killed": true,
        "scene": { "memory_bytes": 9 * GIB, "climb_seconds": 3600 },
    });
    let point = |minute: u64| Point {
        seconds: 60.0 * minute as f64,
        memory_bytes: 9 * GIB * minute / 60,
        ..Point::default()
    };
    let events = (0..warnings).map(warning).chain([kill]).collect();
    Record {
        outcome: Outcome::OverLimit,
        peak_seconds: 3600.0,
        timeline: (1..=60).map(point).collect(),
        events: serde_json::from_value(events).unwrap(),
        ..job(1, "ramp", 9)
    }
}

fn page(scratch: &Scratch) -> String {
    shown(scratch, "report 1 --html /dev/stdout")
}

#[test]
fn the_page_has_each_finding_and_verdict_of_explain_once() {
    let scratch = archive([killed_ramp(0)]);
    let (page, explained) = (page(&scratch), scratch.json("explain 1 --dir records"));
    let page = page.replace("&#39;", "'");
    assert_eq!(explained["coded_findings"][0]["code"], "memory_growing");
    let items = |it: &Value| it.as_array().unwrap().clone();
    let findings = items(&explained["coded_findings"]).into_iter();
    let details = items(&explained["verdicts"][0]["details"]);
    assert!(!details.is_empty());
    for said in findings.map(|it| it["message"].clone()).chain(details) {
        // The page begins a sentence with a capital.
        let said = &said.as_str().unwrap()[1..];
        assert_eq!(page.matches(said).count(), 1, "{said} in {page}");
    }
}

#[test]
fn a_kill_stays_among_the_events_however_many_came_before() {
    let page = page(&archive([killed_ramp(30)]));
    let last = page.lines().rfind(|it| it.starts_with("<li>")).unwrap();
    assert!(last.contains("was killed"), "{last}");
    assert!(page.contains("and 12 more"));
}

#[test]
fn nothing_is_clipped_and_no_labels_touch_on_a_desktop_or_a_phone() {
    let process = |pid: u32| Process {
        pid: 4_000_000 + pid,
        parent_pid: 3_999_999 + pid,
        name: "pt_data_worker1".into(),
        size_bytes: 1000 * GIB,
        own_bytes: 1000 * GIB,
        ..Process::default()
    };
    let far = Record {
        step: "interactive".into(),
        node: "compute-0001.rack-12.hall-3.cluster.example.org".into(),
        outcome: Outcome::OverLimit,
        ..job(1, "ramp", 1)
    };
    let pages = [0, 10, 18].map(|warnings| {
        let ramp = Record {
            peak_processes: (0..12).map(process).collect(),
            ..killed_ramp(warnings)
        };
        (page(&archive([ramp, far.clone()])), 2 * (warnings + 2))
    });
    browser::expect_layout(&pages, ".number");
}
