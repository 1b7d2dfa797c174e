//! Advice on runs whose right answer is known.

use steptally_core::advice::{Advice, Run};
use steptally_core::bounds::Bounds;
use steptally_core::limit::Scope;
use steptally_core::record::{
    ArrayTask, Cpu, Enforcer, Event, EventKind, Memory, Outcome, Point, ProcessSnapshot, Record,
    Source, Task,
};
use steptally_core::report::Report;
use steptally_core::units::{GIB, MIB};
use steptally_core::view::verdicts;

fn holding(bytes: u64) -> Record {
    Record {
        outcome: Outcome::Completed,
        elapsed_seconds: 600.0,
        memory: Memory::new(Bounds::exact(bytes), Some(64 * GIB), bytes),
        with_kernel_peak_bytes: bytes,
        ..Record::default()
    }
}

fn killed_at(bytes: u64) -> Record {
    let what = EventKind::KernelOom {
        scope: Scope::Job,
        limit_bytes: None,
        kills: 1,
        victims: Vec::new(),
        scene: ProcessSnapshot {
            memory_bytes: bytes,
            ..ProcessSnapshot::default()
        },
    };
    Record {
        outcome: Outcome::KernelOom,
        events: vec![Event { seconds: 1.0, what }],
        memory: Memory::new(Bounds::exact(bytes), Some(bytes), bytes),
        ..holding(bytes)
    }
}

/// One task with 16 CPUs, through phases of (seconds, CPUs busy).
fn burning(phases: &[(u32, f64)]) -> Record {
    let mut point = Point::default();
    let mut timeline = Vec::new();
    for (seconds, busy) in phases {
        for _ in 0..*seconds {
            point.seconds += 1.0;
            point.cpu_seconds += busy;
            timeline.push(point);
        }
    }
    let cpu = Cpu {
        user_seconds: point.cpu_seconds,
        system_seconds: 0.0,
    };
    Record {
        cpus: Some(16),
        elapsed_seconds: point.seconds,
        tasks: vec![Task {
            cpu,
            ..Task::default()
        }],
        cpu,
        timeline,
        ..holding(GIB)
    }
}

fn report(record: Record) -> Report {
    Report::of_runs(vec![record]).remove(0)
}

fn advise(records: impl IntoIterator<Item = Record>) -> Advice {
    let runs: Vec<Run> = records.into_iter().map(|it| Run::of(&report(it))).collect();
    Advice::of(&runs).unwrap()
}

fn warns(advice: &Advice, words: &str) -> bool {
    advice.warnings.iter().any(|it| it.contains(words))
}

#[test]
fn memory_has_a_margin_and_stays_within_a_quarter_and_64_mib() {
    for need in (1..2000)
        .chain((2000..400_000).step_by(97))
        .map(|it| it * MIB)
    {
        let advised = advise([holding(need)]).mem_bytes;
        let fair = need + need / 10..=need + need / 4 + 64 * MIB;
        assert!(fair.contains(&advised), "{advised} for {need}");
    }
}

#[test]
fn a_pool_needs_its_page_tables_and_under_over_memory_kill_its_sum_of_rss() {
    let mut pool = holding(1000 * MIB);
    pool.with_kernel_peak_bytes = 1400 * MIB;
    pool.memory.rss_sum_peak_bytes = 200 * GIB;
    let fair = advise([pool.clone()]);
    assert_eq!((fair.mem_bytes, &fair.admin_line), (1600 * MIB, &None));

    pool.enforcers = vec![Enforcer::OverMemoryKill];
    let inflated = advise([pool]);
    assert_eq!(inflated.mem_bytes, 221 * GIB);
    assert!(warns(&inflated, "--mem=1600M would do"));
    assert!(inflated.admin_line.unwrap().contains("200 GiB"));
}

#[test]
fn a_killed_run_gets_the_figure_of_explain_until_a_later_one_finishes() {
    let advice = advise([killed_at(GIB)]);
    let explained = verdicts(&report(killed_at(GIB)))[0].mem_bytes;
    assert_eq!(Some(advice.mem_bytes), explained);
    assert!(advice.is_at_least && advice.time_seconds.is_none());

    let later = Record {
        started_ms: 1,
        ..holding(1100 * MIB)
    };
    let settled = advise([killed_at(GIB), later]);
    assert_eq!(
        (settled.mem_bytes, settled.is_at_least),
        (1300 * MIB, false)
    );
}

#[test]
fn an_array_with_one_large_task_is_told_to_split() {
    let task = |(task_id, mib)| {
        let mut record = holding(mib * MIB);
        record.job.array = Some(ArrayTask { job_id: 7, task_id });
        record
    };
    let uneven = advise([(0, 500), (1, 4000), (2, 520)].map(task));
    assert_eq!(uneven.mem_bytes, 4500 * MIB);
    assert!(warns(
        &uneven,
        "7_1 needed up to 3.91 GiB, while --mem=610M"
    ));
    assert!(advise([(0, 500), (1, 700)].map(task)).warnings.is_empty());
}

#[test]
fn without_a_cgroup_advice_covers_an_upper_bound_that_is_far_over_the_best_figure() {
    let advised = |max_mib, source| {
        let mut record = holding(290 * MIB);
        record.memory = Memory::new(Bounds::new(280 * MIB, 290 * MIB, max_mib * MIB), None, 0);
        record.sources.extend([source]);
        advise([record]).mem_bytes
    };
    let for_exactly = |mib| advise([holding(mib * MIB)]).mem_bytes;
    assert_eq!(advised(310, Source::Proc), for_exactly(290));
    assert_eq!(advised(1748, Source::Proc), for_exactly(1748));
    assert_eq!(advised(1748, Source::CgroupV1), for_exactly(290));
}

#[test]
fn with_a_cgroup_advice_covers_given_back_pages_that_went_unchecked() {
    let mut record = holding(500 * MIB);
    record.memory = Memory::new(Bounds::new(500 * MIB, 500 * MIB, 1010 * MIB), None, 0);
    record.sources.extend([Source::CgroupV1]);
    record.with_unchecked_peak_bytes = Some(1000 * MIB);
    let for_the_bound = advise([holding(1010 * MIB)]).mem_bytes;
    assert_eq!(advise([record]).mem_bytes, for_the_bound);
}

#[test]
fn wide_bounds_are_a_warning() {
    let mut record = holding(GIB);
    record.memory.peak_max_bytes = 3 * GIB;
    assert!(warns(&advise([record]), "between 1 GiB and 3 GiB"));
}

#[test]
fn cpus_follow_the_parallel_phase_but_not_a_moment() {
    for (phases, cpus, is_partly_serial) in [
        (&[(100, 1.04)][..], 1, false),
        (&[(100, 0.02)], 1, false),
        (&[(100, 3.9)], 4, false),
        (&[(50, 1.0), (50, 7.9)], 8, true),
        (&[(1, 8.0), (300, 1.0)], 1, false),
    ] {
        let advice = advise([burning(phases)]);
        assert_eq!(advice.cpus_per_task, cpus, "{phases:?}");
        assert_eq!(warns(&advice, "serial"), is_partly_serial, "{phases:?}");
        assert!(advice.reasons[1].contains("more would sit idle"));
    }
}

#[test]
fn time_has_a_margin_and_doubles_after_a_timeout() {
    assert_eq!(advise([holding(GIB)]).options()[2], "--time=00:14:00");
    let timed_out = Record {
        outcome: Outcome::Timeout,
        elapsed_seconds: 86400.0,
        ..holding(GIB)
    };
    assert_eq!(advise([timed_out]).options()[2], "--time=2-00:15:00");
}
