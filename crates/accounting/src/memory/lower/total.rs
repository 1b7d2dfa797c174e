//! The lower bound on the whole step at one sample.

use super::group::ProvenPrivate;
use crate::observation::{CgroupMemory, SharedMemory};

/// Its fields are private, so only the functions here can set them.
#[derive(Debug, Clone, Copy, Default)]
pub struct LowerBound {
    /// Anonymous memory and swap; with a cgroup, shared memory too.
    ordinary_bytes: u64,
    hugetlb_bytes: u64,
    /// Without a cgroup: the shared memory that a scan has tied to the step.
    shared_bytes: u64,
    /// What may not have been in use at the same instant as the rest.
    skew_bytes: u64,
}

impl LowerBound {
    /// `node_fall_bytes` is the shared memory that the node has lost since the scan was ordered, and
    /// `mapped_bytes` the most that one process maps now.
    pub fn from_proc(
        private: ProvenPrivate,
        scan: SharedMemory,
        [node_fall_bytes, mapped_bytes]: [u64; 2],
    ) -> Self {
        // What the node has lost may be a neighbour's. It cannot be what the step still maps.
        let still_mapped = mapped_bytes.saturating_sub(scan.foreign_bytes);
        let scanned = scan.bytes.min;
        Self {
            ordinary_bytes: private.in_use_bytes(),
            shared_bytes: still_mapped.clamp(scanned.saturating_sub(node_fall_bytes), scanned),
            ..Self::default()
        }
    }

    /// `swap_bytes` stands in for the cgroup's own count, where the kernel has none.
    pub fn from_cgroup(cgroup: CgroupMemory, private: ProvenPrivate, swap_bytes: u64) -> Self {
        let listed = cgroup.listed_bytes();
        // The processes' own counters do not lag, so they can show what the breakdown has yet to.
        let by_processes = by_processes(cgroup, private.in_use_bytes(), swap_bytes);
        let unlisted_swap = if cgroup.swap_bytes.is_some() {
            0
        } else {
            swap_bytes
        };
        Self {
            ordinary_bytes: by_processes
                .clamp(listed, listed + cgroup.unlisted_bytes() + unlisted_swap),
            ..Self::default()
        }
    }

    /// Adds each group's hugetlb memory. Unrelated programs can map the same huge pages, so where
    /// there `may_be_shared` objects, their counters are not simply added.
    pub fn with_hugetlb(
        self,
        groups: impl Iterator<Item = ProvenPrivate>,
        scan: SharedMemory,
        may_be_shared: bool,
    ) -> Self {
        let (mapped, objects) = (groups.map(|it| it.hugetlb_bytes), scan.hugetlb_bytes);
        let hugetlb_bytes = match objects {
            0 if may_be_shared => mapped.max().unwrap_or(0),
            _ => objects + mapped.map(|it| it.saturating_sub(objects)).sum::<u64>(),
        };
        Self {
            hugetlb_bytes,
            ..self
        }
    }

    pub fn less_skew(self, skew_bytes: u64) -> Self {
        Self { skew_bytes, ..self }
    }

    /// The ordinary, the shared and the hugetlb memory, each as its source was read.
    pub fn parts(self) -> [u64; 3] {
        [self.ordinary_bytes, self.shared_bytes, self.hugetlb_bytes]
    }

    /// What was in use all at one instant.
    pub fn bytes(self) -> u64 {
        self.parts()
            .iter()
            .sum::<u64>()
            .saturating_sub(self.skew_bytes)
    }
}

/// Memory in use by the processes' own counters, as far as the cgroup's present usage allows: its
/// listed `shmem` may be gone by now.
pub fn by_processes(cgroup: CgroupMemory, private_bytes: u64, swap_bytes: u64) -> u64 {
    let charged = cgroup.usage_bytes.map_or(u64::MAX, |it| {
        (it + cgroup.swap_bytes.unwrap_or(swap_bytes))
            .saturating_sub(cgroup.cache_and_kernel_bytes())
    });
    (private_bytes + cgroup.shmem_bytes).min(charged)
}
