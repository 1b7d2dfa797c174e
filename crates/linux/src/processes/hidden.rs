//! Finds the step's processes where /proc is mounted with `hidepid`.
//!
//! Such a /proc hides a user's own processes too, if they are setuid or otherwise not dumpable.
//! A hidden process still has a CPU clock, and its parent still lists it as a child.

use std::collections::{BTreeMap, HashSet};

use steptally_accounting::observation::{ProcessId, Sample, TaskId};

use super::members::Members;
use super::tracked::{TrackedProcess, UNKNOWN_START};
use crate::mark::{Mark, MarkOwner};
use crate::procfs::process::exists;
use crate::procfs::{Reader, mounts, number, numbered_entries, words};
use crate::query;
use crate::root::Root;

/// Whether the /proc that we see is mounted to hide processes.
pub fn proc_hides_processes(root: &Root) -> bool {
    let mounts = mounts::mounts(root);
    let top = mounts.iter().rev().find(|it| it.point == root.proc(""));
    let mut options = top.into_iter().flat_map(|it| it.options.split(','));
    options.any(|it| (it.strip_prefix("hidepid=")).is_some_and(|it| !matches!(it, "0" | "off")))
}

pub struct HiddenSearch<'a> {
    pub mark: Option<Mark>,
    pub own_pid: Option<u32>,
    pub members: &'a Members,
    pub first_task: TaskId,
    /// Pids that an earlier search could not claim. No visible parent lists them.
    pub passed_over: &'a HashSet<u32>,
    pub reader: &'a mut Reader,
}

impl HiddenSearch<'_> {
    /// Those of the hidden `pids` that are the step's, by their parent or by their mark.
    pub fn newcomers(&mut self, pids: &[u32]) -> Vec<TrackedProcess> {
        let root = self.reader.root().clone();
        let (mut found, mut unclaimed) = (Vec::new(), BTreeMap::new());
        for &pid in pids {
            if query::is_own_child(&root, pid) {
                found.push((pid, self.first_task, self.own_pid));
            } else if let Some(MarkOwner::Ours(task)) =
                self.mark.and_then(|it| it.by_prlimit(&root, pid))
            {
                unclaimed.insert(pid, Some(task));
            } else if !self.passed_over.contains(&pid) && self.is_in_a_session_of_ours(pid) {
                unclaimed.insert(pid, None);
            }
        }
        for parent in self.members.iter() {
            if unclaimed.is_empty() {
                break;
            }
            let children = children_of(parent.id, self.reader).into_iter();
            let claimed = children.filter(|it| unclaimed.remove(it).is_some());
            found.extend(claimed.map(|pid| (pid, parent.task, Some(parent.id.pid))));
        }
        found.extend((unclaimed.into_iter()).filter_map(|(pid, task)| Some((pid, task?, None))));
        let track = |(pid, task, parent_pid)| {
            let id = ProcessId {
                pid,
                start_ticks: UNKNOWN_START,
            };
            let mut process = TrackedProcess::new(id, task);
            process.parent_pid = parent_pid;
            process
        };
        found.into_iter().map(track).collect()
    }

    /// A starter's child refuses to show its mark until it has given up root.
    pub fn deserves_another_look(&self, pid: u32) -> bool {
        !self.passed_over.contains(&pid) || self.is_in_a_session_of_ours(pid)
    }

    /// Other users' processes are all hidden, and must not each cost a look at every member.
    fn is_in_a_session_of_ours(&self, pid: u32) -> bool {
        let session = |pid| query::session(self.reader.root(), pid);
        session(pid)
            .is_some_and(|it| self.members.has(it) || self.own_pid.and_then(session) == Some(it))
    }
}

/// Empty where the kernel has no `children` files, and if another process has the parent's pid.
fn children_of(parent: ProcessId, reader: &mut Reader) -> Vec<u32> {
    let mut children = Vec::new();
    for thread in numbered_entries(reader.root().process(parent.pid, "task")) {
        let path = reader
            .root()
            .process(parent.pid, format_args!("task/{thread}/children"));
        if let Ok(file) = reader.open(path) {
            let listed = words(reader.reread_lines(&file).unwrap_or_default());
            children.extend(listed.filter_map(number).map(|it| it as u32));
        }
    }
    if !children.is_empty() && !exists(parent, reader) {
        children.clear();
    }
    children
}

/// A hidden parent's `cutime` cannot be read, so it is taken to have waited for the children that
/// have gone. Otherwise their time would count again when it is waited for itself.
pub fn credit_hidden_parents(root: &Root, tracked: &mut Members, sample: &mut Sample) {
    let gone: HashSet<ProcessId> = sample.gone.iter().copied().collect();
    for child in 0..tracked.len() {
        if let Some(last) = tracked[child].reading.filter(|it| gone.contains(&it.id))
            && let Some(heir) = surviving_ancestor(root, tracked, child, &gone)
            && tracked[heir].is_hidden
            && let Some(reading) = &mut tracked[heir].reading
        {
            reading.reaped += last.own + last.reaped;
            sample.readings.retain(|it| it.id != reading.id);
            sample.readings.push(*reading);
        }
    }
}

/// The nearest ancestor that has not gone. Where a hidden process breaks the line, it is taken to
/// be the eldest hidden one.
fn surviving_ancestor(
    root: &Root,
    tracked: &Members,
    mut index: usize,
    gone: &HashSet<ProcessId>,
) -> Option<usize> {
    let is_hidden =
        |pid| Some(pid) != query::own_pid(root) && query::process_cpu_ns(root, pid).is_some();
    // Pids that were reused could make the parents form a ring.
    for _ in tracked.iter() {
        let parent_pid = tracked[index].parent_pid;
        index = match parent_pid.and_then(|it| tracked.position(it)) {
            Some(parent) => parent,
            None if parent_pid.is_none_or(is_hidden) => {
                (tracked.iter()).position(|it| it.is_hidden && !gone.contains(&it.id))?
            }
            None => return None,
        };
        if !gone.contains(&tracked[index].id) {
            return Some(index);
        }
    }
    None
}
