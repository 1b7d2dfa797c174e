//! What a cgroup's own peak says of the time between two samples.

use steptally_core::bounds::tolerance;

use super::level::SampleState;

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
        let beside = old
            .cache_and_kernel_bytes()
            .max(new.cache_and_kernel_bytes());
        let kernel = old.kernel_bytes.zip(new.kernel_bytes);
        Some(Self {
            cap_bytes: new.peak_bytes.filter(|_| caps).unwrap_or(u64::MAX),
            attested_bytes: risen_peak.map(|it| it.saturating_sub(beside)),
            kernel_swing_bytes: kernel.map_or(0, |(old, new)| old.abs_diff(new)),
            is_likely_cache,
        })
    }

    /// The level that a new peak attests. A peak above `explained_bytes` was cache, and attests none.
    pub fn likely_within(&self, explained_bytes: u64) -> u64 {
        let attested = self.attested_within(explained_bytes);
        attested.filter(|_| !self.is_likely_cache).unwrap_or(0)
    }

    /// The highest level that a new peak can stand for, if it is within `explained_bytes`.
    pub fn possible_within(&self, explained_bytes: u64) -> u64 {
        self.attested_within(explained_bytes)
            .map_or(0, |it| it + self.kernel_swing_bytes)
    }

    fn attested_within(&self, bytes: u64) -> Option<u64> {
        (self.attested_bytes).filter(|it| *it <= bytes.saturating_add(tolerance(bytes)))
    }
}
