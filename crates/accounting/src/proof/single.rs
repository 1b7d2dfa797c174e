//! Proof of what one step held.

use steptally_core::record::ProofMethod;

use crate::count::Count;
use crate::observation::CgroupMemory;

/// A CPU adds its part of a cgroup's counter to the total in batches of this many pages.
const BATCH_PAGES: u64 = 64;

/// The step held at least this much at one instant. An estimate cannot be passed off as one:
///
/// ```compile_fail,E0451
/// fn raise(proof: steptally_accounting::proof::Proof) -> steptally_accounting::proof::Proof {
///     steptally_accounting::proof::Proof { bytes: 1 << 30, ..proof }
/// }
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Proof {
    bytes: u64,
    /// The part that can have come into use without a page fault.
    pub(super) reused_bytes: u64,
    began_ns: u64,
    method: ProofMethod,
}

impl Proof {
    /// How far a cgroup's counters can be from the truth.
    pub fn batching_error_bytes(node_cpus: u64, page_bytes: u64) -> u64 {
        node_cpus * BATCH_PAGES * page_bytes
    }

    /// From a reading that began at `began_ns`.
    pub fn from_cgroup(cgroup: CgroupMemory, error_bytes: u64, began_ns: u64) -> Self {
        // The two are counted apart, and either can lag.
        let resident = (cgroup.unreclaimable_bytes).min(cgroup.anon_bytes + cgroup.shmem_bytes);
        let bytes = resident.min(most_resident_bytes(cgroup)) + cgroup.swap_bytes.unwrap_or(0);
        Self {
            bytes: bytes.saturating_sub(error_bytes),
            reused_bytes: 0,
            began_ns,
            method: ProofMethod::Cgroup,
        }
    }

    /// `cgroup` is read before and after the count. It knows the step's shared memory.
    pub fn from_count(
        count: Count,
        cgroup: Option<[CgroupMemory; 2]>,
        error_bytes: u64,
        began_ns: u64,
    ) -> Self {
        let with_shared = cgroup.map_or(
            count.private_bytes + count.shared_bytes,
            |[before, after]| {
                let shared = before.shmem_bytes.min(after.shmem_bytes);
                let most = most_resident_bytes(after).saturating_add(after.swap_bytes.unwrap_or(0));
                let total = (count.private_bytes + shared).min(most);
                total.saturating_sub(error_bytes).max(count.private_bytes)
            },
        );
        Self {
            bytes: with_shared + count.hugetlb_bytes,
            reused_bytes: count.reused_bytes,
            began_ns,
            method: match count.is_by_frames {
                true => ProofMethod::PageFrames,
                false => ProofMethod::PageShares,
            },
        }
    }

    pub fn bytes(self) -> u64 {
        self.bytes
    }

    /// The instant of which it speaks is no earlier than this, unless a cgroup's breakdown has stalled.
    pub fn began_ns(self) -> u64 {
        self.began_ns
    }

    pub fn method(self) -> ProofMethod {
        self.method
    }
}

/// A cgroup's breakdown can be seconds old, but its total never is.
fn most_resident_bytes(cgroup: CgroupMemory) -> u64 {
    let less_cache = |usage: u64| usage.saturating_sub(cgroup.cache_and_kernel_bytes());
    cgroup.usage_bytes.map_or(u64::MAX, less_cache)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOLDING: CgroupMemory = CgroupMemory {
        active_file_bytes: 0,
        mapped_file_bytes: 0,
        refault_bytes: None,
        anon_bytes: 300,
        shmem_bytes: 100,
        unreclaimable_bytes: 400,
        swap_bytes: Some(50),
        cache_bytes: 1000,
        kernel_bytes: Some(20),
        peak_bytes: Some(9000),
        usage_bytes: Some(1420),
    };

    #[test]
    fn a_cgroup_proves_what_it_cannot_drop_less_its_error() {
        let proven = |change: fn(&mut CgroupMemory)| {
            let mut cgroup = HOLDING;
            change(&mut cgroup);
            Proof::from_cgroup(cgroup, 5, 0).bytes()
        };
        assert_eq!(proven(|_| ()), 445);
        assert_eq!(
            proven(|given_back| given_back.unreclaimable_bytes = 200),
            245
        );
        assert_eq!(
            proven(|locked_files| locked_files.unreclaimable_bytes = 900),
            445
        );
        assert_eq!(proven(|stale| stale.usage_bytes = Some(1120)), 145);
    }

    #[test]
    fn a_count_adds_only_shared_memory_that_the_cgroup_had_before_and_after() {
        let count = Count {
            private_bytes: 250,
            hugetlb_bytes: 7,
            shared_bytes: 5000,
            ..Count::default()
        };
        let earlier = CgroupMemory {
            shmem_bytes: 60,
            ..HOLDING
        };
        assert_eq!(
            Proof::from_count(count, Some([earlier, HOLDING]), 5, 0).bytes(),
            312
        );
        assert_eq!(Proof::from_count(count, None, 5, 0).bytes(), 5257);
    }
}
