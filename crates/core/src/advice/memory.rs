//! The figure for `--mem`.

use super::output::Advice;
use super::run::{Finished, Run, median, name_runs};
use crate::label::outcome_label;
use crate::record::Outcome;
use crate::request::with_margin;
use crate::units::{MIB, request, size};

/// Runs that differ by less are not worth submitting apart.
const NOTABLE_BYTES: u64 = 256 * MIB;

pub(super) fn advise(all: &[Run], advice: &mut Advice) -> Option<()> {
    let finished = Finished::among(all);
    // A later run that got further and finished settles what a killed one left open.
    let is_settled = |run: &Run| {
        run.outcome != Outcome::Completed
            && finished
                .redoing(run)
                .any(|it| it.memory.bytes >= run.memory.bytes)
    };
    let runs: Vec<&Run> = all.iter().filter(|it| !is_settled(it)).collect();
    let largest = runs.iter().max_by_key(|it| it.memory.request_bytes())?;
    let is_cut_short =
        |run: &&&Run| run.outcome != Outcome::Completed || run.memory.after_kill_bytes.is_some();
    advice.mem_bytes = largest.memory.request_bytes();
    advice.need_bytes = runs.iter().map(|it| it.memory.bytes).max()?;
    advice.is_at_least = runs.iter().any(|it| is_cut_short(&it));
    advice.reasons.push(reason(largest));
    if let Some(first) = runs.iter().find(is_cut_short) {
        advice.warnings.push(format!(
            "{} did not run to the end ({}), so it needs at least what was seen, and maybe more",
            name_runs(runs.iter().filter(is_cut_short).copied()),
            outcome_label(first.outcome)
        ));
    }
    advice.warnings.extend(doubt(&runs, advice.mem_bytes));
    advice.warnings.extend(spread(&runs));
    note_overcounting(largest, advice);
    Some(())
}

fn reason(run: &Run) -> String {
    let (need, label) = (&run.memory, &run.label);
    let peak = size(need.peak.best);
    match (need.after_kill_bytes, need.counted_bytes) {
        // A site that only warns has killed nothing.
        (Some(_), _) if run.outcome == Outcome::Running => format!(
            "memory: job {label} has reached a memory limit and is still running, so this is a \
             figure to try"
        ),
        (Some(_), Some(counted)) if counted > need.bytes => format!(
            "memory: job {label} was killed when the sum of its RSS had reached {}, so this is a \
             figure to try",
            size(counted)
        ),
        (Some(_), _) => format!(
            "memory: job {label} was killed for memory at {peak}, so this is a figure to try"
        ),
        (None, Some(counted)) if counted > need.bytes => format!(
            "memory: this site kills on the sum of RSS, which reached {} in job {label}; \
             the rest is a margin",
            size(counted)
        ),
        (None, _) if need.peak.is_wide() && need.bytes >= need.peak.max => format!(
            "memory: job {label} peaked at {peak} on one node, but may have reached {}, and a limit \
             must allow {} more, such as page tables; the rest is a margin",
            size(need.peak.max),
            size(need.bytes - need.peak.max)
        ),
        (None, _) => format!(
            "memory: job {label} peaked at {peak} on one node, and a limit must allow {} more, \
             such as page tables; the rest is a margin",
            size(need.bytes.saturating_sub(need.peak.best))
        ),
    }
}

fn doubt(runs: &[&Run], mem_bytes: u64) -> Option<String> {
    let wide = runs.iter().filter(|it| it.memory.peak.is_wide());
    let run = wide.max_by_key(|it| it.memory.peak.max)?;
    let peak = run.memory.peak;
    let remedy = if peak.max <= mem_bytes {
        "the advice covers all of that".to_owned()
    } else {
        format!("--mem={} is certain", request(with_margin(peak.max)))
    };
    Some(format!(
        "the bounds are wide: job {} peaked between {} and {}; {remedy}",
        run.label,
        size(peak.min),
        size(peak.max)
    ))
}

fn spread(runs: &[&Run]) -> Option<String> {
    let typical = median(runs.iter().map(|it| it.memory.bytes));
    let threshold = typical.saturating_add(typical.max(NOTABLE_BYTES));
    let (large, rest): (Vec<&Run>, Vec<&Run>) =
        runs.iter().partition(|it| it.memory.bytes > threshold);
    let most = large.iter().map(|it| it.memory.bytes).max()?;
    let enough = rest.iter().map(|it| it.memory.request_bytes()).max()?;
    Some(format!(
        "memory varies too much for one figure: {} needed up to {}, while --mem={} does for the \
         other {}. Submit them apart",
        name_runs(large.into_iter()),
        size(most),
        request(enough),
        rest.len()
    ))
}

fn note_overcounting(run: &Run, advice: &mut Advice) {
    let fair_bytes = with_margin(advice.need_bytes);
    let Some(counted) = run.memory.counted_bytes.filter(|it| *it > fair_bytes) else {
        return;
    };
    advice.warnings.push(format!(
        "the true need is {}{}: --mem={} would do if the site counted each page once",
        if advice.is_at_least { "at least " } else { "" },
        size(advice.need_bytes),
        request(fair_bytes)
    ));
    advice.admin_line = Some(format!(
        "Job {} really used {}, but JobAcctGatherParams=OverMemoryKill adds up each process's RSS \
         and counts {}. Could you enforce memory with ConstrainRAMSpace=yes or steptally's \
         enforce=kill instead?",
        run.label,
        size(run.memory.peak.best),
        size(counted)
    ));
}
