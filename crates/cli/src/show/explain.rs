//! `steptally explain`.

use std::process::ExitCode;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::finding::{self, Finding};
use steptally_core::record::{Enforcer, EventKind, FORMAT, Memory, Outcome, Record};
use steptally_core::report::Report;
use steptally_core::units::{size, time};
use steptally_core::view::{self, Verdict};

use super::facts;
use crate::arguments::Query;
use crate::lookup;
use crate::print::{print_json, print_sections, sentence};
use crate::terminal::{Style, paint, wrap};

/// A large job may die the same way on every node.
const MOST_VERDICTS: usize = 5;

#[derive(Serialize, JsonSchema)]
pub struct Explanation {
    format: u32,
    job_id: u64,
    outcome: Outcome,
    memory: Memory,
    verdicts: Vec<Verdict>,
    /// All that it says beside the verdicts, as sentences. A finding's begins with its code.
    findings: Vec<String>,
    /// What `report` and `advise` call `findings`.
    coded_findings: Vec<Finding>,
}

pub fn print(query: &Query) -> Result<ExitCode> {
    lookup::for_each_report(query, |subject| {
        let report = subject.own();
        let verdicts = view::verdicts(report);
        let (facts, found) = (facts(report, &verdicts), finding::findings(report));
        if query.reading.json {
            let sentence = |it: &Finding| {
                format!(
                    "{}: {}",
                    serde_json::json!(it.code).as_str().unwrap_or_default(),
                    it.message
                )
            };
            return print_json(&Explanation {
                format: FORMAT,
                job_id: report.job.job_id,
                outcome: report.outcome,
                memory: report.memory,
                verdicts,
                findings: facts
                    .into_iter()
                    .chain(found.iter().map(sentence))
                    .collect(),
                coded_findings: found,
            });
        }
        let mut sections = vec![wrap("", "", &paint(Style::Bold, &facts::title(report)))];
        sections.extend(verdicts.iter().take(MOST_VERDICTS).map(verdict_lines));
        if verdicts.len() > MOST_VERDICTS {
            let more = verdicts.len() - MOST_VERDICTS;
            sections.push(vec![format!("And {more} more; --json has all.")]);
        }
        sections.extend(
            found
                .iter()
                .map(|it| wrap("", "  ", &sentence(&it.message))),
        );
        sections.push(
            facts
                .iter()
                .flat_map(|it| wrap("", "  ", &sentence(it)))
                .collect(),
        );
        sections.extend(
            report
                .heaviest()
                .filter(|it| !it.peak_processes.is_empty())
                .map(at_peak),
        );
        print_sections(sections)
    })
}

fn verdict_lines(verdict: &Verdict) -> Vec<String> {
    let details = verdict.details.iter().map(|it| sentence(it));
    let details = details.chain([format!("What to do: {}.", verdict.advice)]);
    let mut lines = wrap("", "", &sentence(&verdict.headline));
    lines.extend(details.flat_map(|it| wrap("  ", "    ", &it)));
    lines
}

fn at_peak(record: &Record) -> Vec<String> {
    let processes = view::counted(record.peak_process_count, "process", "processes");
    let (step, after) = (view::step_label(record), time(record.peak_seconds));
    let mut lines = wrap(
        "",
        "",
        &format!("At the peak of {step}, after {after}, with {processes}:"),
    );
    lines.extend(facts::tree(&record.peak_processes).lines());
    lines
}

/// A sentence about an event, or `None` if a verdict or a note already tells of it.
pub fn minor_event(what: &EventKind) -> Option<String> {
    match what {
        EventKind::Signalled { signal, used_bytes } => Some(format!(
            "warning signal {signal} was sent, at {}",
            size(*used_bytes)
        )),
        EventKind::LimitChanged { limit_bytes } => Some(format!(
            "the limit became {}",
            limit_bytes.map_or("none".into(), size)
        )),
        _ => None,
    }
}

fn facts(report: &Report, verdicts: &[Verdict]) -> Vec<String> {
    let mut findings = Vec::new();
    if verdicts.is_empty() {
        findings.push(no_verdict(report));
    }
    findings.push(format!("peak memory was {}", view::memory_line(report)));
    let agreement = facts::rss_sum(report)
        .map(|it| format!("Slurm's way of counting (the sum of RSS) agrees: {it}"));
    findings.extend(view::rss_difference(report).or(agreement));
    if let Some(record) = report.heaviest() {
        findings.push(composition(record));
        findings.push(enforcement(record));
        if verdicts.is_empty() {
            findings.extend(view::constraint_lines(record));
        }
        findings.extend(record.events.iter().filter_map(|event| {
            let what = minor_event(&event.what)?;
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
