//! What can have happened between two samples.

use steptally_core::bounds::Bounds;

use super::level::Level;
use super::skew::NewPeak;
use super::step_delta::StepDelta;

/// What is known about the time from one sample to the next.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Interval {
    /// The level at its end.
    pub level: Bounds,
    /// Held from start to end. Its `max` is not used.
    pub held: Bounds,
    /// The highest level within it.
    pub reached: Bounds,
    /// At most this much more was in use at any instant than at the end.
    pub drawdown_bytes: u64,
    /// From its start to its end, at most this much was freed, and at least this much gained.
    pub loss_bytes: u64,
    pub gain_bytes: u64,
    /// What a count has just taken off the peak's best figure.
    pub retracted_bytes: u64,
}

/// Whether a cgroup's new peak is put down to its cache, where there are no faults to tell by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IsCache {
    No,
    Likely,
    /// The breakdown lags, so the peak waits for it.
    NotYetKnown,
}

impl Interval {
    /// One in which the level stood still, but for this much noise.
    pub fn flat(level: Bounds, noise_bytes: u64) -> Self {
        let level = Bounds::new(
            level.min.saturating_sub(noise_bytes),
            level.best,
            level.max + noise_bytes,
        );
        Self {
            level,
            held: level,
            reached: level,
            ..Self::default()
        }
    }

    /// Also gives `to` the allowances for its own read window.
    pub fn between(from: &Level, to: &mut Level, delta: &StepDelta, is_cache: IsCache) -> Self {
        let (before, now, rise) = (from.total, to.total, delta.sum.rise);
        let shared_fall = (from.shared_bytes()).saturating_sub(to.shared_bytes());
        let fall = delta.sum.fall + shared_fall;
        let loss = fall + (from.unlisted_bytes).min(delta.node.shmem_fall.max(delta.unmapped));
        let throughout = |before: u64, now: u64| {
            let least = before.saturating_sub(fall).max(now.saturating_sub(rise));
            least.min(before).min(now)
        };
        let (min, best) = (
            throughout(before.min, now.min),
            throughout(before.best, now.best),
        );
        let held = Bounds::new(min, best, now.max);

        // A cgroup's level is one read, after the processes. Without one, it is a sum of many.
        let cgroups = from.cgroup.zip(to.cgroup);
        let skew = cgroups.map_or(to.window.unconfirmed_rise(rise), |_| 0);
        let early = |fall| cgroups.map_or(0, |_| from.window.early_fall(fall));
        to.lower = to.lower.less_skew(skew);

        let spiker = delta.spiker;
        let mut spike = spiker.spike_height();
        if cgroups.is_some() {
            // What a cgroup holds beyond what its processes show may be the spike itself.
            spike -= (from.unaccounted(held.best, fall).min(spiker.fall))
                + to.unaccounted(held.best, rise).min(spiker.rise);
        }
        if spiker.is_repeat && (delta.has_ever_unmapped || delta.remapped > 0) {
            // `VmHWM` does not tell the kinds apart. A worker that fills batch after batch of
            // shared memory reaches it each time, and those are counted already.
            let batch = spiker.spike.min(from.shared_bytes() - shared_fall);
            spike = spike.saturating_sub(batch);
        }
        let mut best = now.best.saturating_sub(skew).max(held.best + spike);

        let drawdown = loss + early(delta.unmapped) + delta.turnover();
        let growth = delta.growth();
        let grown = before.max + early(drawdown) + growth;
        let mut max = (now.max + drawdown).min(grown);
        to.window.excess_bytes = max.saturating_sub(now.max);
        max = from.window.widen(max, before.max);

        // The peak is read after the processes, which may have gone on to raise it. Their faults
        // are then in the next sample.
        let lazy = from.lazy_bytes.min(to.lazy_bytes);
        let new_peak =
            cgroups.and_then(|(old, new)| NewPeak::between([old, new], delta.cache_bytes, lazy));
        let possible = new_peak
            .map(|it| it.explained_by(grown.max(max) + to.window.fillable_bytes()))
            .filter(NewPeak::is_explained);
        let new = new_peak.map(|it| it.explained_by(before.best + from.unproven_bytes + growth));
        let late = from.early_peak.map(|it| it.explained_by(growth));
        let candidates;
        (candidates, to.early_peak) = match is_cache {
            IsCache::No => (
                [new, late],
                new.filter(|it| possible.is_some() && !it.is_explained()),
            ),
            IsCache::Likely => ([None; 2], None),
            IsCache::NotYetKnown => ([None; 2], new.or(late)),
        };
        max = max.min(cgroup_cap_bytes(from, to));
        max = max.max(possible.map_or(0, |it| it.max_bytes));
        for peak in candidates
            .into_iter()
            .flatten()
            .filter(NewPeak::is_explained)
        {
            (best, max) = (best.max(peak.best_bytes), max.max(peak.max_bytes));
        }
        Self {
            level: now,
            held,
            reached: Bounds::new(to.lower.bytes(), best, max.max(now.max)),
            drawdown_bytes: (drawdown + from.window.excess_bytes)
                .clamp(max.saturating_sub(now.max), max.saturating_sub(now.min)),
            loss_bytes: loss,
            gain_bytes: rise - skew,
            retracted_bytes: 0,
        }
    }
}

/// Memory in use was never above this. Swap and huge pages are no part of a cgroup's peak.
fn cgroup_cap_bytes(from: &Level, to: &Level) -> u64 {
    let covers = |it: &Level| it.cgroup.is_some_and(|c| it.total.max <= c.charged_bytes());
    let peak_bytes = to.cgroup.and_then(|it| it.peak_bytes);
    (peak_bytes.filter(|_| covers(from) && covers(to))).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use steptally_core::units::MIB;

    use super::*;

    #[test]
    fn shared_memory_that_grows_as_other_shared_memory_goes_is_within_the_bounds() {
        let from = Level {
            total: Bounds::exact(60 * MIB),
            ..Level::default()
        };
        let mut delta = StepDelta::default();
        (delta.remapped, delta.unmapped, delta.sum.shared_rise) = (8 * MIB, 4 * MIB, 4 * MIB);
        let reached = Interval::between(&from, &mut from.clone(), &delta, IsCache::No).reached;
        assert_eq!((reached.best, reached.max), (60 * MIB, 64 * MIB));
    }
}
