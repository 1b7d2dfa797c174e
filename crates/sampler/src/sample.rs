//! One sample from start to finish, and when the next is due.

use steptally_accounting::observation::Sample;
use steptally_accounting::pace::{Progress, Wait};
use steptally_accounting::steady::Baseline;
use steptally_core::record::Source;
use steptally_linux::cgroup::Version;
use steptally_linux::clock::{monotonic_ns, thread_cpu_ns, unix_ns};
use steptally_linux::procfs::node;

use crate::Role;
use crate::engine::Engine;
use crate::glance::Lull;
use crate::thread::Schedule;

impl Engine {
    pub(super) fn take_sample(&mut self, is_last: bool) {
        self.lull = None;
        if self.heeds_off_switch(is_last || self.watch.wants_thorough_sweep) {
            return;
        }
        self.check_clock();
        let began_ns = monotonic_ns();
        let is_thorough = std::mem::take(&mut self.watch.wants_thorough_sweep) || is_last;
        let (sweep, is_whole) = self.sweep(began_ns, is_thorough);
        let (interval, peak, oom, live, presumed_bytes) = {
            let mut account = self.account.lock();
            let interval = account.poll(&sweep);
            let oom = self.oom.observe(&sweep, &account, is_last);
            let stray_bytes = account.memory().stray_bytes();
            self.baseline = Some(Baseline::new(
                self.baseline,
                &sweep,
                interval.level.best,
                stray_bytes,
            ));
            (
                interval,
                account.memory().peak(),
                oom,
                account.memory().level().rss_sum,
                account.memory().presumed_bytes(),
            )
        };
        self.recording.count_sample(sweep.at_ns);
        if let Some(board) = self.board.as_mut().filter(|_| !self.has_concluded) {
            board.note(sweep.at_ns, &interval, live.bytes, presumed_bytes);
        }
        if let Some(event) = oom.and_then(|suspicion| self.oom.investigate(suspicion)) {
            self.announce(event);
        }
        if is_last || self.has_concluded {
            return;
        }

        // A process that could not be read may hold less by now.
        let fresh_sweep_ns = (is_thorough && is_whole).then_some(began_ns);
        let vigil = self.keep_watch(sweep.at_ns, &interval, fresh_sweep_ns);
        self.order_inspection(sweep.at_ns, &vigil);
        let job_ran = !sweep.readings.is_empty() || !sweep.gone.is_empty() || self.is_quiet;
        self.checkpoint_if_due(sweep.at_ns, job_ran);

        let cost_ns = self.take_cost_ns();
        let wait = self.pace.after(Progress {
            at_ns: sweep.at_ns,
            cost_ns,
            interval,
            peak,
            job_ran,
            // An extern step that has adopted nothing holds only Slurm's own `sleep`.
            has_alarm: self.counters.alarm().is_some()
                || self.sweeper.window.adopts && live.processes <= 1,
            headroom_bytes: vigil.headroom_bytes,
        });
        self.schedule = self.schedule_after(wait);
        match vigil.due_ns.into_iter().chain(self.oom.due_ns()).min() {
            Some(due_ns) => self.schedule.insist(due_ns),
            None if is_whole && wait.at_least_ns >= self.config.interval_ns() => {
                self.lull = Some(Lull {
                    since_ns: began_ns,
                    room_bytes: (vigil.allowance_bytes)
                        .map(|it| it.saturating_sub(interval.level.max)),
                });
            }
            None => {}
        }
    }

    /// This thread's CPU time since the last call.
    pub(super) fn take_cost_ns(&mut self) -> u64 {
        let spent_ns = thread_cpu_ns();
        spent_ns - std::mem::replace(&mut self.spent_ns, spent_ns)
    }

    fn schedule_after(&self, wait: Wait) -> Schedule {
        let (at_least_ns, at_most_ns) = if self.is_quiet {
            // Noise that hits all of an MPI job's nodes at once costs it only once.
            let interval_ns = self.config.interval_ns();
            let to_tick_ns = interval_ns - unix_ns() % interval_ns;
            (to_tick_ns, to_tick_ns)
        } else {
            (wait.at_least_ns, wait.at_most_ns)
        };
        let now_ns = monotonic_ns();
        Schedule {
            earliest_ns: now_ns + at_least_ns,
            latest_ns: now_ns + at_most_ns,
        }
    }

    /// With whether every process could be read.
    fn sweep(&mut self, began_ns: u64, is_thorough: bool) -> (Sample, bool) {
        let mut is_whole = true;
        let mut sweep = Sample {
            inspection: self.collect_inspection(began_ns),
            ..Sample::default()
        };
        // As a subreaper we wait for orphans too, and like any ancestor are read before them.
        if let (Role::Command, Some(task)) = (self.config.role, self.first_task)
            && let Some((usage, largest_bytes)) = self.reaper.take(&mut self.sweeper.reader)
        {
            self.account.lock().collect(task, usage, largest_bytes);
        }
        let reading_from_ns = monotonic_ns();
        sweep.counted = self.counters.read(&mut self.sweeper.reader);
        sweep.is_cgroup_only = self.is_quiet;
        if self.is_quiet {
            sweep.gone = self
                .account
                .lock()
                .table()
                .iter()
                .filter(|it| !it.is_live())
                .map(|it| it.id)
                .collect();
        } else if let Err(error) = self.sweeper.sweep(&mut sweep, began_ns, is_thorough) {
            is_whole = false;
            self.fault(format!("some samples could not read /proc: {error}"));
        }

        self.read_totals(&mut sweep);
        sweep.duration_ns = sweep.at_ns - reading_from_ns;

        if let Some((memory, cgroup)) = sweep.cgroup.zip(self.memory_cgroup.as_ref()) {
            self.recording.add_source(if cgroup.version == Version::V1 {
                Source::CgroupV1
            } else {
                Source::CgroupV2
            });
            memory
                .peak_bytes
                .inspect(|_| self.recording.add_source(Source::CgroupPeak));
        }
        sweep
            .node
            .inspect(|_| self.recording.add_source(Source::Vmstat));
        (sweep, is_whole)
    }

    /// The cgroup's and the node's, which end a sweep.
    pub(super) fn read_totals(&mut self, sweep: &mut Sample) {
        let reader = &mut self.sweeper.reader;
        sweep.cgroup = self.memory_files.as_ref().and_then(|it| it.read(reader));
        sweep.node = self
            .vmstat
            .as_ref()
            .and_then(|it| node::counters(reader.reread_lines(it).ok()?, self.pages));
        sweep.at_ns = monotonic_ns();
    }
}
