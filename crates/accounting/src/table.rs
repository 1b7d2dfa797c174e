//! The step-wide process table.
//!
//! A prec is one process. It is live until it exits. From then on it is dead: it holds no
//! memory, and what it used up stays. Once nothing more can be learnt about a dead prec it
//! leaves the table, and the caller folds its usage into the totals, exactly once.

use std::collections::BTreeMap;

use steptally_core::name::Name;

use crate::gauge::Gauges;
use crate::observation::{AddressSpace, ProcessId, ProcessState, Reading, TaskId};
use crate::usage::Usage;

/// The order in which precs entered the table. Ancestors come before descendants.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seniority(u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Prec {
    pub id: ProcessId,
    pub seniority: Seniority,
    pub parent_pid: u32,
    pub task: TaskId,
    pub name: Name,
    pub state: ProcessState,
    pub own: Usage,
    pub reaped: Usage,
    /// The highest value that each gauge has shown.
    pub gauges: Gauges,
    /// Its largest size under its present program, so a child is not charged its parent's.
    pub largest_bytes: u64,
}

impl Prec {
    pub fn is_live(&self) -> bool {
        self.state != ProcessState::Exited
    }

    pub fn space(&self) -> Option<&AddressSpace> {
        match &self.state {
            ProcessState::Owner(space) => Some(space),
            ProcessState::Guest { .. } | ProcessState::Exited => None,
        }
    }

    pub fn rss_bytes(&self) -> u64 {
        match self.state {
            ProcessState::Owner(space) => space.footprint.rss_bytes(),
            ProcessState::Guest { rss_bytes } => rss_bytes,
            ProcessState::Exited => 0,
        }
    }

    fn has_left_program_of(&self, earlier: &Self) -> bool {
        // Where stacks are not randomised, an exec can keep the exec_id.
        let program = |prec: &Self| prec.space().map(|it| (it.exec_id, it.forked));
        if self.is_live() {
            program(self) != program(earlier)
        } else {
            // A zombie has no address space, so only its name can show an exec.
            self.name != earlier.name
        }
    }
}

/// A prec before and after a reading. `before` is `None` for a newcomer.
#[derive(Debug, Clone, Copy)]
pub struct Change {
    pub before: Option<Prec>,
    pub after: Prec,
}

#[derive(Debug, Default)]
pub struct Table {
    precs: BTreeMap<Seniority, Prec>,
    by_id: BTreeMap<ProcessId, Seniority>,
    admitted: u64,
}

impl Table {
    /// Takes in a reading. Usage never falls, and the dead do not come back.
    pub fn update(&mut self, reading: &Reading) -> Change {
        let before = self.get(reading.id).copied();
        let mut after = before.unwrap_or_else(|| self.admit(reading));
        if after.is_live() {
            after.state = reading.state;
        }
        after.name = reading.name;
        if before.is_some_and(|it| after.has_left_program_of(&it)) {
            after.largest_bytes = 0;
        }
        let held = after.space().map_or(0, |it| it.footprint.held_bytes());
        after.largest_bytes = after.largest_bytes.max(held);
        after.parent_pid = reading.parent_pid;
        after.own = after.own.higher(reading.own);
        after.reaped = after.reaped.higher(reading.reaped);
        after.gauges = after.gauges.higher(reading.gauges);
        self.precs.insert(after.seniority, after);
        Change { before, after }
    }

    /// Marks a prec dead. It stays in the table until [`Table::remove`].
    pub fn mark_dead(&mut self, id: ProcessId) -> Option<Change> {
        let prec = self.precs.get_mut(self.by_id.get(&id)?)?;
        let before = Some(*prec);
        prec.state = ProcessState::Exited;
        let after = *prec;
        Some(Change { before, after })
    }

    pub fn remove(&mut self, id: ProcessId) -> Option<Prec> {
        self.precs.remove(&self.by_id.remove(&id)?)
    }

    /// Notes a size that the prec reached between two readings.
    pub fn raise_largest(&mut self, seniority: Seniority, bytes: u64) {
        if let Some(prec) = self.precs.get_mut(&seniority) {
            prec.largest_bytes = prec.largest_bytes.max(bytes);
        }
    }

    pub fn get(&self, id: ProcessId) -> Option<&Prec> {
        self.precs.get(self.by_id.get(&id)?)
    }

    /// The youngest prec with this pid.
    pub fn find_pid(&self, pid: u32) -> Option<Seniority> {
        let id = |start_ticks| ProcessId { pid, start_ticks };
        let youngest = self.by_id.range(id(0)..=id(u64::MAX)).next_back();
        youngest.map(|(_, seniority)| *seniority)
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &Prec> {
        self.precs.values()
    }

    fn admit(&mut self, reading: &Reading) -> Prec {
        let seniority = Seniority(self.admitted);
        self.admitted += 1;
        self.by_id.insert(reading.id, seniority);
        Prec {
            id: reading.id,
            seniority,
            parent_pid: reading.parent_pid,
            task: reading.task,
            name: reading.name,
            state: reading.state,
            own: Usage::default(),
            reaped: Usage::default(),
            gauges: Gauges::default(),
            largest_bytes: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observation::{ExecId, Footprint};

    fn holding(anon_bytes: u64, forked: bool) -> ProcessState {
        ProcessState::Owner(AddressSpace {
            exec_id: ExecId(1),
            forked,
            footprint: Footprint {
                anon_bytes,
                ..Footprint::default()
            },
        })
    }

    /// Of a fork of `parent` that holds 400, after one more reading.
    fn largest_after(name: &str, state: ProcessState) -> u64 {
        let reading = |name: &str, state| Reading {
            id: ProcessId {
                pid: 2,
                start_ticks: 1,
            },
            parent_pid: 1,
            task: 0,
            name: Name::new(name.as_bytes()),
            state,
            own: Usage::default(),
            reaped: Usage::default(),
            gauges: Gauges::default(),
        };
        let mut table = Table::default();
        table.update(&reading("parent", holding(400, true)));
        table.update(&reading(name, state)).after.largest_bytes
    }

    #[test]
    fn a_size_outlasts_a_new_name_and_death() {
        assert_eq!(largest_after("worker", holding(5, true)), 400);
        assert_eq!(largest_after("parent", ProcessState::Exited), 400);
    }

    #[test]
    fn a_size_does_not_outlast_an_exec() {
        assert_eq!(largest_after("true", holding(5, false)), 5);
        assert_eq!(largest_after("true", ProcessState::Exited), 0);
    }
}
