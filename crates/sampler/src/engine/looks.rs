//! Samples, quick checks and scans, and the checkpoints that follow them.

use std::time::Duration;

use steptally_accounting::input::Input;
use steptally_accounting::observation::{Sample, ScanRequest};
use steptally_linux::clock::{monotonic_ns, thread_cpu_ns};
use steptally_linux::counter::Counters;

use crate::scans::order_for;
use crate::schedule::Schedule;

use super::state::Engine;

/// How long the end of a step waits for a last scan of shared memory.
const LAST_SCAN_DEADLINE: Duration = Duration::from_millis(300);

impl Engine {
    /// The look that is due: a presence check or a quick check if that shows no change, and else a sample.
    pub fn look(&mut self) {
        let has_changed = self.poll_suspension();
        self.collect_gpus();
        if has_changed || self.try_brief_look().is_none() {
            self.sample();
        }
    }

    /// `None` if only a sample can tell how the step stands.
    fn try_brief_look(&mut self) -> Option<()> {
        let now_ns = monotonic_ns();
        let terms = self.tracker.lock().presence_check_terms(now_ns);
        let since_ns = self.tracker.lock().quick_check_since_ns(now_ns);
        if terms.is_none() && since_ns.is_none() || self.poll_off_switch() {
            return None;
        }
        let (at_ns, has_readings, input) = if let Some(terms) = terms {
            let check = self.collector.presence_check(now_ns, &terms)?;
            (
                check.at_ns,
                !check.readings.is_empty(),
                Input::PresenceCheck(check),
            )
        } else {
            let is_idle = self.tracker.lock().is_idle();
            let check = self.collector.quick_check(now_ns, since_ns?, is_idle)?;
            (check.at_ns, false, Input::QuickCheck(check))
        };
        self.step(input);
        let is_confirmed = self.tracker.lock().is_looking();
        is_confirmed.then(|| {
            self.recording.count_brief_look(at_ns, has_readings);
            // A quick check changes no figure, and must not use up a checkpoint's turn.
            if terms.is_some() {
                self.checkpoint_if_due(at_ns);
            }
            self.end_look(has_readings);
        })
    }

    pub fn sample(&mut self) {
        self.take_sample(false);
    }

    pub fn checkpoint_now(&mut self) {
        self.recording.want_checkpoint();
        self.collect_gpus();
        self.sample();
    }

    pub(super) fn take_sample(&mut self, is_last: bool) {
        let is_thorough = is_last || self.tracker.lock().has_killed();
        if self.poll_off_switch() {
            return;
        }
        self.poll_suspension();
        self.collect_details();
        let sample = self.collect(is_thorough, is_last);
        let (at_ns, job_ran) = (sample.at_ns, sample.job_ran());
        self.recording.count_sample(at_ns, job_ran);
        self.recording
            .add_sources(self.collector.sources_of(&sample));
        self.step(Input::Sample(sample));
        if self.tracker.lock().is_looking() {
            self.checkpoint_if_due(at_ns);
            self.end_look(job_ran);
        }
    }

    fn collect(&mut self, is_thorough: bool, is_last: bool) -> Sample {
        let mut faults = Vec::from_iter(self.recording.check_clock());
        let began_ns = monotonic_ns();
        let (scan, scan_fault) = self.scans.collect(began_ns, &mut self.recording).unzip();
        faults.extend(scan_fault.flatten());
        // As a subreaper we wait for orphans too, and like any ancestor are read before them.
        let subreaper_task = self.first_task.filter(|_| self.config.role.is_command());
        if let Some(reaped) = subreaper_task.and_then(|task| self.collector.reaped(task)) {
            self.step(reaped);
        }
        let mut sample = Sample {
            began_ns,
            is_thorough,
            is_last,
            scan,
            ..Sample::default()
        };
        if self.collector.is_quiet {
            // No process is read, so only the tasks' exits take any out of the table.
            let tracker = self.tracker.lock();
            let dead = tracker.account().table().iter().filter(|it| !it.is_live());
            sample.gone = dead.map(|it| it.id).collect();
        }
        if let Err(error) = self.collector.fill(&mut sample) {
            faults.push(format!("some samples could not read /proc: {error}"));
        }
        faults.into_iter().for_each(|it| self.fault(it));
        sample
    }

    fn collect_details(&mut self) {
        if let Some((scan, cpu_ns)) = self.details.collect() {
            self.recording.count_worker_cpu(cpu_ns);
            self.step(Input::Details(scan));
        }
    }

    fn end_look(&mut self, has_readings: bool) {
        self.collect_details();
        self.share_members();
        let processes = self.collector.processes.tracked();
        match self.recording.record.is_suspended() {
            true => self.details.skip(monotonic_ns()),
            false => {
                let job_cpu_ns = self.tracker.lock().account().usage().cpu_ns;
                (self.details).order_if_due(monotonic_ns(), processes, has_readings, job_cpu_ns);
            }
        }
        let spent_ns = thread_cpu_ns();
        let cost_ns = spent_ns - std::mem::replace(&mut self.spent_ns, spent_ns);
        let has_alarm = self.collector.has_alarm();
        self.step(Input::LookEnded { cost_ns, has_alarm });
    }

    pub(super) fn start_scan(&mut self, request: ScanRequest) -> Input {
        let (at_ns, processes) = (monotonic_ns(), self.collector.processes.tracked());
        let order = order_for(&request, at_ns, processes, &self.tracker.lock());
        self.scans.start(order, at_ns);
        Input::ScanStarted { at_ns, request }
    }

    /// Finds the shared memory that the step leaves on the node.
    pub(super) fn scan_last_time(&mut self) {
        if self.scans.wait(LAST_SCAN_DEADLINE / 3) {
            self.take_sample(true);
        }
        let Some(request) = self.tracker.lock().last_scan() else {
            return;
        };
        let started = self.start_scan(request);
        self.step(started);
        if self.scans.wait(LAST_SCAN_DEADLINE) {
            self.take_sample(true);
        }
    }

    /// Returns whether the step has just been suspended or resumed.
    fn poll_suspension(&mut self) -> bool {
        (self.recording).note_suspension(monotonic_ns(), self.host.is_suspended())
    }

    /// Whether an admin has switched us off. Any look can end in a kill, so each asks afresh.
    pub(super) fn poll_off_switch(&mut self) -> bool {
        if !self.is_switched_off && self.host.is_switched_off() {
            self.is_switched_off = true;
            self.stop_measuring();
        }
        if self.is_switched_off {
            self.schedule = Schedule::NEVER;
        }
        self.is_switched_off
    }

    /// Stops for good. The tasks' exits still reach the record.
    fn stop_measuring(&mut self) {
        self.step(Input::StopEnforcing);
        self.collector.counters = Counters::default();
        self.end_gpus();
        self.fault("an admin switched steptally off while it ran".into());
        self.recording.want_checkpoint();
        self.checkpoint_if_due(monotonic_ns());
    }

    pub(super) fn checkpoint_if_due(&mut self, now_ns: u64) {
        let request_bytes = self.tracker.lock().limits().tightest();
        self.recording
            .find_constraints(&self.collector, request_bytes);
        if self
            .recording
            .take_checkpoint_turn(now_ns, self.tracker.lock().account())
        {
            self.fill_record();
            self.host.checkpoint(&self.recording.record);
        }
    }
}
