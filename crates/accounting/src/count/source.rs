//! What a count asks of the kernel.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::observation::{CLOCK_LAG_NS, ProcessId};

/// No core writes memory faster.
const WRITTEN_BYTES_PER_NS: u64 = 16;

/// Each read is of its own instant. `None` is for a process that is gone or that cannot be read.
pub trait PageSource {
    /// Whether [`Self::walk`] and [`Self::classify`] can be used, which takes root.
    fn shows_frames(&self) -> bool;
    fn activity(&mut self, process: ProcessId) -> Option<Activity>;
    /// The mappings that can hold anonymous or hugetlb pages, and how many pages they hold, roughly.
    fn regions(&mut self, process: ProcessId) -> Option<(Vec<Region>, u64)>;
    /// Visits the pages of a region that are resident or in swap, but for a file's.
    fn walk(&mut self, process: ProcessId, region: &Region, visit: impl FnMut(Page)) -> Option<()>;
    /// Visits the frames in this range that hold anonymous or hugetlb memory, whoever's it is.
    fn classify(&mut self, frames: Range<u64>, visit: impl FnMut(u64, FrameKind));
    fn rollup(&mut self, process: ProcessId) -> Option<Rollup>;
    /// The transparent huge pages that the node has ever allocated, if it can tell.
    fn huge_allocated_bytes(&mut self) -> Option<u64>;
    /// The most that it can have allocated since an earlier reading.
    fn huge_allocated_since(&mut self, before: Option<u64>) -> u64 {
        let both = self.huge_allocated_bytes().zip(before);
        both.map_or(u64::MAX, |(now, before)| now.saturating_sub(before))
    }
    /// What the node has both in swap and in RAM.
    fn swap_cached_bytes(&mut self) -> u64;
    /// The size of each shared memory object, as far as the step can have made it.
    fn shared_objects(&mut self) -> BTreeMap<u64, u64>;
}

/// How much a process has done so far.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Activity {
    pub faults: u64,
    pub cpu_ns: u64,
}

impl Activity {
    pub(super) fn faults_since(self, earlier: Self) -> u64 {
        self.faults.saturating_sub(earlier.faults)
    }

    /// How much it can have written. `MADV_FREE` pages come back into use that way, with no fault.
    pub(super) fn written_bytes_since(self, earlier: Self) -> u64 {
        match self.cpu_ns.saturating_sub(earlier.cpu_ns) {
            0 => 0,
            cpu_ns => (cpu_ns + CLOCK_LAG_NS).saturating_mul(WRITTEN_BYTES_PER_NS),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Region {
    /// Virtual page numbers.
    pub pages: Range<u64>,
    /// It may be a shared mapping of hugetlb pages, which are a file's and count all the same.
    pub is_shared: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Page {
    Frame(u64),
    /// A place in swap.
    Slot(u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FrameKind {
    Anonymous,
    /// Anonymous, and in a slot of swap too.
    SwapCached,
    /// Marked with `MADV_FREE`. It stays so when it is used again.
    Lazy,
    Hugetlb,
}

/// The totals of a process's page tables.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Rollup {
    /// Anonymous memory and swap: all of it, and each page divided among its sharers.
    pub anon_bytes: u64,
    pub share_bytes: u64,
    /// The `MADV_FREE` pages that are not in use again, and at least their part of `share_bytes`.
    pub lazy_bytes: u64,
    pub lazy_share_bytes: u64,
    pub swap_bytes: u64,
    /// The hugetlb pages that no other process maps.
    pub hugetlb_bytes: u64,
}
