//! The commands that read records, on archives with known content, good and bad.

mod common;

use std::fs;

use common::records::{VIEWS, archive, job, listed, shown, store};
use common::{Scratch, text};
use serde_json::{Value, json};
use steptally_core::record::{ArrayTask, Outcome, Writer};
use steptally_core::units::MIB;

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
fn advice_on_an_array_outlives_a_tasks_record() {
    let scratch = Scratch::new();
    let paths = [1, 2].map(|id| {
        let mut record = job(id.into(), "sweep", 1);
        record.job.array = Some(ArrayTask {
            job_id: 1,
            task_id: id,
        });
        store(&scratch, &record)
    });
    fs::remove_file(&paths[1]).unwrap();
    let output = scratch.command("advise 1 --dir records").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(
        text(&output.stderr).contains("skipping job 2"),
        "{output:?}"
    );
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
        .env("HOME", scratch.path("home"))
        .output();
    let Ok(output) = browser else {
        return eprintln!("skipped: needs chromium");
    };
    let page = text(&output.stdout);
    assert_eq!(page.matches("role=\"img\"").count(), 2, "{output:?}");
    assert!(
        page.contains("&lt;img src=x&gt;") && !page.contains("<img"),
        "{page}"
    );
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

#[test]
fn a_sum_of_rss_that_was_not_measured_is_not_shown() {
    let mut unread = job(2, "brief", 1);
    unread.memory.rss_sum_peak_bytes = 0;
    let scratch = archive([job(1, "read", 1), unread]);
    for view in ["report", "explain"] {
        assert!(shown(&scratch, &format!("{view} 1")).contains("of RSS"));
        assert!(!shown(&scratch, &format!("{view} 2")).contains("of RSS"));
    }
}

#[test]
fn advice_does_not_call_a_job_killed_that_was_only_warned() {
    let warning = json!({
        "seconds": 9, "kind": "over_limit", "scope": "job", "limit_bytes": 8192 * MIB,
        "used_bytes": 9216 * MIB, "killed": false, "scene": {},
    });
    let mut warned = job(1, "warned", 9);
    warned.outcome = Outcome::Running;
    warned.events = vec![serde_json::from_value(warning).unwrap()];
    warned.writer = Some(Writer {
        expires_ms: u64::MAX,
        ..Writer::default()
    });
    let advice = shown(&archive([warned]), "advise 1");
    assert!(
        advice.contains("still running") && !advice.contains("killed"),
        "{advice}"
    );
}
