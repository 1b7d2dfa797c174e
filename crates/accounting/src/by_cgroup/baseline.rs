//! Compares a reading of the cgroup with that of the last sample.

use crate::observation::CgroupMemory;

/// The cgroup as the last sample found it, and as it was last read.
#[derive(Debug, Clone, Copy, Default)]
pub struct CgroupBaseline {
    pub(super) sampled: CgroupMemory,
    pub(super) latest: CgroupMemory,
    pub(super) noise_bytes: u64,
}

impl CgroupBaseline {
    /// Whether nothing but the cache has moved, now or in between.
    pub fn holds(&self, now: CgroupMemory) -> bool {
        let kernel = |it: CgroupMemory| it.kernel_bytes.unwrap_or(0);
        kernel(self.sampled).abs_diff(kernel(now)) <= self.noise_bytes && self.is_level_with(now)
    }

    /// `peak_bytes` is the step's peak so far.
    pub(super) fn compare(&self, now: CgroupMemory, peak_bytes: u64) -> CgroupChange {
        if self.holds(now) {
            CgroupChange::None
        } else if self.is_level_with(now) {
            CgroupChange::KernelMemory
        } else if self.reached_bytes(now) > peak_bytes {
            CgroupChange::NewPeak
        } else {
            CgroupChange::BelowPeak
        }
    }

    /// Whether memory in use has stood still, whatever kernel memory has done.
    fn is_level_with(&self, now: CgroupMemory) -> bool {
        let parts = |it: CgroupMemory| [it.listed_bytes(), it.charged_bytes()];
        let mut pairs = parts(self.sampled).into_iter().zip(parts(now));
        pairs.all(|(then, now)| then.abs_diff(now) <= self.noise_bytes)
            && self.reached_bytes(now) <= self.sampled.charged_bytes() + self.noise_bytes
    }

    /// The most that the cgroup shows to have been in use since it was last read.
    fn reached_bytes(&self, now: CgroupMemory) -> u64 {
        let beside = (self.latest.cache_and_kernel_bytes()).max(now.cache_and_kernel_bytes());
        let new_peak = now
            .peak_bytes
            .filter(|_| now.peak_bytes > self.latest.peak_bytes);
        (new_peak.unwrap_or(0).saturating_sub(beside)).max(now.charged_bytes())
    }
}

/// How a reading of the cgroup compares with the last sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CgroupChange {
    None,
    KernelMemory,
    BelowPeak,
    NewPeak,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(
        anon_bytes: u64,
        cache_bytes: u64,
        kernel_bytes: u64,
        peak_bytes: u64,
    ) -> CgroupMemory {
        CgroupMemory {
            anon_bytes,
            unreclaimable_bytes: anon_bytes,
            cache_bytes,
            kernel_bytes: Some(kernel_bytes),
            usage_bytes: Some(anon_bytes + cache_bytes + kernel_bytes),
            peak_bytes: Some(peak_bytes),
            ..CgroupMemory::default()
        }
    }

    #[test]
    fn cache_is_no_change_and_a_peak_that_it_does_not_explain_is() {
        let sampled = holding(100, 50, 0, 200);
        let baseline = CgroupBaseline {
            sampled,
            latest: sampled,
            noise_bytes: 5,
        };
        for (now, change) in [
            (holding(103, 900, 0, 1003), CgroupChange::None),
            (holding(100, 50, 20, 200), CgroupChange::KernelMemory),
            (holding(120, 30, 0, 200), CgroupChange::BelowPeak),
            (holding(80, 50, 0, 200), CgroupChange::BelowPeak),
            (holding(100, 50, 0, 400), CgroupChange::NewPeak),
        ] {
            assert_eq!(baseline.compare(now, 150), change, "{now:?}");
        }
    }
}
