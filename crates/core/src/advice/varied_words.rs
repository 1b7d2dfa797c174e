//! Says why advice for runs whose work varies is what it is, or why there is none.

use std::collections::BTreeMap;

use super::attempts::FEW_RUNS;
use super::memory_words::{self, Basis};
use super::output::{Advice, Settings};
use super::run::{Run, median, name_runs, unfinished};
use crate::label::counted;
use crate::record::Outcome;
use crate::units::{MIB, size};

/// Workflows whose peaks differ by less are not worth sizing apart.
const NOTABLE_BYTES: u64 = 256 * MIB;

pub(super) enum LastAttempt {
    Roomy,
    Lean,
    Capped,
}

pub(super) fn explain(
    runs: &[&Run],
    (largest, basis): (&Run, Basis),
    room: LastAttempt,
    settings: &Settings,
    advice: &mut Advice,
) {
    let finished = || runs.iter().filter(|it| it.has_finished());
    let count = finished().count();
    let typical = size(median(finished().map(|it| it.memory.peak.best)));
    let of_largest = memory_words::reason(largest, basis);
    let covering =
        (advice.mem_attempts_bytes.iter()).position(|it| *it >= largest.memory.full.node_bytes);
    advice.reasons.push(match (count, covering) {
        (1, _) => format!("memory: {of_largest}"),
        (_, Some(retry @ 1..)) if basis == Basis::Measured => format!(
            "memory: the first attempt suits most jobs, whose median peak is {typical}. Retry {retry} \
             covers the largest, job {}, which peaked at {}",
            largest.label,
            size(largest.memory.peak.best)
        ),
        _ => format!("memory: {of_largest}. The median peak of {count} finished jobs is {typical}"),
    });
    if let Some(share) = advice.retry_share {
        let first = match count {
            ..=FEW_RUNS => format!(
                "with only {}, the first attempt covers all that was seen",
                counted(count as u64, "finished job", "finished jobs")
            ),
            _ => format!(
                "about {:.0}% of the jobs will need one",
                (100.0 * share).ceil()
            ),
        };
        let last = match room {
            LastAttempt::Roomy => "has room for three times the largest job",
            LastAttempt::Lean => {
                "covers the largest job with a margin, and a further retry would add room beyond that"
            }
            LastAttempt::Capped => "has the most that the partition allows",
        };
        advice
            .reasons
            .push(format!("retries: {first}; the last attempt {last}"));
        let unknown = runs
            .iter()
            .filter(|it| basis == Basis::AfterKill && it.memory.after_kill_bytes.is_some());
        let unknown_share = unknown.count() as f64 / runs.len() as f64;
        let is_in_doubt = |most: &f64| {
            share.max(unknown_share) > *most
                || count <= FEW_RUNS && *most < 1.0 / (count + 1) as f64
        };
        advice
            .warnings
            .extend(settings.max_retry_share.filter(is_in_doubt).map(|most| {
                format!(
                    "these jobs cannot show that at most {}% will need a retry",
                    (1000.0 * most).round() / 10.0
                )
            }));
    }
    if covering != Some(0)
        && basis == Basis::Measured
        && runs.last().is_some_and(|it| it.is_unenforced)
    {
        advice.warnings.push(
            "nothing enforces memory limits here, so a larger job would not be retried but take memory from its neighbours; --retry-share 0% covers all that was seen".into(),
        );
    }
    memory_words::warn_of_unfinished(runs, advice);
    let last_bytes = advice.mem_attempts_bytes.last().copied().unwrap_or(0);
    advice
        .warnings
        .extend(memory_words::doubt(runs, last_bytes));
    advice.warnings.extend(unlike_batches(runs));
    memory_words::note_overcounting(largest, advice);
}

pub(super) fn lack_of_runs(runs: &[Run], settings: &Settings) -> Option<String> {
    let finished = || runs.iter().filter(|it| it.has_finished());
    match finished().take(settings.min_runs.max(1)).count() {
        0 => Some(format!("no run has finished: {}", ends(runs))),
        count if count >= settings.min_runs => None,
        1 => Some(format!(
            "it has only one finished run, {}, and one run does not show how its inputs vary",
            name_runs(finished())
        )),
        count => Some(format!(
            "it has only {count} finished runs, of the {} asked for",
            settings.min_runs
        )),
    }
}

/// `jobs 4, 5 ran out of memory, so 200 MiB is too little; job 6 failed`.
fn ends(runs: &[Run]) -> String {
    let mut by_outcome = BTreeMap::<_, Vec<&Run>>::new();
    runs.iter().for_each(|it| {
        by_outcome
            .entry((it.has_steps, it.outcome))
            .or_default()
            .push(it)
    });
    let words = by_outcome.into_iter().map(|((has_steps, outcome), runs)| {
        let end = match has_steps {
            true => unfinished(outcome, runs.len()),
            false => "had no step on record",
        };
        let killed = runs
            .iter()
            .filter(|it| it.memory.after_kill_bytes.is_some());
        let limit = killed.filter_map(|it| it.memory.limit_bytes).max();
        let limit = limit.map_or(String::new(), |it| {
            format!(", so {} is too little", size(it))
        });
        format!("{} {end}{limit}", name_runs(runs.into_iter()))
    });
    Vec::from_iter(words).join("; ")
}

/// Two workflows may each have a rule of one name.
fn unlike_batches(runs: &[&Run]) -> Option<String> {
    let mut ranges = BTreeMap::<&str, (u64, u64, usize)>::new();
    for run in runs.iter().filter(|it| it.outcome == Outcome::Completed) {
        if let Some(batch) = &run.batch {
            let (least, most, count) = ranges.entry(batch).or_insert((u64::MAX, 0, 0));
            let peak = run.memory.peak.best;
            (*least, *most, *count) = (peak.min(*least), peak.max(*most), *count + 1);
        }
    }
    ranges.retain(|_, it| it.2 > 1);
    let (small, (_, most, _)) = ranges.iter().min_by_key(|it| it.1.1)?;
    let (large, (least, ..)) = ranges.iter().max_by_key(|it| it.1.0)?;
    (*least > most.saturating_add(NOTABLE_BYTES.max(*most))).then(|| {
        format!(
            "these may be different programs under one name: its jobs in {small} peaked at {} at most, and those in {large} at {} at least. If so, size them apart, with --workflow or their ids",
            size(*most),
            size(*least)
        )
    })
}
