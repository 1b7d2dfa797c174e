//! What each task's processes did between two samples, to hold against the task's perf counter.

use std::collections::BTreeMap;

use steptally_accounting::observation::{ProcessState, TaskId};

use super::tracked::TrackedProcess;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TaskActivity {
    /// What the clocks of live processes gained. perf does not count the time that an exit takes.
    pub clock_gain_ns: u64,
    /// The most threads that can have been running at once.
    pub running_threads: u64,
    /// A process has started a program that is setuid, or gains rights in another way.
    pub has_new_secure_program: bool,
    /// The live processes, and how many threads they have.
    pub pids: Vec<u32>,
    pub threads: u64,
    /// Some are left out of `pids`: they are hidden, or in exec, where opening an event can block.
    pub has_unlisted: bool,
}

pub fn take<'a>(
    processes: impl Iterator<Item = &'a mut TrackedProcess>,
    cpus: u64,
) -> BTreeMap<TaskId, TaskActivity> {
    let mut tasks = BTreeMap::<TaskId, TaskActivity>::new();
    for process in processes {
        let own = std::mem::take(&mut process.activity);
        if (process.reading).is_some_and(|it| it.state == ProcessState::Exited) {
            continue;
        }
        let task = tasks.entry(process.task).or_default();
        task.clock_gain_ns += own.clock_gain_ns;
        if own.clock_gain_ns > 0 {
            task.running_threads = cpus.min(task.running_threads + process.threads);
        }
        task.has_new_secure_program |= own.has_new_secure_program;
        if process.is_hidden || process.is_unmapping {
            task.has_unlisted = true;
        } else {
            task.pids.push(process.id.pid);
            task.threads += process.threads;
        }
    }
    tasks
}
