//! The spike of a child that no sample saw.

use steptally_core::bounds::{Bounds, tolerance};

use super::interval::Interval;
use super::skew::NodeDelta;

/// Ties a waited-for child's `ru_maxrss`, which comes with no time, to an interval.
#[derive(Debug, Clone, Default)]
pub struct UnseenSpike {
    largest_seen_bytes: u64,
    /// The interval with the most memory that no sample saw, and what was held throughout it.
    most_unseen_bytes: u64,
    /// The same, if none of those faults brought a huge page.
    small_unseen_bytes: u64,
    held_bytes: u64,
    reached_max_bytes: u64,
}

impl UnseenSpike {
    pub fn note_seen(&mut self, high_water_bytes: u64) {
        self.largest_seen_bytes = self.largest_seen_bytes.max(high_water_bytes);
    }

    pub fn note_interval(&mut self, interval: &Interval, unseen_faults: u64, node: NodeDelta) {
        if node.most_faulted(unseen_faults) > self.most_unseen_bytes {
            self.most_unseen_bytes = node.most_faulted(unseen_faults);
            self.small_unseen_bytes = node.small_faulted(unseen_faults);
            self.held_bytes = interval.held.best;
            self.reached_max_bytes = interval.reached.max;
        }
    }

    /// The level that a child of this size implies, unless droppable memory explains it.
    pub fn explain(&mut self, rss_bytes: u64) -> Option<Bounds> {
        let beyond_seen = rss_bytes.saturating_sub(self.largest_seen_bytes);
        // The launcher's own few MiB are in `ru_maxrss` too, since it survives exec.
        if beyond_seen <= 4 * tolerance(0) || self.most_unseen_bytes < beyond_seen / 2 {
            return None;
        }
        self.largest_seen_bytes = rss_bytes;
        // The node's huge pages may be a neighbour's, so they count only if small ones cannot do.
        let unseen_bytes = match self.small_unseen_bytes {
            small if small >= beyond_seen / 2 => small,
            _ => self.most_unseen_bytes,
        };
        let with_others = self.held_bytes + rss_bytes.min(unseen_bytes);
        let alone = rss_bytes.min(self.reached_max_bytes);
        Some(Bounds::new(
            0,
            with_others.max(alone),
            self.reached_max_bytes,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observation::PageSizes;
    use steptally_core::units::MIB;

    const PAGES: PageSizes = PageSizes {
        base_bytes: 4096,
        huge_bytes: 2 * MIB,
    };

    #[test]
    fn a_neighbours_huge_pages_do_not_enlarge_an_unseen_fork() {
        let interval = Interval {
            held: Bounds::exact(50 * MIB),
            reached: Bounds::new(50 * MIB, 50 * MIB, 150 * MIB),
            ..Interval::default()
        };
        let mut unseen = UnseenSpike::default();
        unseen.note_seen(50 * MIB);
        unseen.note_interval(
            &interval,
            50 * 256,
            NodeDelta {
                pages: PAGES,
                huge_bytes: 50 * MIB,
                ..NodeDelta::default()
            },
        );
        assert_eq!(unseen.explain(100 * MIB).unwrap().best, 100 * MIB);
    }
}
