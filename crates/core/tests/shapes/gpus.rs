//! Findings and advice for jobs with GPUs of 16 GiB.

use serde_json::json;
use steptally_core::advice::{Advice, Code, Run};
use steptally_core::assessment::Assessment;
use steptally_core::finding::findings;
use steptally_core::record::{Gpu, MemoryUnit, Outcome, PartitionRules, Request};
use steptally_core::units::{GIB, MIB};

use crate::jobs::{SECONDS, Shape, mem, per};

/// Until each moment: the use, and the memory in MiB.
type Course<'a> = &'a [(f64, f64, u64)];

const BUSY: Course = &[(SECONDS, 0.9, 9000)];
const UNOPENED: Course = &[(SECONDS, 0.0, 0)];

fn gpu(index: usize, course: Course) -> Gpu {
    let span = |&(seconds, share, mib): &(f64, f64, u64)| json!({ "seconds": seconds, "utilization": share, "memory_bytes": mib * MIB });
    let gpu = json!({
        "device": { "index": index, "pci_address": format!("0000:1{index}:00.0"), "total_memory_bytes": 16 * GIB },
        "was_opened": course.iter().any(|it| it.2 > 0),
        "timeline": Vec::from_iter(course.iter().map(span)),
    });
    serde_json::from_value(gpu).unwrap()
}

fn with_gpus(shape: Shape, courses: &[Course]) -> Shape {
    let gpus = courses.iter().enumerate().map(|(index, it)| gpu(index, it));
    shape.with(|it| it.gpus = gpus.collect())
}

/// It keeps `busy` of its `cpus` busy, and its memory and time need no change.
fn job(option: &str, (busy, cpus): (f64, u32), courses: &[Course]) -> Shape {
    let request = Request {
        gpus: vec![option.into()],
        cpus_per_task: Some(cpus),
        ..mem(1200)
    };
    with_gpus(Shape::new(request, &[cpus], (1000, busy)), courses)
}

fn codes(shape: &Shape) -> Vec<Code> {
    let found = findings(&shape.report()).into_iter();
    found
        .filter(|it| it.message.contains("GPU"))
        .map(|it| it.code)
        .collect()
}

#[test]
fn each_finding_fires_where_it_should_and_nowhere_else() {
    use Code::*;
    let cases: [(f64, &[Course], &[Code]); 15] = [
        (4.0, &[BUSY], &[]),
        (0.1, &[UNOPENED], &[GpuUnused]),
        (1.0, &[BUSY, UNOPENED], &[GpuUnused]),
        (1.0, &[&[(200.0, 0.9, 9000), (SECONDS, 0.0, 0)]], &[GpuIdle]),
        (4.0, &[&[(300.0, 0.0, 0), (SECONDS, 0.9, 9000)]], &[GpuIdle]),
        (0.0, &[&[(SECONDS, 0.0, 9000)]], &[GpuIdle]),
        // As under TensorFlow.
        (
            1.0,
            &[BUSY, &[(1.0, 0.1, 300), (SECONDS, 0.0, 300)]],
            &[GpuUnused],
        ),
        // Loading at the start and saving at the end.
        (
            4.0,
            &[&[(100.0, 0.0, 0), (500.0, 0.9, 9000), (SECONDS, 0.0, 9000)]],
            &[],
        ),
        (3.9, &[&[(SECONDS, 0.3, 9000)]], &[GpuStarved]),
        (3.9, &[&[(SECONDS, 0.1, 1000)]], &[GpuStarved]),
        (1.0, &[&[(SECONDS, 0.3, 9000)]], &[]),
        (0.5, &[&[(SECONDS, 0.1, 1000)]], &[GpuOversized]),
        (0.5, &[&[(SECONDS, 0.1, 9000)]], &[]),
        // The driver fell silent, so the rest is not known.
        (0.1, &[&[(100.0, 0.0, 0)]], &[]),
        (0.1, &[&[(550.0, 0.0, 0)]], &[]),
    ];
    for (busy, courses, expected) in cases {
        assert_eq!(
            codes(&job("--gpus=1", (busy, 4), courses)),
            expected,
            "{courses:?}"
        );
    }
}

#[test]
fn an_idle_gpu_has_its_time_and_its_cause() {
    let message = |busy| {
        let shape = job(
            "--gpus=1",
            (busy, 1),
            &[&[(200.0, 0.9, 9000), (SECONDS, 0.0, 2048)]],
        );
        findings(&shape.report()).remove(0).message
    };
    let start = "its GPU was idle from 3 min 20 s on, for 6 min 40 s, with 2 GiB of memory in use. Its CPUs were";
    assert!(
        message(1.0).starts_with(&format!("{start} at work")),
        "{}",
        message(1.0)
    );
    assert!(
        message(0.0).starts_with(&format!("{start} idle")),
        "{}",
        message(0.0)
    );
}

#[test]
fn the_count_changes_in_the_jobs_own_spelling() {
    let cases: [(&str, &[Course], &str); 7] = [
        (
            "--gres=gpu:a100:3,tmp:9G",
            &[BUSY, UNOPENED, UNOPENED],
            "--gres=gpu:a100:1,tmp:9G",
        ),
        ("--gpus=3", &[UNOPENED, BUSY, UNOPENED], "--gpus=2"),
        ("--gpus-per-node=2", &[BUSY, UNOPENED], "--gpus-per-node=1"),
        ("--gres=gpu:1", &[UNOPENED], "no--gres"),
        ("--gpus=2", &[UNOPENED, BUSY], ""),
        ("--gpus=2", &[BUSY, &[(SECONDS, 0.0, 300)]], ""),
        ("--gpus=2", &[BUSY, &[(100.0, 0.0, 0)]], ""),
    ];
    for (option, courses, change) in cases {
        assert_eq!(job(option, (1.0, 1), courses).change(), change, "{option}");
    }
}

#[test]
fn memory_and_cpus_for_each_gpu_rise_as_the_gpus_fall() {
    let request = Request {
        gpus: vec!["--gres=gpu:2".into()],
        cpus_per_gpu: Some(4),
        ..per(MemoryUnit::Gpu, 600)
    };
    let shape = Shape::new(request, &[8], (1000, 7.9)).at_site(|it| it.gpus = Some(2));
    for first in [BUSY, UNOPENED] {
        let change = with_gpus(shape.clone(), &[first, UNOPENED]).change();
        assert_eq!(change, "--mem-per-gpu=1200M --cpus-per-gpu=8 --gres=gpu:1");
    }
}

#[test]
fn gpus_stay_unless_every_run_shows_that_fewer_will_do() {
    let spare = job("--gpus=2", (1.0, 1), &[BUSY, UNOPENED]);
    let gpus = |earlier: &Shape| {
        let advice = Advice::of(&[earlier, &spare].map(|it| Run::of(&it.report()))).unwrap();
        advice.gpus_per_node
    };
    assert_eq!(gpus(&spare), Some(1));
    assert_eq!(gpus(&job("--gpus=2", (1.0, 1), &[BUSY, BUSY])), Some(2));
    assert_eq!(gpus(&spare.clone().ending(Outcome::Timeout)), Some(2));
    assert_eq!(gpus(&spare.clone().with(|it| it.gpus.clear())), Some(2));
    assert_eq!(gpus(&spare.clone().running("ssh", 1)), Some(2));
}

#[test]
fn gpus_stay_if_the_cpus_that_came_with_them_are_needed() {
    let gpus = |busy| {
        let shape = job("--gpus=2", (busy, 16), &[BUSY, UNOPENED]);
        let shape = shape.with(|it| it.request.as_mut().unwrap().cpus_per_task = None);
        shape.advice().gpus_per_node
    };
    assert_eq!([6.0, 12.0].map(gpus), [Some(1), Some(2)]);
}

#[test]
fn an_idle_gpu_beside_a_working_one_is_put_down_to_that() {
    let shape = job(
        "--gpus=2",
        (1.0, 1),
        &[BUSY, &[(200.0, 0.9, 9000), (SECONDS, 0.0, 0)]],
    );
    let message = findings(&shape.report()).remove(0).message;
    assert!(message.contains("Its other GPUs were at work"), "{message}");
}

#[test]
fn no_cpu_is_taken_from_a_job_whose_gpu_waits_for_them() {
    let change = |share| job("--gpus=1", (1.0, 8), &[&[(SECONDS, share, 9000)]]).change();
    assert_eq!(change(0.3), "");
    assert_eq!(change(0.9), "--cpus-per-task=1");
}

#[test]
fn steps_that_see_the_same_use_count_it_once_and_gaps_between_them_are_idle() {
    let step = |shape: Shape, name, node, from: u64| {
        let shape = with_gpus(
            shape.srun(name, node, &[(10, 0.1)], 1200),
            &[&[(150.0, 0.9, 9000)]],
        );
        shape.with(|it| (it.started_ms, it.elapsed_seconds) = (from * 1000, 150.0))
    };
    let script = job("--gres=gpu:1", (0.1, 1), &[BUSY]);
    let report = step(
        step(step(script, "0", "n1", 0), "0", "n2", 0),
        "1",
        "n2",
        300,
    )
    .report();
    let means = Vec::from_iter(report.gpus.iter().map(|it| it.mean_utilization));
    assert_eq!(means, [Some(0.9), Some(0.45)]);
    let idle = report.gpus[1]
        .idle_stretches
        .iter()
        .map(|it| (it.from_seconds, it.to_seconds));
    assert_eq!(Vec::from_iter(idle), [(150.0, 300.0), (450.0, 600.0)]);
}

#[test]
fn gpus_on_a_node_that_ran_no_step_are_idle_too() {
    let two_nodes =
        job("--gres=gpu:2", (1.0, 1), &[BUSY, BUSY]).with(|it| it.job.node_count = Some(2));
    let means = two_nodes
        .report()
        .gpus
        .into_iter()
        .map(|it| it.mean_utilization);
    assert_eq!(Vec::from_iter(means), [0.9, 0.9, 0.0, 0.0].map(Some));
    assert_eq!(codes(&two_nodes), [Code::GpuUnused]);
    let by_ssh = two_nodes.running("ssh", 1);
    assert_eq!(codes(&by_ssh), []);
    let report = by_ssh.report();
    assert_eq!(report.gpu_utilization(), Some(0.9));
    assert_eq!(
        report.notes,
        ["the figures leave out 2 of its 4 GPUs, which no step on record had"]
    );
}

#[test]
fn an_older_record_has_its_gpus_with_no_figure_and_no_note() {
    let report = job("--gpus=2", (1.0, 1), &[])
        .at_site(|it| it.gpus = Some(2))
        .report();
    assert!(report.gpus.len() == 2 && report.gpus.iter().all(|it| !it.is_measured()));
    assert!(report.notes.is_empty(), "{:?}", report.notes);
}

#[test]
fn a_slow_start_of_the_driver_hides_no_unused_gpu_of_a_long_job() {
    let read_from = |seconds: f64| {
        let shape = job("--gpus=2", (1.0, 1), &[BUSY, UNOPENED]).with(|record| {
            let unread = json!({ "seconds": seconds, "unread_seconds": seconds });
            let unread = serde_json::from_value(unread).unwrap();
            record
                .gpus
                .iter_mut()
                .for_each(|it| it.timeline.insert(0, unread));
        });
        (codes(&shape), shape.advice().gpus_per_node)
    };
    assert_eq!(read_from(10.0), (vec![Code::GpuUnused], Some(1)));
    assert_eq!(read_from(40.0), (vec![], Some(2)));
}

#[test]
fn brief_work_beside_a_long_run_is_still_use() {
    const LONG: f64 = 48.0 * 3600.0;
    let courses: [Course; 2] = [&[(LONG, 0.95, 9000)], &[(720.0, 1.0, 9000), (LONG, 0.0, 0)]];
    let shape = job("--gpus=2", (1.0, 1), &courses).with(|it| it.elapsed_seconds = LONG);
    assert_eq!(codes(&shape), [Code::GpuIdle]);
}

#[test]
fn a_cpu_that_only_fills_a_core_keeps_no_gpu() {
    let shape = job("--gpus=2", (1.0, 8), &[&[(SECONDS, 0.5, 9000)], UNOPENED])
        .with(|it| it.request.as_mut().unwrap().cpus_per_task = Some(7))
        .in_partition(PartitionRules {
            cpus_per_core: Some(2),
            ..PartitionRules::default()
        });
    assert_eq!(shape.advice().gpus_per_node, Some(1));
}

#[test]
fn only_a_gpu_that_the_advice_drops_is_recoverable() {
    let gpu_hours = |courses: &[Course]| {
        let assessment = Assessment::of(&job("--gres=gpu:2", (1.0, 1), courses).report());
        (assessment.hours.gpu_hours.each()).map(|it| (it * 60.0).round() / 10.0)
    };
    assert_eq!(gpu_hours(&[BUSY, UNOPENED]), [2.0, 0.9, 1.0]);
    assert_eq!(gpu_hours(&[BUSY, &[(SECONDS, 0.3, 9000)]]), [2.0, 1.2, 0.0]);
}
