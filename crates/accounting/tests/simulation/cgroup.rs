//! A step's memory cgroup, which has no limit.

use steptally_accounting::observation::CgroupMemory;
use steptally_core::units::SECOND_NS;

use super::history::Cgroup;
use super::pages::PAGE;

/// A reader of `memory.stat` flushes it only if more than this has changed.
const UNFLUSHED_BYTES: u64 = 4 * PAGE;
/// The kernel flushes it this often in any case.
const FLUSH_GAP_NS: u64 = 2 * SECOND_NS;

impl Cgroup {
    /// How far the breakdown can be from the truth.
    pub fn error_bytes(self) -> u64 {
        UNFLUSHED_BYTES * u64::from(self == Self::Lagging)
    }
}

/// What is charged to a step, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Charge {
    /// Resident anonymous pages, and the part of them that is on the file LRU.
    pub anon: u64,
    pub anon_on_file_lru: u64,
    pub shmem: u64,
    pub cache: u64,
    pub swap: u64,
}

impl Charge {
    pub fn anon_lru(&self) -> u64 {
        self.anon - self.anon_on_file_lru + self.shmem
    }

    fn usage(&self) -> u64 {
        self.anon + self.shmem + self.cache
    }

    fn breakdown(&self) -> [u64; 4] {
        [self.anon, self.anon_on_file_lru, self.shmem, self.cache]
    }
}

#[derive(Debug, Clone, Default)]
pub struct MemoryCgroup {
    pub now: Charge,
    /// What `memory.stat` shows.
    pub listed: Charge,
    peak_bytes: u64,
    unflushed_bytes: u64,
    flushed_ns: u64,
}

impl MemoryCgroup {
    pub fn charge(&mut self, new: Charge, lags: bool) {
        let changes = self.now.breakdown().into_iter().zip(new.breakdown());
        self.unflushed_bytes += changes.map(|(old, new)| old.abs_diff(new)).sum::<u64>();
        self.now = new;
        self.peak_bytes = self.peak_bytes.max(new.usage());
        // Any read from now on would flush it.
        if !lags || self.unflushed_bytes > UNFLUSHED_BYTES {
            self.listed = new;
        }
    }

    pub fn is_lagging(&self) -> bool {
        self.listed.breakdown() != self.now.breakdown()
    }

    pub fn read(&mut self, now_ns: u64) -> CgroupMemory {
        if self.unflushed_bytes > UNFLUSHED_BYTES || now_ns >= self.flushed_ns + FLUSH_GAP_NS {
            (self.listed, self.unflushed_bytes, self.flushed_ns) = (self.now, 0, now_ns);
        }
        CgroupMemory {
            anon_bytes: self.listed.anon,
            shmem_bytes: self.listed.shmem,
            unreclaimable_bytes: self.listed.anon_lru(),
            // `memory.swap.current` is a page counter, as `memory.current` is, and does not lag.
            swap_bytes: Some(self.now.swap),
            cache_bytes: self.listed.cache,
            kernel_bytes: Some(0),
            peak_bytes: Some(self.peak_bytes),
            usage_bytes: Some(self.now.usage()),
            ..CgroupMemory::default()
        }
    }
}
