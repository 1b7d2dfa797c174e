//! The level where a memory cgroup counts it.

use steptally_core::bounds::Bounds;
use steptally_core::record::Breakdown;

use super::forks::Private;
use super::level::Level;
use super::lower::{LowerBound, by_processes};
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
    // Only page tables show `MADV_FREE` pages that are in use again.
    let best = by_processes(cgroup, private.proven.in_use_bytes(), sums.swap_bytes).max(min);
    let lazy = with_lazy.saturating_sub(best);

    // What the processes prove beyond the breakdown is part of the unlisted charge.
    let (unlisted, proven) = (cgroup.unlisted_bytes(), min - cgroup.listed_bytes());
    let possible = lag.shared_bytes.min(unlisted.saturating_sub(proven));
    let shared = Bounds::new(0, if lag.shared_is_likely { possible } else { 0 }, possible);
    let with_lag =
        cgroup.anon_bytes + cgroup.shmem_bytes + lag.faulted_bytes.min(unlisted - possible);

    let ordinary = Bounds::new(min, best, with_lazy.max(with_lag));
    let breakdown = Breakdown {
        shared_bytes: cgroup.shmem_bytes + shared.best,
        swap_bytes,
        droppable_bytes: cgroup.cache_bytes + lazy,
        kernel_bytes: cgroup.kernel_bytes.unwrap_or(0).max(sums.page_table_bytes),
        ..Breakdown::default()
    };
    let parts = [ordinary, shared, private.hugetlb];
    let mut level = Level::of(lower, parts, [0, with_lazy.saturating_sub(min)], breakdown);
    let listed_lazy =
        (cgroup.anon_bytes + cgroup.shmem_bytes).saturating_sub(cgroup.unreclaimable_bytes);
    level.lazy_bytes = lazy;
    level.reused_bytes = (best - min).min(listed_lazy);
    let with_unchecked = private.proven.with_unchecked_bytes();
    level.unchecked_bytes = by_processes(cgroup, with_unchecked, sums.swap_bytes)
        .saturating_sub(best)
        .min(listed_lazy - level.reused_bytes);
    level.unlisted_bytes += lag.faulted_bytes;
    level.unproven_bytes = lag.faulted_bytes.saturating_sub(proven);
    level
}
