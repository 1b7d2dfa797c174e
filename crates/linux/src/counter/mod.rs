//! The kernel's count of each task's CPU time and faults, and the alarm that faults raise.
//!
//! One inherited perf event a task does both, and covers descendants that no sample sees.
//! It needs no ring buffer, so it costs the same on 2 cores and on 128.

mod deficit;
mod events;
mod ration;
mod task;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use steptally_accounting::observation::{Counted, Sample, TaskId};

use self::events::EventSet;
use self::task::{ReviewContext, TaskCounter};
use crate::cgroup::CpuFile;
use crate::processes::TaskActivity;
use crate::procfs::Reader;
use crate::root::Root;
use crate::sys;

#[derive(Debug, Default)]
pub struct Counters {
    perf: BTreeMap<TaskId, TaskCounter>,
    cgroups: BTreeMap<TaskId, CpuFile>,
    alarm: Option<OwnedFd>,
    is_armed: bool,
    uncounted_tasks: u64,
}

/// What became of the count after some process lost its perf event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PerfLoss {
    /// Every process has an event again.
    pub is_replaced: bool,
    /// A cgroup has counted the CPU time of each task concerned.
    pub has_cgroup_cpu: bool,
}

impl Counters {
    /// Returns whether the task is counted. Call this on the thread that waits for the alarm,
    /// while the task is still held.
    pub fn attach(&mut self, root: &Root, task: TaskId, pid: u32) -> bool {
        let has_room = self.spare_descriptors() > 0;
        let Some(counter) = has_room
            .then(|| TaskCounter::open(root, task, pid))
            .flatten()
        else {
            self.leave_out();
            return false;
        };
        if self.perf.is_empty() {
            self.alarm = sys::alarm_fd().ok();
        }
        self.arm(false);
        self.perf.insert(task, counter);
        true
    }

    /// Notes a task that gets no perf event.
    pub fn leave_out(&mut self) {
        self.uncounted_tasks += 1;
    }

    /// For a task without a perf event, or one that has lost it. A cgroup counts no faults.
    pub fn attach_cgroup(&mut self, task: TaskId, file: CpuFile) {
        self.cgroups.insert(task, file);
    }

    /// Whether every process has a perf event, as far as is known.
    pub fn has_perf(&self) -> bool {
        self.had_perf() && !self.perf.values().any(|it| it.is_lost)
    }

    /// Whether every task began with a perf event.
    pub fn had_perf(&self) -> bool {
        !self.perf.is_empty() && self.uncounted_tasks == 0
    }

    pub fn has_cgroup_cpu(&self) -> bool {
        !self.cgroups.is_empty()
    }

    pub fn loss(&self) -> Option<PerfLoss> {
        let concerned = || self.perf.values().filter(|it| it.was_lost);
        concerned().next().map(|_| PerfLoss {
            is_replaced: concerned().all(|it| !it.is_lost),
            has_cgroup_cpu: concerned().all(|it| self.cgroups.contains_key(&it.task)),
        })
    }

    pub fn alarm(&self) -> Option<BorrowedFd<'_>> {
        self.alarm
            .as_ref()
            .filter(|_| self.has_perf() && self.event_sets().all(|it| it.has_alarm))
            .map(AsFd::as_fd)
    }

    /// While the alarm is off, an overflow costs the job no interrupt.
    pub fn arm(&mut self, on: bool) {
        if self.alarm.is_some() && std::mem::replace(&mut self.is_armed, on) != on {
            self.event_sets().for_each(|it| it.arm(on));
        }
    }

    pub fn clear_alarm(&self) {
        if let Some(alarm) = &self.alarm {
            let _ = rustix::io::read(alarm, &mut [0; 128]);
        }
    }

    /// A task that has both counts is listed twice, first with perf's.
    pub fn read(&self, reader: &mut Reader) -> Vec<(TaskId, Counted)> {
        let by_perf = (self.perf.values()).filter_map(|it| Some((it.task, it.read()?)));
        let by_cgroup = self.cgroups.iter().filter_map(|(task, file)| {
            let cpu_ns = file.cpu_ns(reader)?;
            Some((*task, Counted { cpu_ns, faults: 0 }))
        });
        by_perf.chain(by_cgroup).collect()
    }

    /// Holds a sample's counts against what its processes did, and replaces events that have been
    /// lost. Returns the tasks that have lost one for the first time. Call this on the thread that
    /// waits for the alarm.
    pub fn review(
        &mut self,
        root: &Root,
        sample: &mut Sample,
        activities: &BTreeMap<TaskId, TaskActivity>,
    ) -> Vec<TaskId> {
        let mut context = ReviewContext {
            root,
            now_ns: sample.began_ns,
            spare_descriptors: self.spare_descriptors(),
            is_armed: self.is_armed,
        };
        let (idle, mut newly_lost) = (TaskActivity::default(), Vec::new());
        for counter in self.perf.values_mut() {
            let task = counter.task;
            let Some((_, counted)) = sample.counted.iter_mut().find(|it| it.0 == task) else {
                continue;
            };
            let (was_lost, held) = (counter.was_lost, descriptors(counter.event_sets()));
            *counted = counter.review(*counted, activities.get(&task).unwrap_or(&idle), &context);
            context.spare_descriptors = (context.spare_descriptors + held)
                .saturating_sub(descriptors(counter.event_sets()));
            newly_lost.extend((counter.was_lost && !was_lost).then_some(task));
        }
        newly_lost
    }

    fn event_sets(&self) -> impl Iterator<Item = &EventSet> {
        self.perf.values().flat_map(TaskCounter::event_sets)
    }

    fn spare_descriptors(&self) -> usize {
        sys::descriptor_allowance().saturating_sub(descriptors(self.event_sets()))
    }
}

fn descriptors<'a>(sets: impl Iterator<Item = &'a EventSet>) -> usize {
    sets.map(EventSet::descriptors).sum()
}
