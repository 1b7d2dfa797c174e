//! What can have happened between two samples.

use std::collections::HashSet;

use super::Level;
use super::motion::{FaultYield, Motion};
use super::peak::Interval;
use crate::bounds::{Bounds, tolerance};
use crate::observation::{CgroupMemory, NodeCounters};

/// Faster than the kernel hands out pages on one core.
const FILL_BYTES_PER_NS: u64 = 4;
/// And faster than it takes them back.
const FREE_BYTES_PER_NS: u64 = 32;

/// The motion of all processes over one interval, in bytes.
#[derive(Debug, Default)]
pub struct Movement {
    /// Whether any process ran, arrived or left.
    pub ran: bool,
    /// No process was looked at.
    pub is_blind: bool,
    /// The cgroup's file cache changed in this interval or the one before.
    pub cache_is_moving: bool,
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
    pub forkers: HashSet<u32>,
    pub has_unknown_forker: bool,
    /// By process: copies whose originals such a child would have kept.
    copies: Vec<(u32, u64)>,
    pub unsampled: u64,
    /// At most what processes touched before an exec, and may have passed on to a child.
    pub before_exec: u64,
    excursion: u64,
    /// The largest attested spike, above the lower of its process's two readings.
    spike: u64,
}

impl Movement {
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

    pub fn add(&mut self, pid: u32, anon_bytes: u64, motion: Motion) {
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
        if motion.spike > 0 {
            self.spike = self.spike.max(motion.spike + motion.rise + motion.fall);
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

    pub fn interval(
        &self,
        (before, now): (&Level, &Level),
        cgroups: Option<(CgroupMemory, CgroupMemory)>,
        by: FaultYield,
        (earlier_sweep_ns, sweep_ns): (u64, u64),
    ) -> Interval {
        let shared_fall = (before.breakdown.shared_bytes + before.breakdown.hugetlb_bytes)
            .saturating_sub(now.breakdown.shared_bytes + now.breakdown.hugetlb_bytes);
        // The node's counter is a balance, so one object's growth can hide behind another's end.
        let hidden_rise = self.shared_rise.min(self.unmapped);
        let unscanned_fall = before
            .unscanned_bytes
            .min(self.node_shmem_fall.max(self.unmapped));
        let (lagging, before, now) = (before.lagging_bytes, before.total, now.total);
        let unseen = by.at_most(self.unseen_faults);
        let fall = self.fall + shared_fall;

        let held = |before: u64, now: u64| {
            let after_falls = before.saturating_sub(fall);
            after_falls
                .max(now.saturating_sub(self.rise))
                .min(before)
                .min(now)
        };
        let held = Bounds::new(
            held(before.min, now.min),
            held(before.best, now.best),
            now.max,
        );

        // A sweep is not an instant: one process may have grown into what another, read
        // earlier, has since freed. The next sweep confirms what this one leaves out.
        let skew = match cgroups {
            Some(_) => 0,
            None => self.rise.min(sweep_ns.saturating_mul(FILL_BYTES_PER_NS)),
        };
        let mut best = now.best.saturating_sub(skew).max(held.best + self.spike);

        let kept = self
            .copies
            .iter()
            .filter(|(pid, _)| self.may_have_forked(*pid));
        let kept: u64 = kept.map(|(_, bytes)| bytes).sum();
        let drawdown = fall + unscanned_fall + hidden_rise + self.excursion + unseen + kept;
        let growth = self.growth(by);
        // A cgroup is read after its processes, so its earlier level may already lack what they
        // are only now seen to have freed.
        let freed_early = cgroups.map_or(0, |_| {
            drawdown.min(earlier_sweep_ns.saturating_mul(FREE_BYTES_PER_NS))
        });
        let mut max = (now.max + drawdown).min(before.max + freed_early + growth);
        if let Some((old, new)) = cgroups
            && let Some(peak) = new.peak_bytes
        {
            let beside = |it: CgroupMemory| it.cache_bytes + it.kernel_bytes.unwrap_or(0);
            // Swap and huge pages are no part of the cgroup's peak.
            let outside = |level: Bounds, it: CgroupMemory| {
                level
                    .max
                    .saturating_sub(it.anon_bytes + it.shmem_bytes + it.unlisted_bytes())
            };
            if outside(before, old).max(outside(now, new)) == 0 {
                max = max.min(peak);
            }
            let attested = peak.saturating_sub(beside(old).max(beside(new)));
            let explained = match self.is_blind {
                // With no faults to go by, a rise is put down to the cache if that has moved.
                true if self.cache_is_moving => 0,
                _ => before.best + lagging + growth,
            };
            let has_risen = Some(peak) > old.peak_bytes;
            if has_risen && attested <= explained + tolerance(explained) {
                best = best.max(attested);
            }
            // The peak is read after the processes, which may have gone on to raise it.
            let meanwhile = sweep_ns.saturating_mul(FILL_BYTES_PER_NS);
            if has_risen
                && attested <= before.max + freed_early + growth + meanwhile + tolerance(attested)
            {
                // Kernel memory goes with its processes, so there may have been less at the peak.
                let kernel_swing =
                    (old.kernel_bytes.zip(new.kernel_bytes)).map_or(0, |(a, b)| a.abs_diff(b));
                max = max.max(attested + kernel_swing);
            }
        }
        Interval {
            level: now,
            held,
            reached: Bounds::new(now.min.saturating_sub(skew), best, max.max(now.max)),
            drawdown_bytes: drawdown.min(max.saturating_sub(now.min)),
            loss_bytes: fall + unscanned_fall,
            gain_bytes: self.rise.saturating_sub(skew),
        }
    }
}

/// Ties a waited-for child's high-water mark, which comes with no time, to an interval.
#[derive(Debug, Default)]
pub struct UnseenSpike {
    largest_seen_bytes: u64,
    /// The interval with the most memory that no sample saw, and what was held throughout it.
    most_unseen_bytes: u64,
    /// The same, if none of those faults brought a huge page.
    small_unseen_bytes: u64,
    held_bytes: u64,
    reached_max_bytes: u64,
}

impl UnseenSpike {
    pub fn note_seen(&mut self, high_water_bytes: u64) {
        self.largest_seen_bytes = self.largest_seen_bytes.max(high_water_bytes);
    }

    pub fn note_interval(&mut self, interval: &Interval, unseen_faults: u64, by: FaultYield) {
        if by.at_most(unseen_faults) > self.most_unseen_bytes {
            self.most_unseen_bytes = by.at_most(unseen_faults);
            self.small_unseen_bytes = by.small(unseen_faults);
            self.held_bytes = interval.held.best;
            self.reached_max_bytes = interval.reached.max;
        }
    }

    /// The level that a child of this size implies, unless droppable memory explains it.
    pub fn explain(&mut self, rss_bytes: u64) -> Option<Bounds> {
        let beyond_seen = rss_bytes.saturating_sub(self.largest_seen_bytes);
        // The launcher's own few MiB are in the mark too, since it survives exec.
        if beyond_seen <= 4 * tolerance(0) || self.most_unseen_bytes < beyond_seen / 2 {
            return None;
        }
        self.largest_seen_bytes = rss_bytes;
        // The node's huge pages may be a neighbour's, so they count only if small ones cannot do.
        let unseen_bytes = match self.small_unseen_bytes {
            small if small >= beyond_seen / 2 => small,
            _ => self.most_unseen_bytes,
        };
        let with_others = self.held_bytes + rss_bytes.min(unseen_bytes);
        let alone = rss_bytes.min(self.reached_max_bytes);
        Some(Bounds::new(
            0,
            with_others.max(alone),
            self.reached_max_bytes,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observation::PageSizes;
    use crate::units::MIB;

    const PAGES: PageSizes = PageSizes {
        base_bytes: 4096,
        huge_bytes: 2 * MIB,
    };

    #[test]
    fn shared_memory_that_grows_as_other_shared_memory_goes_is_within_the_bounds() {
        let level = |mib| Level {
            total: Bounds::exact(mib * MIB),
            ..Level::default()
        };
        let mut movement = Movement {
            remapped: 8 * MIB,
            unmapped: 4 * MIB,
            ..Movement::default()
        };
        movement.add(
            1,
            0,
            Motion {
                shared_rise: 4 * MIB,
                ..Motion::default()
            },
        );
        let by = FaultYield {
            pages: PAGES,
            node_huge_bytes: 0,
        };
        let interval = movement.interval((&level(60), &level(60)), None, by, (0, 0));
        assert_eq!(interval.reached, Bounds::new(60 * MIB, 60 * MIB, 64 * MIB));
    }

    #[test]
    fn a_neighbours_huge_pages_do_not_enlarge_an_unseen_fork() {
        let interval = Interval {
            held: Bounds::exact(50 * MIB),
            reached: Bounds::new(50 * MIB, 50 * MIB, 150 * MIB),
            ..Interval::default()
        };
        let mut unseen = UnseenSpike::default();
        unseen.note_seen(50 * MIB);
        unseen.note_interval(
            &interval,
            50 * 256,
            FaultYield {
                pages: PAGES,
                node_huge_bytes: 50 * MIB,
            },
        );
        assert_eq!(unseen.explain(100 * MIB).unwrap().best, 100 * MIB);
    }
}
