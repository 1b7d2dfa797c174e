//! The tracker's fields, the input that changes them, and what can be read from them.

use std::collections::BTreeSet;

use steptally_core::limit::Limits;
use steptally_core::record::{EventKind, Memory, Record};

use super::proofs::Proofs;
use crate::account::Account;
use crate::action::Action;
use crate::by_cgroup::CgroupTracking;
use crate::enforcer::{self, Enforcer};
use crate::gpu::GpuLedger;
use crate::input::{Input, Setup};
use crate::limit_check::CheckPace;
use crate::memory::Interval;
use crate::observation::{ProcessId, ScanRequest};
use crate::oom::OomDetector;
use crate::overlap::Joint;
use crate::pace::Pace;
use crate::proof::Proof;
use crate::scan_policy::ScanPolicy;
use crate::siblings::Siblings;
use crate::steady::SteadyState;
use crate::table::Prec;
use crate::warning::Warning;

/// The look that has been taken in, until its `Input::LookEnded`.
#[derive(Debug)]
pub(super) enum Look {
    Sample(SampleInProgress),
    QuickCheck { at_ns: u64 },
    PresenceCheck { at_ns: u64 },
}

#[derive(Debug, Clone, Copy)]
pub(super) struct SampleInProgress {
    pub(super) began_ns: u64,
    pub(super) at_ns: u64,
    pub(super) interval: Interval,
    pub(super) job_ran: bool,
    pub(super) is_partial: bool,
    /// A process was in exit or exec.
    pub(super) has_unmapping: bool,
    pub(super) is_judged: bool,
    pub(super) proof: Option<Proof>,
}

#[derive(Debug)]
pub struct Tracker {
    pub(super) setup: Setup,
    pub(super) account: Account,
    pub(super) gpus: GpuLedger,
    pub(super) enforcer: Enforcer,
    /// `None` once it is sent.
    pub(super) warning: Option<Warning>,
    pub(super) siblings: Siblings,
    pub(super) oom: OomDetector,
    pub(super) pace: Pace,
    pub(super) scans: ScanPolicy,
    pub(super) steady: SteadyState,
    pub(super) by_cgroup: CgroupTracking,
    pub(super) kernel_enforces: bool,
    pub(super) look: Option<Look>,
    pub(super) spared_parent_pid: Option<u32>,
    pub(super) proofs: Proofs,
    pub(super) checks: CheckPace,
    /// When the enforcer needs the next sample.
    pub(super) due_ns: Option<u64>,
    pub(super) has_stopped: bool,
    pub(super) has_concluded: bool,
}

impl Tracker {
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            account: Account::new(setup.pages, setup.started_ns),
            gpus: GpuLedger::default(),
            enforcer: Enforcer::new(setup.policy, setup.limits),
            warning: setup.warning,
            siblings: Siblings::default(),
            oom: OomDetector::default(),
            pace: Pace::new(setup.interval_ns, setup.cpus),
            scans: ScanPolicy::default(),
            steady: SteadyState::default(),
            by_cgroup: CgroupTracking::new(setup.cgroup_error_bytes),
            kernel_enforces: false,
            look: None,
            spared_parent_pid: None,
            proofs: Proofs::new(&setup),
            checks: CheckPace::default(),
            due_ns: None,
            has_stopped: false,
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
                self.kernel_enforces = surroundings.kernel_enforces;
                if self.kernel_enforces {
                    return self.enforce(enforcer::Event::StopEnforcing);
                }
            }
            Input::TaskStarted(ref root) => {
                self.account.start_task(root);
                self.by_cgroup.end_presence_checks();
            }
            Input::TaskEnded { task, exit } => {
                self.account.end_task(task, exit);
                self.by_cgroup.end_presence_checks();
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
                self.need_sample();
                // A limit that only becomes known has not changed.
                let was_known = self.limits().tightest().is_some();
                let mut actions = self.enforce(enforcer::Event::LimitsChanged(limits));
                let limit_bytes = limits.tightest();
                let change = Action::Note(EventKind::LimitChanged { limit_bytes });
                actions.extend(was_known.then_some(change));
                return actions;
            }
            Input::LimitsChanged(_) => {}
            Input::Sample(ref sample) => return self.take_sample(sample),
            Input::QuickCheck(ref check) => self.take_quick_check(check),
            Input::PresenceCheck(ref check) => {
                return Vec::from_iter(self.take_presence_check(check));
            }
            Input::LimitCheck(ref check) => return self.take_limit_check(check),
            Input::Counted(ref result) => return self.take_count(result),
            Input::LookEnded { cost_ns, has_alarm } => return self.end_look(cost_ns, has_alarm),
            Input::Alarm => {
                self.pace.alarm();
                self.steady.end();
            }
            Input::ScanStarted { at_ns, ref request } => {
                self.scans.note_start(at_ns);
                self.account.start_scan(request);
            }
            Input::Details(ref scan) => self.account.take_details(scan),
            Input::GpusOrdered(ref setup) => {
                self.gpus = GpuLedger::new(setup, self.setup.started_ns);
            }
            Input::Gpus(ref message) => {
                let idle = self.gpus.take(message).filter(|_| !self.has_stopped);
                return Vec::from_iter(idle.map(Action::TellIdleGpus));
            }
            Input::SiblingAsked => {
                self.siblings.note_question();
                self.need_sample();
            }
            Input::Siblings(ref others) => {
                self.siblings.hear(others);
                return self.judge_sample();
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
                (self.warning, self.has_stopped) = (None, true);
                return self.enforce(enforcer::Event::StopEnforcing);
            }
            Input::Concluded if !self.has_concluded => {
                self.has_concluded = true;
                return Vec::from_iter(self.publish());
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

    /// Whether the last sample, quick check or presence check counts as a look, and so needs an `Input::LookEnded`.
    pub fn is_looking(&self) -> bool {
        self.look.is_some()
    }

    /// When the last sample began, if a quick check may stand in for the next.
    pub fn quick_check_since_ns(&self, now_ns: u64) -> Option<u64> {
        (self.steady.since_ns(now_ns + self.setup.interval_ns)).filter(|_| !self.scans.is_busy())
    }

    /// Whether no process ran before the last sample, so that a quick check needs only the totals.
    pub fn is_idle(&self) -> bool {
        self.steady.is_idle()
    }

    /// When the last finished scan of shared memory was ordered.
    pub fn scanned_ns(&self) -> u64 {
        self.scans.scanned_ns
    }

    /// The scan that can tell what the step leaves on the node, if one is needed.
    pub fn last_scan(&self) -> Option<ScanRequest> {
        self.scans.last(self.account.memory())
    }

    /// The processes that a kill has yet to end. Empty unless the step was killed.
    ///
    /// Parents come before their children, so that no script starts its next command. Those that
    /// grow come as early as that allows, as signalling thousands takes a while.
    pub fn kill_targets(&self) -> Vec<ProcessId> {
        let mut targets: Vec<&Prec> = self.live().filter(|_| self.has_killed()).collect();
        let mut urgent: BTreeSet<u32> = self.account.growers(true).map(|it| it.pid).collect();
        for prec in targets.iter().rev() {
            if urgent.contains(&prec.id.pid) {
                urgent.insert(prec.parent_pid);
            }
        }
        targets.sort_by_key(|it| !urgent.contains(&it.id.pid));
        targets.into_iter().map(|it| it.id).collect()
    }

    /// Writes every figure into a record. With `has_ranks`, it is one rank's of `steptally run`.
    pub fn fill(&self, record: &mut Record, has_ranks: bool) {
        let limits = self.limits();
        record.memory.limit_bytes = limits.tightest();
        self.account.fill(record);
        self.proofs.fill(record);
        record.gpus = self
            .gpus
            .figures(self.account.running_roots().next().is_some());
        let own = record.memory;
        let together = |joint: Joint, limit_bytes: Option<u64>| Memory {
            limit_bytes,
            ..own.higher(Memory::new(joint.peak, None, joint.rss_sum_bytes))
        };
        record.job_memory = together(
            self.siblings.job_peak.joint(),
            limits.job_bytes.or(own.limit_bytes),
        );
        record.ranks_memory =
            has_ranks.then(|| together(self.siblings.ranks_peak.joint(), own.limit_bytes));
    }

    /// The next look is to be a sample.
    pub(super) fn need_sample(&mut self) {
        self.steady.end();
        self.by_cgroup.end_presence_checks();
    }

    pub(super) fn live(&self) -> impl Iterator<Item = &Prec> {
        let table = self.account.table().iter();
        table.filter(|it| it.is_live() && Some(it.parent_pid) != self.spared_parent_pid)
    }
}
