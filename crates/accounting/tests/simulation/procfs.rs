//! What /proc shows of the toy kernel.

use steptally_accounting::observation::{Footprint, NodeCounters, PageDetail};

use super::kernel::Kernel;
use super::pages::{Lazy, PAGE, Space};

/// From `status`.
pub fn footprint(space: &Space) -> Footprint {
    Footprint {
        anon_bytes: (space.rss_anon() + space.swapped()) * PAGE,
        swap_bytes: space.swapped() * PAGE,
        shmem_bytes: space.rss_shmem() * PAGE,
        high_water_bytes: space.high_water * PAGE,
        ..Footprint::default()
    }
}

/// From `smaps_rollup`. `Pss` divides a page by its mapcount, and `SwapPss` by its swap count.
pub fn page_detail(kernel: &Kernel, space: &Space) -> PageDetail {
    let (mut low, mut high, mut shared_bytes, mut lazy_bytes) = (0, 0, 0, 0);
    for pte in &space.ptes {
        let frame = kernel.pages.frames[pte.frame];
        let sharers = if pte.is_swapped {
            frame.swap_count
        } else {
            frame.mapcount
        };
        (low, high) = (low + PAGE / sharers, high + PAGE.div_ceil(sharers));
        shared_bytes += PAGE * u64::from(sharers > 1);
        lazy_bytes += PAGE * u64::from(frame.lazy == Lazy::Clean);
    }
    PageDetail {
        walked_bytes: space.ptes.len() as u64 * PAGE,
        shared_bytes,
        proportional_bytes: Some((low, high)),
        lazily_freed_bytes: Some(lazy_bytes),
        ..PageDetail::default()
    }
}

/// From `vmstat`.
pub fn node_counters(kernel: &Kernel) -> NodeCounters {
    NodeCounters {
        lazily_freed_bytes: kernel.pages.lazily_freed * PAGE,
        shmem_bytes: kernel.shmem.pages(|_| true) * PAGE,
        ..NodeCounters::default()
    }
}
