//! The step's processes, in the order in which they were found, and by pid.

use std::collections::HashMap;
use std::ops::{Deref, Index, IndexMut};

use super::tracked::TrackedProcess;

/// Ancestors come first, so a child that a parent's counters include is seen gone in the same sample.
#[derive(Debug, Default)]
pub struct Members {
    processes: Vec<TrackedProcess>,
    positions: HashMap<u32, usize>,
}

/// The processes that were found before a given one.
pub struct Elders<'a> {
    pub all: &'a [TrackedProcess],
    positions: &'a HashMap<u32, usize>,
}

impl Members {
    pub fn position(&self, pid: u32) -> Option<usize> {
        self.positions.get(&pid).copied()
    }

    pub fn has(&self, pid: u32) -> bool {
        self.positions.contains_key(&pid)
    }

    pub fn with_pid(&self, pid: u32) -> Option<&TrackedProcess> {
        self.processes.get(self.position(pid)?)
    }

    /// Passes over those whose pids are members' already.
    pub fn add(&mut self, newcomers: impl IntoIterator<Item = TrackedProcess>) {
        for process in newcomers {
            self.positions.entry(process.id.pid).or_insert_with(|| {
                self.processes.push(process);
                self.processes.len() - 1
            });
        }
    }

    pub fn remove(&mut self, pids: impl IntoIterator<Item = u32>) {
        for pid in pids {
            self.positions.remove(&pid);
        }
        let mut kept = 0;
        self.processes.retain(|process| {
            let Some(position) = self.positions.get_mut(&process.id.pid) else {
                return false;
            };
            (*position, kept) = (kept, kept + 1);
            true
        });
    }

    pub fn iter_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut TrackedProcess> {
        self.processes.iter_mut()
    }

    pub fn with_elders(&mut self, position: usize) -> (&mut TrackedProcess, Elders<'_>) {
        let (all, rest) = self.processes.split_at_mut(position);
        let positions = &self.positions;
        (&mut rest[0], Elders { all, positions })
    }
}

impl Elders<'_> {
    pub fn with_pid(&self, pid: u32) -> Option<&TrackedProcess> {
        self.all.get(*self.positions.get(&pid)?)
    }
}

impl Deref for Members {
    type Target = [TrackedProcess];

    fn deref(&self) -> &Self::Target {
        &self.processes
    }
}

impl Index<usize> for Members {
    type Output = TrackedProcess;

    fn index(&self, position: usize) -> &TrackedProcess {
        &self.processes[position]
    }
}

impl IndexMut<usize> for Members {
    fn index_mut(&mut self, position: usize) -> &mut TrackedProcess {
        &mut self.processes[position]
    }
}

#[cfg(test)]
mod tests {
    use steptally_accounting::observation::ProcessId;

    use super::*;

    #[test]
    fn a_pid_leads_to_its_process_after_others_have_left_and_only_elders_are_parents() {
        let process = |(pid, start_ticks)| TrackedProcess::new(ProcessId { pid, start_ticks }, 0);
        let mut members = Members::default();
        members.add([(7, 1), (3, 2), (9, 3), (3, 4), (5, 5)].map(process));
        members.remove([7]);
        members.add([process((7, 6))]);
        let start = |it: Option<&TrackedProcess>| it.map(|it| it.id.start_ticks);
        let found = [3, 9, 5, 7].map(|pid| start(members.with_pid(pid)));
        assert_eq!(found, [2, 3, 5, 6].map(Some));
        let (_, elders) = members.with_elders(2);
        let found = [9, 5, 7].map(|pid| start(elders.with_pid(pid)));
        assert_eq!(found, [Some(3), None, None]);
    }
}
