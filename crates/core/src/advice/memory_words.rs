//! Says why the advice on memory is what it is.

use std::collections::BTreeSet;

use super::output::Advice;
use super::run::{Restraint, Run, median, name_runs, unfinished};
use crate::record::{MemoryRequest, Outcome};
use crate::request::with_margin;
use crate::units::{MIB, request, size};

/// Runs that differ by less are not worth submitting apart.
const NOTABLE_BYTES: u64 = 256 * MIB;

/// What decided the figure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Basis {
    Measured,
    /// It ran well with less than its files and heaps could take.
    AsItRan,
    Counted,
    Reserved,
    Unpinned,
    UnsizedHeap,
    Restrained,
    Growing,
    Thrashing,
    AfterKill,
}

pub(super) fn explain(
    runs: &[&Run],
    largest: &Run,
    (basis, has_pins): (Basis, bool),
    lean: Option<MemoryRequest>,
    advice: &mut Advice,
) {
    let pins = if has_pins {
        ". The tasks are held in place, as another packing may need more"
    } else {
        ""
    };
    advice
        .reasons
        .push(format!("memory: {}{pins}", reason(largest, basis)));
    warn_of_unfinished(runs, advice);
    advice.warnings.extend(lean.map(|it| {
        format!(
            "this covers file pages that may be read only once. If they are, {} will do: try it, \
             and compare the time",
            it.option()
        )
    }));
    advice.warnings.extend(
        (largest.elapsed_seconds < 0.5 && !largest.is_cut_short()).then(|| {
            format!(
                "job {} ended at once. If that was a mistake in it, this advice does not hold",
                largest.label
            )
        }),
    );
    advice.warnings.extend(doubt(runs, advice.mem_bytes));
    advice.warnings.extend(spread(runs));
    note_overcounting(largest, advice);
}

pub(super) fn warn_of_unfinished(runs: &[&Run], advice: &mut Advice) {
    let cut_short = || runs.iter().copied().filter(|it| it.is_cut_short());
    for outcome in BTreeSet::from_iter(cut_short().map(|it| it.outcome)) {
        let alike = || cut_short().filter(|it| it.outcome == outcome);
        let count = alike().count();
        advice.warnings.push(format!(
            "{} {}, so {} at least what was seen, and maybe more",
            name_runs(alike()),
            unfinished(outcome, count),
            if count == 1 { "it needs" } else { "they need" }
        ));
    }
    let mut of_sruns = runs.iter().filter_map(|it| it.memory.srun_advice.as_ref());
    advice.warnings.extend(
        of_sruns
            .next_back()
            .map(|it| format!("a step reached the limit that its own srun set: {it}")),
    );
}

pub(super) fn too_large(most_bytes: u64) -> String {
    format!(
        "a job in its partition can have {} on a node at most, which may not be enough: use \
         another partition, or more nodes",
        size(most_bytes)
    )
}

pub(super) fn reason(run: &Run, basis: Basis) -> String {
    let (need, label) = (&run.memory, &run.label);
    let peak = size(need.peak.best);
    let peaked = format!("job {label} peaked at {peak} on one node");
    let counted = need
        .counted
        .map(|(it, _)| it)
        .filter(|it| it.bytes > need.held.node_bytes);
    match (basis, counted) {
        // A site that only warns has killed nothing.
        (Basis::AfterKill, _) if run.outcome == Outcome::Running => format!(
            "job {label} has reached a memory limit and is still running, so this is a figure to try"
        ),
        (Basis::AfterKill, Some(it)) => format!(
            "job {label} was killed when {} had reached {}, so this is a figure to try",
            it.what,
            size(it.bytes)
        ),
        (Basis::AfterKill, None) => {
            format!("job {label} was killed for memory at {peak}, so this is a figure to try")
        }
        (Basis::Counted, Some(it)) => format!(
            "this site kills a job on {}, which reached {} in job {label}; the figure adds a margin",
            it.what,
            size(it.bytes)
        ),
        (Basis::AsItRan, _) => {
            format!(
                "{peaked}; the request is not lowered, as its files or its heap can take the rest"
            )
        }
        (Basis::Reserved, _) => format!(
            "{peaked}, but its sruns ask for {} with options of their own. To ask for less, lower those too",
            size(need.reserved_bytes)
        ),
        (Basis::Unpinned, _) => {
            format!("{peaked}; the rest is room for more of its tasks to share one next time")
        }
        (Basis::UnsizedHeap, _) => {
            format!("{peaked}; the request is not lowered, as its heap has no set size")
        }
        (Basis::Restrained, _) => format!(
            "{peaked}; the request is not lowered, as it {}",
            run.restraint.map_or("", Restraint::words)
        ),
        (Basis::Growing, _) => {
            format!("{peaked} and was still growing; this is what it reaches by the new time limit")
        }
        (Basis::Thrashing, _) => {
            format!(
                "{peaked} and was thrashing, so this is a figure to try, with room for its files"
            )
        }
        (Basis::Measured | Basis::Counted, _) => peaked + &parts(run),
    }
}

/// What a limit must allow beside the peak.
fn parts(run: &Run) -> String {
    let need = &run.memory;
    let is_at_bound = need.peak.is_wide() && need.held.node_bytes >= need.peak.max;
    let held_bytes = if is_at_bound {
        need.peak.max
    } else {
        need.peak.best
    };
    let levels = [
        held_bytes,
        need.held.node_bytes,
        need.with_files.node_bytes,
        need.full.node_bytes,
    ];
    let kinds = [
        "of kernel memory",
        "of files that it maps or comes back to",
        "that its heap may still grow by",
    ];
    let parts = (levels.windows(2).zip(kinds)).filter_map(|(it, kind)| {
        let bytes = it[1].saturating_sub(it[0]);
        (bytes >= MIB).then(|| format!("{} {kind}", size(bytes)))
    });
    let mut text = String::new();
    if is_at_bound {
        text += &format!(", but may have reached {}", size(need.peak.max));
    }
    let parts: Vec<String> = parts.collect();
    if !parts.is_empty() {
        text += &format!(", and also needs {}", parts.join(" and "));
    }
    let allowed = run
        .profile
        .layout
        .site
        .allowed_ram_percent
        .filter(|it| *it < 100.0);
    text.extend(allowed.map(|it| format!(". It may use {it}% of a request (AllowedRAMSpace)")));
    text + "; the figure adds a margin"
}

pub(super) fn doubt(runs: &[&Run], mem_bytes: u64) -> Option<String> {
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
    let typical = median(runs.iter().map(|it| it.memory.full.node_bytes));
    let threshold = typical.saturating_add(typical.max(NOTABLE_BYTES));
    let (large, rest): (Vec<&Run>, Vec<&Run>) = runs
        .iter()
        .partition(|it| it.memory.full.node_bytes > threshold);
    let most = large.iter().map(|it| it.memory.full.node_bytes).max()?;
    let enough = rest
        .iter()
        .map(|it| with_margin(it.memory.full.node_bytes))
        .max()?;
    Some(format!(
        "memory varies too much for one figure: {} needed up to {}, while --mem={} does for the \
         other {}. Submit them apart",
        name_runs(large.into_iter()),
        size(most),
        request(enough),
        rest.len()
    ))
}

pub(super) fn note_overcounting(run: &Run, advice: &mut Advice) {
    let fair_bytes = with_margin(advice.need_bytes);
    let Some((count, _)) = run.memory.counted.filter(|(it, _)| it.bytes > fair_bytes) else {
        return;
    };
    advice.warnings.push(format!(
        "the true need is {}{}: --mem={} would do if the site counted only what a job holds",
        if advice.is_at_least { "at least " } else { "" },
        size(advice.need_bytes),
        request(fair_bytes)
    ));
    advice.admin_line = Some(format!(
        "Job {} really used {}, but JobAcctGatherParams=OverMemoryKill goes by {}, \
         which was {}. Could you enforce memory with ConstrainRAMSpace=yes or steptally's \
         enforce=kill instead?",
        run.label,
        size(run.memory.peak.best),
        count.what,
        size(count.bytes)
    ));
}
