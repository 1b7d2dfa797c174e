//! The few lines that end a job's stderr.

use super::difference::rss_difference;
use super::gpus::gpu_line;
use crate::advice::{Advice, Run};
use crate::finding::{Code, Finding};
use crate::label::{counted, job_label};
use crate::name::printable;
use crate::profile::Layout;
use crate::record::Outcome;
use crate::report::Report;
use crate::units::{size, time};
use crate::verdict::verdicts;

const MOST_FINDINGS: usize = 2;

pub fn summary(report: &Report) -> Vec<String> {
    let mut lines = lines(&format!("job {}", job_label(&report.job)), report);
    let advice = Advice::of(&[Run::of(report)]).unwrap_or_default();
    let telling = advice
        .findings
        .iter()
        .filter(|it| matters(it, &advice.findings, report));
    lines.extend(telling.take(MOST_FINDINGS).map(|it| it.message.clone()));
    lines.extend((report.outcome == Outcome::Timeout).then(|| "it reached its time limit".into()));
    lines.extend(short_advice(&advice, report));
    lines.extend(report.job.component.map(|it| {
        format!(
            "that is one of {} components; steptally report {} shows all",
            it.count, it.job_id
        )
    }));
    lines
}

/// The rest is in `steptally explain`: it follows from another finding, or the advice says it.
fn matters(finding: &Finding, all: &[Finding], report: &Report) -> bool {
    let has = |code| all.iter().any(|it| it.code == code);
    match finding.code {
        Code::CpuStarved => !has(Code::TooManyThreads),
        Code::IoBound => !has(Code::CacheThrashing) && !has(Code::Swapping),
        Code::MemoryGrowing => report.outcome == Outcome::Timeout,
        Code::SelfSizedHeap => report.outcome != Outcome::Completed,
        Code::SerialProgram | Code::SiteAddedCpus => false,
        _ => true,
    }
}

/// One line, if a change is worth making. A job that memory ended has its verdict's figure instead.
fn short_advice(advice: &Advice, report: &Report) -> Option<String> {
    let has_figure = verdicts(report).iter().any(|it| it.is_cut_short);
    if has_figure || advice.worthwhile_options.is_empty() {
        return None;
    }
    let dropped = match advice.remove.join(" and ") {
        names if names.is_empty() => names,
        names => format!(", and drop {names}"),
    };
    Some(format!(
        "next time ask for {}{dropped} (why: steptally advise {})",
        advice.worthwhile_options.join(" "),
        job_label(&report.job)
    ))
}

/// The summary of a report that holds one step.
pub fn step_summary(report: &Report) -> Vec<String> {
    let step = report
        .steps
        .first()
        .map(|it| printable(&it.step))
        .unwrap_or_default();
    lines(&format!("step {}.{step}", job_label(&report.job)), report)
}

fn lines(subject: &str, report: &Report) -> Vec<String> {
    if report.steps.is_empty() {
        let held = time(report.elapsed_seconds);
        return vec![format!(
            "{subject}: it held its allocation for {held}, and no step is on record"
        )];
    }
    let mut lines = vec![
        format!("{subject}: peak memory {}", memory_line(report)),
        format!("CPU time {}", cpu_line(report)),
    ];
    lines.extend(gpu_line(report).map(|it| format!("GPU use {it}")));
    lines.extend(rss_difference(report));
    lines.extend(report.notes.iter().cloned());
    lines
}

/// The peak against the request: `1.02 GiB, 51% of the 2 GiB requested`.
pub fn memory_line(report: &Report) -> String {
    let peak = report.memory.peak();
    let mut line = size(peak.best);
    if peak.is_wide() {
        line += &format!(" (between {} and {})", size(peak.min), size(peak.max));
    }
    if report.nodes_heard().1 > 1 {
        line += &format!(" on {}", printable(&report.peak_node));
    }
    if let Some(limit) = report.memory.limit_bytes.filter(|limit| *limit > 0) {
        let percent = 100.0 * peak.best as f64 / limit as f64;
        let share = match percent < 1.0 {
            true => "under 1%".into(),
            false => format!("{percent:.0}%"),
        };
        line += &format!(", {share} of the {} requested", size(limit));
    }
    line
}

/// The CPU time against the allocation: `12.0 s in 10.0 s: 1.2 of 4 CPUs busy`.
pub fn cpu_line(report: &Report) -> String {
    let (used, elapsed) = (report.cpu.total_seconds(), report.elapsed_seconds);
    let busy = if elapsed > 0.0 { used / elapsed } else { 0.0 };
    let of = match report.job.cpus {
        Some(cpus) => format!("of {}", counted(cpus.into(), "CPU", "CPUs")),
        None => "CPUs".to_owned(),
    };
    let layout = Layout::of(report);
    let asked = match layout.has_added_cpus() {
        true => format!("; it had asked for {}", layout.asked_cpus()),
        false => String::new(),
    };
    format!(
        "{} in {}: {busy:.1} {of} busy{asked}",
        time(used),
        time(elapsed)
    )
}
