//! `steptally explain`.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use steptally_core::name::printable;
use steptally_core::record::{Enforcer, FORMAT, Happening, Memory, Outcome, Process, Record};
use steptally_core::report::Report;
use steptally_core::units::{size, time};
use steptally_core::view::{self, Verdict};

use super::report::title;
use super::table::table;
use super::{print_json, print_lines};
use crate::arguments::Query;
use crate::lookup;

/// A large job may die the same way on every node.
const MOST_VERDICTS: usize = 5;

#[derive(Serialize)]
struct Explanation<'a> {
    format: u32,
    job_id: u64,
    outcome: Outcome,
    memory: Memory,
    verdicts: &'a [Verdict],
    findings: &'a [String],
}

pub fn print(query: &Query) -> Result<ExitCode> {
    let report = lookup::report(query)?;
    let verdicts = view::verdicts(&report);
    let findings = findings(&report, &verdicts);
    if query.source.json {
        let Report {
            outcome, memory, ..
        } = report;
        let job_id = report.job.job_id;
        return print_json(&Explanation {
            format: FORMAT,
            job_id,
            outcome,
            memory,
            verdicts: &verdicts,
            findings: &findings,
        });
    }
    let mut lines = vec![title(&report)];
    for verdict in verdicts.iter().take(MOST_VERDICTS) {
        lines.extend([String::new(), sentence(&verdict.headline)]);
        lines.extend(
            verdict
                .details
                .iter()
                .map(|it| format!("  {}", sentence(it))),
        );
        lines.push(format!("  What to do: {}.", verdict.advice));
    }
    if verdicts.len() > MOST_VERDICTS {
        lines.push(format!(
            "And {} more; --json has all.",
            verdicts.len() - MOST_VERDICTS
        ));
    }
    lines.push(String::new());
    lines.extend(findings.iter().map(|it| sentence(it)));
    if let Some(record) = report.heaviest().filter(|it| !it.peak_processes.is_empty()) {
        let processes = view::counted(record.peak_process_count, "process", "processes");
        let (step, after) = (view::step_label(record), time(record.peak_seconds));
        lines.extend([
            String::new(),
            format!("At the peak of {step}, after {after}, with {processes}:"),
        ]);
        lines.extend(tree(&record.peak_processes));
    }
    print_lines(&lines)
}

fn findings(report: &Report, verdicts: &[Verdict]) -> Vec<String> {
    let mut findings = Vec::new();
    if verdicts.is_empty() {
        findings.push(no_verdict(report));
    }
    findings.push(format!("peak memory was {}", view::memory_line(report)));
    let agreement = format!(
        "Slurm's way of counting (the sum of RSS) agrees: {}",
        size(report.memory.rss_sum_peak_bytes)
    );
    findings.push(view::rss_difference(report).unwrap_or(agreement));
    if let Some(record) = report.heaviest() {
        findings.push(composition(record));
        findings.push(enforcement(record));
        if verdicts.is_empty() {
            findings.extend(view::constraint_lines(record));
        }
        findings.extend(record.events.iter().filter_map(|event| {
            let what = match &event.what {
                Happening::Signalled { signal, used_bytes } => {
                    format!("warning signal {signal} was sent, at {}", size(*used_bytes))
                }
                Happening::LimitChanged { limit_bytes } => format!(
                    "the limit became {}",
                    limit_bytes.map_or("none".into(), size)
                ),
                _ => return None,
            };
            Some(format!("after {} {what}", time(event.seconds)))
        }));
    }
    findings.extend(report.notes.iter().cloned());
    findings
}

fn no_verdict(report: &Report) -> String {
    let signal = report
        .records()
        .flat_map(|it| &it.tasks)
        .find_map(|it| it.signal);
    match (report.outcome, signal) {
        (Outcome::Failed, Some(signal)) => {
            format!(
                "a task was ended by signal {signal}, and nothing shows that memory was the cause"
            )
        }
        (Outcome::Interrupted, _) => "no memory limit had been hit when the record stops".into(),
        _ => "nothing was killed for lack of memory".into(),
    }
}

fn composition(record: &Record) -> String {
    let kinds = &record.at_peak;
    let parts = [
        (kinds.anonymous_bytes, "the programs' own"),
        (kinds.shared_bytes, "shared (/dev/shm and the like)"),
        (kinds.hugetlb_bytes, "in huge pages"),
        (kinds.swap_bytes, "swapped out"),
    ];
    let parts: Vec<_> = parts
        .iter()
        .filter(|it| it.0 > 0)
        .map(|(bytes, kind)| format!("{} {kind}", size(*bytes)))
        .collect();
    format!(
        "the peak of {} was {}. Not counted: {} of kernel memory, {} that the kernel can drop",
        view::step_label(record),
        if parts.is_empty() {
            "too brief to see".into()
        } else {
            parts.join(", ")
        },
        size(kinds.kernel_bytes),
        size(kinds.droppable_bytes)
    )
}

fn enforcement(record: &Record) -> String {
    let names = record.enforcers.iter().map(|enforcer| match enforcer {
        Enforcer::Kernel => "the kernel, which counts kernel memory too",
        Enforcer::OverMemoryKill => "Slurm's OverMemoryKill, on the sum of RSS",
        Enforcer::Steptally => "steptally, on memory in use",
        Enforcer::Unknown => "something that this steptally does not know",
    });
    match names.collect::<Vec<_>>().join(" and by ") {
        _ if record.memory.limit_bytes.is_none() => "there was no memory limit".into(),
        names if names.is_empty() => "nothing was seen to enforce the limit".into(),
        names => format!("the limit was enforced by {names}"),
    }
}

/// Each process under its parent. `processes` has ancestors first.
pub fn tree(processes: &[Process]) -> Vec<String> {
    let mut ordered: Vec<(usize, &Process)> = Vec::new();
    for process in processes {
        let parent = ordered
            .iter()
            .position(|(_, it)| it.pid == process.parent_pid);
        let depth = parent.map_or(0, |index| ordered[index].0 + 1);
        let after_parent = parent.map_or(0, |index| index + 1);
        let relatives = ordered[after_parent..]
            .iter()
            .take_while(|(it, _)| *it >= depth)
            .count();
        ordered.insert(after_parent + relatives, (depth, process));
    }
    let rows = ordered.iter().map(|(depth, it)| {
        [
            format!("{}{}", "  ".repeat(*depth), printable(&it.name)),
            it.pid.to_string(),
            size(it.size_bytes),
            size(it.own_bytes),
        ]
    });
    table(["Process", "Pid", "Size", "Its own"], 1, rows.collect())
}

fn sentence(text: &str) -> String {
    // The name of a setting keeps its case.
    let is_name = text
        .split(' ')
        .next()
        .is_some_and(|word| word.contains(['.', '_']));
    let mut letters = text.chars();
    let first = letters
        .next()
        .map(|it| if is_name { it } else { it.to_ascii_uppercase() });
    first.into_iter().chain(letters).chain(['.']).collect()
}
