//! When the helper reads next.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use steptally_core::units::{MILLISECOND_NS, SECOND_NS};

/// Between these, the gap is so small a part of the step's age that no change of load can move the
/// mean by more than half a point.
const SHORTEST_GAP_NS: u64 = 100 * MILLISECOND_NS;
const USUAL_GAP_NS: u64 = SECOND_NS;
const AGE_DIVISOR: u64 = 200;
/// A dear driver is read less often, so that it takes 2% of a CPU, but at least this often.
const GAPS_IN_COST: u64 = 50;
const LONGEST_GAP_NS: u64 = 3 * SECOND_NS;
/// The slow reads are made at every tenth turn or so, and more often at first.
const SLOW_AGE_DIVISOR: u64 = 50;
const LONGEST_SLOW_GAP_NS: u64 = 10 * SECOND_NS;

pub struct Pace {
    started_ns: u64,
    turns: u64,
    last_cost_ns: u64,
    slow_due_ns: u64,
}

impl Pace {
    pub fn new(started_ns: u64) -> Self {
        Self {
            started_ns,
            turns: 0,
            last_cost_ns: 0,
            slow_due_ns: 0,
        }
    }

    /// Returns whether this turn is to make the slow reads too, and if so takes them as made.
    pub fn take_slow_turn(&mut self, now_ns: u64) -> bool {
        let is_due = now_ns >= self.slow_due_ns;
        if is_due {
            let gap_ns = (now_ns - self.started_ns) / SLOW_AGE_DIVISOR;
            self.slow_due_ns = now_ns + gap_ns.min(LONGEST_SLOW_GAP_NS);
        }
        is_due
    }

    /// `cost_ns` is that of the turn that has just ended.
    pub fn gap_ns(&mut self, now_ns: u64, cost_ns: u64) -> u64 {
        // One dear turn, such as the first, says little.
        let usual_cost_ns = cost_ns.min(std::mem::replace(&mut self.last_cost_ns, cost_ns));
        let by_age =
            ((now_ns - self.started_ns) / AGE_DIVISOR).clamp(SHORTEST_GAP_NS, USUAL_GAP_NS);
        let gap_ns = by_age.max(usual_cost_ns * GAPS_IN_COST).min(LONGEST_GAP_NS);
        // Random gaps of 80 to 120% keep the readings out of step with a load that repeats.
        self.turns += 1;
        let random = BuildHasherDefault::<DefaultHasher>::default().hash_one(self.turns);
        gap_ns / 1000 * (800 + random % 401)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean of a load that is on for `duty` of each second, as an hour's readings give it.
    fn mean(duty: f64, cost_ns: u64) -> (f64, u64) {
        let (mut pace, mut now_ns, mut busy_ns) = (Pace::new(0), 0, 0);
        while now_ns < 3600 * SECOND_NS {
            let gap_ns = pace.gap_ns(now_ns, cost_ns);
            now_ns += gap_ns;
            let is_on = ((now_ns % SECOND_NS) as f64) < duty * SECOND_NS as f64;
            busy_ns += if is_on { gap_ns } else { 0 };
        }
        (busy_ns as f64 / now_ns as f64, pace.turns)
    }

    #[test]
    fn a_load_with_the_period_of_the_readings_is_measured_fairly() {
        for duty in [0.1, 0.5, 0.8] {
            assert!(
                (mean(duty, 0).0 - duty).abs() < 0.03,
                "{duty}: {:?}",
                mean(duty, 0)
            );
        }
    }

    #[test]
    fn a_dear_driver_gets_a_fiftieth_of_a_cpu() {
        let turns = mean(0.5, 40 * MILLISECOND_NS).1;
        assert!((1780..=1820).contains(&turns), "{turns}");
    }
}
