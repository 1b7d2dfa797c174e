//! One sample of the step's processes: finds new ones, reads those that ran, notes those that left.

use std::collections::{BTreeMap, HashSet};
use std::io;

use rustix::time::{ClockId, clock_gettime};
use steptally_accounting::observation::{CROWD, ProcessId, ProcessState, Reading, Sample, TaskId};
use steptally_core::units::SECOND_NS;

use super::activity::{self, TaskActivity};
use super::address_space::live_state;
use super::exec_watch::ExecWatch;
use super::hidden::credit_hidden_parents;
use super::members::Members;
use super::membership::Orphans;
use super::pid_cursor::PidCursor;
use super::tracked::{ReadContext, ReadOutcome, TrackedProcess};
use crate::mark::Mark;
use crate::procfs::process::{Stat, is_secure_program, ticks_to_ns};
use crate::procfs::{Reader, node};
use crate::{query, sys};

#[derive(Debug)]
pub struct ProcessCollector {
    pub cursor: PidCursor,
    pub reader: Reader,
    pub has_kcmp: bool,
    /// The tasks have ended by themselves, so Slurm is about to kill what is left. A crowd's small
    /// processes then count as ended, and only their clocks are read.
    pub is_ending: bool,
    /// The step's cgroups count its memory, CPU time and faults.
    pub is_counted_by_cgroup: bool,
    pub(super) orphans: Orphans,
    pub(super) members: Members,
    pub(super) first_task: Option<TaskId>,
    pub(super) own_pid: Option<u32>,
    /// A fork that still has our stack is a task that has not started its program.
    own_stack: Option<u64>,
    pub(super) spare_descriptors: usize,
    pub exec_watch: ExecWatch,
    has_told_of_pause: bool,
    cpus: u64,
    /// The node's census when a presence check last read every clock, and when that was.
    pub(super) clocks_read: (Option<[u32; 2]>, u64),
    /// When the last sample began.
    sampled_ns: u64,
    /// When the last sample ended, by the clock of processes' start times.
    sampled_since_boot_ns: u64,
    pub(super) may_hide: bool,
    pub(super) subreaper_mark: Option<Mark>,
    has_met_hidden: bool,
    /// Hidden processes that may yet turn out to be the step's.
    pub(super) passed_over: HashSet<u32>,
}

impl ProcessCollector {
    pub fn new(cursor: PidCursor, orphans: Orphans) -> Self {
        let mut reader = Reader::new(cursor.root().clone());
        let own_pid = query::own_pid(reader.root());
        Self {
            own_pid,
            own_stack: own_pid.and_then(|pid| Stat::of(pid, &mut reader).ok()?.start_stack),
            has_kcmp: own_pid
                .and_then(|pid| query::share_address_space(reader.root(), pid, pid))
                .is_some(),
            cpus: node::online_cpus(reader.root()).max(1),
            clocks_read: (None, 0),
            sampled_ns: 0,
            sampled_since_boot_ns: since_boot_ns(),
            is_ending: false,
            is_counted_by_cgroup: false,
            may_hide: false,
            subreaper_mark: None,
            has_met_hidden: false,
            passed_over: HashSet::new(),
            cursor,
            reader,
            orphans,
            members: Members::default(),
            first_task: None,
            exec_watch: ExecWatch::default(),
            has_told_of_pause: false,
            spare_descriptors: sys::descriptor_allowance(),
        }
    }

    pub fn tracked(&self) -> &[TrackedProcess] {
        &self.members
    }

    pub fn tracked_and_reader(&mut self) -> (&[TrackedProcess], &mut Reader) {
        (&self.members, &mut self.reader)
    }

    /// From now on a process that has a clock and no files is hidden, and not gone. The task's
    /// processes have `mark`, if one could be set.
    pub fn expect_hidden(&mut self, mark: Option<Mark>) {
        (self.may_hide, self.subreaper_mark) = (true, mark);
    }

    /// Whether /proc has ever hidden one of the step's processes.
    pub fn has_met_hidden(&self) -> bool {
        self.has_met_hidden
    }

    /// What each task's processes have done since the last call.
    pub fn take_activity(&mut self) -> BTreeMap<TaskId, TaskActivity> {
        activity::take(self.members.iter_mut(), self.cpus)
    }

    /// Tracks a task's first process, and reads it.
    pub fn track_task(&mut self, pid: u32, task: TaskId, now_ns: u64) -> Option<Reading> {
        let id = Stat::of(pid, &mut self.reader).ok()?.id(pid);
        self.first_task.get_or_insert(task);
        self.members.add([TrackedProcess::new(id, task)]);
        let index = (self.members.position(pid)).filter(|it| self.members[*it].id == id)?;
        self.visit(index, now_ns, true, &mut Vec::new()).ok()?;
        self.members[index].reading
    }

    /// Fills in the sample's readings and departures. After an error they are incomplete.
    pub fn collect(
        &mut self,
        sample: &mut Sample,
        now_ns: u64,
        is_thorough: bool,
    ) -> io::Result<()> {
        let mut in_exec = self.find_newcomers(now_ns, is_thorough);
        // A vfork child changes its owner's memory without the owner running.
        let sharing = self
            .members
            .iter()
            .filter_map(|it| Some([it.space_owner?, it.id]));
        // Page tables must not be newer than counters, and a running process's clock lags.
        // After a scan of a crowd, the worker has waited for the clocks.
        let scanned = sample
            .scan
            .iter()
            .filter(|it| it.pages.len() < CROWD)
            .flat_map(|it| &it.pages)
            .map(|(id, _)| *id);
        let must_read: HashSet<ProcessId> = sharing.flatten().chain(scanned).collect();
        let last_sample_ns = std::mem::replace(&mut self.sampled_ns, now_ns);
        let leaves_small_ones = self.is_ending && !self.may_hide && self.members.len() >= CROWD;
        let (mut result, mut former_ids) = (Ok(()), Vec::new());
        for index in 0..self.members.len() {
            let id = self.members[index].id;
            // Without a cgroup's peak, the faults of one that has been running would widen the bounds.
            let is_dispensable =
                self.is_counted_by_cgroup || self.members[index].ran_ns < last_sample_ns;
            if leaves_small_ones
                && is_dispensable
                && self.members[index].is_small_and_present(self.reader.root(), now_ns)
            {
                sample.readings.extend(self.members[index].end());
                continue;
            }
            let is_thorough = is_thorough || must_read.contains(&id);
            match self.visit(index, now_ns, is_thorough, &mut former_ids) {
                Ok(ReadOutcome::Unchanged) => {}
                Ok(ReadOutcome::Read(_) | ReadOutcome::Hidden(_)) => {
                    sample.readings.extend(self.members[index].reading)
                }
                Ok(ReadOutcome::InExec) => {
                    sample.readings.extend(self.members[index].enter_exec());
                    in_exec.push(id.pid);
                }
                Ok(ReadOutcome::Gone) => {
                    let tracked = &mut self.members[index];
                    (sample.readings).extend(
                        tracked
                            .has_unread_cpu_time()
                            .then(|| tracked.end())
                            .flatten(),
                    );
                    sample.gone.push(id);
                }
                Err(error) => result = Err(error),
            }
        }
        if self.has_met_hidden {
            credit_hidden_parents(self.reader.root(), &mut self.members, sample);
        }
        self.forget(&sample.gone);
        sample.gone.extend(former_ids);
        self.sampled_since_boot_ns = since_boot_ns();
        let unmapping = self.members.iter().filter(|it| it.is_unmapping);
        sample.unmapping = unmapping.map(|it| it.id).collect();
        self.exec_watch.note_sample(&in_exec, now_ns);
        match self.reader.take_shortage() {
            Some(shortage) => {
                self.release_descriptors();
                Err(shortage)
            }
            None => result,
        }
    }

    /// The host needs descriptors more than we do. What was missed is found by a full listing.
    fn release_descriptors(&mut self) {
        for tracked in self.members.iter_mut() {
            tracked.close_files();
        }
        self.spare_descriptors = 0;
        self.cursor.lose_track();
    }

    fn forget(&mut self, gone: &[ProcessId]) {
        if gone.is_empty() {
            return;
        }
        for id in gone {
            if let Some(position) = self.members.position(id.pid) {
                self.spare_descriptors += self.members[position].close_files();
            }
            self.spare_descriptors += usize::from(self.reader.pidfds.remove(id).is_some());
            // Its pid may already be another process's, which the search passed over.
            self.cursor.retry(id.pid);
        }
        self.members.remove(gone.iter().map(|it| it.pid));
    }

    /// A process that takes another id adds its old one to `former_ids`.
    pub(super) fn visit(
        &mut self,
        index: usize,
        now_ns: u64,
        is_thorough: bool,
        former_ids: &mut Vec<ProcessId>,
    ) -> io::Result<ReadOutcome> {
        let spares_small_changes =
            self.is_counted_by_cgroup && self.members.len() >= CROWD && !is_thorough;
        let (tracked, elders) = self.members.with_elders(index);
        let context = &mut ReadContext {
            reader: &mut self.reader,
            now_ns,
            is_thorough,
            spares_small_changes,
            may_hide: self.may_hide,
            spare_descriptors: &mut self.spare_descriptors,
        };
        let outcome = tracked.check(context)?;
        // A process that is found late did some of its work in earlier intervals.
        if tracked.reading.is_none()
            && ticks_to_ns(tracked.id.start_ticks) < self.sampled_since_boot_ns
        {
            tracked.activity.clock_gain_ns = 0;
        }
        let stat = match outcome {
            ReadOutcome::Read(stat) => stat,
            ReadOutcome::Hidden(clock_ns) => {
                self.has_met_hidden = true;
                let before = tracked.reading;
                let is_news = Some(tracked.make_hidden_reading(clock_ns, context)) != before;
                return Ok(if is_news {
                    outcome
                } else {
                    ReadOutcome::Unchanged
                });
            }
            other => return Ok(other),
        };
        former_ids.extend(tracked.reveal(&stat, context));
        let is_paused_task = stat.is_stopped && Some(stat.parent_pid) == self.own_pid;
        if is_paused_task && !std::mem::replace(&mut self.has_told_of_pause, true) {
            log::info!("the step is suspended or stopped");
        }
        let before = tracked.reading;
        let state = match tracked.with_live_thread(stat, context.reader) {
            None if stat.threads <= 1 => Some(ProcessState::Exited),
            // Its threads are changing under us, as when one of them calls exec.
            None => None,
            Some(stat) if stat.forked_without_exec && stat.start_stack == self.own_stack => {
                Some(ProcessState::Guest { rss_bytes: 0 })
            }
            Some(stat) => live_state(tracked, &stat, &elders, context),
        };
        let program_before = tracked.space().map(|it| (it.exec_id, it.forked));
        match state {
            Some(ProcessState::Owner(space))
                if !space.forked && program_before != Some((space.exec_id, false)) =>
            {
                let auxv = context.reader.read_process(tracked.live_thread, "auxv");
                tracked.activity.has_new_secure_program |= auxv.is_ok_and(is_secure_program);
            }
            Some(_) => {}
            None => tracked.activity.clock_gain_ns = 0,
        }
        let (state, name, faults) = match (state, before) {
            (Some(state), _) => (state, stat.name, stat.faults),
            // The old memory keeps the old name, as the new one may be another program's. It keeps
            // the old faults too, as its `VmHWM` would rule out what the new ones brought in.
            (None, Some(before)) => (before.state, before.name, before.own.faults),
            (None, None) => return Ok(ReadOutcome::Unchanged),
        };
        let reading = tracked.make_reading(
            &Stat {
                name,
                faults,
                ..stat
            },
            state,
            context,
        );
        Ok(if Some(reading) == before {
            ReadOutcome::Unchanged
        } else {
            ReadOutcome::Read(stat)
        })
    }
}

fn since_boot_ns() -> u64 {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec as u64 * SECOND_NS + time.tv_nsec as u64
}
