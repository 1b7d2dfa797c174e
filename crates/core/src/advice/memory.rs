//! The figure for `--mem`, `--mem-per-cpu` or `--mem-per-gpu`.

use super::cpus::Plan;
use super::memory_words::{self, Basis};
use super::output::{Advice, Settings};
use super::run::Run;
use super::sizing::Sizing;
use crate::request::{DEFAULT_MARGIN, padded, scaled};
use crate::units::MIB;

/// A smaller cut is not worth a line in a job's summary.
const WORTHWHILE_BYTES: u64 = 64 * MIB;

/// Returns whether the change is worth making.
pub(super) fn advise(
    runs: &[&Run],
    latest: &Run,
    plan: &Plan,
    settings: &Settings,
    advice: &mut Advice,
) -> Option<bool> {
    let sizing = Sizing::new(
        latest,
        plan,
        settings.margins.memory.unwrap_or(DEFAULT_MARGIN),
        settings,
    );
    let had = latest.memory.limit_bytes;
    let each = runs
        .iter()
        .map(|it| (*it, sizing.wanted(it, settings, advice.time_seconds)));
    let (largest, (wanted_bytes, basis)) =
        each.max_by_key(|(run, (bytes, _))| (*bytes, run.memory.peak.best))?;
    let mut next = sizing.request(wanted_bytes);
    if let Some(most) = latest
        .most_node_bytes()
        .filter(|it| *it < sizing.total(next))
    {
        next = sizing.request_within(most);
        advice
            .warnings
            .extend((wanted_bytes > most).then(|| memory_words::too_large(most)));
    }
    // What it has will do if it is not much too large, and keeps half of the margin.
    let least_bytes = match basis {
        Basis::Measured => {
            wanted_bytes - scaled(wanted_bytes, sizing.margin / 2.0).min(wanted_bytes)
        }
        _ => wanted_bytes.min(sizing.total(next)),
    };
    let fine = least_bytes..=padded(sizing.total(next), 0.1, 16 * MIB);
    let unchanged = match latest.memory.request {
        Some(asked) if asked.per == sizing.per && asked.bytes > 0 => Some(sizing.total(asked)),
        _ => had.filter(|_| !plan.is_changed),
    };
    let kept_bytes = unchanged.filter(|it| latest.has_request() && *it > 0 && fine.contains(it));
    advice.mem_bytes = kept_bytes.unwrap_or(sizing.total(next));
    // Any figure would be a cut, to a job that has no limit.
    let stays_unlimited =
        had.is_none() && latest.has_request() && runs.iter().any(|it| it.forbids_memory_cut());
    let is_changed = kept_bytes.is_none() && !stays_unlimited;
    let pins = if is_changed {
        sizing.pins(plan)
    } else {
        Vec::new()
    };
    let has_pins = !pins.is_empty();
    advice
        .options
        .extend(is_changed.then(|| next.option()).into_iter().chain(pins));
    advice.need_bytes = runs
        .iter()
        .map(|it| it.memory.with_files.node_bytes)
        .max()?;
    advice.is_at_least = runs.iter().any(|it| it.is_cut_short());
    let lean = runs
        .iter()
        .map(|it| sizing.for_need(&it.memory.lean))
        .max()?;
    let lean = Some(sizing.request(lean)).filter(|it| {
        let has_doubt = largest.memory.lean.node_bytes < largest.memory.with_files.node_bytes;
        let is_notable = is_worth_cutting(sizing.total(*it), advice.mem_bytes);
        matches!(basis, Basis::Measured | Basis::AsItRan)
            && has_doubt
            && is_notable
            && largest.memory.heap.is_none()
    });
    advice.lean_mem_bytes = lean.map(|it| sizing.total(it));
    memory_words::explain(runs, largest, (basis, has_pins), lean, advice);
    let is_worthwhile = |had| advice.mem_bytes > had || is_worth_cutting(advice.mem_bytes, had);
    Some(is_changed && had.is_none_or(is_worthwhile))
}

fn is_worth_cutting(wanted_bytes: u64, had_bytes: u64) -> bool {
    had_bytes.saturating_sub(wanted_bytes) >= WORTHWHILE_BYTES.max(had_bytes / 4)
}
