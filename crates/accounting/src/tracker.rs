//! One step's whole pure state. [`Tracker::step`] is the only way to change it.

use steptally_core::limit::{Enforce, Limits};
use steptally_core::record::{Event, EventKind, Memory, Record};

use crate::account::Account;
use crate::action::Action;
use crate::enforceable::EnforceableBytes;
use crate::enforcer::{self, Decision, Enforcer, Evidence};
use crate::input::{Input, Setup};
use crate::memory::Interval;
use crate::observation::{ProcessId, QuickCheck, Sample, ScanRequest};
use crate::oom::OomDetector;
use crate::overlap::Joint;
use crate::pace::{Pace, Progress, Wait};
use crate::scan_policy::{LimitStatus, ScanPolicy};
use crate::siblings::{Siblings, retention_ns};
use crate::steady::SteadyState;
use crate::table::Prec;
use crate::warning::Warning;

/// Siblings hear of our level whenever it moves by the job's limit divided by this.
const PUBLISH_DIVISOR: u64 = 50;

/// The look that has been taken in, until its `Input::LookEnded`.
#[derive(Debug)]
enum Look {
    Sample(SampleInProgress),
    QuickCheck { at_ns: u64 },
}

#[derive(Debug, Clone, Copy)]
struct SampleInProgress {
    began_ns: u64,
    at_ns: u64,
    interval: Interval,
    job_ran: bool,
    is_thorough: bool,
    is_partial: bool,
    is_judged: bool,
    /// When the enforcer needs the next sample.
    due_ns: Option<u64>,
}

#[derive(Debug)]
pub struct Tracker {
    setup: Setup,
    account: Account,
    enforcer: Enforcer,
    /// `None` once it is sent.
    warning: Option<Warning>,
    siblings: Siblings,
    oom: OomDetector,
    pace: Pace,
    scans: ScanPolicy,
    steady: SteadyState,
    look: Option<Look>,
    spared_parent_pid: Option<u32>,
    wants_thorough_sample: bool,
    has_concluded: bool,
}

impl Tracker {
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            account: Account::new(setup.pages, setup.started_ns),
            enforcer: Enforcer::new(setup.policy, setup.limits),
            warning: setup.warning,
            siblings: Siblings::default(),
            oom: OomDetector::default(),
            pace: Pace::new(setup.interval_ns, setup.cpus),
            scans: ScanPolicy::default(),
            steady: SteadyState::default(),
            look: None,
            spared_parent_pid: None,
            wants_thorough_sample: false,
            has_concluded: false,
        }
    }

    /// Takes in one input. The caller carries out the actions in order, and steps with each
    /// answer before it goes on to the next action.
    pub fn step(&mut self, input: &Input) -> Vec<Action> {
        match *input {
            Input::Joined {
                at_ns,
                ref member,
                ref step,
                has_siblings,
            } => {
                self.siblings = Siblings::new(member.clone(), step.clone(), at_ns, has_siblings);
            }
            Input::Began(surroundings) => {
                self.oom = OomDetector::new(surroundings.memory_cgroup, surroundings.at_ns);
                self.spared_parent_pid = surroundings.spared_parent_pid;
                if surroundings.kernel_enforces {
                    return self.enforce(enforcer::Event::StopEnforcing);
                }
            }
            Input::TaskStarted(ref root) => self.account.start_task(root),
            Input::TaskEnded { task, exit } => {
                self.account.end_task(task, exit);
                if self.account.running_roots().next().is_none() {
                    return self.step(&Input::StopEnforcing);
                }
            }
            Input::Reaped {
                task,
                usage,
                largest_rss_bytes,
            } => {
                self.account.add_reaped(task, usage, largest_rss_bytes);
            }
            Input::LimitsChanged(limits) if limits != self.limits() => {
                self.steady.end();
                let mut actions = self.enforce(enforcer::Event::LimitsChanged(limits));
                let limit_bytes = limits.tightest();
                actions.push(Action::Note(EventKind::LimitChanged { limit_bytes }));
                return actions;
            }
            Input::LimitsChanged(_) => {}
            Input::Sample(ref sample) => return self.take_sample(sample),
            Input::QuickCheck(ref check) => self.take_quick_check(check),
            Input::LookEnded { cost_ns, has_alarm } => return self.end_look(cost_ns, has_alarm),
            Input::Alarm => self.pace.alarm(),
            Input::ScanStarted { at_ns, ref request } => {
                self.scans.note_start(at_ns);
                self.account.start_scan(request);
            }
            Input::SiblingAsked => {
                self.siblings.note_question();
                self.wants_thorough_sample = true;
            }
            Input::Siblings(ref others) => {
                self.siblings.hear(others);
                return self.judge();
            }
            Input::JobLock { is_ours } => {
                return self.enforce(enforcer::Event::JobLock { is_ours });
            }
            Input::Exemption { is_upheld } => {
                return self.enforce(enforcer::Event::Exemption { is_upheld });
            }
            Input::OomEvidence(ref evidence) => {
                return Vec::from_iter(self.oom.conclude(evidence).map(Action::Announce));
            }
            Input::StopEnforcing => {
                self.warning = None;
                return self.enforce(enforcer::Event::StopEnforcing);
            }
            Input::Concluded if !self.has_concluded => {
                self.has_concluded = true;
                return Vec::from_iter(self.siblings.publish().map(Action::Exchange));
            }
            Input::Concluded => {}
        }
        Vec::new()
    }

    pub fn setup(&self) -> Setup {
        self.setup
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    pub fn limits(&self) -> Limits {
        self.enforcer.limits()
    }

    pub fn has_killed(&self) -> bool {
        self.enforcer.has_killed()
    }

    pub fn has_concluded(&self) -> bool {
        self.has_concluded
    }

    /// Whether the next sample must read every process, even those whose clocks stand still.
    pub fn wants_thorough_sample(&self) -> bool {
        self.wants_thorough_sample
    }

    /// Whether the last sample or quick check counts as a look, and so needs an `Input::LookEnded`.
    pub fn is_looking(&self) -> bool {
        self.look.is_some()
    }

    /// When the last sample began, if a quick check may stand in for the next.
    pub fn quick_check_since_ns(&self, now_ns: u64) -> Option<u64> {
        let is_idle = !self.wants_thorough_sample && !self.scans.is_busy();
        (self.steady.since_ns(now_ns + self.setup.interval_ns)).filter(|_| is_idle)
    }

    /// When the last finished scan of shared memory was ordered.
    pub fn scanned_ns(&self) -> u64 {
        self.scans.scanned_ns
    }

    /// The scan that can tell what the step leaves on the node, if one is needed.
    pub fn last_scan(&self) -> Option<ScanRequest> {
        self.scans.last(self.account.memory())
    }

    /// The processes that a kill has yet to end, oldest first. Empty unless the step was killed.
    pub fn kill_targets(&self) -> Vec<ProcessId> {
        self.live()
            .filter(|_| self.has_killed())
            .map(|it| it.id)
            .collect()
    }

    /// Writes every figure into a record. With `has_ranks`, it is one rank's of `steptally run`.
    pub fn fill(&self, record: &mut Record, has_ranks: bool) {
        let limits = self.limits();
        record.memory.limit_bytes = limits.tightest();
        self.account.fill(record);
        let own = record.memory;
        let together = |joint: Joint, limit_bytes: Option<u64>| Memory {
            limit_bytes,
            ..own.higher(Memory::new(joint.peak, None, joint.rss_sum_bytes))
        };
        record.job_memory = together(self.siblings.job_peak, limits.job_bytes.or(own.limit_bytes));
        record.ranks_memory =
            has_ranks.then(|| together(self.siblings.ranks_peak, own.limit_bytes));
    }

    fn live(&self) -> impl Iterator<Item = &Prec> {
        let table = self.account.table().iter();
        table.filter(|it| it.is_live() && Some(it.parent_pid) != self.spared_parent_pid)
    }

    fn take_sample(&mut self, sample: &Sample) -> Vec<Action> {
        (self.look, self.wants_thorough_sample) = (None, false);
        if let Some(result) = &sample.scan {
            self.scans
                .note_result(sample.began_ns, result, &mut self.pace);
        }
        let interval = self.account.poll(sample);
        let memory = self.account.memory();
        self.steady
            .note_sample(sample, interval.level.best, memory.stray_bytes());
        let mut actions = Vec::from_iter(self.oom.observe(sample, &self.account));
        if !self.has_concluded {
            self.siblings.note_sample(
                sample.at_ns,
                &interval,
                EnforceableBytes::of(memory),
                memory.level().rss_sum.bytes,
                retention_ns(self.setup.interval_ns),
            );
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
            is_thorough: sample.is_thorough,
            is_partial: sample.is_partial,
            is_judged: false,
            due_ns: None,
        }));
        match self
            .is_exchange_due()
            .then(|| self.siblings.publish())
            .flatten()
        {
            Some(publication) => actions.push(Action::Exchange(publication)),
            None => actions.extend(self.judge()),
        }
        actions
    }

    fn is_exchange_due(&self) -> bool {
        let watched_limit =
            (self.limits().job_bytes).filter(|_| self.setup.policy.enforce != Enforce::Off);
        let step_bytes = watched_limit.map_or(u64::MAX, |it| it / PUBLISH_DIVISOR);
        self.enforcer.is_confirming()
            || (self.siblings).is_due(self.setup.interval_ns / 10 * 9, step_bytes)
    }

    /// Holds the sample in progress against the limits, once.
    fn judge(&mut self) -> Vec<Action> {
        let sample = match &mut self.look {
            Some(Look::Sample(sample)) if !sample.is_judged => {
                sample.is_judged = true;
                *sample
            }
            _ => return Vec::new(),
        };
        let memory = self.account.memory();
        let evidence = Evidence {
            at_ns: sample.at_ns,
            lower_bound: EnforceableBytes::of(memory),
            // A process that could not be read may hold less by now.
            reread_ns: (sample.is_thorough && !sample.is_partial).then_some(sample.began_ns),
            lower_bound_without_scan: EnforceableBytes::without_scan(memory),
            scanned_ns: self.scans.scanned_ns,
            siblings: self.siblings.totals,
            has_live_processes: self.live().next().is_some(),
        };
        let mut actions = self.warn_if_due();
        actions.extend(self.enforce(enforcer::Event::Measured(evidence)));
        actions
    }

    /// Steps the enforcer, and turns its decisions into actions.
    fn enforce(&mut self, event: enforcer::Event) -> Vec<Action> {
        let mut actions = Vec::new();
        for decision in self.enforcer.step(event) {
            match decision {
                Decision::Tolerate { until_ns } => self.sample_by(until_ns),
                Decision::Remeasure { by_ns } => {
                    self.wants_thorough_sample = true;
                    self.sample_by(by_ns);
                }
                Decision::WakeSiblings => actions.push(Action::WakeSiblings),
                Decision::TakeJobLock => actions.push(Action::TakeJobLock),
                Decision::CheckExemption => actions.push(Action::CheckExemption),
                Decision::Kill => actions.push(Action::Kill(self.kill_targets())),
                Decision::Report { breach, killed } => {
                    self.warning = None;
                    actions.push(Action::Announce(Event {
                        seconds: self.account.elapsed_seconds(),
                        what: EventKind::OverLimit {
                            scope: breach.scope,
                            limit_bytes: breach.limit_bytes,
                            used_bytes: breach.used.get(),
                            killed,
                            scene: self.account.snapshot_now(),
                        },
                    }));
                }
            }
        }
        actions
    }

    fn sample_by(&mut self, due_ns: u64) {
        if let Some(Look::Sample(sample)) = &mut self.look {
            sample.due_ns = Some(due_ns);
        }
    }

    /// The room until the user's signal is due, and the memory that counts towards it.
    fn warning_room(&self) -> Option<(u64, u64)> {
        let own_bytes = self.account.memory().level().total.best;
        (self.warning?).room(
            self.limits(),
            own_bytes,
            self.siblings.totals.lower_bound.get(),
        )
    }

    fn warn_if_due(&mut self) -> Vec<Action> {
        let (Some(Warning { signal, .. }), Some((0, used_bytes))) =
            (self.warning, self.warning_room())
        else {
            return Vec::new();
        };
        self.warning = None;
        // srun would pass the signal on, so that its tasks got it twice.
        let others = self.live().filter(|it| it.name.as_bytes() != b"srun");
        vec![
            Action::Warn {
                signal,
                processes: others.map(|it| it.id).collect(),
            },
            Action::Note(EventKind::Signalled { signal, used_bytes }),
        ]
    }

    fn limit_status(&self) -> LimitStatus {
        let allowance_bytes = self.enforcer.allowance_bytes(&self.siblings.totals);
        let to_kill = allowance_bytes
            .filter(|_| self.setup.policy.enforce == Enforce::Kill)
            .map(|it| it.saturating_sub(self.account.memory().level().total.best));
        let to_warning = self.warning_room().map(|(room_bytes, _)| room_bytes);
        LimitStatus {
            allowance_bytes,
            headroom_bytes: to_kill.into_iter().chain(to_warning).min(),
            is_confirming: self.enforcer.is_confirming(),
        }
    }

    fn take_quick_check(&mut self, check: &QuickCheck) {
        self.look = (self.steady.is_confirmed_by(check, self.setup.pages))
            .then_some(Look::QuickCheck { at_ns: check.at_ns });
    }

    fn end_look(&mut self, cost_ns: u64, has_alarm: bool) -> Vec<Action> {
        match self.look.take() {
            Some(Look::Sample(sample)) => self.end_sample(&sample, cost_ns, has_alarm),
            Some(Look::QuickCheck { at_ns }) => {
                let gap_ns = self.pace.after_quick_check(at_ns, cost_ns);
                let wait = Wait {
                    at_least_ns: gap_ns,
                    at_most_ns: gap_ns,
                };
                vec![Action::Schedule { wait, due_ns: None }]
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
        let scan = self.scans.wanted(sample.at_ns, memory, status, &self.pace);
        // An extern step that has adopted nothing holds only Slurm's own `sleep`.
        let is_empty = self.spared_parent_pid.is_some() && memory.level().rss_sum.processes <= 1;
        let wait = self.pace.after(Progress {
            at_ns: sample.at_ns,
            cost_ns,
            interval: sample.interval,
            peak: memory.peak(),
            job_ran: sample.job_ran,
            has_alarm: has_alarm || is_empty,
            headroom_bytes: status.headroom_bytes,
        });
        let due_ns = sample.due_ns.into_iter().chain(self.oom.due_ns()).min();
        if due_ns.is_none() && !sample.is_partial && wait.at_least_ns >= self.setup.interval_ns {
            let highest_bytes = sample.interval.level.max;
            let room_bytes = status
                .allowance_bytes
                .map(|it| it.saturating_sub(highest_bytes));
            self.steady.begin(sample.began_ns, room_bytes);
        }
        let schedule = Action::Schedule { wait, due_ns };
        scan.map(Action::Scan)
            .into_iter()
            .chain([schedule])
            .collect()
    }
}
