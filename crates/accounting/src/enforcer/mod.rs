//! Decides every kill: events in, decisions out. The tracker only completes one, as the step ends.
//!
//! A step is killed on [proof](crate::proof) that it is over a limit, and with a grace time on a
//! second proof after that. An estimate only calls for proof, which `inquiry` seeks.

mod events;
mod inquiry;
mod rest;
mod surge;
#[cfg(test)]
mod tests;

use steptally_core::limit::{Enforce, Limits, Policy, Scope};
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};

pub use self::events::{Breach, CountOutcome, Decision, Event, Evidence, Hold};
use self::inquiry::{Inquiry, Thresholds};

/// How soon after a kill to look for processes that were forked during it.
const FIRST_REKILL_NS: u64 = 20 * MILLISECOND_NS;

#[derive(Debug, Clone, Copy)]
enum Stage {
    Within,
    /// A breach is proven, and the grace time ends at `due_ns`. `was_estimated` says whether the best
    /// figure showed it too, and so can show a dip.
    Over {
        due_ns: u64,
        was_estimated: bool,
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
    inquiry: Inquiry,
    looked_ns: u64,
    /// A proof that began earlier may be of a time with other limits.
    limits_since_ns: u64,
    /// A sibling has warned of the job's limit, and once is enough.
    sibling_has_warned: bool,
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
            inquiry: Inquiry::default(),
            looked_ns: 0,
            limits_since_ns: 0,
            sibling_has_warned: false,
        }
    }

    pub fn step(&mut self, event: Event) -> Vec<Decision> {
        let (stage, decisions) = match (self.stage, event) {
            (stage, Event::LimitsChanged(limits)) => {
                (self.limits, self.limits_since_ns) = (limits, self.looked_ns + 1);
                self.inquiry = Inquiry::default();
                (stage, vec![])
            }
            (Stage::Killing { gap_ns }, Event::Measured(it)) if it.has_live_processes => {
                kill(it.at_ns, gap_ns)
            }
            (Stage::Killing { .. }, Event::Measured(_)) => (Stage::Killed, vec![]),
            (stage @ (Stage::Killing { .. } | Stage::Killed | Stage::Off), _) => (stage, vec![]),
            (_, Event::StopEnforcing) => {
                self.inquiry.close();
                (Stage::Off, vec![])
            }
            (_, Event::Measured(evidence)) => self.judge(&evidence),
            // Another step is being killed for the job's limit, which may be enough.
            (Stage::AwaitingJobLock { breach, at_ns }, Event::JobLock { is_ours: false })
                if breach.is_joint =>
            {
                self.sibling_has_warned |= self.policy.enforce != Enforce::Kill;
                let by_ns = at_ns + FIRST_REKILL_NS;
                (Stage::Within, vec![Decision::Sample { by_ns }])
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

    /// Siblings' proofs must be no older than this. `None` unless they are being asked.
    pub fn asked_ns(&self) -> Option<u64> {
        self.inquiry.asked_ns()
    }

    /// The most that this step may hold beside its siblings. `None` if no limit is being watched.
    pub fn allowance_bytes(&self, siblings_bytes: u64) -> Option<u64> {
        let most = self.thresholds();
        let is_watching = !self.has_killed() && !matches!(self.stage, Stage::Off);
        (is_watching && self.limits.tightest().is_some()).then(|| {
            most.own_bytes
                .min(most.joint_bytes.saturating_sub(siblings_bytes))
        })
    }

    fn judge(&mut self, evidence: &Evidence) -> (Stage, Vec<Decision>) {
        let (now_ns, most) = (evidence.at_ns, self.thresholds());
        self.looked_ns = now_ns;
        let is_over = |bytes: u64| {
            bytes > most.own_bytes || bytes + evidence.siblings_bytes > most.joint_bytes
        };
        let grace = match self.stage {
            Stage::Over {
                due_ns,
                was_estimated,
            } => Some((due_ns, was_estimated)),
            _ => None,
        };
        if let Some((breach, proven_ns)) = self.breach(evidence) {
            self.inquiry.close();
            let first = (
                proven_ns.saturating_add(self.policy.grace_ns),
                is_over(evidence.estimate.best),
            );
            let (due_ns, was_estimated) = grace.unwrap_or(first);
            return match breach.scope {
                _ if proven_ns < due_ns => (
                    Stage::Over {
                        due_ns,
                        was_estimated,
                    },
                    vec![Decision::Sample { by_ns: due_ns }],
                ),
                Scope::Job => (
                    Stage::AwaitingJobLock {
                        breach,
                        at_ns: now_ns,
                    },
                    vec![Decision::TakeJobLock],
                ),
                _ => self.apply_policy(breach, now_ns),
            };
        }
        let mut decisions = Vec::new();
        let is_acquitted = self.inquiry.take_answer(evidence, most, &mut decisions);
        let estimate = evidence.estimate;
        let grace = grace.filter(|(_, was_estimated)| {
            !is_acquitted
                && is_over(if *was_estimated {
                    estimate.best
                } else {
                    estimate.max
                })
        });
        match grace {
            Some((by_ns, _)) if now_ns < by_ns => decisions.push(Decision::Sample { by_ns }),
            _ => {
                let is_final = grace.is_some() || self.policy.grace_ns == 0;
                let kills = is_final && self.policy.enforce == Enforce::Kill;
                decisions.extend(self.inquiry.seek(evidence, most, kills));
            }
        }
        (grace.map_or(Stage::Within, |_| self.stage), decisions)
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

    /// The limit that is proven to be broken, and the earliest time of which the proof can be.
    fn breach(&self, evidence: &Evidence) -> Option<(Breach, u64)> {
        let own = evidence.proof.map(|it| (it.bytes(), it.began_ns()));
        // Of steps that are over only together, the largest goes.
        let joint = (evidence.joint_proof.filter(|it| it.we_are_largest()))
            .map(|it| (it.bytes(), it.at_ns()));
        let Limits {
            step_bytes,
            job_bytes,
        } = self.limits;
        // A step that was given all of the job's memory has no limit of its own.
        let step_bytes = step_bytes.filter(|_| step_bytes != job_bytes);
        [
            (Scope::Step, step_bytes, own, false),
            (Scope::Job, job_bytes, own, false),
            (Scope::Job, job_bytes, joint, true),
        ]
        .into_iter()
        .find_map(|(scope, limit, proof, is_joint)| {
            let (used_bytes, proven_ns) = proof.filter(|it| it.1 >= self.limits_since_ns)?;
            let breach = Breach {
                scope,
                limit_bytes: limit.filter(|it| used_bytes > self.threshold(*it))?,
                used_bytes,
                is_joint,
            };
            Some((breach, proven_ns))
        })
    }

    fn thresholds(&self) -> Thresholds {
        let of = |limit: Option<u64>| limit.map_or(u64::MAX, |it| self.threshold(it));
        Thresholds {
            own_bytes: of(self.limits.tightest()),
            joint_bytes: of(self.limits.job_bytes.filter(|_| !self.sibling_has_warned)),
        }
    }

    fn threshold(&self, limit_bytes: u64) -> u64 {
        self.policy.margin.above(limit_bytes)
    }
}

/// The kill comes before the report.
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
        vec![Decision::Kill, Decision::Sample { by_ns }],
    )
}
