//! Checks of the limit between samples. A sample of thousands of processes takes too long to stop a
//! runaway, and memory that a system call brings in raises no alarm.

use serde::{Deserialize, Serialize};
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};

use crate::observation::{CgroupMemory, ProcessId};
use crate::pace::time_to_fill_ns;

const SHORTEST_GAP_NS: u64 = MILLISECOND_NS;
/// The shortest gap while memory is not rising. One core fills about 40 MiB in it.
const STILL_GAP_NS: u64 = 20 * MILLISECOND_NS;
const COUNT_GAP_NS: u64 = 4 * MILLISECOND_NS;
/// Checks put a sample off by no more than this.
const LONGEST_POSTPONEMENT_NS: u64 = SECOND_NS;
/// A sample that takes longer is not started while the limit may be passed during it.
const SLOW_SAMPLE_NS: u64 = 2 * MILLISECOND_NS;

/// One reading of the cgroup or, without one, of the few processes that are likeliest to move.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LimitCheck {
    pub began_ns: u64,
    pub at_ns: u64,
    pub cgroup: Option<CgroupMemory>,
    /// Resident anonymous memory, which is 0 for a process that has gone.
    pub anon_bytes: Vec<(ProcessId, u64)>,
    /// The step's CPU time, where its cgroup counts that in perf's place.
    pub cpu_ns: Option<u64>,
    /// The cgroup's usage has left the alarm's band.
    pub is_alarm: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NextCheck {
    pub at_ns: u64,
    /// No sample is to begin before it.
    pub postpones_sample: bool,
}

#[derive(Debug, Default)]
pub struct CheckPace {
    /// When the latest sample or check was, and the room under the limit then.
    last: Option<(u64, u64)>,
    bytes_per_ns: f64,
    /// When the last sample or presence check was.
    pub sampled_ns: u64,
    sample_duration_ns: u64,
    /// What the latest check saw processes gain since that sample.
    pub rise_bytes: u64,
}

impl CheckPace {
    pub fn note_sample(&mut self, at_ns: u64, duration_ns: u64) {
        (self.sampled_ns, self.sample_duration_ns) = (at_ns, duration_ns);
        self.rise_bytes = 0;
    }

    pub fn are_samples_slow(&self) -> bool {
        self.sample_duration_ns > SLOW_SAMPLE_NS
    }

    /// The job may be over its limit, and must not gain the time that a slow sample takes.
    pub fn during_count(&self, now_ns: u64) -> NextCheck {
        let at_ns = now_ns + COUNT_GAP_NS;
        NextCheck {
            at_ns,
            postpones_sample: self.are_samples_slow()
                && at_ns < self.sampled_ns + LONGEST_POSTPONEMENT_NS,
        }
    }

    pub fn next(&mut self, now_ns: u64, headroom_bytes: u64, cpus: u64) -> NextCheck {
        let (then_ns, then_bytes) = self
            .last
            .replace((now_ns, headroom_bytes))
            .unwrap_or_default();
        let rate =
            then_bytes.saturating_sub(headroom_bytes) as f64 / (now_ns - then_ns).max(1) as f64;
        // A job that loses its CPU for a moment has not stopped growing.
        self.bytes_per_ns = rate.max(self.bytes_per_ns / 2.0);
        let rises_in = |time_ns: u64| (self.bytes_per_ns * time_ns as f64) as u64;
        let is_close = rises_in(STILL_GAP_NS) > headroom_bytes / 2;
        let shortest_ns = if is_close {
            SHORTEST_GAP_NS
        } else {
            STILL_GAP_NS
        };
        let at_ns = now_ns + time_to_fill_ns(headroom_bytes, cpus).max(shortest_ns);
        NextCheck {
            at_ns,
            postpones_sample: self.are_samples_slow()
                && rises_in(3 * self.sample_duration_ns) > headroom_bytes
                && at_ns < self.sampled_ns + LONGEST_POSTPONEMENT_NS,
        }
    }
}

#[cfg(test)]
mod tests {
    use steptally_core::units::MIB;

    use super::*;

    /// The room is 100 MiB at the sample, and then as given, 10 ms later.
    fn after(sample_ms: u64, headroom_mib: u64) -> (u64, bool) {
        let mut pace = CheckPace::default();
        pace.note_sample(0, sample_ms * MILLISECOND_NS);
        pace.next(0, 100 * MIB, 2);
        let next = pace.next(10 * MILLISECOND_NS, headroom_mib * MIB, 2);
        (next.at_ns / MILLISECOND_NS - 10, next.postpones_sample)
    }

    #[test]
    fn checks_come_closer_as_the_limit_does_and_put_off_only_a_slow_sample() {
        assert_eq!(after(50, 100), (20, false));
        assert_eq!(after(50, 8), (3, true));
        assert_eq!(after(1, 8), (3, false));
    }
}
