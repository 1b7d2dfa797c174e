//! A look at the step, from its sample or quick check to the schedule of the next.

use steptally_core::limit::Enforce;
use steptally_core::units::MILLISECOND_NS;

use super::state::{Look, SampleInProgress, Tracker};
use crate::action::Action;
use crate::observation::{QuickCheck, Sample};
use crate::pace::{Progress, Wait};
use crate::siblings::retention_ns;

/// A step is forking while this many are born between two samples.
const MANY_BIRTHS: usize = 24;
/// A sample of this many processes costs more than extra samples may in a second.
const LARGE_CROWD: u64 = 256;
/// About as long as a scan of them takes.
const CROWDS_SCAN_NS: u64 = 50 * MILLISECOND_NS;
/// Siblings hear of our level whenever it moves by the job's limit divided by this.
const PUBLISH_DIVISOR: u64 = 50;

impl Tracker {
    pub(super) fn take_sample(&mut self, sample: &Sample) -> Vec<Action> {
        (self.look, self.due_ns) = (None, None);
        self.checks.note_sample(sample.at_ns, sample.duration_ns);
        if let Some(result) = &sample.scan {
            self.scans
                .note_result(sample.began_ns, result, &mut self.pace);
        }
        let interval = self.account.poll(sample);
        let has_turnover = self.account.has_turnover();
        self.by_cgroup.limit_bytes = self.limits().tightest().filter(|_| self.kernel_enforces);
        (self.by_cgroup).note_sample(sample, interval.level.best, has_turnover);
        let memory = self.account.memory();
        self.steady
            .note_sample(sample, memory.level(), memory.stray_bytes());
        let mut actions = Vec::from_iter(self.oom.observe(sample, &self.account));
        if !self.has_concluded {
            self.siblings.note_sample(
                sample.at_ns,
                &interval,
                memory.level().lower.bytes(),
                memory.level().rss_sum.bytes,
                retention_ns(self.setup.interval_ns),
            );
            self.siblings.cap_history(memory.peak().max);
        }
        if sample.is_last && self.has_killed() {
            // The tasks of a killed step may end before a sample has found what they forked last.
            actions.push(Action::Kill(self.kill_targets()));
        }
        if sample.is_last || self.has_concluded {
            return actions;
        }

        self.look = Some(Look::Sample(SampleInProgress {
            began_ns: sample.began_ns,
            at_ns: sample.at_ns,
            interval,
            job_ran: sample.job_ran(),
            is_partial: sample.is_partial,
            has_unmapping: !sample.unmapping.is_empty(),
            is_judged: false,
            proof: self.proofs.take_sample(sample, memory.inflow_bytes()),
        }));
        match self.is_exchange_due().then(|| self.publish()).flatten() {
            Some(exchange) => actions.push(exchange),
            None => actions.extend(self.judge_sample()),
        }
        actions
    }

    pub(super) fn is_exchange_due(&self) -> bool {
        let watched_limit =
            (self.limits().job_bytes).filter(|_| self.setup.policy.enforce != Enforce::Off);
        let step_bytes = watched_limit.map_or(u64::MAX, |it| it / PUBLISH_DIVISOR);
        self.enforcer.asked_ns().is_some()
            || (self.siblings).is_due(self.setup.interval_ns / 10 * 9, step_bytes)
    }

    pub(super) fn publish(&mut self) -> Option<Action> {
        let published_proof = self.published_proof();
        self.siblings.publish(published_proof).map(Action::Exchange)
    }

    pub(super) fn take_quick_check(&mut self, check: &QuickCheck) {
        self.look = (self.steady.is_confirmed_by(check, self.setup.pages))
            .then_some(Look::QuickCheck { at_ns: check.at_ns });
    }

    pub(super) fn end_look(&mut self, cost_ns: u64, has_alarm: bool) -> Vec<Action> {
        match self.look.take() {
            Some(Look::Sample(sample)) => self.end_sample(&sample, cost_ns, has_alarm),
            Some(Look::QuickCheck { at_ns }) => {
                let gap_ns = self.pace.after_quick_check(at_ns, cost_ns);
                let wait = Wait {
                    at_least_ns: if self.steady.is_idle() {
                        self.pace
                            .affordable_ns(false)
                            .saturating_sub(at_ns)
                            .min(gap_ns)
                    } else {
                        gap_ns
                    },
                    at_most_ns: gap_ns,
                };
                let mut actions = vec![Action::Schedule { wait, due_ns: None }];
                actions.extend(self.next_check(at_ns, self.account.memory().level().total.best));
                actions
            }
            Some(Look::PresenceCheck { at_ns }) => {
                self.end_presence_check(at_ns, cost_ns, has_alarm)
            }
            None => Vec::new(),
        }
    }

    fn end_sample(
        &mut self,
        sample: &SampleInProgress,
        cost_ns: u64,
        has_alarm: bool,
    ) -> Vec<Action> {
        let (memory, status) = (self.account.memory(), self.limit_status());
        let scan = (self.scans).wanted(sample.at_ns, memory, status, &self.pace, self.is_forking());
        let is_urgent = (status.allowance_bytes).is_some_and(|it| sample.interval.level.max > it);
        // A large crowd's scan is not worth a sample of its own.
        let scan_due_ns = (self.scans.due_ns).filter(|_| !self.is_large_crowd() || is_urgent);
        // An extern step that has adopted nothing holds only Slurm's own `sleep`.
        let is_empty = self.spared_parent_pid.is_some() && memory.level().rss_sum.processes <= 1;
        let wait = self.pace.after(Progress {
            at_ns: sample.at_ns,
            cost_ns,
            interval: sample.interval,
            peak: memory.peak(),
            job_ran: sample.job_ran,
            has_alarm: has_alarm || is_empty,
            cgroup_gap_ns: self.cgroup_gap_ns(sample.at_ns, sample.job_ran),
            peak_follows_memory: (self.by_cgroup)
                .peak_follows_memory(sample.at_ns, memory.peak().best),
            is_forking: self.is_forking(),
            routine_rest_ns: self.routine_rest_ns(sample.at_ns, scan.is_some()),
            headroom_bytes: status.headroom_bytes,
        });
        let pending_ns = [self.due_ns, self.oom.due_ns()].into_iter().flatten().min();
        if pending_ns.is_none() && !sample.is_partial {
            self.allow_brief_looks(sample, cost_ns, wait, scan_due_ns);
        }
        let due_ns = pending_ns.into_iter().chain(scan_due_ns).min();
        let schedule = Action::Schedule { wait, due_ns };
        scan.map(Action::Scan)
            .into_iter()
            .chain([schedule])
            .chain(self.set_alarm(sample.at_ns, wait.at_most_ns, has_alarm))
            .chain(self.next_check(sample.at_ns, sample.interval.level.best))
            .collect()
    }

    fn is_forking(&self) -> bool {
        self.account.births() >= MANY_BIRTHS
    }

    fn is_large_crowd(&self) -> bool {
        self.account.memory().level().rss_sum.processes >= LARGE_CROWD
    }

    /// The least time between samples that find no new peak. It is 0 but for a large, unchanging crowd.
    fn routine_rest_ns(&self, now_ns: u64, wants_scan: bool) -> u64 {
        let has_turnover =
            self.account.has_turnover() || self.by_cgroup.needs_close_samples(now_ns);
        if !self.is_large_crowd() || has_turnover {
            0
        } else if wants_scan || self.scans.is_busy() {
            CROWDS_SCAN_NS
        } else {
            self.setup.interval_ns
        }
    }

    /// Lets presence checks or quick checks follow a whole sample that has left nothing pending.
    fn allow_brief_looks(
        &mut self,
        sample: &SampleInProgress,
        cost_ns: u64,
        wait: Wait,
        scan_due_ns: Option<u64>,
    ) {
        if self.by_cgroup.is_on() {
            let is_known =
                !sample.has_unmapping && !self.scans.has_more_to_learn(self.account.memory());
            if is_known && !self.is_at_a_limit() {
                self.by_cgroup.allow_presence_checks(cost_ns);
            }
        } else if !self.is_forking() && wait.at_least_ns >= self.setup.interval_ns {
            let allowance_bytes = self.limit_status().allowance_bytes;
            let room_bytes = allowance_bytes.map(|it| it.saturating_sub(sample.interval.level.max));
            self.steady.begin(sample.began_ns, scan_due_ns, room_bytes);
        }
    }
}
