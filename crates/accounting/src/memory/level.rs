//! Memory in use at one sample.

use steptally_core::bounds::Bounds;
use steptally_core::record::{Breakdown, Doubt};

use super::lower::LowerBound;
use crate::observation::Footprint;
use crate::table::Table;

/// Slurm's figure, and what explains it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RssSum {
    pub bytes: u64,
    pub processes: u64,
    pub file_bytes: u64,
}

/// Plain sums and maxima over the live processes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sums {
    pub rss: RssSum,
    pub swap_bytes: u64,
    pub page_table_bytes: u64,
    pub largest_file_bytes: u64,
    pub largest_shmem_bytes: u64,
}

impl Sums {
    pub fn over(table: &Table) -> Self {
        let mut sums = Self::default();
        for prec in table.iter() {
            let footprint = prec
                .space()
                .map_or_else(Footprint::default, |it| it.footprint);
            sums.rss.bytes += prec.rss_bytes();
            sums.rss.processes += u64::from(prec.is_live());
            sums.rss.file_bytes += footprint.file_bytes;
            sums.swap_bytes += footprint.swap_bytes;
            sums.page_table_bytes += footprint.page_table_bytes;
            sums.largest_file_bytes = sums.largest_file_bytes.max(footprint.file_bytes);
            sums.largest_shmem_bytes = sums.largest_shmem_bytes.max(footprint.shmem_bytes);
        }
        sums
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Level {
    pub total: Bounds,
    /// What `total.min` is made of.
    pub lower: LowerBound,
    pub breakdown: Breakdown,
    pub rss_sum: RssSum,
    /// What may be shared memory, or is charged and not yet listed, and is in the upper bound alone.
    pub unlisted_bytes: u64,
    /// The part of that which faults brought in, and the processes' own counters do not prove.
    pub unproven_bytes: u64,
    /// The anonymous memory that the processes' own counters prove.
    pub traced_bytes: u64,
    /// The kind of memory that adds most to the width of `total`.
    pub doubt: Doubt,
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

    /// The best figure for what is not private to a fork group's counters.
    pub fn shared_bytes(&self) -> u64 {
        self.breakdown.shared_bytes + self.breakdown.hugetlb_bytes
    }
}
