//! A cgroup's own peak, which comes with no time, and may be read ahead of the faults behind it.

use steptally_core::bounds::tolerance;

use crate::observation::CgroupMemory;

/// A new peak of the cgroup. It is memory in use only as far as faults explain it, and else was cache.
#[derive(Debug, Clone, Copy)]
pub struct NewPeak {
    /// The level that it attests, and the highest that it can stand for.
    pub best_bytes: u64,
    pub max_bytes: u64,
    /// The peak, less the cache and kernel memory that any reading saw.
    bytes: u64,
    explained_bytes: u64,
}

impl NewPeak {
    /// `cache_bytes` is the most cache that was seen between the two readings.
    /// `lazy_bytes` are the `MADV_FREE` pages that were there throughout, and are in the peak too.
    pub fn between(
        [old, new]: [CgroupMemory; 2],
        cache_bytes: u64,
        lazy_bytes: u64,
    ) -> Option<Self> {
        let risen = new.peak_bytes.filter(|_| new.peak_bytes > old.peak_bytes)?;
        let beside = (old.cache_and_kernel_bytes()).max(new.cache_and_kernel_bytes());
        let bytes = risen.saturating_sub(beside.max(cache_bytes));
        // Kernel memory goes with its processes, so there may have been less of it at the peak.
        let kernel = old.kernel_bytes.zip(new.kernel_bytes);
        let swing = kernel.map_or(0, |(old, new)| old.abs_diff(new));
        Some(Self {
            best_bytes: bytes.saturating_sub(lazy_bytes),
            max_bytes: bytes + swing,
            bytes,
            explained_bytes: 0,
        })
    }

    /// The same peak, with this much more of it accounted for.
    pub fn explained_by(mut self, bytes: u64) -> Self {
        self.explained_bytes = self.explained_bytes.saturating_add(bytes);
        self
    }

    pub fn is_explained(&self) -> bool {
        self.bytes <= (self.explained_bytes).saturating_add(tolerance(self.explained_bytes))
    }
}
