//! `steptally report`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use steptally_core::name::printable;
use steptally_core::record::{Command, Outcome};
use steptally_core::report::Report;
use steptally_core::units::{size, time};
use steptally_core::view;

use super::table::table;
use super::{print_json, print_lines};
use crate::arguments::Query;
use crate::lookup;

const MOST_STEPS: usize = 20;
const MOST_COMMANDS: usize = 10;

pub fn print(query: &Query) -> Result<ExitCode> {
    let report = lookup::report(query)?;
    if query.source.json {
        return print_json(&report);
    }
    let sections = [
        overview(&report),
        notes(&report),
        steps(&report),
        commands(&report),
    ];
    let filled: Vec<_> = sections.into_iter().filter(|it| !it.is_empty()).collect();
    print_lines(&filled.join(&String::new()))
}

pub fn title(report: &Report) -> String {
    let job = &report.job;
    let name = job
        .name
        .as_ref()
        .map_or(String::new(), |name| format!(" ({})", printable(name)));
    let run = if report.runs > 1 {
        format!(", run {} of {}", report.run, report.runs)
    } else {
        String::new()
    };
    let (outcome, elapsed) = (
        view::outcome_label(report.outcome),
        time(report.elapsed_seconds),
    );
    let when = if report.outcome == Outcome::Running {
        "for"
    } else {
        "after"
    };
    format!(
        "Job {}{name}{run}: {outcome} {when} {elapsed}",
        view::job_label(job)
    )
}

fn overview(report: &Report) -> Vec<String> {
    let peak = report.memory.peak();
    let mut rows = vec![
        ("Peak memory", view::memory_line(report)),
        (
            "Bounds",
            format!("{} to {}", size(peak.min), size(peak.max)),
        ),
    ];
    if let Some(record) = report.heaviest() {
        let (kernel, droppable) = (
            size(record.at_peak.kernel_bytes),
            size(record.at_peak.droppable_bytes),
        );
        rows.push((
            "Beside it",
            format!("{kernel} kernel memory, {droppable} droppable (file cache)"),
        ));
    }
    rows.extend([
        (
            "Sum of RSS",
            format!(
                "{} (how Slurm counts)",
                size(report.memory.rss_sum_peak_bytes)
            ),
        ),
        ("CPU time", view::cpu_line(report)),
        (
            "I/O",
            format!(
                "{} read, {} written",
                size(report.io.read_bytes),
                size(report.io.write_bytes)
            ),
        ),
    ]);
    rows.extend(view::heaviest_rank(report).map(|it| ("Heaviest", it)));
    let rows = rows
        .into_iter()
        .map(|(label, text)| format!("{label:<12} {text}"));
    [title(report)].into_iter().chain(rows).collect()
}

fn notes(report: &Report) -> Vec<String> {
    let verdicts = view::verdicts(report)
        .into_iter()
        .map(|it| it.headline + "; see steptally explain");
    let notes = verdicts
        .take(3)
        .chain(view::rss_difference(report))
        .chain(report.notes.iter().cloned());
    notes.map(|it| format!("Note: {it}")).collect()
}

fn steps(report: &Report) -> Vec<String> {
    let mut steps: Vec<_> = report.steps.iter().enumerate().collect();
    steps.sort_by_key(|(_, it)| std::cmp::Reverse((it.outcome, it.memory.peak_bytes)));
    steps.truncate(MOST_STEPS);
    steps.sort_by_key(|(index, _)| *index);
    let rows = steps.iter().map(|(_, step)| {
        [
            printable(&step.step),
            view::outcome_label(step.outcome).into(),
            step.nodes.len().to_string(),
            size(step.memory.peak_bytes),
            step.memory.limit_bytes.map_or("none".into(), size),
            time(step.cpu.total_seconds()),
            time(step.elapsed_seconds),
        ]
    });
    let mut lines = table(
        [
            "Step", "Outcome", "Nodes", "Peak", "Limit", "CPU", "Elapsed",
        ],
        2,
        rows.collect(),
    );
    if report.steps.len() > MOST_STEPS {
        lines.push(format!(
            "and {} smaller steps; --json has all",
            report.steps.len() - MOST_STEPS
        ));
    }
    lines
}

fn commands(report: &Report) -> Vec<String> {
    let mut by_name: BTreeMap<&str, Command> = BTreeMap::new();
    for command in report.records().flat_map(|it| &it.commands) {
        let total = by_name.entry(&command.name).or_default();
        total.count = total.count.saturating_add(command.count);
        total.cpu = [total.cpu, command.cpu].into_iter().sum();
        total.largest_bytes = total.largest_bytes.max(command.largest_bytes);
    }
    let weight = |it: &Command| {
        let of_memory = it.largest_bytes as f64 / report.memory.peak_bytes.max(1) as f64;
        of_memory + it.cpu.total_seconds() / report.cpu.total_seconds().max(0.001)
    };
    let mut commands: Vec<_> = by_name
        .into_iter()
        .filter(|(_, it)| weight(it) > 0.0)
        .collect();
    commands.sort_by(|a, b| weight(&b.1).total_cmp(&weight(&a.1)));
    let rows = commands.iter().take(MOST_COMMANDS).map(|(name, it)| {
        let if_seen = |text: String| if it.count > 0 { text } else { "-".into() };
        [
            printable(name),
            if_seen(it.count.to_string()),
            if_seen(size(it.largest_bytes)),
            time(it.cpu.total_seconds()),
        ]
    });
    if commands.is_empty() {
        Vec::new()
    } else {
        table(["Command", "Count", "Largest", "CPU"], 1, rows.collect())
    }
}
