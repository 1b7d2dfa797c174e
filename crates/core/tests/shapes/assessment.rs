//! What a site's report counts against a job. Each runs for a sixth of an hour.

use serde_json::json;
use steptally_core::assessment::{Assessment, NodeQuality};
use steptally_core::limit::Margin;
use steptally_core::record::{
    Enforcer, MemoryRequest, MemoryUnit, Outcome, PartitionRules, Request, Suspension,
};
use steptally_core::units::{GIB, MIB};

use crate::jobs::{SECONDS, Shape, mem, per};

/// As GiB and CPUs: asked for, and recoverable.
fn counted(shape: &Shape) -> [f64; 4] {
    let [memory, cpus, _] = Assessment::of(&shape.report()).hours.each();
    [
        memory.asked,
        memory.recoverable,
        cpus.asked,
        cpus.recoverable,
    ]
    .map(|it| (it * 60.0).round() / 10.0)
}

fn with_cpus(cpus: u32, request: Request) -> Request {
    Request {
        cpus_per_task: Some(cpus),
        ..request
    }
}

fn no_memory() -> Request {
    Request {
        memory: None,
        ..mem(0)
    }
}

/// It asks for 16 GiB and 8 CPUs, and uses 1000 MiB and one.
fn wasteful() -> Shape {
    Shape::new(with_cpus(8, mem(16384)), &[8], (1000, 1.0))
}

#[test]
fn what_is_recoverable_is_what_the_advice_gives_back() {
    let advice = wasteful().advice();
    assert_eq!((advice.mem_bytes, advice.cpus_per_task), (1200 * MIB, 1));
    assert_eq!(counted(&wasteful()), [16.0, 14.8, 8.0, 7.0]);
    let per_cpu = Shape::new(with_cpus(8, per(MemoryUnit::Cpu, 2048)), &[8], (1000, 1.0));
    assert_eq!(counted(&per_cpu), [16.0, 14.8, 8.0, 7.0]);
    let snug = Shape::new(with_cpus(4, mem(1200)), &[4], (1000, 3.9));
    assert_eq!(counted(&snug), [1.2, 0.0, 4.0, 0.0]);
}

#[test]
fn a_job_that_did_not_finish_has_not_shown_that_less_would_do() {
    for outcome in [
        Outcome::Failed,
        Outcome::Timeout,
        Outcome::Running,
        Outcome::KernelOom,
    ] {
        assert_eq!(
            counted(&wasteful().ending(outcome)),
            [16.0, 0.0, 8.0, 0.0],
            "{outcome:?}"
        );
    }
}

#[test]
fn suspended_time_counts_for_nothing() {
    let paused = wasteful().with(|it| {
        it.elapsed_seconds = 10.0 * SECONDS;
        it.suspension = Some(Suspension {
            seconds: 9.0 * SECONDS,
            is_ongoing: false,
        });
    });
    assert_eq!(counted(&paused), counted(&wasteful()));
}

#[test]
fn cpus_that_slurm_added_are_neither_asked_for_nor_recoverable() {
    let threads = PartitionRules {
        cpus_per_core: Some(2),
        ..PartitionRules::default()
    };
    let one = Shape::new(mem(1200), &[2], (1000, 1.0)).in_partition(threads);
    assert_eq!(counted(&one)[2..], [1.0, 0.0]);
    // One CPU would be a core of two again.
    assert_eq!(counted(&wasteful().in_partition(threads))[2..], [8.0, 6.0]);
    let capped = PartitionRules {
        max_bytes_per_cpu: Some(2 * GIB),
        ..PartitionRules::default()
    };
    assert_eq!(
        counted(&Shape::new(mem(16384), &[8], (1000, 1.0)).in_partition(capped))[2..],
        [1.0, 0.0]
    );
}

#[test]
fn whole_nodes_count_only_if_the_user_chose_them() {
    let whole = PartitionRules {
        gives_whole_nodes: true,
        ..PartitionRules::default()
    };
    let given = Shape::new(with_cpus(8, mem(16384)), &[64], (1000, 1.0)).in_partition(whole);
    assert_eq!(counted(&given), [16.0, 0.0, 8.0, 0.0]);
    let exclusive = |busy| {
        Shape::new(
            Request {
                is_exclusive: true,
                ..mem(16384)
            },
            &[64],
            (1000, busy),
        )
    };
    assert_eq!(counted(&exclusive(1.0)), [16.0, 14.8, 64.0, 63.0]);
    assert_eq!(counted(&exclusive(60.0)), [16.0, 0.0, 64.0, 0.0]);
    assert_eq!(
        counted(&exclusive(1.0).in_partition(whole))[1..],
        [0.0, 64.0, 0.0]
    );
}

#[test]
fn a_default_counts_only_if_it_took_most_of_a_node() {
    assert_eq!(
        counted(&Shape::new(with_cpus(8, no_memory()), &[8], (100, 8.0)))[..2],
        [3.9, 0.0]
    );
    let for_node = |node_gib: u64| {
        let rules = PartitionRules {
            max_node_bytes: Some(node_gib * GIB),
            ..PartitionRules::default()
        };
        let shape = wasteful()
            .in_partition(rules)
            .with(|it| it.request = Some(with_cpus(8, no_memory())));
        counted(&shape)[1]
    };
    assert_eq!([for_node(256), for_node(16)], [0.0, 14.8]);
    // Read from the job's environment, it may be DefMemPerCPU.
    let unsure = Request {
        is_as_made: false,
        ..per(MemoryUnit::Cpu, 16384)
    };
    assert_eq!(
        unsure.memory,
        Some(MemoryRequest {
            per: MemoryUnit::Cpu,
            bytes: 16 * GIB
        })
    );
    assert_eq!(
        counted(&Shape::new(unsure, &[1], (1000, 1.0)))[..2],
        [16.0, 0.0]
    );
}

#[test]
fn an_unused_node_is_recoverable_whole() {
    let request = Request {
        nodes: Some(2),
        tasks: Some(2),
        ..mem(1200)
    };
    assert_eq!(
        counted(&Shape::new(request, &[1, 1], (1000, 1.0))),
        [2.3, 1.2, 2.0, 1.0]
    );
}

#[test]
fn a_job_is_over_by_its_peak_and_would_be_killed_only_on_a_warning() {
    let over = Shape::new(mem(1000), &[1], (1200, 1.0));
    let event = |killed: bool| {
        let event = json!({ "seconds": 1, "kind": "over_limit", "scope": "job", "limit_bytes": 1000 * MIB,
            "used_bytes": 1001 * MIB, "killed": killed, "scene": {} });
        over.clone()
            .with(|it| it.events.push(serde_json::from_value(event).unwrap()))
    };
    let seen = |shape: &Shape| {
        let overage = Assessment::of(&shape.report()).overage;
        let margins = [
            Margin::Share(0.19),
            Margin::Share(0.2),
            Margin::Bytes(199 * MIB),
            Margin::Bytes(200 * MIB),
        ];
        (overage.would_kill, margins.map(|it| overage.passes(it)))
    };
    assert_eq!(seen(&event(false)), (true, [true, false, true, false]));
    assert_eq!(seen(&over), (false, [true, false, true, false]));
    let by_kernel = over
        .clone()
        .with(|it| it.enforcers = vec![Enforcer::Kernel]);
    for shape in [
        event(true).ending(Outcome::OverLimit),
        by_kernel,
        wasteful(),
    ] {
        assert_eq!(seen(&shape), (false, [false; 4]));
    }
    let step = Shape::new(mem(4000), &[1], (1, 0.0)).srun("0", "n1", &[(1200, 1.0)], 1000);
    assert_eq!(seen(&step).1, [true, false, true, false]);
}

#[test]
fn the_extern_step_does_not_speak_for_a_nodes_cgroup() {
    let cgroup = |kind: &str| serde_json::from_value(json!({ "kind": kind })).ok();
    let mut shape = wasteful();
    for (step, node, kind, is_complete) in [
        ("extern", "a", "none", true),
        ("extern", "b", "none", true),
        ("0", "b", "slurm", true),
        ("0", "c", "none", true),
        ("0", "d", "slurm", false),
    ] {
        shape = shape
            .srun(step, node, &[(1, 0.0)], 100)
            .with(|it| (it.cgroup, it.complete) = (cgroup(kind), is_complete));
    }
    use NodeQuality::*;
    let kinds = Vec::from_iter(Assessment::of(&shape.report()).nodes.into_values());
    assert_eq!(kinds[..4], [ExternOnly, Cgroup, NoCgroup, Incomplete]);
}
