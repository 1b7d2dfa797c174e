//! The two ends of an interval, and what a cgroup's own peak says of the time between them.

use steptally_core::bounds::tolerance;

use super::Level;
use crate::observation::CgroupMemory;

/// Faster than the kernel hands out pages on one core, even huge ones.
pub const FILL_BYTES_PER_NS: u64 = 4;
/// And faster than it takes them back.
const FREE_BYTES_PER_NS: u64 = 32;

/// What one sample found.
#[derive(Debug, Clone, Copy, Default)]
pub struct SampleState {
    pub level: Level,
    pub cgroup: Option<CgroupMemory>,
    pub sample_ns: u64,
    /// How far above its level the step may have been while it ran.
    pub excess_bytes: u64,
}

impl SampleState {
    pub fn shared_bytes(&self) -> u64 {
        self.level.breakdown.shared_bytes + self.level.breakdown.hugetlb_bytes
    }

    /// The most that can have been allocated while the sample ran.
    pub fn fillable_bytes(&self) -> u64 {
        self.sample_ns.saturating_mul(FILL_BYTES_PER_NS)
    }

    pub fn freeable_bytes(&self) -> u64 {
        self.sample_ns.saturating_mul(FREE_BYTES_PER_NS)
    }

    /// Swap and huge pages are no part of a cgroup's peak.
    fn is_all_charged(&self, cgroup: CgroupMemory) -> bool {
        self.level.total.max <= cgroup.anon_bytes + cgroup.shmem_bytes + cgroup.unlisted_bytes()
    }
}

#[derive(Debug, Clone, Copy)]
pub struct CgroupPeak {
    /// Memory in use was never above this.
    pub cap_bytes: u64,
    /// A new peak less the cache and kernel memory, if those stayed as the two samples saw them.
    attested_bytes: Option<u64>,
    /// Kernel memory goes with its processes, so there may have been this much less at the peak.
    kernel_swing_bytes: u64,
}

impl CgroupPeak {
    pub fn between(from: &SampleState, to: &SampleState) -> Option<Self> {
        let (old, new) = from.cgroup.zip(to.cgroup)?;
        let peak = new.peak_bytes?;
        let beside = |it: CgroupMemory| it.cache_bytes + it.kernel_bytes.unwrap_or(0);
        let caps = from.is_all_charged(old) && to.is_all_charged(new);
        Some(Self {
            cap_bytes: if caps { peak } else { u64::MAX },
            attested_bytes: (Some(peak) > old.peak_bytes)
                .then(|| peak.saturating_sub(beside(old).max(beside(new)))),
            kernel_swing_bytes: (old.kernel_bytes.zip(new.kernel_bytes))
                .map_or(0, |(a, b)| a.abs_diff(b)),
        })
    }

    /// The level that it shows. It shows none above `explained_bytes`: that was cache.
    pub fn likely_within(&self, explained_bytes: u64) -> u64 {
        self.attested_within(explained_bytes).unwrap_or(0)
    }

    /// The most that it can stand for, on the same terms.
    pub fn possible_within(&self, explained_bytes: u64) -> u64 {
        self.attested_within(explained_bytes)
            .map_or(0, |it| it + self.kernel_swing_bytes)
    }

    fn attested_within(&self, bytes: u64) -> Option<u64> {
        self.attested_bytes
            .filter(|it| *it <= bytes.saturating_add(tolerance(bytes)))
    }
}
