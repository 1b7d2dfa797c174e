//! What a cgroup's own peak says of the time between two samples.

use steptally_core::bounds::tolerance;

use super::level::Level;

/// Memory in use was never above this. Swap and huge pages are no part of a cgroup's peak.
pub fn cap_bytes(from: &Level, to: &Level) -> u64 {
    let covers = |it: &Level| it.cgroup.is_some_and(|c| it.total.max <= c.charged_bytes());
    let peak_bytes = to.cgroup.and_then(|it| it.peak_bytes);
    (peak_bytes.filter(|_| covers(from) && covers(to))).unwrap_or(u64::MAX)
}

/// A new peak of the cgroup. It is memory in use only as far as faults explain it, and else was cache.
#[derive(Debug, Clone, Copy)]
pub struct NewPeak {
    /// The level that it attests, and the highest that it can stand for.
    pub best_bytes: u64,
    pub max_bytes: u64,
    /// The peak, less the cache and kernel memory that either sample saw.
    bytes: u64,
    explained_bytes: u64,
}

impl NewPeak {
    pub fn between(from: &Level, to: &Level) -> Option<Self> {
        let (old, new) = from.cgroup.zip(to.cgroup)?;
        let risen = new.peak_bytes.filter(|_| new.peak_bytes > old.peak_bytes)?;
        let beside = (old.cache_and_kernel_bytes()).max(new.cache_and_kernel_bytes());
        let bytes = risen.saturating_sub(beside);
        // Kernel memory goes with its processes, so there may have been less of it at the peak.
        let kernel = old.kernel_bytes.zip(new.kernel_bytes);
        let swing = kernel.map_or(0, |(old, new)| old.abs_diff(new));
        // `MADV_FREE` pages that were there throughout are in the peak too.
        let lazy = from.lazy_bytes.min(to.lazy_bytes);
        Some(Self {
            best_bytes: bytes.saturating_sub(lazy),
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
