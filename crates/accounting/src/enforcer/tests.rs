use super::*;

const LIMITS: Limits = Limits {
    step_bytes: Some(400),
    job_bytes: Some(500),
};

fn enforcer(enforce: Enforce, margin: Margin, grace_ns: u64) -> Enforcer {
    Enforcer::new(
        Policy {
            enforce,
            margin,
            grace_ns,
        },
        LIMITS,
    )
}

fn killer() -> Enforcer {
    enforcer(Enforce::Kill, Margin::default(), 0)
}

/// A sample that began a nanosecond before `at_ns` and read everything.
fn fresh(at_ns: u64, bytes: u64) -> Evidence {
    Evidence {
        at_ns,
        lower_bound: EnforceableBytes::assumed(bytes),
        lower_bound_without_scan: EnforceableBytes::assumed(bytes),
        reread_ns: Some(at_ns - 1),
        has_live_processes: true,
        ..Evidence::default()
    }
}

fn measure(enforcer: &mut Enforcer, evidence: Evidence) -> Vec<Decision> {
    enforcer.step(Event::Measured(evidence))
}

fn kills(enforcer: &mut Enforcer, evidence: Evidence) -> bool {
    measure(enforcer, evidence).contains(&Decision::Kill)
}

fn report(scope: Scope, limit_bytes: u64, bytes: u64, is_joint: bool, killed: bool) -> Decision {
    let used = EnforceableBytes::assumed(bytes);
    let breach = Breach {
        scope,
        limit_bytes,
        used,
        is_joint,
    };
    Decision::Report { breach, killed }
}

/// 300 bytes of our own, beside siblings that held 290 at `oldest_ns`.
fn together(at_ns: u64, oldest_ns: u64, we_are_largest: bool) -> Evidence {
    Evidence {
        siblings: SiblingTotals {
            lower_bound: EnforceableBytes::assumed(290),
            oldest_ns: Some(oldest_ns),
            we_are_largest,
        },
        ..fresh(at_ns, 300)
    }
}

#[test]
fn one_measurement_never_kills_and_a_second_does() {
    let mut it = killer();
    assert_eq!(
        measure(&mut it, fresh(10, 401)),
        [Decision::Remeasure { by_ns: 10 }]
    );
    assert_eq!(
        measure(&mut it, fresh(20, 401)),
        [
            Decision::Kill,
            Decision::Remeasure {
                by_ns: 20 + FIRST_REKILL_NS
            },
            report(Scope::Step, 400, 401, false, true)
        ]
    );
}

#[test]
fn a_step_at_its_limit_is_within_it() {
    let mut it = killer();
    for at_ns in [10, 20] {
        assert_eq!(measure(&mut it, fresh(at_ns, 400)), []);
    }
}

#[test]
fn a_sample_that_did_not_read_everything_confirms_nothing() {
    let mut it = killer();
    for at_ns in [10, 20, 30] {
        assert!(!kills(
            &mut it,
            Evidence {
                reread_ns: None,
                ..fresh(at_ns, 900)
            }
        ));
    }
    assert!(kills(&mut it, fresh(40, 450)));
}

#[test]
fn shared_memory_that_the_breach_needs_is_scanned_again_first() {
    let scanned = |at_ns, scanned_ns, private| Evidence {
        lower_bound_without_scan: EnforceableBytes::assumed(private),
        scanned_ns,
        ..fresh(at_ns, 450)
    };
    let mut it = killer();
    assert!(!kills(&mut it, scanned(10, 5, 400)));
    assert!(!kills(&mut it, scanned(20, 5, 400)));
    assert!(kills(&mut it, scanned(30, 20, 400)));

    let mut it = killer();
    assert!(!kills(&mut it, scanned(10, 5, 401)));
    assert!(kills(&mut it, scanned(20, 5, 401)));
}

#[test]
fn margin_and_grace_are_honoured_and_a_dip_restarts_the_grace() {
    let mut it = enforcer(Enforce::Kill, Margin::Share(0.1), 100);
    assert_eq!(measure(&mut it, fresh(10, 440)), []);
    assert_eq!(
        measure(&mut it, fresh(20, 441)),
        [Decision::Tolerate { until_ns: 120 }]
    );
    assert_eq!(measure(&mut it, fresh(30, 1)), []);
    assert_eq!(
        measure(&mut it, fresh(130, 441)),
        [Decision::Tolerate { until_ns: 230 }]
    );
    assert!(kills(&mut it, fresh(240, 441)));
}

#[test]
fn steps_that_are_over_together_need_fresh_siblings_and_lose_only_the_largest() {
    let mut it = killer();
    for evidence in [
        together(10, 5, true),
        together(20, 5, true),
        together(30, 25, false),
    ] {
        assert_eq!(measure(&mut it, evidence)[1..], [Decision::WakeSiblings]);
    }
    assert_eq!(
        measure(&mut it, together(40, 25, true)),
        [Decision::TakeJobLock]
    );
    let decisions = it.step(Event::JobLock { is_ours: true });
    assert_eq!(decisions[0], Decision::Kill);
    assert_eq!(decisions[2], report(Scope::Job, 500, 590, true, true));
}

#[test]
fn while_a_sibling_is_being_killed_a_joint_breach_is_measured_anew() {
    let mut it = killer();
    measure(&mut it, together(10, 5, true));
    assert_eq!(
        measure(&mut it, together(20, 15, true)),
        [Decision::TakeJobLock]
    );
    assert_eq!(it.step(Event::JobLock { is_ours: false }), []);
    assert_eq!(
        measure(&mut it, together(30, 25, true))[0],
        Decision::Remeasure { by_ns: 30 }
    );
}

#[test]
fn a_step_over_the_jobs_limit_by_itself_needs_no_lock() {
    let mut it = killer();
    it.step(Event::LimitsChanged(Limits {
        step_bytes: Some(500),
        ..LIMITS
    }));
    measure(&mut it, fresh(10, 501));
    assert_eq!(measure(&mut it, fresh(20, 501)), [Decision::TakeJobLock]);
    assert_eq!(
        it.step(Event::JobLock { is_ours: false })[0],
        Decision::Kill
    );
}

#[test]
fn warn_reports_once_and_kills_only_a_forged_exemption() {
    for is_upheld in [true, false] {
        let mut it = enforcer(Enforce::Warn, Margin::default(), 0);
        measure(&mut it, fresh(10, 401));
        assert_eq!(measure(&mut it, fresh(20, 401)), [Decision::CheckExemption]);
        let decisions = it.step(Event::Exemption { is_upheld });
        assert_eq!(decisions.contains(&Decision::Kill), !is_upheld);
        assert_eq!(
            decisions.last(),
            Some(&report(Scope::Step, 400, 401, false, !is_upheld))
        );
        assert_eq!(measure(&mut it, fresh(30, 401)).is_empty(), is_upheld);
    }
}

#[test]
fn an_answer_that_nobody_asked_for_kills_nothing() {
    let mut it = killer();
    measure(&mut it, fresh(10, 401));
    assert_eq!(it.step(Event::JobLock { is_ours: true }), []);
    assert_eq!(it.step(Event::Exemption { is_upheld: false }), []);
}

#[test]
fn nothing_is_decided_when_off_or_after_it_has_stopped() {
    let mut stopped = killer();
    measure(&mut stopped, fresh(5, 900));
    stopped.step(Event::StopEnforcing);
    for mut it in [stopped, enforcer(Enforce::Off, Margin::default(), 0)] {
        for at_ns in [10, 20] {
            assert_eq!(measure(&mut it, fresh(at_ns, 900)), []);
        }
        assert_eq!(it.allowance_bytes(&SiblingTotals::default()), None);
    }
}

#[test]
fn a_kill_is_repeated_until_nothing_survives_even_after_it_has_stopped() {
    let mut it = killer();
    measure(&mut it, fresh(10, 401));
    measure(&mut it, fresh(20, 401));
    it.step(Event::StopEnforcing);
    assert!(kills(&mut it, fresh(30, 0)));
    assert!(!kills(
        &mut it,
        Evidence {
            has_live_processes: false,
            ..fresh(40, 0)
        }
    ));
    assert!(!kills(&mut it, fresh(50, 900)) && it.has_killed());
}
