//! `steptally explain`.

use std::process::ExitCode;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::finding::{self, Finding};
use steptally_core::record::{
    Counting, Enforcer, EventKind, FORMAT, Memory, Outcome, Record, State,
};
use steptally_core::report::Report;
use steptally_core::units::{size, time};
use steptally_core::view::{self, Verdict};

use super::facts;
use super::group::Group;
use super::group_text;
use crate::arguments::Query;
use crate::lookup::{self, Kind, Members, Subject};
use crate::print::{print_json, print_sections, sentence};
use crate::terminal::{Style, paint, wrap};

/// A large job may die the same way on every node.
const MOST_VERDICTS: usize = 5;

#[derive(Serialize, JsonSchema)]
pub struct Explanation<'a> {
    format: u32,
    job_id: u64,
    outcome: Outcome,
    /// The state that sacct gives the job.
    state: State,
    memory: Memory,
    verdicts: Vec<Verdict>,
    /// All that it says beside the verdicts, as sentences. A finding's begins with its code.
    findings: Vec<String>,
    /// What `report` and `advise` call `findings`.
    coded_findings: Vec<Finding>,
    /// Given an array's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    array: Option<&'a Group>,
    /// Given a heterogeneous job's id. Its `tasks` are the components.
    #[serde(skip_serializing_if = "Option::is_none")]
    heterogeneous: Option<&'a Group>,
}

pub fn print(query: &Query) -> Result<ExitCode> {
    lookup::for_each_report(query, |subject| {
        let Subject::Many(members) = subject else {
            return match query.reading.json {
                true => print_json(&Explanation::of(subject.own(), None)),
                false => print_sections(sections(subject.own())),
            };
        };
        let group = Group::of(members)?;
        match query.reading.json {
            true => print_json(&Explanation::of(&members.own, Some(&group))),
            false => print_sections(of_group(&group, members)?),
        }
    })
}

impl<'a> Explanation<'a> {
    fn of(report: &Report, group: Option<&'a Group>) -> Self {
        let (verdicts, found) = (view::verdicts(report), finding::findings(report));
        let sentence = |it: &Finding| {
            let code = serde_json::json!(it.code);
            format!("{}: {}", code.as_str().unwrap_or_default(), it.message)
        };
        let sentences = [cause(report, &verdicts), facts(report, &verdicts)].concat();
        Self {
            format: FORMAT,
            job_id: report.job.job_id,
            outcome: report.outcome,
            state: report.state,
            memory: report.memory,
            findings: (sentences.into_iter().chain(found.iter().map(sentence))).collect(),
            verdicts,
            coded_findings: found,
            array: group.and_then(Group::if_array),
            heterogeneous: group.and_then(Group::if_heterogeneous),
        }
    }
}

/// Every component in full. Of an array, one task for each kind of trouble.
fn of_group(group: &Group, members: &Members) -> Result<Vec<Vec<String>>> {
    let mut all = group_text::sections(group, &members.own.job);
    if group.kind == Kind::Heterogeneous {
        members.for_each(|it| {
            all.extend(sections(&it));
            Ok(())
        })?;
        return Ok(all);
    }
    let mut examples = Vec::from_iter(group.examples.values());
    examples.sort_by_key(|it| it.job.array.map(|it| it.task_id));
    if group.failed_tasks.len() > examples.len() {
        all.push(vec!["The first task with each kind of trouble:".into()]);
    }
    for report in examples {
        all.extend(causes(report, &view::verdicts(report)));
    }
    if group.examples.is_empty() {
        all.push(paragraph(&[
            "no task on record has failed, and nothing was killed for lack of memory",
        ]));
    }
    all.push(group_text::pointer(group, &members.own.job, "explain"));
    Ok(all)
}

fn sections(report: &Report) -> Vec<Vec<String>> {
    let verdicts = view::verdicts(report);
    let mut sections = causes(report, &verdicts);
    let found = finding::findings(report);
    sections.extend(found.iter().map(|it| paragraph(&[&it.message])));
    sections.push(paragraph(&facts(report, &verdicts)));
    let heaviest = report.heaviest().filter(|it| !it.peak_processes.is_empty());
    sections.extend(heaviest.map(at_peak));
    sections
}

/// The title, and why the job ended as it did.
fn causes(report: &Report, verdicts: &[Verdict]) -> Vec<Vec<String>> {
    let mut sections = vec![wrap("", "", &paint(Style::Bold, &facts::title(report)))];
    sections.extend(verdicts.iter().take(MOST_VERDICTS).map(verdict_lines));
    if verdicts.len() > MOST_VERDICTS {
        let more = verdicts.len() - MOST_VERDICTS;
        sections.push(vec![format!("And {more} more; --json has all.")]);
    }
    sections.push(paragraph(&cause(report, verdicts)));
    sections
}

fn paragraph(sentences: &[impl AsRef<str>]) -> Vec<String> {
    let lines = sentences.iter().map(|it| sentence(it.as_ref()));
    lines.flat_map(|it| wrap("", "  ", &it)).collect()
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
    if !report.steps.is_empty() {
        findings.push(format!("peak memory was {}", view::memory_line(report)));
    }
    findings.extend(view::rss_comparison(report));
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

/// What the verdicts leave unsaid of the job's end.
fn cause(report: &Report, verdicts: &[Verdict]) -> Vec<String> {
    let mut lines = view::ending(report);
    if verdicts.is_empty() && !report.steps.is_empty() {
        let job = view::job_label(&report.job);
        lines.push(match report.outcome {
            Outcome::Interrupted => "no memory limit was hit before the record stops".into(),
            Outcome::Running => "so far, nothing was killed for lack of memory".into(),
            _ if report.job.array.is_some() || report.job.component.is_some() => {
                format!("nothing was killed for lack of memory in job {job}")
            }
            _ => "nothing was killed for lack of memory".into(),
        });
    }
    lines
}

fn composition(record: &Record) -> String {
    let kinds = &record.at_peak;
    let parts = [
        (kinds.anonymous_bytes, "of the programs' own data"),
        (
            kinds.shared_bytes,
            "of shared memory (/dev/shm and the like)",
        ),
        (kinds.hugetlb_bytes, "in huge pages"),
        (kinds.swap_bytes, "swapped out"),
    ];
    let parts: Vec<_> = parts
        .iter()
        .filter(|it| it.0 > 0)
        .map(|(bytes, kind)| format!("{} {kind}", size(*bytes)))
        .collect();
    format!(
        "the peak of {} was {}. Left out of that figure: {} of kernel memory, {} of file cache",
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

/// Who would end the job for its memory, whether or not that came to pass.
fn enforcement(record: &Record) -> String {
    let slurms = view::slurms_count(record, record.memory).map_or("its own count", |it| it.what);
    // slurmd's own check comes too rarely to hold a job to anything.
    let kills_on = record.site.as_ref().and_then(|it| it.kills_on);
    let has_kill = kills_on.is_some_and(|it| it != Counting::InUse);
    let unlisted = (has_kill && !record.enforcers.contains(&Enforcer::OverMemoryKill))
        .then_some(&Enforcer::OverMemoryKill);
    let names = record
        .enforcers
        .iter()
        .chain(unlisted)
        .map(|enforcer| match enforcer {
            Enforcer::Kernel => "the kernel, which counts kernel memory too".into(),
            Enforcer::OverMemoryKill => format!("Slurm's OverMemoryKill, which goes by {slurms}"),
            Enforcer::Steptally => "steptally, which goes by memory in use".into(),
            Enforcer::Unknown => "something that this steptally does not know".into(),
        });
    match names.collect::<Vec<String>>().join(" and by ") {
        _ if record.memory.limit_bytes.is_none() => "there was no memory limit".into(),
        names if names.is_empty() => "nothing was seen to enforce the limit".into(),
        names => format!("a job that passes its limit here is ended by {names}"),
    }
}
