//! Steps the accounting, and carries out its actions.

use steptally_accounting::action::Action;
use steptally_accounting::input::Input;
use steptally_accounting::siblings::retention_ns;
use steptally_core::view::gpu_idle_notice;

use super::state::Engine;
use crate::schedule::Schedule;
use crate::signals;

impl Engine {
    /// The only way into the accounting, so a trace misses nothing.
    pub fn step(&mut self, input: Input) {
        if let Some(trace) = &mut self.trace {
            trace.add(&input);
        }
        let actions = self.tracker.lock().step(&input);
        for action in actions {
            if let Some(answer) = self.carry_out(action) {
                self.step(answer);
            }
        }
    }

    pub(super) fn carry_out(&mut self, action: Action) -> Option<Input> {
        let reader = &mut self.collector.processes.reader;
        match action {
            Action::Kill(processes) => signals::kill(processes, reader),
            Action::Warn { signal, processes } => signals::warn(processes, signal, reader),
            Action::Note(what) => self.note(what),
            Action::Announce(event) => {
                if self.recording.note_announced(&event) {
                    self.fill_record();
                    self.host.announce(&self.recording.record, &event);
                }
            }
            Action::TellIdleGpus(idle) => {
                self.fill_record();
                let line = gpu_idle_notice(&self.recording.record, idle.count, idle.seconds);
                self.host.tell_idle_gpus(&line);
            }
            Action::Scan(request) => return Some(self.start_scan(request)),
            Action::Count { hold } => self.start_count(&hold),
            Action::Hold(processes) => self.hold_for_count(&processes),
            Action::CheckLimit(next) => {
                self.check_ns = next.at_ns;
                if next.postpones_sample {
                    self.schedule.postpone(next.at_ns);
                }
            }
            Action::SetAlarm(band) => self.collector.cgroups.alarm.as_mut()?.set(band),
            Action::Sample { by_ns } => self.schedule.insist(by_ns),
            Action::Exchange(own) => {
                let retention_ns = retention_ns(self.config.interval_ns());
                let others = self
                    .siblings
                    .as_ref()
                    .map(|it| it.exchange(&own, retention_ns));
                return Some(Input::Siblings(others.unwrap_or_default()));
            }
            Action::WakeSiblings => {
                let siblings = self.siblings.as_mut()?;
                if siblings.try_job_lock(false) {
                    siblings.wake_siblings();
                }
            }
            Action::TakeJobLock => {
                let is_ours = self
                    .siblings
                    .as_mut()
                    .is_none_or(|it| it.try_job_lock(true));
                return Some(Input::JobLock { is_ours });
            }
            Action::CheckExemption => {
                return Some(Input::Exemption {
                    is_upheld: !self.host.exemption_is_refuted(),
                });
            }
            Action::ReadOomEvidence { known_kills, pids } => {
                return Some(Input::OomEvidence(
                    self.collector.oom_evidence(known_kills, &pids),
                ));
            }
            Action::Schedule { wait, due_ns } => {
                self.schedule = if self.collector.is_quiet {
                    Schedule::at_next_tick(self.config.interval_ns())
                } else {
                    Schedule::after(wait)
                };
                due_ns.inspect(|it| self.schedule.insist(*it));
                self.check_ns = u64::MAX;
            }
        }
        None
    }
}
