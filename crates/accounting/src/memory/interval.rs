//! What can have happened between two samples.

use std::collections::BTreeSet;

use steptally_core::bounds::Bounds;

use super::edge::{CgroupPeak, SampleState};
use super::motion::{FaultYield, ProcessDelta};
use super::peak::Interval;
use crate::observation::NodeCounters;

/// The motion of all processes over one interval, in bytes.
#[derive(Debug, Clone, Default)]
pub struct StepDelta {
    /// Whether any process ran, arrived or left.
    pub ran: bool,
    /// No process was looked at.
    pub is_blind: bool,
    /// The cgroup's file cache changed in this interval or the one before.
    pub cache_is_moving: bool,
    /// Mappings of shared memory changed in this interval, or have been seen to go before.
    pub shared_is_moving: bool,
    pub rise: u64,
    pub fall: u64,
    pub remapped: u64,
    /// Shared memory that processes ceased to map, and at most what they made.
    pub unmapped: u64,
    pub shared_rise: u64,
    pub unseen_faults: u64,
    pub node_huge: u64,
    pub node_lazily_freed: u64,
    pub node_shmem_rise: u64,
    pub node_shmem_fall: u64,
    /// Processes whose child came and went, or came and called exec.
    pub forkers: BTreeSet<u32>,
    pub has_unknown_forker: bool,
    /// By process: copies whose originals such a child would have kept.
    copies: Vec<(u32, u64)>,
    pub unsampled: u64,
    /// At most what processes touched before an exec, and may have passed on to a child.
    pub before_exec: u64,
    excursion: u64,
    /// That of the process with the largest attested spike.
    spiker: ProcessDelta,
}

impl StepDelta {
    pub fn note_node(&mut self, before: Option<NodeCounters>, now: Option<NodeCounters>) {
        match (before, now) {
            (Some(before), Some(now)) => {
                self.node_huge = now
                    .huge_allocated_bytes
                    .saturating_sub(before.huge_allocated_bytes);
                self.node_lazily_freed = now
                    .lazily_freed_bytes
                    .saturating_sub(before.lazily_freed_bytes);
                self.node_shmem_rise = now.shmem_bytes.saturating_sub(before.shmem_bytes);
                self.node_shmem_fall = before.shmem_bytes.saturating_sub(now.shmem_bytes);
            }
            (None, Some(_)) => {}
            // With no counters, any fault may be huge and any page may have been given back.
            (_, None) => (self.node_huge, self.node_lazily_freed) = (1 << 50, 1 << 50),
        }
    }

    pub fn add(&mut self, pid: u32, anon_bytes: u64, motion: ProcessDelta) {
        if motion.copied > 0 {
            self.copies.push((
                pid,
                motion
                    .copied
                    .min(anon_bytes + motion.fall + motion.excursion),
            ));
        }
        self.rise += motion.rise;
        self.fall += motion.fall;
        self.shared_rise += motion.shared_rise;
        self.unsampled += motion.unsampled;
        self.excursion += motion.excursion;
        if motion.spike_height() > self.spiker.spike_height() {
            self.spiker = motion;
        }
    }

    /// Whether a child that no sample saw in its family may have shared this process's pages.
    pub fn may_have_forked(&self, pid: u32) -> bool {
        self.has_unknown_forker || self.forkers.contains(&pid)
    }

    /// The most that the step can have gained.
    pub fn growth(&self, by: FaultYield) -> u64 {
        let shared_rise = match self.remapped {
            0 => 0,
            _ => self.node_shmem_rise.max(self.shared_rise),
        };
        self.rise + self.unsampled + by.at_most(self.unseen_faults) + shared_rise
    }

    /// With how far above its level the sample that ends it may have been.
    pub fn interval(
        &self,
        from: &SampleState,
        to: &SampleState,
        by: FaultYield,
    ) -> (Interval, u64) {
        let (before, now) = (from.level.total, to.level.total);
        let has_cgroup = from.cgroup.is_some() && to.cgroup.is_some();
        let fall = self.fall + from.shared_bytes().saturating_sub(to.shared_bytes());
        let unlisted_fall =
            (from.level.unlisted_bytes).min(self.node_shmem_fall.max(self.unmapped));
        let held = self.held(before, now, fall);

        // A sample is not an instant: one process may have grown into what another, read
        // earlier, has since freed. The next sample confirms what this one leaves out.
        let skew = if has_cgroup {
            0
        } else {
            self.rise.min(to.fillable_bytes())
        };
        let mut spike = self.spiker.spike_height();
        if has_cgroup {
            spike -= self.spike_within(held.best, from, to, fall);
        }
        spike = spike.saturating_sub(self.refilled(from, to));
        let mut best = now.best.saturating_sub(skew).max(held.best + spike);

        // A cgroup is read after its processes, so its earlier level may already lack what they
        // are only now seen to have freed.
        let freeable = if has_cgroup { from.freeable_bytes() } else { 0 };
        let drawdown = fall + unlisted_fall + self.unmapped.min(freeable) + self.turnover(by);
        let growth = self.growth(by);
        let grown = before.max + drawdown.min(freeable) + growth;
        let mut max = (now.max + drawdown).min(grown);
        let excess = max.saturating_sub(now.max);
        // While the earlier sample ran, those read first may have begun to grow, and those read last
        // may have had yet to shrink.
        max = max.max(from.excess_bytes + max.min(before.max + from.fillable_bytes()));

        if let Some(peak) = CgroupPeak::between(from, to) {
            let explained = match self.is_blind {
                // With no faults to go by, a rise is put down to the cache if that has moved.
                true if self.cache_is_moving => 0,
                _ => before.best + from.level.unproven_bytes + growth,
            };
            best = best.max(peak.likely_within(explained));
            let possible = peak.possible_within(grown.max(max));
            max = max.min(peak.cap_bytes).max(possible);
        }
        let interval = Interval {
            level: now,
            held,
            reached: Bounds::new(now.min.saturating_sub(skew), best, max.max(now.max)),
            drawdown_bytes: (drawdown + from.excess_bytes)
                .clamp(max.saturating_sub(now.max), max.saturating_sub(now.min)),
            loss_bytes: fall + unlisted_fall,
            gain_bytes: self.rise.saturating_sub(skew),
        };
        (interval, excess)
    }

    /// What was in use from start to end.
    fn held(&self, before: Bounds, now: Bounds, fall: u64) -> Bounds {
        let held = |before: u64, now: u64| {
            let after_falls = before.saturating_sub(fall);
            after_falls
                .max(now.saturating_sub(self.rise))
                .min(before)
                .min(now)
        };
        Bounds::new(
            held(before.min, now.min),
            held(before.best, now.best),
            now.max,
        )
    }

    /// How much of the spike a cgroup's `held_bytes` already has. The cgroup is read after the
    /// process, which may have grown on, and uncharges pages some time after they are unmapped.
    fn spike_within(
        &self,
        held_bytes: u64,
        from: &SampleState,
        to: &SampleState,
        fall: u64,
    ) -> u64 {
        let held_beyond = |edge: &SampleState, moved: u64| {
            let traced = edge.level.traced_bytes + edge.shared_bytes();
            held_bytes.saturating_sub(traced.max(edge.level.total.best).saturating_sub(moved))
        };
        held_beyond(from, fall).min(self.spiker.fall)
            + held_beyond(to, self.rise).min(self.spiker.rise)
    }

    /// How much of the spike is likely to be shared memory that is counted already. A mark does
    /// not tell the kinds apart, and a worker that fills batch after batch reaches it each time.
    fn refilled(&self, from: &SampleState, to: &SampleState) -> u64 {
        if !self.shared_is_moving {
            return 0;
        }
        (self.spiker.repeated_spike).min(from.shared_bytes().min(to.shared_bytes()))
    }

    /// The most that can have both come and gone.
    fn turnover(&self, by: FaultYield) -> u64 {
        // The node's counter is a balance, so one object's growth can hide behind another's end.
        let hidden_rise = self.shared_rise.min(self.unmapped);
        let kept = self
            .copies
            .iter()
            .filter(|(pid, _)| self.may_have_forked(*pid));
        let kept: u64 = kept.map(|(_, bytes)| bytes).sum();
        hidden_rise + self.excursion + by.at_most(self.unseen_faults) + kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observation::PageSizes;
    use steptally_core::units::MIB;

    const PAGES: PageSizes = PageSizes {
        base_bytes: 4096,
        huge_bytes: 2 * MIB,
    };

    #[test]
    fn shared_memory_that_grows_as_other_shared_memory_goes_is_within_the_bounds() {
        let mut edge = SampleState::default();
        edge.level.total = Bounds::exact(60 * MIB);
        let mut movement = StepDelta {
            remapped: 8 * MIB,
            unmapped: 4 * MIB,
            ..StepDelta::default()
        };
        movement.add(
            1,
            0,
            ProcessDelta {
                shared_rise: 4 * MIB,
                ..ProcessDelta::default()
            },
        );
        let by = FaultYield {
            pages: PAGES,
            node_huge_bytes: 0,
        };
        let (interval, _) = movement.interval(&edge, &edge, by);
        assert_eq!(interval.reached, Bounds::new(60 * MIB, 60 * MIB, 64 * MIB));
    }
}
