//! The kernel's count of each task's CPU time and faults, and the alarm that faults raise.
//!
//! One inherited perf event a task does both, and covers descendants that no sample sees.
//! It needs no ring buffer, so it costs the same on 2 cores and on 128.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{OFlags, fcntl_setfl};
use steptally_accounting::observation::{Counted, TaskId};

use crate::cgroup::CpuFile;
use crate::procfs::Reader;
use crate::root::Root;
use crate::{query, sys};

/// Faults by one thread that raise the alarm: 256 KiB of small pages, or 128 MiB of huge ones.
const ALARM_PERIOD: u64 = 64;

#[derive(Debug, Default)]
pub struct Counters {
    perf: Vec<(TaskId, File)>,
    cgroups: Vec<(TaskId, CpuFile)>,
    alarm: Option<OwnedFd>,
    is_armed: bool,
    uncounted_tasks: u64,
}

impl Counters {
    /// Returns whether the task is counted. Call this on the thread that waits for the alarm,
    /// while the task is still held.
    pub fn attach(&mut self, root: &Root, task: TaskId, pid: u32) -> bool {
        let has_room = self.perf.len() < sys::descriptor_allowance();
        let Some(counter) = has_room
            .then(|| query::open_fault_counter(root, pid, ALARM_PERIOD))
            .flatten()
        else {
            self.uncounted_tasks += 1;
            return false;
        };
        if self.perf.is_empty() {
            self.alarm = sys::alarm_fd().ok();
        }
        if sys::route_alarm_here(counter.as_fd()).is_err() {
            self.alarm = None;
        }
        self.arm(false);
        self.perf.push((task, counter.into()));
        true
    }

    /// For a task without a perf event. A cgroup counts CPU time, but no faults.
    pub fn attach_cgroup(&mut self, task: TaskId, file: CpuFile) {
        self.cgroups.push((task, file));
    }

    pub fn has_perf(&self) -> bool {
        !self.perf.is_empty() && self.uncounted_tasks == 0
    }

    pub fn has_cgroup_cpu(&self) -> bool {
        !self.cgroups.is_empty()
    }

    pub fn alarm(&self) -> Option<BorrowedFd<'_>> {
        self.alarm
            .as_ref()
            .filter(|_| self.has_perf())
            .map(AsFd::as_fd)
    }

    /// While the alarm is off, an overflow costs the job no interrupt.
    pub fn arm(&mut self, on: bool) {
        if self.alarm.is_some() && std::mem::replace(&mut self.is_armed, on) != on {
            for (_, counter) in &self.perf {
                let _ = fcntl_setfl(counter, if on { OFlags::ASYNC } else { OFlags::empty() });
            }
        }
    }

    pub fn clear_alarm(&self) {
        if let Some(alarm) = &self.alarm {
            let _ = rustix::io::read(alarm, &mut [0; 128]);
        }
    }

    pub fn read(&self, reader: &mut Reader) -> Vec<(TaskId, Counted)> {
        let mut counts = Vec::with_capacity(self.perf.len());
        for (task, counter) in &self.perf {
            let mut words = [[0; 8]; 2];
            if (&*counter).read_exact(words.as_flattened_mut()).is_ok() {
                let [faults, cpu_ns] = words.map(u64::from_ne_bytes);
                counts.push((*task, Counted { cpu_ns, faults }));
            }
        }
        for (task, file) in &self.cgroups {
            counts.extend(
                file.cpu_ns(reader)
                    .map(|cpu_ns| (*task, Counted { cpu_ns, faults: 0 })),
            );
        }
        counts
    }
}
