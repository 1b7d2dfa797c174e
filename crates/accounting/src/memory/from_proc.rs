//! The level where no cgroup counts it: the fork groups' private memory, plus scanned shared memory.

use steptally_core::bounds::Bounds;
use steptally_core::record::Breakdown;

use super::forks::Private;
use super::level::Level;
use super::lower::LowerBound;
use super::shared::ScannedShared;
use crate::totals::LiveSums;

pub fn level(
    lower: LowerBound,
    private: Private,
    sums: LiveSums,
    scanned: &ScannedShared,
) -> Level {
    let (anon, lazy, [ordinary_min, shared_min, _]) =
        (private.anon, private.proven.lazy_bytes, lower.parts());
    let ordinary = Bounds::new(
        ordinary_min,
        anon.best.saturating_sub(private.likely_lazy_bytes()),
        anon.max,
    );
    let (shared_best, shared_max) = scanned.estimate(sums.largest_shmem_bytes);
    let shared = Bounds::new(shared_min, shared_best, shared_max);
    let breakdown = Breakdown {
        shared_bytes: shared.best,
        swap_bytes: sums.swap_bytes.min(ordinary.best),
        droppable_bytes: sums.largest_file_bytes + lazy,
        kernel_bytes: sums.page_table_bytes + scanned.socket_bytes(),
        ..Breakdown::default()
    };
    let doubts = [anon.width(), ordinary.width().saturating_sub(anon.width())];
    Level::of(
        lower,
        [ordinary, shared, private.hugetlb],
        doubts,
        breakdown,
    )
}
