//! Who held what at a moment worth remembering.

use std::collections::{BTreeMap, HashSet};

use super::Account;
use crate::bounds::tolerance;
use crate::observation::TaskId;
use crate::record::{Breakdown, Process, Scene};
use crate::table::Prec;

const LARGEST_KEPT: usize = 12;
const TREE_KEPT: usize = 24;
const LARGEST_IN_SCENE: usize = 5;

#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    pub bytes: u64,
    pub seconds: f64,
    pub breakdown: Breakdown,
    pub process_count: u64,
    /// The largest processes and their ancestors, oldest first.
    pub tree: Vec<Process>,
    /// In proportion to each task's part.
    pub task_weights: BTreeMap<TaskId, u64>,
    climb: Climb,
}

impl Snapshot {
    pub fn scene(&self) -> Scene {
        let mut largest = self.tree.clone();
        largest.sort_by_key(|it| std::cmp::Reverse((it.size_bytes, it.own_bytes)));
        largest.truncate(LARGEST_IN_SCENE);
        Scene {
            memory_bytes: self.bytes,
            breakdown: self.breakdown,
            process_count: self.process_count,
            largest,
            climb_from_bytes: self.climb.from.1,
            climb_seconds: ((self.seconds - self.climb.from.0) * 1000.0).round() / 1000.0,
        }
    }
}

/// The latest stretch of growth, as (seconds, bytes).
#[derive(Debug, Clone, Copy, Default)]
pub struct Climb {
    from: (f64, u64),
    top: (f64, u64),
    previous: (f64, u64),
}

impl Climb {
    /// Returns whether the level rose by more than noise.
    pub fn advance(&mut self, seconds: f64, bytes: u64) -> bool {
        let previous = std::mem::replace(&mut self.previous, (seconds, bytes));
        let noise = tolerance(self.top.1) / 2;
        if bytes + 4 * noise < self.top.1 {
            (self.from, self.top) = (self.previous, self.previous);
        }
        if bytes <= self.top.1 + noise {
            return false;
        }
        // A pause ends a climb if it is long beside the climb itself.
        let (pause, length) = (previous.0 - self.top.0, self.top.0 - self.from.0);
        if pause > (length / 2.0).max(0.5) {
            self.from = previous;
        }
        self.top = (seconds, bytes);
        true
    }
}

impl Account {
    /// `bytes` may be above the level: then a spike has just passed, and was anonymous memory.
    pub(super) fn snapshot(&self, bytes: u64) -> Snapshot {
        let level = self.memory.level();
        let spike_bytes = bytes.saturating_sub(level.total.best);
        let mut task_weights = BTreeMap::new();
        let mut live = Vec::new();
        for prec in self.table.iter().filter(|prec| prec.is_live()) {
            let held = prec.space().map_or(0, |it| it.footprint.held_bytes());
            let anon = prec.space().map_or(0, |it| it.footprint.anon_bytes);
            let spiked = prec.largest_bytes.saturating_sub(held).min(spike_bytes);
            let own = self.memory.added_bytes(prec) + spiked;
            *task_weights.entry(prec.task).or_default() += own + (held - anon);
            live.push((prec, held + spiked, own));
        }
        Snapshot {
            bytes,
            seconds: self.elapsed_seconds(),
            breakdown: Breakdown {
                anonymous_bytes: level.breakdown.anonymous_bytes + spike_bytes,
                ..level.breakdown
            },
            process_count: live.len() as u64,
            tree: largest_with_ancestors(&live),
            task_weights,
            climb: self.climb,
        }
    }
}

/// From (prec, size, own bytes), oldest first.
fn largest_with_ancestors(live: &[(&Prec, u64, u64)]) -> Vec<Process> {
    let mut ranked: Vec<_> = live
        .iter()
        .map(|(prec, size, own)| (size + own, prec.id.pid))
        .collect();
    if ranked.len() > LARGEST_KEPT {
        ranked.select_nth_unstable_by_key(LARGEST_KEPT, |it| std::cmp::Reverse(it.0));
        ranked.truncate(LARGEST_KEPT);
    }
    let mut wanted: HashSet<u32> = ranked.into_iter().map(|(_, pid)| pid).collect();
    let mut tree = Vec::new();
    for (prec, size_bytes, own_bytes) in live.iter().rev() {
        if wanted.contains(&prec.id.pid) {
            if wanted.len() < TREE_KEPT {
                wanted.insert(prec.parent_pid);
            }
            tree.push(Process {
                pid: prec.id.pid,
                parent_pid: prec.parent_pid,
                task: prec.task,
                name: prec.name.to_string(),
                size_bytes: *size_bytes,
                own_bytes: *own_bytes,
            });
        }
    }
    tree.reverse();
    tree
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::MIB;

    #[test]
    fn a_burst_after_a_plateau_is_a_climb_of_its_own() {
        let mut climb = Climb::default();
        for (seconds, mib) in [
            (0.5, 800),
            (1.0, 1600),
            (60.0, 1600),
            (60.4, 2400),
            (60.8, 3000),
        ] {
            climb.advance(seconds, mib * MIB);
        }
        assert_eq!(climb.from, (60.0, 1600 * MIB));
    }

    #[test]
    fn a_slow_leak_is_one_long_climb() {
        let mut climb = Climb::default();
        for second in 0..3600_u32 {
            climb.advance(f64::from(second), (100 + u64::from(second)) * MIB);
        }
        assert!(climb.from.0 < 60.0, "{climb:?}");
    }
}
