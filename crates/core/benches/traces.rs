//! What advice wastes on the tasks of real workflows: `cargo bench -p steptally-core -- FOLDER`.
//!
//! Each CSV file in the folder is one workflow, with the columns of [`Task`]. A `new` task gets the
//! advice that its process's earlier tasks give, and then joins them. An attempt that is too small
//! wastes all that it was given, for the task's whole time, and the next attempt follows.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use steptally_core::advice::{Advice, Run, Settings};
use steptally_core::bounds::Bounds;
use steptally_core::record::{Job, Memory, Outcome, Record};
use steptally_core::report::Report;

const GB: f64 = 1e9;

#[derive(Deserialize)]
struct Task {
    process: String,
    /// `history` or `new`.
    part: String,
    peak_bytes: u64,
    runtime_ms: u64,
    requested_bytes: u64,
}

#[derive(Clone, Copy, Default)]
struct Score {
    tasks: u64,
    wasted_gb_hours: f64,
    retried: u64,
    /// No attempt was large enough. Such a task is then run as its workflow asks.
    failed: u64,
}

fn main() -> Result<()> {
    let folder = std::env::args().skip(1).find(|it| it != "--bench");
    let Some(folder) = folder else {
        println!(
            "skipped: name a folder of traces, as in cargo bench -p steptally-core -- /path/to/traces"
        );
        return Ok(());
    };
    let mut workflows = Vec::new();
    for entry in std::fs::read_dir(&folder).with_context(|| format!("cannot read {folder}"))? {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it == "csv") {
            let tasks = read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            workflows.push((
                path.file_stem().unwrap_or_default().display().to_string(),
                tasks,
            ));
        }
    }
    ensure!(!workflows.is_empty(), "{folder} has no CSV file");
    workflows.sort_by(|a, b| a.0.cmp(&b.0));

    let names = Vec::from_iter(workflows.iter().map(|it| it.0.as_str()));
    println!(
        "| GB-hours wasted | {} | All | Tasks retried | Tasks failed |",
        names.join(" | ")
    );
    println!("|---|{}", "--:|".repeat(names.len() + 3));
    let row = |title: &str, settings: Option<Settings>| {
        let scores = Vec::from_iter(workflows.iter().map(|it| replay(&it.1, settings.as_ref())));
        let cells = Vec::from_iter(scores.iter().map(|it| format!("{:.1}", it.wasted_gb_hours)));
        let sum = |count: fn(&Score) -> u64| scores.iter().map(count).sum::<u64>();
        println!(
            "| {title} | {} | {:.1} | {} of {} | {} |",
            cells.join(" | "),
            scores.iter().map(|it| it.wasted_gb_hours).sum::<f64>(),
            sum(|it| it.retried),
            sum(|it| it.tasks),
            sum(|it| it.failed)
        );
    };
    row("The workflow's own requests", None);
    row("No retries", Some(settings(0, None)));
    for retries in 1..=3 {
        row(
            &format!("`--retries {retries}`"),
            Some(settings(retries, None)),
        );
    }
    row(
        "`--retries 2 --retry-share 2%`",
        Some(settings(2, Some(0.02))),
    );
    Ok(())
}

fn read(path: &Path) -> Result<Vec<Task>> {
    let tasks = csv::Reader::from_path(path)?.into_deserialize();
    Ok(tasks.collect::<Result<_, _>>()?)
}

fn settings(retries: u32, max_retry_share: Option<f64>) -> Settings {
    let mut settings = Settings::default();
    (settings.is_for_rule, settings.retries) = (true, retries);
    settings.max_retry_share = max_retry_share;
    settings
}

/// With no settings, each task gets what its workflow asks for.
fn replay(tasks: &[Task], settings: Option<&Settings>) -> Score {
    let mut score = Score::default();
    let mut histories = HashMap::<&str, Vec<Run>>::new();
    for (job_id, task) in (1..).zip(tasks) {
        let history = histories.entry(&task.process).or_default();
        if task.part == "new" {
            let advice = settings.and_then(|it| Advice::with_settings(history, it));
            score.add(
                task,
                &advice.map_or(vec![task.requested_bytes], |it| it.mem_attempts_bytes),
            );
        }
        history.push(run(job_id, task));
    }
    score
}

impl Score {
    fn add(&mut self, task: &Task, attempts: &[u64]) {
        let too_small = attempts
            .iter()
            .take_while(|it| **it < task.peak_bytes)
            .count();
        let last_bytes = attempts.get(too_small).unwrap_or(&task.requested_bytes);
        let bytes =
            attempts[..too_small].iter().sum::<u64>() + last_bytes.saturating_sub(task.peak_bytes);
        self.wasted_gb_hours += bytes as f64 / GB * task.runtime_ms as f64 / 3_600_000.0;
        self.tasks += 1;
        self.retried += u64::from(too_small > 0 && attempts.len() > 1);
        self.failed += u64::from(too_small == attempts.len());
    }
}

fn run(job_id: u64, task: &Task) -> Run {
    let memory = Memory::new(
        Bounds::exact(task.peak_bytes),
        Some(task.requested_bytes),
        task.peak_bytes,
    );
    let record = Record {
        job: Job {
            job_id,
            ..Job::default()
        },
        step: "batch".into(),
        node_count: 1,
        started_ms: job_id,
        elapsed_seconds: task.runtime_ms as f64 / 1000.0,
        outcome: Outcome::Completed,
        memory,
        job_memory: memory,
        ..Record::default()
    };
    // A trace is one run of its workflow.
    Run::of(&Report::of_runs(vec![record])[0])
        .in_workflow(Some("run".into()), Some(job_id.to_string()))
}
