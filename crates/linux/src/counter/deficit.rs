//! Compares what a task's processes' own clocks gain with what its counter gains.
//!
//! A counter that covers every process gains about as much, or more. It can also fall short with
//! nothing lost, as it misses part of each context switch, so a deficit alone proves nothing.

use steptally_accounting::observation::CLOCK_LAG_NS;
use steptally_core::units::MILLISECOND_NS;

/// The clocks' gain divided by this is forgiven, so that a small drift never adds up.
const DRIFT_DIVISOR: u64 = 100;
/// No process that the counter covers runs this long without moving it.
const UNCOUNTED_RUN_NS: u64 = 2 * MILLISECOND_NS;

/// How strongly a deficit suggests that the counter has lost some process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sign {
    None,
    Slight,
    /// The counter gained less than a quarter of what the clocks did.
    Strong,
    Certain,
}

/// The gains since the counter last kept up.
#[derive(Debug, Clone, Copy, Default)]
pub struct Deficit {
    clocks_ns: u64,
    counter_ns: u64,
}

impl Deficit {
    pub fn after(self, clocks_ns: u64, counter_ns: u64) -> Self {
        let sum = Self {
            clocks_ns: self.clocks_ns + clocks_ns,
            counter_ns: self.counter_ns + counter_ns,
        };
        if sum.ns() > 0 { sum } else { Self::default() }
    }

    pub fn ns(self) -> u64 {
        (self.clocks_ns - self.clocks_ns / DRIFT_DIVISOR).saturating_sub(self.counter_ns)
    }

    /// Each of the `running` threads has a clock that may have been behind when the deficit began.
    pub fn sign(self, running: u64) -> Sign {
        if self.counter_ns == 0 && self.clocks_ns > UNCOUNTED_RUN_NS {
            Sign::Certain
        } else if self.ns() <= CLOCK_LAG_NS * running.max(1) {
            Sign::None
        } else if self.counter_ns < self.clocks_ns / 4 {
            Sign::Strong
        } else {
            Sign::Slight
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pair is what the clocks and the counter gained in an interval, in milliseconds.
    fn sign_after(intervals: &[(u64, u64)], running: u64) -> Sign {
        let add = |it: Deficit, (clocks, counter): &(u64, u64)| {
            it.after(clocks * MILLISECOND_NS, counter * MILLISECOND_NS)
        };
        intervals.iter().fold(Deficit::default(), add).sign(running)
    }

    #[test]
    fn drift_and_lagging_clocks_are_no_sign() {
        assert_eq!(sign_after(&[(1000, 995); 10_000], 1), Sign::None);
        assert_eq!(sign_after(&[(0, 576), (640, 64)], 64), Sign::None);
    }

    #[test]
    fn one_lost_process_shows_beside_many_busy_ones() {
        assert_eq!(sign_after(&[(33_000, 32_000)], 33), Sign::Slight);
    }

    #[test]
    fn unseen_work_does_not_hide_a_later_loss() {
        assert_eq!(sign_after(&[(0, 900_000), (100, 1)], 1), Sign::Strong);
    }

    #[test]
    fn only_a_counter_that_stands_still_is_certain() {
        assert_eq!(sign_after(&[(1, 0); 3], 1), Sign::Certain);
        assert_eq!(sign_after(&[(1000, 300); 100], 2), Sign::Slight);
    }
}
