//! How the node's counters moved, as far as the step can have moved them.
//!
//! A change can show before the process that caused it is seen to have run: the node's counters
//! are read after the processes, and a process's clock lags.

use super::carry::Carry;
use super::window::FILL_BYTES_PER_NS;
use crate::observation::{CLOCK_LAG_NS, NodeCounters, PageSizes, Sample};

/// With no counters, any fault may be huge and any page may have been marked `MADV_FREE`.
const UNKNOWN_BYTES: u64 = 1 << 50;

#[derive(Debug, Clone, Copy, Default)]
pub struct NodeDelta {
    pub pages: PageSizes,
    /// Transparent huge pages allocated, and pages marked `MADV_FREE`, in this interval and the last.
    pub huge_bytes: u64,
    pub lazily_freed: u64,
    pub shmem_rise: u64,
    pub shmem_fall: u64,
}

impl NodeDelta {
    /// What page faults brought in, if none was a huge page.
    pub fn small_faulted(&self, faults: u64) -> u64 {
        faults.saturating_mul(self.pages.base_bytes)
    }

    pub fn most_faulted(&self, faults: u64) -> u64 {
        let huge = faults.saturating_mul(self.pages.huge_bytes);
        self.small_faulted(faults) + huge.min(self.huge_bytes)
    }
}

#[derive(Debug, Clone, Default)]
pub struct NodeLag {
    last: Option<NodeCounters>,
    huge: Carry,
    lazily_freed: Carry,
    /// A rise in shared memory that showed while the step seemed idle, and when it did.
    unclaimed_bytes: u64,
    unclaimed_ns: u64,
}

impl NodeLag {
    pub fn advance(&mut self, node: Option<NodeCounters>, pages: PageSizes) -> NodeDelta {
        let now = node.unwrap_or_default();
        let before = node.and(self.last).unwrap_or(now);
        self.last = node.or(self.last);
        let rise =
            |now: u64, before: u64| node.map_or(UNKNOWN_BYTES, |_| now.saturating_sub(before));
        let huge = rise(now.huge_allocated_bytes, before.huge_allocated_bytes);
        let lazily_freed = rise(now.lazily_freed_bytes, before.lazily_freed_bytes);
        NodeDelta {
            pages,
            huge_bytes: self.huge.with(huge),
            lazily_freed: self.lazily_freed.with(lazily_freed),
            shmem_rise: now.shmem_bytes.saturating_sub(before.shmem_bytes),
            shmem_fall: before.shmem_bytes.saturating_sub(now.shmem_bytes),
        }
    }

    pub fn lazily_freed_bytes(&self) -> u64 {
        self.last.map_or(0, |it| it.lazily_freed_bytes)
    }

    /// The rise in shared memory to put down to the step in this sample.
    pub fn steps_shmem_rise(&mut self, sample: &Sample, step_ran: bool, rise_bytes: u64) -> u64 {
        let (bytes, seen_ns) = (&mut self.unclaimed_bytes, &mut self.unclaimed_ns);
        if step_ran {
            return rise_bytes + std::mem::take(bytes);
        }
        let unwatched_ns = sample.duration_ns + CLOCK_LAG_NS;
        if sample.at_ns >= *seen_ns + unwatched_ns {
            *bytes = 0;
        }
        if rise_bytes > 0 {
            *bytes = (*bytes + rise_bytes).min(unwatched_ns * FILL_BYTES_PER_NS);
            *seen_ns = sample.at_ns;
        }
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use steptally_core::units::{GIB, MIB, MILLISECOND_NS};

    /// Each sample is its millisecond, whether the step ran, and the node's rise.
    fn put_down(samples: &[(u64, bool, u64)]) -> u64 {
        let mut late = NodeLag::default();
        let settle = |&(ms, ran, rise): &(u64, bool, u64)| {
            let sample = Sample {
                at_ns: ms * MILLISECOND_NS,
                ..Sample::default()
            };
            late.steps_shmem_rise(&sample, ran, rise)
        };
        samples.iter().map(settle).sum()
    }

    #[test]
    fn a_rise_that_shows_before_its_writer_counts_once() {
        let samples = [
            (100, false, 4 * MIB),
            (102, false, 0),
            (900, true, MIB),
            (901, true, 0),
        ];
        assert_eq!(put_down(&samples), 5 * MIB);
    }

    #[test]
    fn a_rise_while_the_step_stays_idle_is_a_neighbours() {
        assert_eq!(
            put_down(&[(100, false, 4 * MIB), (200, false, 0), (300, true, 0)]),
            0
        );
    }

    #[test]
    fn no_more_counts_than_can_be_written_unwatched() {
        assert_eq!(put_down(&[(1000, false, GIB), (2000, true, 0)]), 48_000_000);
    }
}
