//! When there is no advice, no cut, or no word in the summary.

use steptally_core::advice::{Advice, Run};
use steptally_core::record::{Event, EventKind, Outcome, Parallelism, PartitionRules, Request};
use steptally_core::units::MIB;
use steptally_core::view::summary;

use crate::jobs::{Shape, mem};

fn on_cpus(count: u32, busy: f64) -> Shape {
    Shape::new(
        Request {
            cpus_per_task: Some(count),
            ..mem(810)
        },
        &[count],
        (700, busy),
    )
}

fn wasteful() -> Shape {
    let request = Request {
        cpus_per_task: Some(8),
        time_seconds: Some(86400),
        ..mem(8000)
    };
    Shape::new(request, &[8], (700, 1.0))
}

fn advice_in_summary(job: &Shape) -> Option<String> {
    summary(&job.report())
        .into_iter()
        .find(|it| it.starts_with("next time"))
}

#[test]
fn a_run_that_failed_at_once_says_nothing_and_a_short_one_that_completed_does() {
    let short = wasteful().with(|it| {
        (it.elapsed_seconds, it.timeline, it.cpu) = (0.1, Vec::new(), Default::default())
    });
    assert_eq!(
        short.change(),
        "--mem=810M --cpus-per-task=1 --time=00:02:00"
    );
    let mistyped = short.ending(Outcome::Failed);
    assert_eq!(
        (mistyped.change(), advice_in_summary(&mistyped)),
        (String::new(), None)
    );
    assert_eq!(mistyped.advice().mem_bytes, 8000 * MIB);
    let both = [Run::of(&wasteful().report()), Run::of(&mistyped.report())];
    assert_eq!(
        Advice::of(&both).unwrap().options,
        wasteful().advice().options
    );
}

#[test]
fn a_job_that_did_not_show_all_it_needs_gets_no_cut() {
    assert_eq!(
        wasteful().change(),
        "--mem=810M --cpus-per-task=1 --time=00:14:00"
    );
    let what = EventKind::Signalled {
        signal: 10,
        used_bytes: 0,
    };
    for (index, job) in [
        wasteful().ending(Outcome::Failed),
        wasteful().ending(Outcome::Cancelled),
        wasteful().ending(Outcome::Running),
        wasteful().growing_until(1.0),
        wasteful().with(|it| it.events.push(Event { seconds: 1.0, what })),
        wasteful()
            .srun("0", "n1", &[(1, 0.0)], 8000)
            .with(|it| it.tasks[0].exit_code = Some(1)),
        wasteful()
            .srun("0", "n1", &[(1, 0.0)], 8000)
            .with(|it| it.node_count = 2),
    ]
    .iter()
    .enumerate()
    {
        assert_eq!(job.change(), "", "job {index}");
    }
}

#[test]
fn a_timeout_gets_more_time_and_the_memory_that_it_would_grow_to() {
    let timed_out = Shape::new(
        Request {
            time_seconds: Some(600),
            ..mem(1200)
        },
        &[1],
        (600, 1.0),
    )
    .ending(Outcome::Timeout);
    assert_eq!(timed_out.change(), "--time=00:21:00");
    let growing = timed_out.growing_until(1.0);
    assert_eq!(growing.change(), "--mem=1500M --time=00:21:00");
    assert!(
        advice_in_summary(&growing)
            .unwrap()
            .contains("--mem=1500M --time=00:21:00")
    );
}

#[test]
fn cpus_that_were_wanted_stay() {
    for (index, job) in [
        on_cpus(32, 31.8),
        on_cpus(32, 29.0),
        on_cpus(8, 2.0).with_runnable(8),
        on_cpus(8, 2.0).with_runnable(5),
        on_cpus(8, 2.0).with(|it| {
            it.parallelism = Some(Parallelism {
                needed_cpus: 7,
                ..Parallelism::default()
            })
        }),
        on_cpus(8, 0.5).with(|it| {
            it.parallelism = Some(Parallelism {
                workers: 8,
                ..Parallelism::default()
            })
        }),
    ]
    .iter()
    .enumerate()
    {
        let advice = job.advice();
        assert!(
            advice.options.is_empty() && !advice.reasons.concat().contains("idle"),
            "job {index}: {advice:?}"
        );
    }
}

#[test]
fn two_starved_threads_have_no_use_for_eight_cpus() {
    assert_eq!(
        on_cpus(8, 0.8).with_runnable(2).change(),
        "--cpus-per-task=2"
    );
}

#[test]
fn cpus_that_the_site_added_are_explained_and_not_blamed() {
    let none = PartitionRules::default();
    for (cpus, rules, cause) in [
        (
            2,
            PartitionRules {
                cpus_per_core: Some(2),
                ..none
            },
            "whole cores",
        ),
        (
            9,
            PartitionRules {
                max_bytes_per_cpu: Some(100 * MIB),
                ..none
            },
            "MaxMemPerCPU",
        ),
        (
            64,
            PartitionRules {
                gives_whole_nodes: true,
                ..none
            },
            "whole nodes",
        ),
    ] {
        let advice = Shape::new(mem(810), &[cpus], (700, 1.0))
            .in_partition(rules)
            .advice();
        assert!(
            advice.options.is_empty() && advice.reasons[1].contains(cause),
            "{advice:?}"
        );
    }
}

#[test]
fn the_summary_names_only_a_change_that_is_worth_making() {
    let asking = |mib| Shape::new(mem(mib), &[1], (700, 1.0));
    assert_eq!([790, 880].map(|it| asking(it).change()), ["", ""]);
    assert_eq!(
        (asking(1000).change(), advice_in_summary(&asking(1000))),
        ("--mem=810M".into(), None)
    );
    for mib in [710, 2000] {
        assert!(
            advice_in_summary(&asking(mib))
                .unwrap()
                .contains("ask for --mem=810M (")
        );
    }
}

#[test]
fn a_time_limit_that_other_options_count_from_or_no_step_shows_stays() {
    for name in ["signal", Request::SALLOC] {
        let mut job = wasteful();
        job.0[0].request.as_mut().unwrap().others.push(name.into());
        assert_eq!(job.change(), "--mem=810M --cpus-per-task=1");
    }
}

#[test]
fn a_step_that_crashed_holds_the_request_and_a_helper_that_was_ended_does_not() {
    let after = |exit| {
        let job = wasteful().srun("0", "n1", &[(1, 0.0)], 8000);
        job.with(|it| (it.tasks[0].exit_code, it.tasks[0].signal) = exit)
            .change()
            .is_empty()
    };
    let exits = [
        (None, Some(11)),
        (Some(255), None),
        (None, Some(15)),
        (Some(137), None),
    ];
    assert_eq!(exits.map(after), [true, true, false, false]);
}

#[test]
fn a_job_with_no_limit_is_given_none_by_a_run_that_forbids_a_cut() {
    let job = Shape::new(
        Request {
            memory: None,
            ..mem(0)
        },
        &[1],
        (700, 1.0),
    );
    let job = job
        .at_site(|it| it.memory = None)
        .with(|it| (it.memory.limit_bytes, it.job_memory.limit_bytes) = (None, None));
    assert_eq!(
        [job.change(), job.ending(Outcome::Failed).change()],
        ["--mem=810M", ""]
    );
}

#[test]
fn an_old_run_that_failed_does_not_bring_back_its_request() {
    let failed = Shape::new(mem(64000), &[1], (2000, 1.0)).ending(Outcome::Failed);
    let later = Shape::new(mem(3000), &[1], (700, 1.0)).with(|it| it.started_ms = 9);
    let advice = Advice::of(&[failed, later].map(|it| Run::of(&it.report()))).unwrap();
    assert_eq!((advice.options.len(), advice.mem_bytes), (0, 3000 * MIB));
}

#[test]
fn a_thread_for_each_cpu_holds_them_only_in_a_job_that_mostly_waits() {
    let change = |busy| {
        let job = on_cpus(8, busy).running("python", 1);
        job.with(|it| it.commands[0].gauges.extend([("threads".into(), 9)]))
            .change()
    };
    assert_eq!([change(0.1), change(1.0)], ["", "--cpus-per-task=1"]);
}
