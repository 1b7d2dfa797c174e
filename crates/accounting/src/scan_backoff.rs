//! Spaces out scans that teach nothing: processes that fill and free the same few pages widen the
//! bounds again at once, and by the same amount.

use steptally_core::bounds::{Bounds, tolerance};
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};

pub const SHORTEST_WIDE_REST_NS: u64 = 100 * MILLISECOND_NS;
const LONGEST_BACKOFF_NS: u64 = 10 * SECOND_NS;

const COSTLY_SCAN_NS: u64 = 10 * MILLISECOND_NS;
/// A costly scan that leaves the best figure as it was is followed by a rest of this many times its cost.
const REST_PER_COSTLY_SCAN: u64 = 40;
const LONGEST_COSTLY_BACKOFF_NS: u64 = 30 * SECOND_NS;

#[derive(Debug, Default)]
pub struct Backoff {
    /// The level for which the last scan was ordered, and when.
    level: Bounds,
    ordered_ns: u64,
    rest_ns: u64,
    /// What the reads of that scan have cost so far.
    pub cost_ns: u64,
}

impl Backoff {
    fn has_same_best(&self, level: Bounds) -> bool {
        level.best.abs_diff(self.level.best) <= tolerance(self.level.best)
    }

    fn is_repeat(&self, level: Bounds) -> bool {
        self.has_same_best(level) && level.max <= self.level.max + tolerance(self.level.best)
    }

    pub fn due_ns(&self, level: Bounds) -> u64 {
        let repeat_ns = if self.is_repeat(level) {
            self.rest_ns
        } else {
            0
        };
        let least_ns = if self.has_same_best(level) {
            self.least_rest_ns()
        } else {
            0
        };
        self.ordered_ns + repeat_ns.max(least_ns)
    }

    pub fn is_costly(&self) -> bool {
        self.cost_ns > COSTLY_SCAN_NS
    }

    fn least_rest_ns(&self) -> u64 {
        match self.is_costly() {
            true => (self.cost_ns * REST_PER_COSTLY_SCAN).min(SECOND_NS),
            false => 0,
        }
    }

    /// Cheap routine scans keep to the pace's own rests.
    pub fn note_routine_order(&mut self, now_ns: u64, level: Bounds) {
        if self.is_costly() {
            self.note_order(now_ns, level);
        } else {
            (self.level, self.rest_ns) = (level, 0);
            (self.ordered_ns, self.cost_ns) = (now_ns, 0);
        }
    }

    pub fn note_order(&mut self, now_ns: u64, level: Bounds) {
        self.rest_ns = match (self.is_repeat(level), self.is_costly()) {
            (false, _) => 0,
            (true, false) => (2 * self.rest_ns).clamp(SHORTEST_WIDE_REST_NS, LONGEST_BACKOFF_NS),
            (true, true) => {
                (4 * self.rest_ns.max(self.least_rest_ns())).min(LONGEST_COSTLY_BACKOFF_NS)
            }
        };
        (self.level, self.ordered_ns, self.cost_ns) = (level, now_ns, 0);
    }
}

#[cfg(test)]
mod tests {
    use steptally_core::units::MIB;

    use super::*;

    #[test]
    fn scans_that_change_nothing_are_spaced_out_until_the_level_moves() {
        let level = |best, max| Bounds::new(0, best * MIB, max * MIB);
        let (mut backoff, mut now_ns) = (Backoff::default(), 0);
        let rests_ms = [(); 10].map(|()| {
            backoff.note_order(now_ns, level(10, 42));
            let ordered_ns = std::mem::replace(&mut now_ns, backoff.due_ns(level(11, 43)));
            (now_ns - ordered_ns) / MILLISECOND_NS
        });
        assert_eq!(
            rests_ms,
            [0, 100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000]
        );
        for moved in [level(10, 60), level(25, 42)] {
            assert_eq!(backoff.due_ns(moved), backoff.ordered_ns);
        }
        backoff.note_order(now_ns, level(25, 42));
        assert_eq!(backoff.due_ns(level(25, 42)), now_ns);
    }

    #[test]
    fn costly_ones_are_spaced_out_faster_and_one_that_moved_the_best_figure_is_checked_at_once() {
        let level = |best| Bounds::new(0, best * MIB, 100 * MIB);
        let (mut backoff, mut now_ns) = (Backoff::default(), 0);
        let rests_ms = [1, 16, 16, 16, 16, 16].map(|best| {
            backoff.note_order(now_ns, level(best));
            backoff.cost_ns = 20 * MILLISECOND_NS;
            let ordered_ns = std::mem::replace(&mut now_ns, backoff.due_ns(level(16)));
            (now_ns - ordered_ns) / MILLISECOND_NS
        });
        assert_eq!(rests_ms, [0, 800, 3200, 12_800, 30_000, 30_000]);
    }
}
