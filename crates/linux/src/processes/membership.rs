//! Whether a process is the step's: by its parent, by its mark, or by its cgroup.

use std::collections::{HashMap, HashSet};

use steptally_accounting::observation::{ProcessId, TaskId};

use super::members::Members;
use super::pid_cursor::Candidates;
use super::tracked::{ReadOutcome, TrackedProcess, UNKNOWN_START};
use crate::mark::{Mark, MarkOwner};
use crate::procfs::process::{Stat, Unread};
use crate::procfs::{Reader, values};
use crate::query;

/// How processes whose parents have died are recognised.
#[derive(Debug, Clone, Copy)]
pub enum Orphans {
    /// We are a subreaper, so orphans become our children.
    Reparented,
    /// Orphans have this mark. Anyone can forge it, so it counts only on the job's own user.
    Marked { mark: Mark, uid: u32 },
    /// Only a cgroup can find orphans.
    Unmarked,
}

pub struct MembershipSearch<'a> {
    pub orphans: Orphans,
    pub own_pid: Option<u32>,
    pub members: &'a Members,
    /// The task of a process whose own task cannot be told.
    pub first_task: TaskId,
    /// Whether this is a step without tasks of its own.
    pub adopts: bool,
    /// The mark that a subreaper has set, to find the children of parents that /proc hides.
    pub subreaper_mark: Option<Mark>,
    /// Whether /proc may hide a member that is still there.
    pub may_hide: bool,
    pub reader: &'a mut Reader,
}

pub struct Newcomers {
    /// The candidates that are the step's, ancestors first.
    pub processes: Vec<TrackedProcess>,
    /// Those that cannot be judged yet.
    pub undecided: HashSet<u32>,
    /// Those of the undecided that are in exec, and have the step's mark.
    pub marked_in_exec: Vec<u32>,
}

impl MembershipSearch<'_> {
    pub fn newcomers(&mut self, candidates: &Candidates) -> Newcomers {
        let in_cgroup: HashSet<u32> = (candidates.in_cgroup.iter().copied())
            .filter(|pid| !self.members.has(*pid))
            .collect();
        let (mut read, mut undecided) = (Vec::new(), HashSet::new());
        let mut first_looks = HashMap::new();
        for &pid in candidates.pids.iter().chain(&in_cgroup) {
            let is_known = Some(pid) == self.own_pid || self.members.has(pid);
            let is_unlikely = || {
                !candidates.is_listing && !in_cgroup.contains(&pid) && self.is_another_steps(pid)
            };
            if is_known || first_looks.contains_key(&pid) || is_unlikely() {
                continue;
            }
            let clock_ns = query::process_cpu_ns(self.reader.root(), pid);
            match Stat::of(pid, self.reader) {
                Ok(stat) => {
                    read.push((pid, stat));
                    first_looks.insert(pid, clock_ns.map(|it| (it, stat)));
                }
                Err(Unread::InExec) => undecided.extend([pid]),
                Err(Unread::Gone) => {}
            }
        }
        let marked_in_exec = (undecided.iter().copied())
            .filter(|pid| self.marked_task(*pid).is_some())
            .collect();
        let found = self.judge(&read, &in_cgroup, &mut undecided);
        let tracked = |(id, task): (ProcessId, TaskId)| {
            TrackedProcess::new(id, task).with_first_look(first_looks[&id.pid])
        };
        Newcomers {
            processes: found.into_iter().map(tracked).collect(),
            undecided,
            marked_in_exec,
        }
    }

    /// Adds to `undecided` the descendants of one that is in it or has gone since they were read.
    fn judge(
        &mut self,
        read: &[(u32, Stat)],
        in_cgroup: &HashSet<u32>,
        undecided: &mut HashSet<u32>,
    ) -> Vec<(ProcessId, TaskId)> {
        let mut unjudged: HashMap<u32, Stat> = read.iter().copied().collect();
        let mut tasks: HashMap<u32, Option<TaskId>> = HashMap::new();
        let mut found = Vec::new();
        for &(mut pid, _) in read {
            let mut lineage = Vec::new();
            while let Some(stat) = unjudged.remove(&pid) {
                lineage.push((pid, stat));
                pid = stat.parent_pid;
            }
            for (pid, stat) in lineage.into_iter().rev() {
                let parent = stat.parent_pid;
                let is_our_child = Some(parent) == self.own_pid;
                // A task that is in the cgroup before its task init must wait for its rank.
                let is_adopted = in_cgroup.contains(&pid) && (!is_our_child || self.adopts);
                let by_parent = *tasks
                    .entry(parent)
                    .or_insert_with(|| self.task_of_member(parent));
                let task = (by_parent.or_else(|| self.task_of_orphan(pid, is_our_child)))
                    .or(is_adopted.then_some(self.first_task));
                tasks.insert(pid, task);
                found.extend(task.map(|task| (stat.id(pid), task)));
                if task.is_none() && (undecided.contains(&parent) || self.has_gone(parent)) {
                    undecided.insert(pid);
                }
            }
        }
        found
    }

    /// Spares 127 of a node's 128 steps from reading a new process's files.
    fn is_another_steps(&self, pid: u32) -> bool {
        let Orphans::Marked { mark, .. } = self.orphans else {
            return false;
        };
        let root = self.reader.root();
        mark.by_prlimit(root, pid) == Some(MarkOwner::AnotherStep)
            && !query::process_group(root, pid).is_some_and(|it| self.members.has(it))
    }

    /// The member may have died since the last sample, and a stranger may have its pid.
    fn task_of_member(&mut self, pid: u32) -> Option<TaskId> {
        let member = self.members.with_pid(pid)?;
        let is_there = match Stat::of(pid, self.reader) {
            Ok(stat) if member.id.start_ticks != UNKNOWN_START => stat.id(pid) == member.id,
            Err(Unread::InExec) => true,
            Ok(_) | Err(Unread::Gone) => {
                self.may_hide
                    && matches!(member.hidden_or_gone(self.reader), ReadOutcome::Hidden(_))
            }
        };
        is_there.then_some(member.task)
    }

    fn task_of_orphan(&mut self, pid: u32, is_our_child: bool) -> Option<TaskId> {
        match self.orphans {
            Orphans::Reparented if is_our_child => Some(self.first_task),
            Orphans::Reparented => {
                match self.subreaper_mark?.by_prlimit(self.reader.root(), pid)? {
                    MarkOwner::Ours(task) => Some(task),
                    MarkOwner::AnotherStep | MarkOwner::Unmarked => None,
                }
            }
            Orphans::Marked { uid, .. } => {
                let task = self.marked_task(pid)?;
                let status = self.reader.read_process(pid, "status").ok()?;
                (values(status, ["Uid"]) == [Some(uid.into())]).then_some(task)
            }
            Orphans::Unmarked => None,
        }
    }

    fn marked_task(&mut self, pid: u32) -> Option<TaskId> {
        let Orphans::Marked { mark, .. } = self.orphans else {
            return None;
        };
        let owner = mark.by_prlimit(self.reader.root(), pid);
        match owner.unwrap_or_else(|| mark.by_limits_file(pid, self.reader)) {
            MarkOwner::Ours(task) => Some(task),
            MarkOwner::AnotherStep | MarkOwner::Unmarked => None,
        }
    }

    /// A parent outside our pid namespace shows as 0.
    fn has_gone(&self, parent: u32) -> bool {
        parent != 0 && query::process_cpu_ns(self.reader.root(), parent).is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Above any `pid_max`.
    const GONE: u32 = 1 << 23;
    const CHILD: u32 = GONE + 1;
    const STRANGER: u32 = 1;

    fn undecided_with(parent_pid: u32, in_exec: &[u32]) -> HashSet<u32> {
        let mut reader = Reader::default();
        let stat = Stat::of(std::process::id(), &mut reader).unwrap();
        let mut search = MembershipSearch {
            orphans: Orphans::Reparented,
            own_pid: Some(std::process::id()),
            members: &Members::default(),
            first_task: 0,
            adopts: false,
            subreaper_mark: None,
            may_hide: false,
            reader: &mut reader,
        };
        let read = [(CHILD, Stat { parent_pid, ..stat })];
        let mut undecided = in_exec.iter().copied().collect();
        assert_eq!(search.judge(&read, &HashSet::new(), &mut undecided), []);
        undecided
    }

    #[test]
    fn the_child_of_a_newcomer_in_exec_gets_another_look() {
        assert!(undecided_with(STRANGER, &[STRANGER]).contains(&CHILD));
    }

    #[test]
    fn so_does_one_whose_parent_has_just_gone() {
        assert!(undecided_with(GONE, &[]).contains(&CHILD));
    }

    #[test]
    fn a_strangers_child_does_not() {
        for parent_pid in [0, STRANGER] {
            assert_eq!(undecided_with(parent_pid, &[]), HashSet::new());
        }
    }
}
