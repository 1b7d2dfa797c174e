//! Follows one process while /proc [hides](super::hidden) it.

use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use steptally_accounting::observation::{ProcessId, ProcessState, Reading};
use steptally_accounting::usage::Usage;
use steptally_core::name::Name;

use super::tracked::{ReadContext, ReadOutcome, TrackedProcess};
use crate::procfs::Reader;
use crate::procfs::process::Stat;
use crate::{query, sys};

impl TrackedProcess {
    /// Whether the pid is still this process's, for one whose start time cannot be read.
    pub fn has_its_pid(&self, reader: &Reader) -> bool {
        match reader.pidfds.get(&self.id) {
            Some(pidfd) => !sys::is_reaped(pidfd.as_fd()),
            None => !self.may_be_reused,
        }
    }

    /// For a process whose files cannot be opened.
    pub fn hidden_or_gone(&self, reader: &Reader) -> ReadOutcome {
        query::process_cpu_ns(reader.root(), self.id.pid)
            .filter(|it| *it >= self.clock_ns && self.has_its_pid(reader))
            .map_or(ReadOutcome::Gone, ReadOutcome::Hidden)
    }

    /// Makes and remembers the reading of a hidden process: its CPU time, and no memory.
    pub fn make_hidden_reading(&mut self, clock_ns: u64, context: &mut ReadContext<'_>) -> Reading {
        if !std::mem::replace(&mut self.is_hidden, true)
            && *context.spare_descriptors > 0
            && let Some(pidfd) = query::open_pidfd(context.reader.root(), self.id.pid)
        {
            *context.spare_descriptors -= 1;
            context.reader.pidfds.insert(self.id, pidfd);
        }
        self.note_clock(clock_ns, context.now_ns);
        // It may be in exit, which perf does not count.
        self.activity.clock_gain_ns = 0;
        (self.space_owner, self.is_unmapping) = (None, false);
        let has_exited = context.reader.pidfds.get(&self.id).is_some_and(|pidfd| {
            let polled = &mut [PollFd::new(pidfd, PollFlags::IN)];
            poll(polled, Some(&Timespec::default())) == Ok(1)
        });
        self.full_read.0 = context.now_ns;
        if query::is_own_child(context.reader.root(), self.id.pid) {
            self.parent_pid = query::own_pid(context.reader.root());
        }
        let before = self.reading;
        *self.reading.insert(Reading {
            id: self.id,
            parent_pid: self.parent_pid.unwrap_or(0),
            task: self.task,
            name: Name::new(b"(hidden)"),
            state: if has_exited {
                ProcessState::Exited
            } else {
                ProcessState::Guest { rss_bytes: 0 }
            },
            own: Usage {
                cpu_ns: clock_ns.saturating_sub(self.hidden_cpu_ns),
                ..before.map(|it| it.own).unwrap_or_default()
            },
            reaped: before.map(|it| it.reaped).unwrap_or_default(),
            gauges: before.map(|it| it.gauges).unwrap_or_default(),
        })
    }

    /// Notes that /proc shows the process. If its start time is news, it takes its true id, and
    /// the old one is returned. The new id has then reaped the old, so its time counts once.
    pub fn reveal(&mut self, stat: &Stat, context: &mut ReadContext<'_>) -> Option<ProcessId> {
        if std::mem::take(&mut self.is_hidden) && context.reader.pidfds.remove(&self.id).is_some() {
            *context.spare_descriptors += 1;
        }
        let id = stat.id(self.id.pid);
        (id != self.id).then(|| {
            self.hidden_cpu_ns = self.reading.take().map_or(0, |it| it.own.cpu_ns);
            std::mem::replace(&mut self.id, id)
        })
    }
}
