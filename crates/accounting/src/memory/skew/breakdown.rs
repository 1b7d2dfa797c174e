//! What a cgroup has charged, and its `memory.stat` does not list yet.
//!
//! Page faults tell anonymous memory from cache. Writing a tmpfs file takes none, so there only the
//! node's counter can.

use steptally_core::units::MIB;

use crate::observation::CgroupMemory;

#[derive(Debug, Clone, Default)]
pub struct BreakdownLag {
    /// At most this much of the unlisted charge came by page faults.
    pub faulted_bytes: u64,
    /// At most this much of it is shared memory.
    pub shared_bytes: u64,
    /// Whether the breakdown last showed shared memory moving, and not cache.
    pub shared_is_likely: bool,
    /// What the node has gained that the breakdown may lack.
    node_rise_bytes: u64,
    last_rise_bytes: u64,
}

impl BreakdownLag {
    /// `growth_bytes` is the most that faults brought in, and `rise_bytes` the node's gain in
    /// shared memory while the step ran.
    pub fn advance(
        &mut self,
        old: Option<CgroupMemory>,
        new: Option<CgroupMemory>,
        growth_bytes: u64,
        rise_bytes: u64,
    ) {
        let unlisted_bytes = new.map_or(0, |it| it.unlisted_bytes());
        self.faulted_bytes = unlisted_bytes.min(self.faulted_bytes + growth_bytes);
        let Some((old, new)) = old.zip(new) else {
            return;
        };
        let shared_change = old.shmem_bytes.abs_diff(new.shmem_bytes);
        let cache_change = old.cache_bytes.abs_diff(new.cache_bytes);
        if shared_change.max(cache_change) >= MIB {
            self.shared_is_likely = shared_change > cache_change;
        }
        let last_rise_bytes = std::mem::replace(&mut self.last_rise_bytes, rise_bytes);
        if shared_change + cache_change + old.anon_bytes.abs_diff(new.anon_bytes) > 0 {
            // The node's counter is read after the cgroup, so it can be a sample ahead.
            self.node_rise_bytes = self.shared_bytes + last_rise_bytes;
        }
        self.node_rise_bytes += rise_bytes;
        self.shared_bytes = self.node_rise_bytes.min(unlisted_bytes);
    }
}
