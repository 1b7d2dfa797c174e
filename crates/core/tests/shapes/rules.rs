//! Advice for the many runs of one rule, with and without retries. Sizes are MiB.

use steptally_core::advice::{Advice, Replay, Run};
use steptally_core::record::{
    Enforcer, MemoryUnit, Outcome, Parallelism, PartitionRules, Record, Request,
};
use steptally_core::units::MIB;

use crate::jobs::{Shape, mem, per};
use crate::rule_runs::{finished, killed_at, named_runs, of_peaks, runs, settings};

fn advice(runs: &[Run], retries: u32) -> Advice {
    Advice::with_settings(runs, &settings(retries)).unwrap()
}

fn mibs(advice: &Advice) -> Vec<u64> {
    advice
        .mem_attempts_bytes
        .iter()
        .map(|it| it / MIB)
        .collect()
}

/// Every `period`th of 100 runs is large.
fn two_kinds(period: u64, [small, large]: [u64; 2]) -> Vec<Run> {
    of_peaks((1..=100).map(|it| {
        if it % period == period / 2 {
            large
        } else {
            small
        }
    }))
}

#[test]
fn with_no_retries_the_largest_run_decides_as_for_one_job() {
    let runs = two_kinds(10, [500, 4000]);
    assert_eq!(mibs(&advice(&runs, 0)), [4500]);
    assert_eq!(mibs(&Advice::of(&runs).unwrap()), [4500]);
}

#[test]
fn rare_large_runs_are_left_to_a_retry_and_common_ones_are_not() {
    let rare = advice(&two_kinds(10, [500, 4000]), 2);
    assert_eq!(mibs(&rare)[0], 540);
    assert!((4000..4500).contains(&mibs(&rare)[1]), "{rare:?}");
    assert!((0.08..0.14).contains(&rare.retry_share.unwrap()));
    assert_eq!(rare.options[0], "--mem=540M");
    // Here half of them would waste 3,000 MiB to save the others 1,000.
    assert!((4000..4200).contains(&mibs(&advice(&two_kinds(2, [3000, 4000]), 2))[0]));
}

#[test]
fn a_long_run_counts_for_more_than_a_short_one() {
    let lasting = |mib, seconds| finished(mib).with(|it| it.elapsed_seconds = seconds);
    let runs = runs((1..=100).map(|it| {
        if it % 10 == 5 {
            lasting(4000, 90000.0)
        } else {
            lasting(500, 600.0)
        }
    }));
    assert!(mibs(&advice(&runs, 2))[0] > 4000);
}

#[test]
fn no_other_attempts_waste_much_less_on_the_same_runs() {
    let peaks = Vec::from_iter((0..400_u64).map(|it| 1000 + (it * 37 % 100).pow(3) / 200));
    let held = |attempts: &[u64]| -> u64 {
        let of_task = |peak: &u64| -> u64 {
            attempts[..=attempts.partition_point(|it| it < peak)]
                .iter()
                .sum()
        };
        peaks.iter().map(of_task).sum()
    };
    let ours = mibs(&advice(&of_peaks(peaks.clone()), 2));
    let last = ours[2];
    let sizes = || (1000..6500).step_by(50);
    let others = sizes().flat_map(|first| {
        sizes()
            .filter(move |it| *it > first)
            .map(move |it| [first, it, last])
    });
    let least = others.map(|it| held(&it)).min().unwrap();
    let used: u64 = peaks.iter().sum();
    assert!(held(&ours) - used < (least - used) / 100 * 110, "{ours:?}");
}

#[test]
fn attempts_rise_and_the_last_has_room_for_three_times_the_largest() {
    for runs in [
        two_kinds(50, [2000, 3000]),
        of_peaks([3000]),
        of_peaks([3000; 500]),
    ] {
        for retries in 1..=10 {
            let attempts = mibs(&advice(&runs, retries));
            assert_eq!(attempts.len(), retries as usize + 1);
            assert!(attempts.is_sorted_by(|a, b| a < b), "{attempts:?}");
            assert!(
                attempts[0] <= 3340 && attempts[retries as usize] == 10000,
                "{attempts:?}"
            );
        }
    }
}

#[test]
fn no_attempt_asks_for_more_than_the_partition_gives() {
    let rules = PartitionRules {
        max_node_bytes: Some(20000 * MIB),
        max_time_seconds: Some(1800),
        ..PartitionRules::default()
    };
    let advice = advice(&runs(vec![finished(9000).in_partition(rules); 3]), 3);
    assert_eq!(mibs(&advice).into_iter().max(), Some(20000));
    let seconds = Vec::from_iter(advice.attempts.iter().filter_map(|it| it.time_seconds));
    assert_eq!(seconds, [840, 1440, 1800, 1800]);
}

#[test]
fn few_runs_get_the_whole_margin_and_no_gamble() {
    assert_eq!(mibs(&advice(&of_peaks([500, 500, 4000, 500]), 2))[0], 4440);
    let first = |count| mibs(&advice(&of_peaks(vec![4000; count]), 2))[0];
    assert!(first(4) > first(10) && first(10) > first(100) && first(100) > 4032);
}

#[test]
fn recent_runs_decide_the_first_attempt_and_old_ones_still_the_last() {
    let first_and_last = |old, new| {
        let attempts = mibs(&advice(
            &of_peaks([vec![old; 100], vec![new; 100]].concat()),
            2,
        ));
        (attempts[0] / 1000, attempts[2] / 1000)
    };
    assert_eq!(first_and_last(3000, 2000), (2, 10));
    assert_eq!(first_and_last(1000, 3000), (3, 10));
}

#[test]
fn the_share_that_needs_a_retry_can_be_capped() {
    let capped = |share| {
        let mut settings = settings(2);
        settings.max_retry_share = Some(share);
        Advice::with_settings(&two_kinds(10, [500, 4000]), &settings).unwrap()
    };
    assert_eq!(mibs(&capped(0.2))[0], 540);
    assert!(mibs(&capped(0.05))[0] > 4000 && capped(0.05).retry_share.unwrap() < 0.05);
    assert_eq!(mibs(&capped(0.0))[0], 4440);
    assert!(capped(0.0).warnings[0].contains("cannot show that at most 0%"));
}

#[test]
fn a_killed_run_is_a_lower_limit() {
    // As samples, the killed runs would make 1,000 MiB look enough for nine in ten.
    let shapes = (1..=100).map(|it| {
        if it % 10 == 5 {
            finished(4000)
        } else {
            killed_at(1000)
        }
    });
    assert!(mibs(&advice(&runs(shapes), 2))[0] > 4000);

    let above_all = runs([finished(500), killed_at(2000), finished(500)]);
    assert!(mibs(&advice(&above_all, 0))[0] >= 3000);
    let retried = advice(&above_all, 1);
    assert!(
        mibs(&retried)[1] >= 6000 && retried.is_at_least,
        "{retried:?}"
    );
}

#[test]
fn only_its_own_retry_settles_a_killed_run() {
    let after = |sample| {
        let shapes = [
            ("a", finished(500)),
            ("b", killed_at(2000)),
            (sample, finished(2100)),
        ];
        mibs(&advice(&named_runs(shapes), 0))
    };
    assert_eq!(after("b"), [2400]);
    assert!(after("c")[0] >= 3000);
}

#[test]
fn a_failed_or_a_growing_run_does_not_hold_back_its_whole_rule() {
    let shapes = [
        finished(500).growing_until(1.0),
        finished(700).ending(Outcome::Cancelled),
        finished(500),
    ];
    assert_eq!(
        advice(&runs(shapes), 0).options,
        ["--mem=810M", "--time=00:14:00"]
    );
    let jvm = runs([finished(500).running("java", 500), finished(500)]);
    assert_eq!(mibs(&advice(&jvm, 0)), [16384]);
}

#[test]
fn a_request_per_cpu_stays_one_and_follows_the_cpus() {
    let request = Request {
        cpus_per_task: Some(8),
        ..per(MemoryUnit::Cpu, 2000)
    };
    let advice = advice(&runs(vec![Shape::new(request, &[8], (1000, 2.0)); 3]), 1);
    assert_eq!(
        advice.options[..2],
        ["--mem-per-cpu=570M", "--cpus-per-task=2"]
    );
    assert_eq!(mibs(&advice), [1140, 3400]);
}

#[test]
fn a_task_that_a_signal_ended_before_its_limit_has_timed_out() {
    let request = Request {
        time_seconds: Some(660),
        others: vec!["signal".into()],
        ..mem(4000)
    };
    let shape = Shape::new(request, &[1], (500, 1.0));
    let short = || shape.clone().with(|it| it.elapsed_seconds = 100.0);
    let seconds = |runs: Vec<Run>, lead: Option<u64>| {
        let runs = runs.into_iter().map(|it| match lead {
            Some(lead) => it.ended_by_signal(lead),
            None => it,
        });
        advice(&Vec::from_iter(runs), 0).attempts[0].time_seconds
    };
    assert_eq!(seconds(runs([short(), short()]), None), None);
    assert_eq!(seconds(runs([short(), short()]), Some(30)), Some(300));
    assert_eq!(
        seconds(
            runs([short(), shape.clone().ending(Outcome::Failed)]),
            Some(30)
        ),
        Some(1380)
    );
}

#[test]
fn too_few_runs_are_named() {
    let lack = |shapes: Vec<Shape>| Advice::lack_of_runs(&runs(shapes), &settings(2));
    assert_eq!(lack(vec![finished(1); 2]), None);
    assert!(
        lack(vec![killed_at(90), finished(1)])
            .unwrap()
            .contains("only one finished run, job 2")
    );
    assert_eq!(
        lack(vec![killed_at(100), killed_at(200)]).unwrap(),
        "no run has finished: jobs 1, 2 ran out of memory, so 200 MiB is too little"
    );
    assert!(
        advice(&runs([killed_at(100)]), 2)
            .mem_attempts_bytes
            .is_empty()
    );
}

#[test]
fn unlike_runs_of_a_workflow_under_one_rules_name_are_pointed_out() {
    let warnings = |large| {
        let runs = of_peaks([200, 210, large, large])
            .into_iter()
            .zip(["a", "a", "b", "b"]);
        advice(
            &Vec::from_iter(runs.map(|(run, id)| run.in_workflow(Some(id.into()), None))),
            0,
        )
        .warnings
    };
    assert!(warnings(400).is_empty());
    assert!(warnings(900)[0].contains("may be different programs"));
}

#[test]
fn snakemakes_own_srun_and_threads_hold_no_cpus() {
    let one_thread = |it: &mut Record| {
        it.parallelism = Some(Parallelism {
            seen_cpu_seconds: 1.0,
            needed_cpus: 1,
            workers: 1,
        })
    };
    let cpus = |name: &str, program: &str| {
        let request = Request {
            cpus_per_task: Some(4),
            comment: Some("rule_sort".into()),
            ..mem(4000)
        };
        let shape = Shape::new(request, &[4], (90, 0.1)).with(|it| it.job.name = Some(name.into()));
        let shape = shape.with(one_thread).srun("0", "n1", &[(200, 0.4)], 4000);
        let shape = shape.with(one_thread).running(program, 200).with(|it| {
            it.srun_options.push("cpus-per-task".into());
            it.commands[0].gauges.insert("threads".into(), 4);
        });
        advice(&runs([shape]), 0).cpus_per_task
    };
    let id = "aaa189a4-d8f4-4a11-a413-f847cb5ca92d";
    assert_eq!(
        [
            cpus(id, "python3"),
            cpus(id, "fetcher"),
            cpus("mine", "python3")
        ],
        [1, 4, 4]
    );
}

#[test]
fn a_rule_keeps_the_cpus_that_any_of_its_runs_kept_busy() {
    let request = Request {
        cpus_per_task: Some(16),
        ..mem(4000)
    };
    let busy = |it| {
        Shape::new(
            request.clone(),
            &[16],
            (500, if it == 10 { 7.8 } else { 1.0 }),
        )
    };
    let runs = runs((1..=20).map(busy));
    assert_eq!(advice(&runs, 0).cpus_per_task, 8);
    // On the one CPU that the runs before it call for, it would have passed its time limit.
    assert_eq!(Replay::of(&runs, &settings(0)).failed_jobs, ["10"]);
}

#[test]
fn a_retry_is_a_real_step_up() {
    let advice = advice(
        &runs([finished(300), finished(300), finished(300), killed_at(2000)]),
        2,
    );
    assert!(
        mibs(&advice).is_sorted_by(|a, b| a + a / 10 <= *b),
        "{advice:?}"
    );
}

#[test]
fn the_order_within_a_large_run_of_a_workflow_counts_for_little() {
    let first = |id: Option<&str>| {
        let runs = of_peaks([vec![3000; 700], vec![2000; 300]].concat()).into_iter();
        mibs(&advice(
            &Vec::from_iter(runs.map(|it| it.in_workflow(id.map(String::from), None))),
            2,
        ))[0]
    };
    assert_eq!([first(None) / 1000, first(Some("one")) / 1000], [2, 3]);
}

#[test]
fn the_last_attempt_is_lean_where_many_tasks_come_to_it() {
    let runs = two_kinds(5, [1000, 20000]);
    assert_eq!(mibs(&advice(&runs, 1)), [1040, 22100]);
    assert_eq!(mibs(&advice(&runs, 2))[2], 66100);
}

#[test]
fn another_task_that_finishes_settles_no_kill() {
    let at_limit = || Shape::new(mem(2000), &[1], (1950, 1.0));
    let same_tag = named_runs([
        ("a", finished(500)),
        ("a", killed_at(2000)),
        ("a", at_limit()),
    ]);
    let unnamed = runs([finished(500), killed_at(2000), finished(1950)]).into_iter();
    for runs in [
        same_tag,
        unnamed.map(|it| it.in_workflow(None, None)).collect(),
    ] {
        assert!(mibs(&advice(&runs, 0))[0] >= 3000 && mibs(&advice(&runs, 2))[0] >= 3000);
    }
}

#[test]
fn the_latest_jobs_partition_does_not_cap_the_whole_rule() {
    let within = |shape: Shape, mib, seconds| {
        let shape = shape.with(|it| it.request.as_mut().unwrap().time_seconds = Some(seconds));
        shape.in_partition(PartitionRules {
            max_node_bytes: Some(mib * MIB),
            max_time_seconds: Some(seconds),
            ..PartitionRules::default()
        })
    };
    let small = Shape::new(mem(1000), &[1], (500, 1.0)).with(|it| it.elapsed_seconds = 10.0);
    let advice = advice(
        &runs([
            within(finished(9000), 64000, 9000),
            within(small, 4000, 300),
        ]),
        0,
    );
    assert_eq!(advice.options, ["--mem=10000M", "--time=00:14:00"]);
    assert_eq!(
        advice
            .warnings
            .iter()
            .filter(|it| it.contains("allows only"))
            .count(),
        2
    );
}

#[test]
fn a_rule_of_several_tasks_is_sized_for_any_packing() {
    let request = Request {
        tasks: Some(2),
        ..per(MemoryUnit::Cpu, 4000)
    };
    let shape =
        Shape::new(request, &[2], (10, 0.0)).srun("0", "n1", &[(900, 1.0), (100, 1.0)], 8000);
    assert_eq!(shape.change(), "--mem-per-cpu=580M --nodes=1");
    assert_eq!(
        advice(&runs([shape]), 0).options,
        ["--mem-per-cpu=1100M", "--time=00:14:00"]
    );
}

#[test]
fn most_jobs_need_no_retry_unless_the_user_allows_it() {
    let runs = two_kinds(5, [20000, 1000]);
    let mut any_share = settings(2);
    any_share.max_retry_share = Some(1.0);
    assert_eq!(
        mibs(&Advice::with_settings(&runs, &any_share).unwrap())[0],
        1040
    );
    assert!(mibs(&advice(&runs, 2))[0] > 20000);
}

#[test]
fn a_job_that_fitted_its_limit_does_not_stand_for_those_that_did_not() {
    let fitted = Shape::new(mem(2000), &[1], (1995, 1.0));
    let shapes = (1..=30).map(|it| {
        if it % 3 == 0 {
            killed_at(2000)
        } else {
            fitted.clone()
        }
    });
    let mut settings = settings(2);
    settings.max_retry_share = Some(0.1);
    assert!(mibs(&Advice::with_settings(&runs(shapes), &settings).unwrap())[0] >= 3000);
}

#[test]
fn a_lean_first_attempt_gets_a_warning_where_nothing_would_end_it() {
    let warnings = |enforcers: Vec<Enforcer>, retries| {
        let shape = |it| {
            finished(if it == 5 { 4000 } else { 500 })
                .with(|it| it.enforcers.clone_from(&enforcers))
        };
        advice(&runs((1..=20).map(shape)), retries).warnings
    };
    assert!(warnings(Vec::new(), 2)[0].starts_with("nothing enforces"));
    assert!(warnings(Vec::new(), 0).is_empty() && warnings(vec![Enforcer::Kernel], 2).is_empty());
}
