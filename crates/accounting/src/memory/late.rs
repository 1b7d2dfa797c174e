//! Which rises in the node's shared memory the step can have caused.
//!
//! A rise can show before the process that caused it is seen to have run: the node's counters are
//! read after the processes, and a process's clock lags.

use super::FILL_BYTES_PER_NS;
use crate::observation::{CLOCK_LAG_NS, Sample};

#[derive(Debug, Clone, Default)]
pub struct LateRise {
    bytes: u64,
    seen_ns: u64,
}

impl LateRise {
    /// The rise to put down to the step in this sample.
    pub fn settle(&mut self, sample: &Sample, step_ran: bool, rise_bytes: u64) -> u64 {
        if step_ran {
            return rise_bytes + std::mem::take(&mut self.bytes);
        }
        let unwatched_ns = sample.duration_ns + CLOCK_LAG_NS;
        if sample.at_ns >= self.seen_ns + unwatched_ns {
            self.bytes = 0;
        }
        if rise_bytes > 0 {
            self.bytes = (self.bytes + rise_bytes).min(unwatched_ns * FILL_BYTES_PER_NS);
            self.seen_ns = sample.at_ns;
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
        let mut late = LateRise::default();
        let settle = |&(ms, ran, rise): &(u64, bool, u64)| {
            let sample = Sample {
                at_ns: ms * MILLISECOND_NS,
                ..Sample::default()
            };
            late.settle(&sample, ran, rise)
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
