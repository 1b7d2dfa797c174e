//! The HTML page: what it says, and how a browser lays it out.

mod common;

use std::fs;
use std::process::Command;

use common::records::{archive, job, shown};
use common::{Scratch, text};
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

/// Reports what sticks out of the window or of its box, and each pair of labels that touch.
const INSPECTOR: &str = r#"<body><script>
onload = () => {
  const faults = [];
  for (const frame of document.querySelectorAll("iframe")) {
    const page = frame.contentDocument, width = page.documentElement.clientWidth;
    const fault = (what, it) => faults.push(`${frame.width}: ${what}: ${it.textContent.slice(0, 40)}`);
    for (const it of page.querySelectorAll("td, pre, p, dd, text")) {
      const box = it.getBoundingClientRect(), around = (it.closest("section") ?? page.documentElement).getBoundingClientRect();
      if (box.left < 0 || box.right > Math.min(width, around.right) + 1) fault("sticks out", it);
      if (it.tagName != "text" && it.scrollWidth > it.clientWidth + 1) fault("is clipped", it);
    }
    const labels = [...page.querySelectorAll("text")].map(it => [it, it.getBoundingClientRect()]).filter(it => it[1].width > 0);
    labels.forEach(([it, a], index) => labels.slice(index + 1).forEach(([, b]) => {
      if (a.left < b.right + 2 && b.left < a.right + 2 && a.top < b.bottom && b.top < a.bottom) fault("touches", it);
    }));
    faults.push(`${page.querySelectorAll(".number").length} numbers`);
  }
  document.body.textContent = `RESULT ${faults.join(", ")} END`;
};
</script>"#;

#[test]
fn nothing_is_clipped_and_no_labels_touch_on_a_desktop_or_a_phone() {
    const WIDTHS: [u32; 5] = [320, 390, 720, 900, 1280];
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
    let (mut frames, mut expected) = (String::new(), Vec::new());
    let scratch = Scratch::new();
    for warnings in [0, 10, 18] {
        let ramp = Record {
            peak_processes: (0..12).map(process).collect(),
            ..killed_ramp(warnings)
        };
        let name = format!("{warnings}.html");
        fs::write(scratch.path(&name), page(&archive([ramp, far.clone()]))).unwrap();
        for width in WIDTHS {
            frames += &format!(r#"<iframe src="{name}" width="{width}" height="9000"></iframe>"#);
            expected.push(format!("{} numbers", 2 * (warnings + 2)));
        }
    }
    fs::write(scratch.path("all.html"), format!("{INSPECTOR}{frames}")).unwrap();
    let browser = Command::new("chromium")
        // Chromium's sandbox does not start as root, which the real-Slurm tests need.
        .args([
            "--headless",
            "--no-sandbox",
            "--disable-background-networking",
        ])
        .args(["--allow-file-access-from-files", "--dump-dom"])
        .arg(format!(
            "--user-data-dir={}",
            scratch.path("profile").display()
        ))
        .arg(scratch.path("all.html"))
        .env("HOME", scratch.path("home"))
        .output();
    let Ok(output) = browser else {
        return eprintln!("skipped: needs chromium");
    };
    let expected = format!("RESULT {} END", expected.join(", "));
    assert!(
        text(&output.stdout).contains(&expected),
        "{}",
        text(&output.stdout)
    );
}
