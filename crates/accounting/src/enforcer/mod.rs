//! Decides every kill: events in, decisions out. The tracker only completes one, as the step ends.
//!
//! A step is killed when its [`EnforceableBytes`] are over a limit, have stayed so for the grace
//! time, and are still so in a sample that read every process afresh after that time.

#[cfg(test)]
mod tests;

use steptally_core::limit::{Enforce, Limits, Margin, Policy, Scope};
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};

use crate::enforceable::EnforceableBytes;
use crate::siblings::SiblingTotals;

/// How soon to look again for a scan's result or a sibling's answer.
const RECHECK_NS: u64 = 5 * MILLISECOND_NS;
/// How soon after a kill to look for processes that were forked during it.
const FIRST_REKILL_NS: u64 = 20 * MILLISECOND_NS;

/// What one sample tells the enforcer.
#[derive(Debug, Clone, Copy, Default)]
pub struct Evidence {
    pub at_ns: u64,
    pub lower_bound: EnforceableBytes,
    /// When the sample began, if it read every process afresh.
    pub reread_ns: Option<u64>,
    /// The part of `lower_bound` that needs no scan of shared memory, and when the last scan was ordered.
    pub lower_bound_without_scan: EnforceableBytes,
    pub scanned_ns: u64,
    pub siblings: SiblingTotals,
    pub has_live_processes: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Event {
    Measured(Evidence),
    /// The answer to [`Decision::TakeJobLock`].
    JobLock {
        is_ours: bool,
    },
    /// The answer to [`Decision::CheckExemption`].
    Exemption {
        is_upheld: bool,
    },
    LimitsChanged(Limits),
    /// No new kill or report may follow. A kill under way goes on as long as samples come.
    StopEnforcing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    /// The step is over, but within its grace time, which ends then.
    Tolerate {
        until_ns: u64,
    },
    /// Read every process afresh by then.
    Remeasure {
        by_ns: u64,
    },
    /// The steps are over only together, so the siblings must measure afresh too.
    WakeSiblings,
    /// Only the step that holds this lock may act on the job's limit.
    TakeJobLock,
    /// The policy only warns, which may rest on a partition or account that the user has forged.
    CheckExemption,
    /// SIGKILL for every live process of the step.
    Kill,
    Report {
        breach: Breach,
        killed: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Breach {
    pub scope: Scope,
    pub limit_bytes: u64,
    pub used: EnforceableBytes,
    /// The step is within the limit by itself, and `used` is the sum over the job's steps.
    pub is_joint: bool,
}

#[derive(Debug, Clone, Copy)]
enum Stage {
    Within,
    /// `attempts` counts the samples that were asked to confirm it.
    Over {
        since_ns: u64,
        attempts: u32,
    },
    AwaitingJobLock {
        breach: Breach,
        at_ns: u64,
    },
    AwaitingExemption {
        breach: Breach,
        at_ns: u64,
    },
    /// `gap_ns` is how long to wait before looking for survivors.
    Killing {
        gap_ns: u64,
    },
    Killed,
    Off,
}

#[derive(Debug)]
pub struct Enforcer {
    policy: Policy,
    limits: Limits,
    stage: Stage,
}

impl Enforcer {
    pub fn new(policy: Policy, limits: Limits) -> Self {
        let stage = match policy.enforce {
            Enforce::Off => Stage::Off,
            Enforce::Warn | Enforce::Kill => Stage::Within,
        };
        Self {
            policy,
            limits,
            stage,
        }
    }

    pub fn step(&mut self, event: Event) -> Vec<Decision> {
        let (stage, decisions) = match (self.stage, event) {
            (stage, Event::LimitsChanged(limits)) => {
                self.limits = limits;
                (stage, vec![])
            }
            (Stage::Killing { gap_ns }, Event::Measured(it)) if it.has_live_processes => {
                kill(it.at_ns, gap_ns)
            }
            (Stage::Killing { .. }, Event::Measured(_)) => (Stage::Killed, vec![]),
            (stage @ (Stage::Killing { .. } | Stage::Killed | Stage::Off), _) => (stage, vec![]),
            (_, Event::StopEnforcing) => (Stage::Off, vec![]),
            (_, Event::Measured(evidence)) => self.judge(&evidence),
            // Another step is being killed for the job's limit, which may be enough.
            (Stage::AwaitingJobLock { breach, .. }, Event::JobLock { is_ours: false })
                if breach.is_joint =>
            {
                (Stage::Within, vec![])
            }
            (Stage::AwaitingJobLock { breach, at_ns }, Event::JobLock { .. }) => {
                self.apply_policy(breach, at_ns)
            }
            (Stage::AwaitingExemption { breach, at_ns }, Event::Exemption { is_upheld }) => {
                act(breach, at_ns, !is_upheld)
            }
            (stage, Event::JobLock { .. } | Event::Exemption { .. }) => (stage, vec![]),
        };
        self.stage = stage;
        decisions
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    pub fn has_killed(&self) -> bool {
        matches!(self.stage, Stage::Killing { .. } | Stage::Killed)
    }

    /// Whether a breach is waiting for a fresh measurement.
    pub fn is_confirming(&self) -> bool {
        matches!(self.stage, Stage::Over { attempts: 1.., .. })
    }

    /// The most that this step may hold beside its siblings. `None` if no limit is being watched.
    pub fn allowance_bytes(&self, siblings: &SiblingTotals) -> Option<u64> {
        let step = self.limits.step_bytes.map(|limit| self.threshold(limit));
        let job = (self.limits.job_bytes).map(|limit| {
            self.threshold(limit)
                .saturating_sub(siblings.lower_bound.get())
        });
        let is_watching = !self.has_killed() && !matches!(self.stage, Stage::Off);
        step.into_iter().chain(job).min().filter(|_| is_watching)
    }

    fn judge(&self, evidence: &Evidence) -> (Stage, Vec<Decision>) {
        let Some(breach) = self.breach(evidence) else {
            return (Stage::Within, vec![]);
        };
        let at_ns = evidence.at_ns;
        let (since_ns, attempts) = match self.stage {
            Stage::Over { since_ns, attempts } => (since_ns, attempts),
            _ => (at_ns, 0),
        };
        let due_ns = since_ns.saturating_add(self.policy.grace_ns);
        if at_ns < due_ns {
            let tolerate = Decision::Tolerate { until_ns: due_ns };
            return (Stage::Over { since_ns, attempts }, vec![tolerate]);
        }
        if !self.is_confirmed(evidence, breach, due_ns) {
            // The first attempt is at once. A sibling that never answers slows the later ones down.
            let wait_ns = match attempts {
                0 => 0,
                _ => RECHECK_NS << (attempts / 8).min(8),
            };
            let mut decisions = vec![Decision::Remeasure {
                by_ns: at_ns + wait_ns,
            }];
            decisions.extend(breach.is_joint.then_some(Decision::WakeSiblings));
            let attempts = attempts.saturating_add(1);
            return (Stage::Over { since_ns, attempts }, decisions);
        }
        match breach.scope {
            Scope::Job => (
                Stage::AwaitingJobLock { breach, at_ns },
                vec![Decision::TakeJobLock],
            ),
            _ => self.apply_policy(breach, at_ns),
        }
    }

    /// Whether every part of the figure that the breach needs was measured at `due_ns` or later.
    fn is_confirmed(&self, evidence: &Evidence, breach: Breach, due_ns: u64) -> bool {
        let siblings = &evidence.siblings;
        let needs_scan = evidence.lower_bound_without_scan < evidence.lower_bound
            && Some(evidence.lower_bound_without_scan.get()) <= self.allowance_bytes(siblings);
        let siblings_agree =
            siblings.we_are_largest && siblings.oldest_ns.is_none_or(|at_ns| at_ns >= due_ns);
        evidence.reread_ns.is_some_and(|at_ns| at_ns >= due_ns)
            && (!needs_scan || evidence.scanned_ns >= due_ns)
            && (!breach.is_joint || siblings_agree)
    }

    fn apply_policy(&self, breach: Breach, at_ns: u64) -> (Stage, Vec<Decision>) {
        match self.policy.enforce {
            Enforce::Kill => act(breach, at_ns, true),
            Enforce::Warn | Enforce::Off => (
                Stage::AwaitingExemption { breach, at_ns },
                vec![Decision::CheckExemption],
            ),
        }
    }

    fn breach(&self, evidence: &Evidence) -> Option<Breach> {
        let own = evidence.lower_bound;
        let Limits {
            step_bytes,
            job_bytes,
        } = self.limits;
        // A step that was given all of the job's memory has no limit of its own.
        let step_bytes = step_bytes.filter(|_| step_bytes != job_bytes);
        [
            (Scope::Step, step_bytes, own),
            (Scope::Job, job_bytes, own),
            (Scope::Job, job_bytes, own + evidence.siblings.lower_bound),
        ]
        .into_iter()
        .find_map(|(scope, limit, used)| {
            let limit_bytes = limit.filter(|limit| used.get() > self.threshold(*limit))?;
            Some(Breach {
                scope,
                limit_bytes,
                used,
                is_joint: used > own,
            })
        })
    }

    fn threshold(&self, limit_bytes: u64) -> u64 {
        limit_bytes.saturating_add(match self.policy.margin {
            Margin::Bytes(bytes) => bytes,
            Margin::Share(share) => (limit_bytes as f64 * share) as u64,
        })
    }
}

/// The kill comes before the report, which can block on the job's stderr.
fn act(breach: Breach, at_ns: u64, killed: bool) -> (Stage, Vec<Decision>) {
    let (stage, mut decisions) = if killed {
        kill(at_ns, FIRST_REKILL_NS)
    } else {
        (Stage::Off, vec![])
    };
    decisions.push(Decision::Report { breach, killed });
    (stage, decisions)
}

/// The gaps grow, as a stuck process may never die.
fn kill(at_ns: u64, gap_ns: u64) -> (Stage, Vec<Decision>) {
    let by_ns = at_ns + gap_ns;
    let gap_ns = (gap_ns + gap_ns / 4).min(SECOND_NS);
    (
        Stage::Killing { gap_ns },
        vec![Decision::Kill, Decision::Remeasure { by_ns }],
    )
}
