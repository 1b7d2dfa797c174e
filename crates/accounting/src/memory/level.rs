//! Memory in use at one sample.

use steptally_core::bounds::Bounds;
use steptally_core::record::{Breakdown, Doubt};

use super::lower::LowerBound;
use super::skew::{NewPeak, ReadWindow};
use crate::observation::CgroupMemory;
use crate::totals::RssSum;

#[derive(Debug, Clone, Copy, Default)]
pub struct Level {
    pub total: Bounds,
    /// The parts of `total.min`, and what comes off it for the sample's own duration.
    pub lower: LowerBound,
    pub breakdown: Breakdown,
    pub rss_sum: RssSum,
    /// What is in the upper bound alone: shared memory that may be the step's, and a cgroup's
    /// unlisted charge.
    pub unlisted_bytes: u64,
    /// The part of that which faults brought in, and the processes' own counters do not prove.
    pub unproven_bytes: u64,
    /// What a cgroup is charged for, and the best figure takes for `MADV_FREE` pages.
    pub lazy_bytes: u64,
    /// What is in the best figure though a cgroup lists it as droppable: `MADV_FREE` pages that a
    /// scan found in use again. No counter moves if they are given back once more.
    pub reused_bytes: u64,
    /// What a cgroup lists as droppable, and no scan has checked for being in use again.
    pub unchecked_bytes: u64,
    /// The anonymous memory that the processes' own counters prove.
    pub proven_anon_bytes: u64,
    /// The kind of memory that adds most to the width of `total`.
    pub doubt: Doubt,
    pub cgroup: Option<CgroupMemory>,
    pub window: ReadWindow,
    /// A new peak of the cgroup that is ahead of the faults or the breakdown that would explain it.
    pub early_peak: Option<NewPeak>,
}

impl Level {
    /// Adds up the ordinary, the shared and the hugetlb memory, each above its part of `lower`.
    /// Of the ordinary memory's width, `sharing_doubt_bytes` is due to forks and `lazy_doubt_bytes`
    /// to `MADV_FREE`.
    pub fn of(
        lower: LowerBound,
        parts: [Bounds; 3],
        [sharing_doubt_bytes, lazy_doubt_bytes]: [u64; 2],
        breakdown: Breakdown,
    ) -> Self {
        assert_eq!(
            parts.map(|it| it.min),
            lower.parts(),
            "a guess has moved the lower bound"
        );
        let ([_, shared, hugetlb], total) = (parts, parts.into_iter().sum::<Bounds>());
        let widths = [
            (sharing_doubt_bytes + hugetlb.width(), Doubt::SharedPages),
            (lazy_doubt_bytes, Doubt::LazilyFreed),
            (shared.width(), Doubt::SharedMemory),
        ];
        let widest = widths.into_iter().max_by_key(|(width, _)| *width);
        let others = breakdown.shared_bytes + breakdown.swap_bytes + hugetlb.best;
        Self {
            total,
            lower,
            breakdown: Breakdown {
                anonymous_bytes: total.best.saturating_sub(others),
                hugetlb_bytes: hugetlb.best,
                ..breakdown
            },
            unlisted_bytes: shared.max - shared.best,
            doubt: widest.map(|(_, doubt)| doubt).unwrap_or_default(),
            ..Self::default()
        }
    }

    /// How much of `held_bytes` this level cannot account for, if `moved_bytes` of the level came
    /// or went during the interval.
    pub fn unaccounted(&self, held_bytes: u64, moved_bytes: u64) -> u64 {
        let shown = (self.proven_anon_bytes + self.shared_bytes()).max(self.total.best);
        held_bytes.saturating_sub(shown.saturating_sub(moved_bytes))
    }

    /// The best figure for what is not private to a fork group's counters.
    pub fn shared_bytes(&self) -> u64 {
        self.breakdown.shared_bytes + self.breakdown.hugetlb_bytes
    }
}
