//! When a step is over its limit.

use steptally_core::bounds::Bounds;
use steptally_core::limit::{Enforce, Limits, Margin, Policy, Scope};

/// The job's other steps on this node, as they last told us.
#[derive(Debug, Clone, Copy, Default)]
pub struct Siblings {
    pub min_bytes: u64,
    /// When the longest-silent of them took its sample. `None` if there are none.
    pub oldest_ns: Option<u64>,
    /// Whether this step is the one to go when they are over the limit only together.
    pub we_are_largest: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Evidence {
    pub at_ns: u64,
    pub level: Bounds,
    pub siblings: Siblings,
    /// If every process was read afresh: when the oldest part of `level` was measured.
    pub fresh_since_ns: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Breach {
    pub scope: Scope,
    pub limit_bytes: u64,
    /// The confirmed lower bound, over all steps if the scope is the job.
    pub used_bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ruling {
    Within,
    /// Over, but still in the grace time, which ends then.
    Tolerated {
        until_ns: u64,
    },
    /// Over by one measurement. Measure everything afresh.
    Confirm {
        with_siblings: bool,
    },
    Act(Breach),
}

#[derive(Debug)]
pub struct Guard {
    policy: Policy,
    pub limits: Limits,
    over_since_ns: Option<u64>,
    stood_down: bool,
}

impl Guard {
    pub fn new(policy: Policy, limits: Limits) -> Self {
        Self {
            policy,
            limits,
            over_since_ns: None,
            stood_down: policy.enforce == Enforce::Off,
        }
    }

    pub fn enforce(&self) -> Enforce {
        self.policy.enforce
    }

    /// After acting once, or when the tasks have ended, the guard never acts again.
    pub fn stand_down(&mut self) {
        self.stood_down = true;
    }

    /// Forgets what has been measured, as when another step has just been killed.
    pub fn start_over(&mut self) {
        self.over_since_ns = None;
    }

    /// The most that this step may hold, given what its siblings hold.
    pub fn allowance_bytes(&self, siblings: &Siblings) -> Option<u64> {
        let step = self.limits.step_bytes.map(|limit| self.threshold(limit));
        let job =
            (self.limits.job_bytes).map(|it| self.threshold(it).saturating_sub(siblings.min_bytes));
        step.into_iter()
            .chain(job)
            .min()
            .filter(|_| !self.stood_down)
    }

    pub fn judge(&mut self, evidence: &Evidence) -> Ruling {
        let Some(breach) = self.breach(evidence).filter(|_| !self.stood_down) else {
            self.over_since_ns = None;
            return Ruling::Within;
        };
        let first_seen_ns = *self.over_since_ns.get_or_insert(evidence.at_ns);
        let due_ns = first_seen_ns + self.policy.grace_ns;
        if evidence.at_ns < due_ns {
            return Ruling::Tolerated { until_ns: due_ns };
        }
        let siblings = &evidence.siblings;
        let siblings_agree = breach.used_bytes == evidence.level.min
            || siblings.we_are_largest && siblings.oldest_ns.is_none_or(|at_ns| at_ns >= due_ns);
        if siblings_agree && evidence.fresh_since_ns.is_some_and(|at_ns| at_ns >= due_ns) {
            Ruling::Act(breach)
        } else {
            Ruling::Confirm {
                with_siblings: breach.used_bytes > evidence.level.min,
            }
        }
    }

    fn breach(&self, evidence: &Evidence) -> Option<Breach> {
        let own = evidence.level.min;
        let Limits {
            step_bytes,
            job_bytes,
        } = self.limits;
        // A step that was given all of the job's memory has no limit of its own.
        let step_bytes = step_bytes.filter(|_| step_bytes != job_bytes);
        [
            (Scope::Step, step_bytes, own),
            (Scope::Job, job_bytes, own),
            (Scope::Job, job_bytes, own + evidence.siblings.min_bytes),
        ]
        .into_iter()
        .find_map(|(scope, limit, used_bytes)| {
            let limit_bytes = limit.filter(|limit| used_bytes > self.threshold(*limit))?;
            Some(Breach {
                scope,
                limit_bytes,
                used_bytes,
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

#[cfg(test)]
mod tests {
    use super::*;

    fn guard(margin: Margin, grace_ns: u64) -> Guard {
        let policy = Policy {
            enforce: Enforce::Kill,
            margin,
            grace_ns,
        };
        Guard::new(
            policy,
            Limits {
                step_bytes: Some(400),
                job_bytes: Some(500),
            },
        )
    }

    fn fresh(at_ns: u64, level: Bounds) -> Evidence {
        Evidence {
            at_ns,
            level,
            siblings: Siblings::default(),
            fresh_since_ns: Some(at_ns - 1),
        }
    }

    #[test]
    fn one_measurement_never_kills_and_a_second_does() {
        let mut guard = guard(Margin::default(), 0);
        let over = Bounds::exact(401);
        assert_eq!(
            guard.judge(&fresh(10, over)),
            Ruling::Confirm {
                with_siblings: false
            }
        );
        let breach = Breach {
            scope: Scope::Step,
            limit_bytes: 400,
            used_bytes: 401,
        };
        assert_eq!(guard.judge(&fresh(20, over)), Ruling::Act(breach));
        guard.stand_down();
        assert_eq!(guard.judge(&fresh(30, over)), Ruling::Within);
    }

    #[test]
    fn only_the_lower_bound_counts() {
        let mut guard = guard(Margin::default(), 0);
        for at_ns in [10, 20] {
            assert_eq!(
                guard.judge(&fresh(at_ns, Bounds::new(400, 900, 9000))),
                Ruling::Within
            );
        }
    }

    #[test]
    fn margin_and_grace_are_honoured_and_a_dip_restarts_the_grace() {
        let mut guard = guard(Margin::Share(0.1), 100);
        assert_eq!(guard.judge(&fresh(10, Bounds::exact(440))), Ruling::Within);
        let over = Bounds::exact(441);
        assert_eq!(
            guard.judge(&fresh(20, over)),
            Ruling::Tolerated { until_ns: 120 }
        );
        assert_eq!(guard.judge(&fresh(30, Bounds::exact(1))), Ruling::Within);
        assert_eq!(
            guard.judge(&fresh(130, over)),
            Ruling::Tolerated { until_ns: 230 }
        );
        assert!(matches!(guard.judge(&fresh(240, over)), Ruling::Act(_)));
    }

    #[test]
    fn steps_that_are_over_together_need_fresh_siblings_and_lose_only_the_largest() {
        let mut guard = guard(Margin::default(), 0);
        let mut judge = |at_ns, oldest_ns, we_are_largest| {
            guard.judge(&Evidence {
                siblings: Siblings {
                    min_bytes: 290,
                    oldest_ns: Some(oldest_ns),
                    we_are_largest,
                },
                ..fresh(at_ns, Bounds::exact(300))
            })
        };
        assert_eq!(
            judge(10, 5, true),
            Ruling::Confirm {
                with_siblings: true
            }
        );
        assert_eq!(
            judge(20, 5, true),
            Ruling::Confirm {
                with_siblings: true
            }
        );
        assert_eq!(
            judge(30, 25, false),
            Ruling::Confirm {
                with_siblings: true
            }
        );
        let breach = Breach {
            scope: Scope::Job,
            limit_bytes: 500,
            used_bytes: 590,
        };
        assert_eq!(judge(40, 25, true), Ruling::Act(breach));
    }
}
