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
    /// Some of the hugetlb memory is in shared objects, and so is known only from a scan.
    has_scanned_hugetlb: bool,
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
            ordinary_bytes: in_use(private),
            shared_bytes: still_mapped.clamp(scanned.saturating_sub(node_fall_bytes), scanned),
            ..Self::default()
        }
    }

    /// `swap_bytes` stands in for the cgroup's own count, where the kernel has none.
    pub fn from_cgroup(cgroup: CgroupMemory, private: ProvenPrivate, swap_bytes: u64) -> Self {
        // The processes' own counters do not lag, and show `MADV_FREE` pages that were used again.
        let by_processes = in_use(private) + cgroup.shmem_bytes;
        // The listed `shmem` may be gone by now, so the cgroup's present usage caps that sum.
        let charged = cgroup.usage_bytes.map_or(u64::MAX, |it| {
            (it + cgroup.swap_bytes.unwrap_or(swap_bytes))
                .saturating_sub(cgroup.cache_and_kernel_bytes())
        });
        Self {
            ordinary_bytes: cgroup.listed_bytes().max(by_processes.min(charged)),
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
            has_scanned_hugetlb: objects > 0,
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

    /// The part that rests on a scan of shared memory, which is older than the sample.
    pub fn scanned_bytes(self) -> u64 {
        self.shared_bytes
            + if self.has_scanned_hugetlb {
                self.hugetlb_bytes
            } else {
                0
            }
    }
}

fn in_use(private: ProvenPrivate) -> u64 {
    (private.anon_bytes).saturating_sub(private.lazy_bytes + private.lazy_doubt_bytes)
}
