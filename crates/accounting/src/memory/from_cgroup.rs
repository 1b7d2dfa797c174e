//! The level where a memory cgroup counts it, and what the cgroup's peak says of the time between.

use steptally_core::bounds::{Bounds, tolerance};
use steptally_core::record::Breakdown;

use super::forks::Private;
use super::level::{Level, SampleState};
use super::lower::LowerBound;
use super::skew::BreakdownLag;
use crate::observation::CgroupMemory;
use crate::totals::LiveSums;

pub fn level(
    lower: LowerBound,
    private: Private,
    sums: LiveSums,
    cgroup: CgroupMemory,
    lag: &BreakdownLag,
) -> Level {
    let [min, ..] = lower.parts();
    let swap_bytes = cgroup.swap_bytes.unwrap_or(sums.swap_bytes);
    let with_lazy = (cgroup.anon_bytes + swap_bytes).max(private.anon.min) + cgroup.shmem_bytes;
    let lazy = with_lazy.saturating_sub(min);

    // What the processes prove beyond the breakdown is part of the unlisted charge.
    let (unlisted, proven) = (cgroup.unlisted_bytes(), min - cgroup.listed_bytes());
    let possible = lag.shared_bytes.min(unlisted.saturating_sub(proven));
    let shared = Bounds::new(0, if lag.shared_is_likely { possible } else { 0 }, possible);
    let with_lag =
        cgroup.anon_bytes + cgroup.shmem_bytes + lag.faulted_bytes.min(unlisted - possible);

    let ordinary = Bounds::new(min, min, with_lazy.max(with_lag));
    let breakdown = Breakdown {
        shared_bytes: cgroup.shmem_bytes + shared.best,
        swap_bytes,
        droppable_bytes: cgroup.cache_bytes + lazy,
        kernel_bytes: cgroup.kernel_bytes.unwrap_or(0).max(sums.page_table_bytes),
        ..Breakdown::default()
    };
    let parts = [ordinary, shared, private.hugetlb];
    let mut level = Level::of(lower, parts, [0, lazy], breakdown);
    level.unlisted_bytes += lag.faulted_bytes;
    level.unproven_bytes = lag.faulted_bytes.saturating_sub(proven);
    level
}

#[derive(Debug, Clone, Copy)]
pub struct CgroupPeak {
    /// Memory in use was never above this.
    pub cap_bytes: u64,
    /// A new peak less the cache and kernel memory, if those stayed as the two samples saw them.
    attested_bytes: Option<u64>,
    /// Kernel memory goes with its processes, so there may have been this much less at the peak.
    kernel_swing_bytes: u64,
    /// There are no faults to go by and the cache has moved, so a rise is put down to that.
    is_likely_cache: bool,
}

impl CgroupPeak {
    /// `None` unless both samples read a cgroup.
    pub fn between(from: &SampleState, to: &SampleState, is_likely_cache: bool) -> Option<Self> {
        let (old, new) = from.cgroup.zip(to.cgroup)?;
        // Swap and huge pages are no part of a cgroup's peak.
        let caps = from.level.total.max <= old.charged_bytes()
            && to.level.total.max <= new.charged_bytes();
        let risen_peak = new.peak_bytes.filter(|_| new.peak_bytes > old.peak_bytes);
        let beside = old.beside_bytes().max(new.beside_bytes());
        let kernel = old.kernel_bytes.zip(new.kernel_bytes);
        Some(Self {
            cap_bytes: new.peak_bytes.filter(|_| caps).unwrap_or(u64::MAX),
            attested_bytes: risen_peak.map(|it| it.saturating_sub(beside)),
            kernel_swing_bytes: kernel.map_or(0, |(old, new)| old.abs_diff(new)),
            is_likely_cache,
        })
    }

    /// The level that it shows. It shows none above `explained_bytes`: that was cache.
    pub fn likely_within(&self, explained_bytes: u64) -> u64 {
        let attested = self.attested_within(explained_bytes);
        attested.filter(|_| !self.is_likely_cache).unwrap_or(0)
    }

    /// The most that it can stand for, on the same terms.
    pub fn possible_within(&self, explained_bytes: u64) -> u64 {
        self.attested_within(explained_bytes)
            .map_or(0, |it| it + self.kernel_swing_bytes)
    }

    fn attested_within(&self, bytes: u64) -> Option<u64> {
        (self.attested_bytes).filter(|it| *it <= bytes.saturating_add(tolerance(bytes)))
    }
}
