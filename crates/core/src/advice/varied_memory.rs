//! The memory of each attempt, for runs whose work varies.

use std::collections::HashMap;

use super::attempts::{self, Sample};
use super::cpus::Plan;
use super::memory_words::{self, Basis};
use super::output::{Advice, Settings};
use super::run::{Run, needs_other_partition, roomiest};
use super::sizing::Sizing;
use super::time::AFTER_TIMEOUT;
use super::varied_words::{self, LastAttempt};
use crate::record::MemoryRequest;
use crate::request::{DEFAULT_MARGIN, HEADROOM_BYTES};
use crate::units::{MIB, round_request, size};

/// A retry also costs CPU time and a wait in the queue, so most jobs should need none.
const DEFAULT_RETRY_SHARE: f64 = 0.5;

/// Returns the request of each attempt.
pub(super) fn advise(
    runs: &[&Run],
    latest: &Run,
    plan: &Plan,
    settings: &Settings,
    advice: &mut Advice,
) -> Option<Vec<MemoryRequest>> {
    let margin = settings.margins.memory.unwrap_or(DEFAULT_MARGIN);
    let (bare, sizing) = (
        Sizing::new(latest, plan, 0.0, settings),
        Sizing::new(latest, plan, margin, settings),
    );
    let mut batches = HashMap::<&str, usize>::new();
    let samples = Vec::from_iter(runs.iter().map(|run| {
        let count = run
            .batch
            .as_deref()
            .map(|it| batches.entry(it).and_modify(|it| *it += 1).or_default());
        let (bare_bytes, basis) = wanted(&bare, run, settings);
        Sample {
            least_bytes: least_bytes(run, (bare_bytes, basis)),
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
    let most = roomiest(runs, Run::most_node_bytes);
    let request = |bytes: u64| {
        let request = sizing.rounded_request(bytes, round);
        most.filter(|it| *it < sizing.total(request))
            .map_or(request, |it| sizing.request_within(it))
    };
    let mut sizes = vec![safe.safe_bytes];
    if settings.retries > 0 {
        let most_share = settings.max_retry_share.unwrap_or(DEFAULT_RETRY_SHARE);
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
    let too_large = most.filter(|it| *it < safe.safe_bytes);
    advice
        .warnings
        .extend(too_large.map(memory_words::too_large));
    let last_bytes = *advice.mem_attempts_bytes.last()?;
    let over = latest.most_node_bytes().filter(|it| *it < last_bytes);
    advice
        .warnings
        .extend(over.map(|it| needs_other_partition(latest, &size(it))));
    let room = if most.is_some_and(|it| requests.last() == Some(&sizing.request_within(it))) {
        LastAttempt::Capped
    } else if last_bytes > sizing.total(request(safe.safe_bytes)) {
        LastAttempt::Roomy
    } else {
        LastAttempt::Lean
    };
    let basis = wanted(&sizing, largest, settings).1;
    varied_words::explain(runs, (largest, basis), room, settings, advice);
    Some(requests)
}

fn wanted(sizing: &Sizing<'_>, run: &Run, settings: &Settings) -> (u64, Basis) {
    sizing.wanted(
        run,
        settings,
        Some((run.elapsed_seconds * AFTER_TIMEOUT) as u64),
    )
}

/// The least request under which a run would have got as far as it did.
pub(super) fn least_request_bytes(run: &Run, settings: &Settings) -> u64 {
    let layout = &run.profile.layout;
    let bare = Sizing::new(
        run,
        &Plan::with_cpus(layout, layout.cpus_per_task),
        0.0,
        settings,
    );
    least_bytes(run, wanted(&bare, run, settings))
}

/// The pair is what the run calls for with no margin, and why.
fn least_bytes(run: &Run, (bare_bytes, basis): (u64, Basis)) -> u64 {
    let (peak_bytes, limit_bytes) = (run.memory.peak.best, run.memory.limit_bytes);
    // Half of the headroom is taken to be really needed, and the rest to be slack.
    let needed_bytes = bare_bytes.saturating_sub(HEADROOM_BYTES / 2);
    match (basis, limit_bytes) {
        (Basis::AfterKill, _) => limit_bytes.unwrap_or(0).max(peak_bytes).min(bare_bytes),
        (Basis::Measured, Some(limit)) if peak_bytes <= limit => needed_bytes.min(limit),
        _ => needed_bytes,
    }
}

/// A first attempt lives on a thin margin, which steps that suit a person would swamp.
fn round_finely(bytes: u64) -> u64 {
    let mib = bytes.div_ceil(MIB).max(1);
    let step = if mib > 10_000 { 100 } else { 10 };
    mib.next_multiple_of(step).saturating_mul(MIB)
}
