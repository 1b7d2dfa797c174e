//! What the job can do while one sample is being read.

/// How fast a step is taken to fill memory. Small pages come slower; huge pages, or many cores, can
/// come faster, and then the allowances here are too small.
pub const FILL_BYTES_PER_NS: u64 = 4;
/// How fast the kernel is taken to free pages.
const FREE_BYTES_PER_NS: u64 = 32;

#[derive(Debug, Clone, Copy, Default)]
pub struct ReadWindow {
    pub duration_ns: u64,
    /// How far above its level the step may have been during the window.
    pub excess_bytes: u64,
}

impl ReadWindow {
    pub fn fillable_bytes(&self) -> u64 {
        self.duration_ns.saturating_mul(FILL_BYTES_PER_NS)
    }

    /// The part of a rise that may not have been in use together with the rest of the level: one
    /// process may have grown into what another, read earlier, has since freed. The next sample
    /// confirms what this one leaves out.
    pub fn unconfirmed_rise(&self, rise_bytes: u64) -> u64 {
        rise_bytes.min(self.fillable_bytes())
    }

    /// The part of a fall that a cgroup's level may lack already, as it is read after the processes.
    pub fn early_fall(&self, fall_bytes: u64) -> u64 {
        fall_bytes.min(self.duration_ns.saturating_mul(FREE_BYTES_PER_NS))
    }

    /// Widens the upper bound of the interval that follows the window, whose level was at most
    /// `level_bytes`. Those read first may have begun to grow, and those read last had yet to shrink.
    pub fn widen(&self, max_bytes: u64, level_bytes: u64) -> u64 {
        let grown = level_bytes + self.fillable_bytes();
        max_bytes.max(self.excess_bytes + max_bytes.min(grown))
    }
}
