//! Shared memory that a cgroup has charged, and that its breakdown does not list yet.
//!
//! Writing a tmpfs file takes no faults, so only the node's counter tells such a charge from cache.

use steptally_core::units::MIB;

use crate::observation::CgroupMemory;

#[derive(Debug, Clone, Default)]
pub struct UnlistedShared {
    /// What the node has gained that the breakdown may lack.
    node_rise_bytes: u64,
    last_rise_bytes: u64,
    bytes: u64,
    /// Whether the breakdown last showed shared memory moving, and not cache.
    is_likely: bool,
}

impl UnlistedShared {
    /// `rise_bytes` is the node's gain in shared memory while the step ran.
    pub fn advance(&mut self, old: CgroupMemory, new: CgroupMemory, rise_bytes: u64) {
        let shared_change = old.shmem_bytes.abs_diff(new.shmem_bytes);
        let cache_change = old.cache_bytes.abs_diff(new.cache_bytes);
        if shared_change.max(cache_change) >= MIB {
            self.is_likely = shared_change > cache_change;
        }
        let last_rise_bytes = std::mem::replace(&mut self.last_rise_bytes, rise_bytes);
        if shared_change + cache_change + old.anon_bytes.abs_diff(new.anon_bytes) > 0 {
            // The node's counter is read after the cgroup, so it can be a sample ahead.
            self.node_rise_bytes = self.bytes + last_rise_bytes;
        }
        self.node_rise_bytes += rise_bytes;
        self.bytes = self.node_rise_bytes.min(new.unlisted_bytes());
    }

    pub fn possible_bytes(&self) -> u64 {
        self.bytes
    }

    pub fn likely_bytes(&self) -> u64 {
        if self.is_likely { self.bytes } else { 0 }
    }
}
