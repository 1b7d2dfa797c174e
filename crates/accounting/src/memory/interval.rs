//! What can have happened between two samples.

use steptally_core::bounds::Bounds;

use super::from_cgroup::CgroupPeak;
use super::level::Level;
use super::process_delta::{FaultYield, ProcessDelta};
use super::skew::{NodeDelta, ReadWindow};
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
}

/// What one sample found.
#[derive(Debug, Clone, Copy, Default)]
pub struct SampleState {
    pub level: Level,
    pub window: ReadWindow,
}

/// All that is known of the time between two samples.
pub struct Transition<'a> {
    pub from: &'a SampleState,
    pub delta: &'a StepDelta,
    pub node: NodeDelta,
    pub by: FaultYield,
    /// `None` unless both samples read a cgroup.
    pub cgroup: Option<CgroupPeak>,
    /// The step unmaps shared memory, now or earlier, or is mapping some.
    pub shared_is_moving: bool,
}

impl Transition<'_> {
    /// Also gives `to` the allowances for its own read window.
    pub fn interval(&self, to: &mut SampleState) -> Interval {
        let (from, delta) = (self.from, self.delta);
        let (before, now, rise) = (from.level.total, to.level.total, delta.sum.rise);
        let fall =
            delta.sum.fall + (from.level.shared_bytes()).saturating_sub(to.level.shared_bytes());
        let unlisted_fall =
            (from.level.unlisted_bytes).min(self.node.shmem_fall.max(delta.unmapped));
        let throughout = |before: u64, now: u64| {
            (before.saturating_sub(fall).max(now.saturating_sub(rise)))
                .min(before)
                .min(now)
        };
        let held = Bounds::new(
            throughout(before.min, now.min),
            throughout(before.best, now.best),
            now.max,
        );

        // A cgroup's level is one read, after the processes. Without one, it is a sum of many.
        let has_cgroup = self.cgroup.is_some();
        let skew = if has_cgroup {
            0
        } else {
            to.window.unconfirmed_rise(rise)
        };
        let early = |fall| {
            if has_cgroup {
                from.window.early_fall(fall)
            } else {
                0
            }
        };
        to.level.lower = to.level.lower.less_skew(skew);

        let spike = self.spike(held.best, &to.level, fall);
        let mut best = now.best.saturating_sub(skew).max(held.best + spike);

        let drawdown = fall + unlisted_fall + early(delta.unmapped) + delta.turnover(self.by);
        let growth = delta.growth(self.by, self.node.shmem_rise);
        let grown = before.max + early(drawdown) + growth;
        let mut max = (now.max + drawdown).min(grown);
        to.window.excess_bytes = max.saturating_sub(now.max);
        max = from.window.widen(max, before.max);

        if let Some(peak) = self.cgroup {
            best = best.max(peak.likely_within(before.best + from.level.unproven_bytes + growth));
            max = max
                .min(peak.cap_bytes)
                .max(peak.possible_within(grown.max(max)));
        }
        Interval {
            level: now,
            held,
            reached: Bounds::new(to.level.lower.bytes(), best, max.max(now.max)),
            drawdown_bytes: (drawdown + from.window.excess_bytes)
                .clamp(max.saturating_sub(now.max), max.saturating_sub(now.min)),
            loss_bytes: fall + unlisted_fall,
            gain_bytes: rise - skew,
        }
    }

    /// How far the largest spike that a `VmHWM` attests rose above what was held throughout.
    fn spike(&self, held_bytes: u64, to: &Level, fall: u64) -> u64 {
        let (from, spiker): (_, ProcessDelta) = (&self.from.level, self.delta.spiker);
        let mut spike = spiker.spike_height();
        if self.cgroup.is_some() {
            // What a cgroup holds beyond what its processes show may be the spike itself.
            let beyond = |level: &Level, moved: u64| {
                let traced = level.traced_bytes + level.shared_bytes();
                held_bytes.saturating_sub(traced.max(level.total.best).saturating_sub(moved))
            };
            spike -= beyond(from, fall).min(spiker.fall)
                + beyond(to, self.delta.sum.rise).min(spiker.rise);
        }
        // `VmHWM` does not tell the kinds apart. A worker that fills batch after batch of shared
        // memory reaches it each time, and those are counted already.
        if self.shared_is_moving && spiker.is_repeat {
            spike =
                spike.saturating_sub(spiker.spike.min(from.shared_bytes()).min(to.shared_bytes()));
        }
        spike
    }
}

#[cfg(test)]
mod tests {
    use steptally_core::units::MIB;

    use super::*;
    use crate::observation::PageSizes;

    #[test]
    fn shared_memory_that_grows_as_other_shared_memory_goes_is_within_the_bounds() {
        let mut from = SampleState::default();
        from.level.total = Bounds::exact(60 * MIB);
        let mut delta = StepDelta::default();
        (delta.remapped, delta.unmapped, delta.sum.shared_rise) = (8 * MIB, 4 * MIB, 4 * MIB);
        let transition = Transition {
            from: &from,
            delta: &delta,
            node: NodeDelta::default(),
            by: FaultYield {
                pages: PageSizes {
                    base_bytes: 4096,
                    huge_bytes: 2 * MIB,
                },
                node_huge_bytes: 0,
            },
            cgroup: None,
            shared_is_moving: true,
        };
        let reached = transition.interval(&mut from.clone()).reached;
        assert_eq!((reached.best, reached.max), (60 * MIB, 64 * MIB));
    }
}
