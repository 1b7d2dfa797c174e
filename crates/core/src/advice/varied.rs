//! Advice for runs whose work varies: those of one rule of a workflow, or any that get retries.

use std::collections::{BTreeMap, HashMap};

use super::attempts::{self, FEW_RUNS, LAST_FACTOR, Sample};
use super::cpus::{self, Plan};
use super::memory_words::{self, Basis};
use super::output::{Advice, Attempt, Settings, time_option};
use super::run::{Run, median, name_runs, unfinished};
use super::sizing::Sizing;
use super::time;
use crate::label::counted;
use crate::record::{MemoryRequest, Outcome};
use crate::request::{DEFAULT_MARGIN, HEADROOM_BYTES};
use crate::units::{MIB, round_request, size};

/// Too few CPUs only slow a run, so the figure need not cover the rare one that wants more.
const COVERED_CPU_TENTHS: usize = 9;
/// Workflows whose peaks differ by less are not worth sizing apart.
const NOTABLE_BYTES: u64 = 256 * MIB;

/// One of `runs` at least has finished.
pub(super) fn advise(
    runs: &[&Run],
    latest: &Run,
    settings: &Settings,
    advice: &mut Advice,
) -> Option<()> {
    let mut others = Advice::default();
    let plan = plan_cpus(runs, latest, settings, &mut others)?;
    let seconds = time::for_attempts(runs, latest, settings, &mut others);
    let requests = size_memory(runs, latest, &plan, settings, advice)?;
    let attempts = requests
        .into_iter()
        .enumerate()
        .map(|(at, memory)| Attempt {
            memory,
            time_seconds: seconds.get(at).copied(),
        });
    advice.attempts = attempts.collect();
    advice.options.extend(others.options);
    advice
        .options
        .extend(seconds.first().copied().map(time_option));
    advice.worthwhile_options.clone_from(&advice.options);
    advice.reasons.extend(others.reasons);
    advice.warnings.extend(others.warnings);
    advice.time_seconds = seconds.first().copied().or(latest.time_limit_seconds());
    advice.cpus_per_task = plan.cpus_per_task;
    let asked = runs.iter().map(|it| it.profile.layout.cpus_per_task);
    advice.asked_cpus_per_task = asked
        .max()
        .filter(|_| cpus::are_per_task(&latest.profile.layout));
    Some(())
}

pub(super) fn lack_of_runs(runs: &[Run], settings: &Settings) -> Option<String> {
    let finished = || runs.iter().filter(|it| it.has_finished());
    match finished().take(settings.least_runs.max(1)).count() {
        0 => Some(format!("no run has finished: {}", ends(runs))),
        count if count >= settings.least_runs => None,
        1 => Some(format!(
            "it has only one finished run, {}, and one run does not show how its inputs vary",
            name_runs(finished())
        )),
        count => Some(format!(
            "it has only {count} finished runs, of the {} asked for",
            settings.least_runs
        )),
    }
}

/// `jobs 4, 5 ran out of memory, and need more than 200 MiB; job 6 failed`.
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

fn plan_cpus(
    runs: &[&Run],
    latest: &Run,
    settings: &Settings,
    advice: &mut Advice,
) -> Option<Plan> {
    let finished = runs.iter().copied().filter(|it| it.has_finished());
    let mut wanted = Vec::from_iter(finished.map(|it| (wanted_cpus(it, settings), it)));
    let place = (wanted.len() * COVERED_CPU_TENTHS / 10).min(wanted.len().checked_sub(1)?);
    let (cpus_per_task, run) = *wanted.select_nth_unstable_by_key(place, |it| it.0).1;
    let layout = &latest.profile.layout;
    let plan = Plan::with_cpus(layout, cpus_per_task);
    cpus::set_options(&plan, layout, advice);
    let own = &run.profile.layout;
    cpus::explain(
        run,
        &Plan::with_cpus(own, cpus_per_task),
        own,
        settings,
        advice,
    );
    Some(plan)
}

pub(super) fn wanted_cpus(run: &Run, settings: &Settings) -> u32 {
    cpus::plan(run, &run.profile.layout, settings).cpus_per_task
}

/// The request of each attempt.
fn size_memory(
    runs: &[&Run],
    latest: &Run,
    plan: &Plan,
    settings: &Settings,
    advice: &mut Advice,
) -> Option<Vec<MemoryRequest>> {
    let margin = settings.margins.memory.unwrap_or(DEFAULT_MARGIN);
    let (bare, sizing) = (
        Sizing::new(latest, plan, 0.0),
        Sizing::new(latest, plan, margin),
    );
    let mut batches = HashMap::<&str, usize>::new();
    let samples = Vec::from_iter(runs.iter().map(|run| {
        let count = run
            .batch
            .as_deref()
            .map(|it| batches.entry(it).and_modify(|it| *it += 1).or_default());
        let bare_bytes = wanted(&bare, run, settings).0;
        Sample {
            least_bytes: least_bytes(run, bare_bytes),
            bare_bytes,
            safe_bytes: wanted(&sizing, run, settings).0,
            seconds: run.elapsed_seconds,
            has_finished: run.has_finished(),
            place_in_batch: count.map_or(0, |it| *it),
        }
    }));
    let (largest, safe) = runs.iter().zip(&samples).max_by_key(|it| it.1.safe_bytes)?;

    let round = if settings.retries == 0 {
        round_request
    } else {
        round_finely
    };
    let most = sizing.largest();
    let request = |bytes: u64| {
        let request = sizing.rounded_request(bytes, round);
        most.filter(|it| it.1 < sizing.total(request))
            .map_or(request, |it| it.0)
    };
    let mut sizes = vec![safe.safe_bytes];
    if settings.retries > 0 {
        let most_share = settings.most_retry_share.unwrap_or(1.0);
        let total = |bytes| sizing.total(request(bytes));
        let chosen = attempts::choose(&samples, settings.retries, most_share, total)?;
        (sizes, advice.retry_share) = (chosen.bytes, Some(chosen.retry_share));
    }
    let requests = Vec::from_iter(sizes.into_iter().map(request));
    advice.mem_attempts_bytes = requests.iter().map(|it| sizing.total(*it)).collect();
    advice.mem_bytes = *advice.mem_attempts_bytes.first()?;
    advice.need_bytes = runs
        .iter()
        .map(|it| it.memory.with_files.node_bytes)
        .max()?;
    advice.is_at_least = runs.iter().any(|it| it.is_cut_short());
    advice.options.push(requests.first()?.option());
    advice.options.extend(sizing.pins(plan));
    let too_large = most.filter(|it| it.1 < safe.safe_bytes);
    advice
        .warnings
        .extend(too_large.map(|it| memory_words::too_large(it.1)));
    explain(
        runs,
        largest,
        wanted(&sizing, largest, settings).1,
        settings,
        advice,
    );
    Some(requests)
}

fn wanted(sizing: &Sizing<'_>, run: &Run, settings: &Settings) -> (u64, Basis) {
    sizing.wanted(run, settings, Some((run.elapsed_seconds * 2.0) as u64))
}

/// The least request under which a run would have got as far as it did.
pub(super) fn least_request_bytes(run: &Run, settings: &Settings) -> u64 {
    let layout = &run.profile.layout;
    let bare = Sizing::new(run, &Plan::with_cpus(layout, layout.cpus_per_task), 0.0);
    least_bytes(run, wanted(&bare, run, settings).0)
}

/// Half of the headroom is taken to be really needed, and the rest to be slack.
fn least_bytes(run: &Run, bare_bytes: u64) -> u64 {
    match run.memory.after_kill_bytes {
        Some(_) => (run
            .memory
            .limit_bytes
            .unwrap_or(0)
            .max(run.memory.peak.best))
        .min(bare_bytes),
        None => bare_bytes.saturating_sub(HEADROOM_BYTES / 2),
    }
}

/// A first attempt lives on a thin margin, which steps that suit a person would swamp.
fn round_finely(bytes: u64) -> u64 {
    let mib = bytes.div_ceil(MIB).max(1);
    let step = if mib > 10_000 { 100 } else { 10 };
    mib.next_multiple_of(step).saturating_mul(MIB)
}

fn explain(runs: &[&Run], largest: &Run, basis: Basis, settings: &Settings, advice: &mut Advice) {
    let finished = || runs.iter().filter(|it| it.has_finished());
    let (count, typical) = (
        finished().count(),
        median(finished().map(|it| it.memory.peak.best)),
    );
    let spread = match count {
        1 => String::new(),
        _ => format!(
            ". The median peak of {count} finished runs is {}",
            size(typical)
        ),
    };
    let reason = memory_words::reason(largest, basis);
    advice.reasons.push(format!("memory: {reason}{spread}"));
    if let Some(share) = advice.retry_share {
        let first = match count {
            ..=FEW_RUNS => format!(
                "with only {}, the first attempt covers all that was seen",
                counted(count as u64, "finished run", "finished runs")
            ),
            _ => format!(
                "about {:.0}% of the runs will need one",
                (100.0 * share).ceil()
            ),
        };
        let last_bytes = advice.mem_attempts_bytes.last().copied().unwrap_or(0);
        let last = match last_bytes as f64 >= LAST_FACTOR * advice.need_bytes as f64 {
            true => "has room for three times the most that a run needed",
            false => "has all that there is room for",
        };
        advice
            .reasons
            .push(format!("retries: {first}; the last attempt {last}"));
        if let Some(most) = settings.most_retry_share.filter(|it| share > *it) {
            advice.warnings.push(format!(
                "the first attempt covers all that was seen, but these runs cannot show that at most {}% will need more",
                (1000.0 * most).round() / 10.0
            ));
        }
    }
    memory_words::warn_of_unfinished(runs, advice);
    let last_bytes = advice.mem_attempts_bytes.last().copied().unwrap_or(0);
    advice
        .warnings
        .extend(memory_words::doubt(runs, last_bytes));
    advice.warnings.extend(unlike_batches(runs));
    memory_words::note_overcounting(largest, advice);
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
            "these may be different programs under one name: its jobs in {small} peaked at {} at most, and those in {large} at {} at least. If so, size them apart",
            size(*most),
            size(*least)
        )
    })
}
