use steptally_core::bounds::Bounds;

use steptally_core::limit::Margin;

use super::*;
use crate::count::Count;
use crate::proof::{Inflow, JointProof, Proof};

const LIMITS: Limits = Limits {
    step_bytes: Some(400),
    job_bytes: Some(500),
};

fn enforcer(enforce: Enforce, margin: Margin, grace_ns: u64) -> Enforcer {
    let policy = Policy {
        enforce,
        margin,
        grace_ns,
    };
    Enforcer::new(policy, LIMITS)
}

fn killer() -> Enforcer {
    enforcer(Enforce::Kill, Margin::default(), 0)
}

fn proof(began_ns: u64, private_bytes: u64) -> Proof {
    let count = Count {
        private_bytes,
        ..Count::default()
    };
    Proof::from_count(count, None, 0, began_ns)
}

fn estimated(at_ns: u64, bytes: u64) -> Evidence {
    Evidence {
        at_ns,
        estimate: Bounds::exact(bytes),
        estimated_ns: at_ns,
        has_live_processes: true,
        ..Evidence::default()
    }
}

/// As with a cgroup, which proves its figure at every look.
fn proven(at_ns: u64, bytes: u64) -> Evidence {
    Evidence {
        proof: Some(proof(at_ns, bytes)),
        ..estimated(at_ns, bytes)
    }
}

fn counted(at_ns: u64, estimated_bytes: u64, bytes: u64, unsteady_bytes: u64) -> Evidence {
    Evidence {
        proof: Some(proof(at_ns, bytes)),
        count: Some(CountOutcome {
            unsteady_bytes,
            cost_ns: 0,
        }),
        ..estimated(at_ns, estimated_bytes)
    }
}

/// 300 bytes of our own, beside a sibling that seems to hold 290, and has proven so much.
fn together(at_ns: u64, proven_bytes: Option<u64>) -> Evidence {
    let mut inflow = Inflow::default();
    inflow.note(0, Some(0));
    let dated = |bytes| inflow.date(proof(at_ns, bytes));
    Evidence {
        siblings_bytes: 290,
        joint_proof: proven_bytes
            .map(|it| JointProof::of((&dated(300), "0"), &[(&dated(it), "1")])),
        ..proven(at_ns, 300)
    }
}

fn measure(enforcer: &mut Enforcer, evidence: Evidence) -> Vec<Decision> {
    enforcer.step(Event::Measured(evidence))
}

fn kills(enforcer: &mut Enforcer, evidence: Evidence) -> bool {
    measure(enforcer, evidence).contains(&Decision::Kill)
}

/// Whether a count is called for, and if so whether it may hold the job.
fn counts(enforcer: &mut Enforcer, evidence: Evidence) -> Option<bool> {
    measure(enforcer, evidence)
        .into_iter()
        .find_map(|it| match it {
            Decision::Count(hold) => Some(hold != Hold::Nobody),
            _ => None,
        })
}

fn report(
    scope: Scope,
    limit_bytes: u64,
    used_bytes: u64,
    is_joint: bool,
    killed: bool,
) -> Decision {
    let breach = Breach {
        scope,
        limit_bytes,
        used_bytes,
        is_joint,
    };
    Decision::Report { breach, killed }
}

#[test]
fn an_estimate_only_calls_for_a_count_and_the_count_kills() {
    let mut it = killer();
    assert_eq!(
        measure(&mut it, estimated(10, 900)),
        [Decision::Count(Hold::Growing)]
    );
    assert_eq!(measure(&mut it, estimated(15, 900)), []);
    let by_ns = 20 + FIRST_REKILL_NS;
    assert_eq!(
        measure(&mut it, counted(20, 900, 401, 0)),
        [
            Decision::Kill,
            Decision::Sample { by_ns },
            report(Scope::Step, 400, 401, false, true)
        ]
    );
}

#[test]
fn a_step_at_its_limit_is_within_it() {
    assert_eq!(measure(&mut killer(), proven(10, 400)), []);
}

#[test]
fn an_acquittal_is_noted_and_not_followed_by_a_count_until_time_passes_or_the_step_grows() {
    for (at_ns, bytes, is_counted) in [
        (30, 900, false),
        (SECOND_NS, 900, true),
        (30, 1 << 30, true),
    ] {
        let mut it = killer();
        measure(&mut it, estimated(10, 900));
        let decisions = measure(&mut it, counted(20, 900, 400, 0));
        assert_eq!(
            decisions[0],
            Decision::Acquit {
                estimated_bytes: 900
            }
        );
        assert_eq!(
            counts(&mut it, estimated(at_ns, bytes)).is_some(),
            is_counted
        );
    }
}

#[test]
fn a_job_is_held_only_where_a_kill_is_the_alternative_and_not_in_vain_for_ever() {
    let mut warner = enforcer(Enforce::Warn, Margin::default(), 0);
    assert_eq!(counts(&mut warner, estimated(10, 900)), Some(false));
    let guessed = |at_ns| Evidence {
        estimate: Bounds::new(300, 900, 900),
        ..estimated(at_ns, 0)
    };
    let mut it = killer();
    assert_eq!(counts(&mut it, guessed(10)), Some(false));
    measure(&mut it, counted(20, 900, 300, 200));
    assert_eq!(
        counts(&mut it, guessed(SECOND_NS)),
        Some(true),
        "it outran the count"
    );

    let mut it = killer();
    let holds = (1..=5).map(|minute| {
        let at_ns = minute * 60 * SECOND_NS;
        let may_hold = counts(&mut it, estimated(at_ns, 900));
        measure(&mut it, counted(at_ns, 900, 100, 0));
        may_hold.unwrap()
    });
    assert_eq!(holds.collect::<Vec<_>>(), [true, true, true, false, false]);
}

#[test]
fn an_upper_bound_that_stays_over_the_limit_gets_a_count() {
    let doubtful = |second| Evidence {
        estimate: Bounds::new(100, 100, 900),
        ..estimated(second * SECOND_NS, 0)
    };
    let mut it = killer();
    assert_eq!(
        [1, 5, 6].map(|at| counts(&mut it, doubtful(at))),
        [None, None, Some(false)]
    );
}

#[test]
fn margin_and_grace_are_honoured_and_a_dip_restarts_the_grace() {
    let mut it = enforcer(Enforce::Kill, Margin::Share(0.1), 100);
    assert_eq!(measure(&mut it, proven(10, 440)), []);
    assert_eq!(
        measure(&mut it, proven(20, 441)),
        [Decision::Sample { by_ns: 120 }]
    );
    assert_eq!(measure(&mut it, proven(30, 1)), []);
    assert_eq!(
        measure(&mut it, proven(130, 441)),
        [Decision::Sample { by_ns: 230 }]
    );
    assert!(kills(&mut it, proven(240, 441)));
}

#[test]
fn a_grace_time_begins_and_ends_with_a_count() {
    let mut it = enforcer(Enforce::Kill, Margin::default(), 100);
    assert_eq!(counts(&mut it, estimated(10, 900)), Some(false));
    assert_eq!(
        measure(&mut it, counted(500, 900, 900, 0)),
        [Decision::Sample { by_ns: 600 }]
    );
    assert_eq!(counts(&mut it, estimated(550, 900)), None);
    assert_eq!(counts(&mut it, estimated(600, 900)), Some(true));
    assert!(kills(&mut it, counted(610, 900, 900, 0)));
}

#[test]
fn a_proof_from_before_a_limit_was_lowered_is_none() {
    let mut it = killer();
    measure(&mut it, estimated(10, 300));
    it.step(Event::LimitsChanged(Limits {
        step_bytes: Some(200),
        ..LIMITS
    }));
    let stale = Evidence {
        proof: Some(proof(10, 300)),
        ..estimated(20, 100)
    };
    assert!(!kills(&mut it, stale) && kills(&mut it, proven(30, 300)));
}

#[test]
fn steps_that_are_over_together_need_joint_proof_and_lose_only_the_largest() {
    for (proven_bytes, is_ours_to_go) in [(200, false), (310, false), (290, true)] {
        let mut it = killer();
        assert_eq!(
            measure(&mut it, together(10, None))[0],
            Decision::AskSiblings
        );
        assert_eq!(it.asked_ns(), Some(10));
        let decisions = measure(&mut it, together(20, Some(proven_bytes)));
        assert_eq!(decisions == [Decision::TakeJobLock], is_ours_to_go);
        let decisions = it.step(Event::JobLock { is_ours: true });
        assert_eq!(
            decisions.contains(&report(Scope::Job, 500, 590, true, true)),
            is_ours_to_go
        );
        assert_eq!(it.asked_ns(), None);
    }
}

#[test]
fn while_a_sibling_is_being_killed_a_joint_breach_is_proven_anew_and_a_warning_is_not() {
    for (enforce, asked_ns) in [(Enforce::Kill, Some(30)), (Enforce::Warn, None)] {
        let mut it = enforcer(enforce, Margin::default(), 0);
        measure(&mut it, together(10, None));
        assert_eq!(
            measure(&mut it, together(20, Some(290))),
            [Decision::TakeJobLock]
        );
        assert!(
            !it.step(Event::JobLock { is_ours: false })
                .contains(&Decision::Kill)
        );
        measure(&mut it, together(30, None));
        assert_eq!(it.asked_ns(), asked_ns);
    }
}

#[test]
fn a_step_over_the_jobs_limit_by_itself_needs_no_lock() {
    let mut it = killer();
    it.step(Event::LimitsChanged(Limits {
        step_bytes: Some(500),
        ..LIMITS
    }));
    assert_eq!(measure(&mut it, proven(20, 501)), [Decision::TakeJobLock]);
    assert_eq!(
        it.step(Event::JobLock { is_ours: false })[0],
        Decision::Kill
    );
}

#[test]
fn warn_reports_once_and_kills_only_a_forged_exemption() {
    for is_upheld in [true, false] {
        let mut it = enforcer(Enforce::Warn, Margin::default(), 0);
        assert_eq!(
            measure(&mut it, proven(20, 401)),
            [Decision::CheckExemption]
        );
        let decisions = it.step(Event::Exemption { is_upheld });
        assert_eq!(decisions.contains(&Decision::Kill), !is_upheld);
        assert_eq!(
            decisions.last(),
            Some(&report(Scope::Step, 400, 401, false, !is_upheld))
        );
        assert_eq!(measure(&mut it, proven(30, 401)).is_empty(), is_upheld);
    }
}

#[test]
fn an_answer_that_nobody_asked_for_kills_nothing() {
    let mut it = killer();
    measure(&mut it, estimated(10, 401));
    assert_eq!(it.step(Event::JobLock { is_ours: true }), []);
    assert_eq!(it.step(Event::Exemption { is_upheld: false }), []);
}

#[test]
fn nothing_is_decided_when_off_or_after_it_has_stopped() {
    let mut stopped = killer();
    measure(&mut stopped, estimated(5, 900));
    stopped.step(Event::StopEnforcing);
    for mut it in [stopped, enforcer(Enforce::Off, Margin::default(), 0)] {
        assert_eq!(measure(&mut it, counted(10, 900, 900, 0)), []);
        assert_eq!(it.allowance_bytes(0), None);
    }
}

#[test]
fn a_kill_is_repeated_until_nothing_survives_even_after_it_has_stopped() {
    let mut it = killer();
    measure(&mut it, proven(20, 401));
    it.step(Event::StopEnforcing);
    assert!(kills(&mut it, estimated(30, 0)));
    let empty = Evidence {
        has_live_processes: false,
        ..estimated(40, 0)
    };
    assert!(!kills(&mut it, empty));
    assert!(!kills(&mut it, proven(50, 900)) && it.has_killed());
}

/// What is asked for at each look, which is a millisecond and a best figure in MiB, under 1000 MiB.
fn holds<const N: usize>(looks: [(u64, u64); N]) -> [Option<bool>; N] {
    let mut it = killer();
    it.step(Event::LimitsChanged(Limits {
        step_bytes: Some(1000 << 20),
        job_bytes: None,
    }));
    looks.map(|(ms, mib)| {
        let guessed = Evidence {
            estimate: Bounds::new(0, mib << 20, mib << 20),
            ..estimated(ms * MILLISECOND_NS, 0)
        };
        counts(&mut it, guessed)
    })
}

#[test]
fn a_job_that_runs_away_from_a_count_is_held_and_again_if_that_outlasts_the_hold() {
    let (count, hold) = (Some(false), Some(true));
    assert_eq!(
        holds([1100, 1105, 1150, 1155, 1200, 1250, 1300].map(|mib| (mib, mib))),
        [count, None, hold, None, hold, hold, None]
    );
}

#[test]
fn only_a_job_that_crosses_its_limit_fast_and_far_is_held_from_the_start() {
    assert_eq!(holds([(0, 900), (100, 1030)]), [None, Some(true)]);
    assert_eq!(holds([(0, 900), (100, 1005)]), [None, Some(false)]);
    assert_eq!(holds([(0, 900), (10_000, 1030)]), [None, Some(false)]);
}

#[test]
fn a_step_that_has_had_its_holds_gets_another_after_ten_minutes() {
    let at = [0, 1, 2, 3, 4, 599_000, 599_001, 600_000, 600_001, 600_002];
    let mut mib = 1000;
    let looks = at.map(|ms| {
        mib += 50;
        (ms, mib)
    });
    let held = holds(looks).into_iter().zip(at);
    let held: Vec<_> = held
        .filter(|it| it.0 == Some(true))
        .map(|it| it.1)
        .collect();
    assert_eq!(held, [1, 2, 3, 600_001]);
}
