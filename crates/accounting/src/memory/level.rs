//! Memory in use at one sample, from the cgroup where there is one and otherwise from the processes.

use steptally_core::bounds::Bounds;
use steptally_core::record::{Breakdown, Doubt};

use super::Estimator;
use super::family::ForkGroup;
use crate::observation::Footprint;
use crate::table::Table;

/// Plain sums and maxima over the live processes.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Sums {
    rss: RssSum,
    swap_bytes: u64,
    page_table_bytes: u64,
    largest_file_bytes: u64,
    pub(super) largest_shmem_bytes: u64,
}

/// Slurm's figure, and what explains it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RssSum {
    pub bytes: u64,
    pub processes: u64,
    pub file_bytes: u64,
}

/// Memory in use at one sample.
#[derive(Debug, Clone, Copy, Default)]
pub struct Level {
    pub total: Bounds,
    pub breakdown: Breakdown,
    pub rss_sum: RssSum,
    /// What may be shared memory, and is in the upper bound alone.
    pub unlisted_bytes: u64,
    /// The part of that which faults brought in, and a cgroup does not show in its breakdown yet.
    pub lagging_bytes: u64,
    /// The part of that which the processes' own counters have not put into the level.
    pub unproven_bytes: u64,
    /// The anonymous memory that the processes' own counters prove.
    pub traced_bytes: u64,
    /// The kind of memory that adds most to the width of `total`.
    pub doubt: Doubt,
}

impl Estimator {
    pub(super) fn measure(&self) -> Level {
        let (mut anon, mut hugetlb) = (Bounds::default(), Bounds::default());
        let (mut lazy, mut lazy_doubt) = (0, 0);
        for figures in self.families.values().map(ForkGroup::figures) {
            anon = anon + figures.anon;
            hugetlb = hugetlb + figures.hugetlb;
            lazy += figures.lazy_bytes;
            lazy_doubt += figures.lazy_doubt_bytes;
        }
        let hugetlb = self.with_shared_hugetlb(hugetlb);
        // Only a program that is known to give pages back is assumed to have done it again.
        let likely_lazy = if lazy > 0 { lazy + lazy_doubt } else { 0 };
        let sums = self.sums;

        let lagging_bytes = self.edge.level.lagging_bytes;
        let (ordinary, shared, breakdown, sharing_doubt);
        let (mut lagging_max, mut unproven_bytes) = (0, 0);
        if let Some(cgroup) = self.edge.cgroup {
            let swap_bytes = cgroup.swap_bytes.unwrap_or(sums.swap_bytes);
            let listed = cgroup.unreclaimable_bytes + cgroup.swap_bytes.unwrap_or(0);
            let charged = cgroup.anon_bytes + cgroup.shmem_bytes + swap_bytes;
            // The processes' own counters do not lag, and show pages that were used again.
            let proven = anon.min.saturating_sub(lazy + lazy_doubt) + cgroup.shmem_bytes;
            // But the shared memory that they are added to may be gone by now.
            let beside = cgroup.cache_bytes + cgroup.kernel_bytes.unwrap_or(0);
            let most = cgroup
                .usage_bytes
                .map_or(u64::MAX, |it| (it + swap_bytes).saturating_sub(beside));
            let min = listed.max(proven.min(most));
            ordinary = Bounds::new(min, min, charged.max(anon.min + cgroup.shmem_bytes));
            let unlisted = cgroup.unlisted_bytes();
            // What those counters prove beyond the breakdown is part of the unlisted charge.
            let unexplained = unlisted.saturating_sub(min - listed);
            let possible = self.unlisted_shared.possible_bytes().min(unexplained);
            let likely = self.unlisted_shared.likely_bytes().min(unexplained);
            shared = Bounds::new(0, likely, possible);
            lagging_max =
                cgroup.anon_bytes + cgroup.shmem_bytes + lagging_bytes.min(unlisted - possible);
            unproven_bytes = lagging_bytes.saturating_sub(min - listed);
            sharing_doubt = 0;
            breakdown = Breakdown {
                shared_bytes: cgroup.shmem_bytes + shared.best,
                swap_bytes,
                droppable_bytes: cgroup.cache_bytes + (ordinary.max - ordinary.best),
                kernel_bytes: cgroup.kernel_bytes.unwrap_or(0).max(sums.page_table_bytes),
                ..Breakdown::default()
            };
        } else {
            let min = anon.min.saturating_sub(lazy + lazy_doubt);
            ordinary = Bounds::new(min, anon.best.saturating_sub(likely_lazy), anon.max);
            shared = self.shared.bounds(sums.largest_shmem_bytes);
            sharing_doubt = anon.width();
            breakdown = Breakdown {
                shared_bytes: shared.best,
                swap_bytes: sums.swap_bytes.min(ordinary.best),
                droppable_bytes: sums.largest_file_bytes + lazy,
                kernel_bytes: sums.page_table_bytes,
                ..Breakdown::default()
            };
        }
        let total = Bounds {
            max: ordinary.max.max(lagging_max),
            ..ordinary
        } + shared
            + hugetlb;
        let widths = [
            (sharing_doubt + hugetlb.width(), Doubt::SharedPages),
            (
                ordinary.width().saturating_sub(sharing_doubt),
                Doubt::LazilyFreed,
            ),
            (shared.width(), Doubt::SharedMemory),
        ];
        let widest = widths.into_iter().max_by_key(|(width, _)| *width);
        let others = breakdown.shared_bytes + breakdown.swap_bytes + hugetlb.best;
        Level {
            total,
            breakdown: Breakdown {
                anonymous_bytes: total.best.saturating_sub(others),
                hugetlb_bytes: hugetlb.best,
                ..breakdown
            },
            rss_sum: sums.rss,
            unlisted_bytes: shared.max - shared.best + lagging_bytes,
            lagging_bytes,
            unproven_bytes,
            traced_bytes: anon.min,
            doubt: widest.map(|(_, doubt)| doubt).unwrap_or_default(),
        }
    }

    /// Unrelated programs can map the same huge pages, so their counters may overlap.
    fn with_shared_hugetlb(&self, mapped: Bounds) -> Bounds {
        let objects = self.shared.scanned().hugetlb_bytes;
        if objects == 0 && !self.shared.wants_scan() {
            return mapped;
        }
        let families = self.families.values().map(|it| it.figures().hugetlb.min);
        let private: u64 = families.clone().map(|it| it.saturating_sub(objects)).sum();
        let largest = families.max().unwrap_or(0);
        let min = if objects == 0 {
            largest
        } else {
            private + objects
        };
        Bounds::new(min, min, mapped.max + objects)
    }
}

impl Sums {
    pub(super) fn over(table: &Table) -> Self {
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
