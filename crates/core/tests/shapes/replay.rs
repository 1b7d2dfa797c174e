//! What advice would have been worth to past jobs. Sizes are MiB.

use steptally_core::advice::{Replay, Settings};
use steptally_core::record::Request;

use crate::jobs::{SECONDS, Shape, mem};
use crate::rule_runs::{finished, killed_at, named_runs, of_peaks, runs, settings};

#[test]
fn a_replay_judges_each_job_only_from_those_before_it() {
    let hours = SECONDS / 3600.0;
    let gib_hours = |mib: u64| mib as f64 / 1024.0 * hours;
    // Job 3 gets 1,140 MiB. So does job 4, and then 3,400. Job 5 gets 2,240 and 6,700, and fails both.
    let replay = Replay::of(&of_peaks([1000, 1000, 1000, 2000, 9000]), &settings(1));
    assert_eq!(
        (
            replay.jobs,
            &replay.retried_jobs[..],
            &replay.failed_jobs[..]
        ),
        (3, &["4", "5"].map(String::from)[..], &["5".into()][..])
    );
    assert!((replay.allocated_gib_hours - gib_hours(3 * 16384)).abs() < 1e-9);
    let spent = 1140 + 1140 + 3400 + 2240 + 6700 + 16384;
    assert!(
        (replay.saved_gib_hours - gib_hours(3 * 16384 - spent)).abs() < 1e-9,
        "{replay:?}"
    );
    assert!(
        (replay.saved_core_hours + 3.0 * hours).abs() < 1e-9,
        "{replay:?}"
    );
    assert_eq!(
        Replay::of(&of_peaks([1000, 1000]), &settings(1)).words(),
        None
    );
}

#[test]
fn a_replay_learns_nothing_from_a_jobs_own_killed_attempt() {
    let shapes = [
        ("a", finished(500)),
        ("b", finished(500)),
        ("c", killed_at(900)),
        ("c", finished(1000)),
    ];
    let replay = Replay::of(&named_runs(shapes), &settings(1));
    assert_eq!(
        (replay.jobs, &replay.retried_jobs[..]),
        (1, &["4".into()][..])
    );
}

#[test]
fn a_replay_counts_killed_jobs_that_it_would_not_have_saved() {
    let shapes = [
        finished(1000),
        finished(1000),
        killed_at(500),
        killed_at(2000),
        killed_at(16000),
    ];
    let replay = Replay::of(&runs(shapes), &settings(1));
    assert_eq!(
        (replay.retried_jobs, replay.failed_jobs),
        (vec!["4".into(), "5".into()], vec!["5".into()])
    );
}

#[test]
fn a_replay_counts_the_tasks_that_advice_drops() {
    let request = Request {
        tasks: Some(16),
        ..mem(4000)
    };
    let replay = Replay::of(
        &runs(vec![Shape::new(request, &[16], (500, 1.0)); 3]),
        &Settings::default(),
    );
    assert!(
        (replay.saved_core_hours - 15.0 * SECONDS / 3600.0).abs() < 1e-9,
        "{replay:?}"
    );
}
