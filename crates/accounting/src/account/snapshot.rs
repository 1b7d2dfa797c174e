//! Who held what at a moment worth remembering.

use std::collections::{BTreeMap, BTreeSet};

use steptally_core::bounds::tolerance;
use steptally_core::record::{Breakdown, Process, ProcessSnapshot};

use super::climb::PastLevel;
use crate::memory::Estimator;
use crate::observation::TaskId;
use crate::table::{Prec, Table};

const LARGEST_KEPT: usize = 12;
const TREE_KEPT: usize = 24;
const LARGEST_IN_EVENT: usize = 5;

#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    pub bytes: u64,
    pub seconds: f64,
    pub breakdown: Breakdown,
    /// How much of it the processes' own counters prove.
    pub proven_anon_bytes: u64,
    pub process_count: u64,
    /// The largest processes and their ancestors, oldest first.
    pub tree: Vec<Process>,
    /// In proportion to each task's part.
    pub task_weights: BTreeMap<TaskId, u64>,
    climb_start: PastLevel,
}

impl Snapshot {
    pub fn owned_bytes(&self) -> u64 {
        self.task_weights.values().sum()
    }

    /// Adopts an earlier snapshot's processes, if it has none or they account for clearly more memory.
    pub fn take_processes_of(&mut self, earlier: &Self) {
        if self.tree.is_empty()
            || earlier.owned_bytes() > self.owned_bytes() + tolerance(self.bytes)
        {
            self.take_processes(earlier);
        }
    }

    pub fn take_processes(&mut self, other: &Self) {
        self.proven_anon_bytes = other.proven_anon_bytes;
        self.process_count = other.process_count;
        self.tree = other.tree.clone();
        self.task_weights = other.task_weights.clone();
    }

    /// Adds anonymous memory to a process. Returns its new size, if it is among those kept.
    pub fn grow(&mut self, pid: u32, bytes: u64) -> Option<u64> {
        let process = self.tree.iter_mut().find(|it| it.pid == pid)?;
        let weight = self.task_weights.entry(process.task).or_default();
        let (size, own) = (&mut process.size_bytes, &mut process.own_bytes);
        let totals = [
            &mut self.bytes,
            &mut self.breakdown.anonymous_bytes,
            &mut self.proven_anon_bytes,
        ];
        totals
            .into_iter()
            .chain([weight, size, own])
            .for_each(|it| *it += bytes);
        Some(process.size_bytes)
    }

    pub fn for_event(&self) -> ProcessSnapshot {
        let mut largest = self.tree.clone();
        largest.sort_by_key(|it| std::cmp::Reverse((it.size_bytes, it.own_bytes)));
        largest.truncate(LARGEST_IN_EVENT);
        ProcessSnapshot {
            memory_bytes: self.bytes,
            breakdown: self.breakdown,
            process_count: self.process_count,
            largest,
            climb_from_bytes: self.climb_start.bytes,
            climb_seconds: ((self.seconds - self.climb_start.seconds) * 1000.0).round() / 1000.0,
        }
    }

    /// `bytes` may be above the level: then a spike has just passed, and was anonymous memory.
    pub fn take(
        table: &Table,
        memory: &Estimator,
        bytes: u64,
        seconds: f64,
        climb_start: PastLevel,
    ) -> Self {
        let level = memory.level();
        let spike_bytes = bytes.saturating_sub(level.total.best);
        // A process's counter falls before a cgroup's does, so more of the spike may have left it.
        let shown_bytes = level.proven_anon_bytes + level.shared_bytes();
        let fallen_bytes = match level.cgroup.filter(|_| spike_bytes > 0) {
            Some(_) => spike_bytes.max(bytes.saturating_sub(shown_bytes)),
            None => spike_bytes,
        };
        let mut task_weights = BTreeMap::new();
        let mut live = Vec::new();
        for prec in table.iter().filter(|prec| prec.is_live()) {
            let held = prec.space().map_or(0, |it| it.footprint.held_bytes());
            let anon = prec.space().map_or(0, |it| it.footprint.anon_bytes);
            let spiked = prec.largest_bytes.saturating_sub(held).min(fallen_bytes);
            let own = memory.added_bytes(prec) + spiked;
            *task_weights.entry(prec.task).or_default() += own + (held - anon);
            live.push((prec, held + spiked, own));
        }
        Self {
            bytes,
            seconds,
            breakdown: Breakdown {
                anonymous_bytes: level.breakdown.anonymous_bytes + spike_bytes,
                ..level.breakdown
            },
            proven_anon_bytes: level.proven_anon_bytes + spike_bytes,
            process_count: live.len() as u64,
            tree: largest_with_ancestors(&live),
            task_weights,
            climb_start,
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
    let mut wanted: BTreeSet<u32> = ranked.into_iter().map(|(_, pid)| pid).collect();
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
