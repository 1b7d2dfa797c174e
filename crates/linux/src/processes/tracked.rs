//! Reads one process, as little as it can.
//!
//! The CPU clock costs a microsecond. A process whose clock has stood still needs nothing more.

use std::fmt;
use std::fs::File;
use std::io;

use steptally_accounting::observation::{
    AddressSpace, CLOCK_LAG_NS, ExecId, Footprint, ProcessId, ProcessState, Reading, TaskId,
};
use steptally_accounting::usage::Usage;
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};

use crate::procfs::process::{self, Stat, ticks_to_ns};
use crate::procfs::{Reader, numbered_entries};
use crate::{gauges, query};

/// Others can change an idle process's memory: reclaim, khugepaged, a debugger.
const IDLE_REFRESH_NS: u64 = 300 * SECOND_NS;
/// I/O is read when a process has used this much CPU time since, or this much time has passed.
/// A new program's is read at once, and a fork's is not.
const IO_CPU_NS: u64 = 5 * MILLISECOND_NS;
const IO_GAP_NS: u64 = 30 * SECOND_NS;

/// In this much CPU time a process can wake and sleep again, but not start a program.
const BARELY_NS: u64 = MILLISECOND_NS / 10;
/// A fork that has used less than this has done little but start.
const NEW_FORK_NS: u64 = MILLISECOND_NS;

/// The start time of a process that has been hidden ever since it was found.
pub const UNKNOWN_START: u64 = 0;

/// What one process has done since it was last asked.
#[derive(Debug, Default)]
pub struct ProcessActivity {
    pub clock_gain_ns: u64,
    pub has_new_secure_program: bool,
}

/// What reading a process needs to know about the sample.
pub struct ReadContext<'a> {
    pub reader: &'a mut Reader,
    pub now_ns: u64,
    /// Whether to read everything, whatever the CPU clock says.
    pub is_thorough: bool,
    /// A cgroup has the totals of a crowd, so a process that has hardly moved needs less reading.
    pub spares_small_changes: bool,
    /// Whether /proc may hide a process that exists.
    pub may_hide: bool,
    /// How many more descriptors may be kept open.
    pub spare_descriptors: &'a mut usize,
}

impl ReadContext<'_> {
    /// Reading a file that is kept open costs half as much as opening it again.
    pub(super) fn read(
        &mut self,
        kept: &mut Option<File>,
        may_keep: bool,
        pid: u32,
        name: &str,
    ) -> io::Result<&[u8]> {
        // A file that is kept open would go on answering for a process whose others are hidden.
        let may_keep = may_keep && !self.may_hide;
        match kept {
            Some(file) => self.reader.reread_process(file),
            None if may_keep && *self.spare_descriptors > 0 => {
                let file = kept.insert(self.reader.open(self.reader.root().process(pid, name))?);
                *self.spare_descriptors -= 1;
                self.reader.reread_process(file)
            }
            None => self.reader.read_process(pid, name),
        }
    }
}

pub enum ReadOutcome {
    Unchanged,
    Gone,
    InExec,
    /// It has this CPU clock, and /proc shows nothing of it.
    Hidden(u64),
    Read(Stat),
}

#[derive(Debug)]
pub struct TrackedProcess {
    pub id: ProcessId,
    pub task: TaskId,
    /// The last reading of the process.
    pub reading: Option<Reading>,
    /// A thread that has not exited. Its files show the process's memory.
    pub live_thread: u32,
    /// The process whose address space this one runs in, as after `vfork`.
    pub space_owner: Option<ProcessId>,
    /// When the process was last seen to have run.
    pub ran_ns: u64,
    /// The process is in exit or exec, and may still map its old pages.
    pub is_unmapping: bool,
    /// /proc showed nothing of the process at the last look.
    pub is_hidden: bool,
    /// Its pid may have been handed out anew since its start time was last read.
    pub(super) may_be_reused: bool,
    /// `None` for a hidden process whose parent is not known.
    pub(super) parent_pid: Option<u32>,
    pub threads: u64,
    pub(super) activity: ProcessActivity,
    /// CPU time that the table has under the id that the process had while it was hidden.
    pub(super) hidden_cpu_ns: u64,
    /// The CPU clock and then `stat`, as the search for newcomers read them.
    first_look: Option<Box<(u64, Stat)>>,
    pub(super) statm_file: Option<File>,
    stat_file: Option<File>,
    status_file: Option<File>,
    /// The CPU clock at the last reading, and at the last presence check.
    pub(super) clock_ns: u64,
    pub(super) checked_clock_ns: u64,
    /// When `status` was last read, and what `stat` said then.
    pub(super) full_read: (u64, [u64; 3]),
    /// The I/O of the process itself, and that of its reaped children.
    io: (Usage, Usage),
    /// The process's CPU clock and our own clock when `io` was read.
    io_read: (u64, u64),
}

impl TrackedProcess {
    pub fn new(id: ProcessId, task: TaskId) -> Self {
        Self {
            id,
            task,
            reading: None,
            live_thread: id.pid,
            space_owner: None,
            ran_ns: 0,
            is_unmapping: false,
            is_hidden: false,
            may_be_reused: false,
            parent_pid: None,
            threads: 1,
            activity: ProcessActivity::default(),
            hidden_cpu_ns: 0,
            first_look: None,
            statm_file: None,
            stat_file: None,
            status_file: None,
            io_read: (0, 0),
            clock_ns: 0,
            checked_clock_ns: 0,
            full_read: Default::default(),
            io: Default::default(),
        }
    }

    /// The clock of a thread that is on a CPU lags, and cannot vouch for `stat`.
    pub(super) fn with_first_look(self, look: Option<(u64, Stat)>) -> Self {
        let is_asleep = |(_, stat): &(u64, Stat)| !stat.is_runnable && stat.threads == 1;
        Self {
            first_look: look.filter(is_asleep).map(Box::new),
            ..self
        }
    }

    pub fn space(&self) -> Option<&AddressSpace> {
        match &self.reading.as_ref()?.state {
            ProcessState::Owner(space) => Some(space),
            _ => None,
        }
    }

    /// Its CPU time, as last seen.
    pub fn cpu_ns(&self) -> u64 {
        self.clock_ns.max(self.checked_clock_ns)
    }

    /// Returns how many files were open.
    pub fn close_files(&mut self) -> usize {
        let files = [
            &mut self.statm_file,
            &mut self.stat_file,
            &mut self.status_file,
        ];
        files.into_iter().filter_map(Option::take).count()
    }

    /// Fails only if we are short of something, such as descriptors.
    pub fn check(&mut self, context: &mut ReadContext<'_>) -> io::Result<ReadOutcome> {
        let Some(clock_ns) = query::process_cpu_ns(context.reader.root(), self.id.pid) else {
            return Ok(ReadOutcome::Gone);
        };
        if self.id.start_ticks == UNKNOWN_START && !self.has_its_pid(context.reader) {
            return Ok(ReadOutcome::Gone);
        }
        // A new fork often wakes once more before it settles.
        let is_new_fork = self.space().is_some_and(|it| it.forked) && self.clock_ns < NEW_FORK_NS;
        let has_barely_run = context.spares_small_changes
            && is_new_fork
            && (self.clock_ns..self.clock_ns + BARELY_NS).contains(&clock_ns);
        if has_barely_run {
            self.checked_clock_ns = clock_ns;
        }
        let has_run = clock_ns != self.clock_ns && !has_barely_run;
        let may_be_running = context.now_ns < self.ran_ns + CLOCK_LAG_NS;
        // Spread by pid, so that processes born together are not all refreshed together.
        let refresh_ns = IDLE_REFRESH_NS + u64::from(self.id.pid % 256) * SECOND_NS;
        let is_stale = self.reading.is_none() || context.now_ns > self.full_read.0 + refresh_ns;
        let is_in_doubt = self.is_unmapping || self.is_hidden && self.may_be_reused;
        if !(has_run || may_be_running || is_stale || is_in_doubt || context.is_thorough) {
            return Ok(ReadOutcome::Unchanged);
        }
        let first_look = self
            .first_look
            .take()
            .filter(|it| it.0 == clock_ns && !context.may_hide);
        let read =
            first_look.map_or_else(|| self.read_stat(context), |it| Ok(ReadOutcome::Read(it.1)));
        let outcome = match read {
            Err(error) => match error.raw_os_error() {
                Some(libc::ENOENT | libc::EPERM | libc::EACCES) if context.may_hide => {
                    self.hidden_or_gone(context.reader)
                }
                Some(libc::ENOENT | libc::ESRCH) => ReadOutcome::Gone,
                _ => return Err(error),
            },
            Ok(outcome) => outcome,
        };
        if let ReadOutcome::Read(stat) = outcome {
            (self.may_be_reused, self.threads) = (false, stat.threads);
            self.parent_pid = Some(stat.parent_pid);
            self.note_clock(clock_ns, context.now_ns);
        }
        Ok(outcome)
    }

    pub(super) fn note_clock(&mut self, clock_ns: u64, now_ns: u64) {
        if clock_ns != self.clock_ns {
            self.activity.clock_gain_ns += clock_ns.saturating_sub(self.clock_ns);
            (self.clock_ns, self.ran_ns) = (clock_ns, now_ns);
        }
    }

    /// Notes that the old program's memory is gone. Returns the new reading, if that is news.
    pub fn enter_exec(&mut self) -> Option<Reading> {
        self.is_unmapping = true;
        let state = ProcessState::Guest { rss_bytes: 0 };
        let reading = self.reading.as_mut().filter(|it| it.state != state)?;
        (reading.state, self.space_owner) = (state, None);
        Some(*reading)
    }

    /// `stat` with the memory fields of a thread that has not exited. `None` if there is none.
    pub fn with_live_thread(&mut self, stat: Stat, reader: &mut Reader) -> Option<Stat> {
        let pid = self.id.pid;
        if stat.virtual_bytes > 0 {
            self.live_thread = pid;
            return Some(stat);
        }
        let threads =
            (stat.threads > 1).then(|| numbered_entries(reader.root().process(pid, "task")))?;
        threads.into_iter().find_map(|tid| {
            let thread = Stat::parse(
                reader
                    .read_process(pid, format_args!("task/{tid}/stat"))
                    .ok()?,
            )?;
            self.live_thread = tid;
            (thread.virtual_bytes > 0).then_some(Stat {
                virtual_bytes: thread.virtual_bytes,
                rss_pages: thread.rss_pages,
                start_stack: thread.start_stack,
                ..stat
            })
        })
    }

    /// The process's memory counters. `status` is read again only if `stat` shows a change.
    pub fn footprint(
        &mut self,
        stat: &Stat,
        exec_id: ExecId,
        context: &mut ReadContext<'_>,
    ) -> Option<Footprint> {
        let (read_ns, then) = self.full_read;
        let counters = [stat.faults, stat.rss_pages, stat.virtual_bytes];
        let is_as_it_was =
            !context.is_thorough && context.now_ns < read_ns + IDLE_REFRESH_NS && counters == then;
        if let Some(space) = self
            .space()
            .filter(|it| is_as_it_was && it.exec_id == exec_id)
        {
            return Some(space.footprint);
        }
        let may_keep = self.stat_file.is_some() && self.live_thread == self.id.pid;
        if self.live_thread != self.id.pid && self.status_file.take().is_some() {
            *context.spare_descriptors += 1;
        }
        let status = context.read(&mut self.status_file, may_keep, self.live_thread, "status");
        let footprint = process::footprint(status.ok()?)?;
        Some(self.take_footprint(footprint, stat, context.now_ns))
    }

    /// Notes that the counters are those of the process when `stat` was read.
    pub fn take_footprint(&mut self, footprint: Footprint, stat: &Stat, now_ns: u64) -> Footprint {
        self.full_read = (now_ns, [stat.faults, stat.rss_pages, stat.virtual_bytes]);
        footprint
    }

    pub fn read_footprint(&self, reader: &mut Reader) -> Option<Footprint> {
        process::footprint(reader.read_process(self.live_thread, "status").ok()?)
    }

    /// Makes and remembers the process's reading.
    pub fn make_reading(
        &mut self,
        stat: &Stat,
        state: ProcessState,
        context: &mut ReadContext<'_>,
    ) -> Reading {
        let has_reaped = self.reading.map_or(0, |it| it.reaped.faults) != stat.children_faults;
        if self.reading.is_none() && stat.forked_without_exec {
            self.io_read.1 = context.now_ns;
        }
        let (io_clock_ns, io_read_ns) = self.io_read;
        let is_due =
            self.clock_ns > io_clock_ns + IO_CPU_NS || context.now_ns > io_read_ns + IO_GAP_NS;
        if has_reaped || is_due || state == ProcessState::Exited || context.is_thorough {
            self.io_read = (self.clock_ns, context.now_ns);
            self.read_io(stat, context.reader);
        }
        let cpu_ns = self.clock_ns.saturating_sub(self.hidden_cpu_ns);
        let while_hidden = Usage {
            cpu_ns: self.hidden_cpu_ns,
            ..Usage::default()
        };
        let own = Usage {
            cpu_ns,
            system_ns: ticks_to_ns(stat.system_ticks).min(cpu_ns),
            faults: stat.faults,
            major_faults: stat.major_faults,
            ..self.io.0
        };
        let reading = Reading {
            id: self.id,
            parent_pid: stat.parent_pid,
            task: self.task,
            name: stat.name,
            state,
            own,
            reaped: stat.reaped() + self.io.1 + while_hidden,
            gauges: gauges::read(self.id.pid, stat, context.reader),
        };
        self.reading = Some(reading);
        self.is_unmapping = state == ProcessState::Exited && !stat.is_zombie;
        reading
    }

    fn read_stat(&mut self, context: &mut ReadContext<'_>) -> io::Result<ReadOutcome> {
        // Only a process that has been seen to run again is worth a descriptor.
        let may_keep = self.reading.is_some() && context.now_ns > self.ran_ns + CLOCK_LAG_NS;
        let pid = self.id.pid;
        if process::is_in_exec(context.read(&mut self.statm_file, may_keep, pid, "statm")?) {
            return Ok(ReadOutcome::InExec);
        }
        let stat = Stat::parse(context.read(&mut self.stat_file, may_keep, pid, "stat")?);
        let is_the_same =
            |it: &Stat| [it.start_ticks, UNKNOWN_START].contains(&self.id.start_ticks);
        Ok(stat
            .filter(is_the_same)
            .map_or(ReadOutcome::Gone, ReadOutcome::Read))
    }

    /// A process's `io` includes its reaped children, and its main thread's does not.
    fn read_io(&mut self, stat: &Stat, reader: &mut Reader) {
        let pid = self.id.pid;
        let mut read = |name: fmt::Arguments<'_>| process::io(reader.read_process(pid, name).ok()?);
        let Some(all) = read(format_args!("io")) else {
            return;
        };
        let (own, reaped) = self.io;
        let own = match stat.children_faults {
            0 => all,
            _ => read(format_args!("task/{pid}/io")).map_or(own, |it| it.higher(own)),
        };
        self.io = (own, all.minus(own).higher(reaped));
    }
}
