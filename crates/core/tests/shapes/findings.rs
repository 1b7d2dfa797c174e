//! Each finding fires on a job with that trouble, and not on its healthy twin.

use steptally_core::finding::Code::*;
use steptally_core::finding::{Code, findings};
use steptally_core::record::{FileUse, Request, Waiting};
use steptally_core::units::MIB;
use steptally_core::view::{Growth, summary};

use crate::jobs::{Shape, mem};

fn codes(job: &Shape) -> Vec<Code> {
    findings(&job.report())
        .into_iter()
        .map(|it| it.code)
        .collect()
}

fn plain() -> Shape {
    Shape::new(mem(810), &[1], (600, 1.0))
}

/// A job that has filled its limit with cache, and waits for the disk a fifth of the time.
fn reading([revisited, streamed, read, refaulted]: [u64; 4]) -> Shape {
    let files = FileUse {
        revisited_size_bytes: revisited * MIB,
        streamed_size_bytes: streamed * MIB,
        charged_peak_bytes: Some(810 * MIB),
        ..FileUse::default()
    };
    let waiting = Waiting {
        storage_read_bytes: Some(read * MIB),
        refault_bytes: Some(refaulted * MIB),
        blocked_seconds: Some(120.0),
        ..Waiting::default()
    };
    plain().with_files(files, waiting)
}

#[test]
fn thrashing_is_told_from_streaming_what_an_earlier_job_lost() {
    let index = reading([1000, 0, 50_000, 49_000]);
    assert_eq!(
        (codes(&index), index.change()),
        (vec![CacheThrashing], "--mem=1800M".into())
    );
    assert!(summary(&index.report()).concat().contains("thrashing"));
    let small_files = reading([0, 5, 50_000, 49_000]);
    assert_eq!(
        (codes(&small_files), small_files.change()),
        (vec![CacheThrashing], "--mem=2500M".into())
    );
    let read_back =
        reading([0, 5, 6000, 3000]).with(|it| it.waiting.storage_write_bytes = Some(5000 * MIB));
    assert_eq!(codes(&read_back), []);
    for healthy in [
        [0, 9000, 9000, 0],
        [0, 400, 1600, 800],
        [0, 9000, 9000, 9000],
        [9000, 0, 9000, 9000],
        [0, 5, 9000, 9000],
        [0, 9000, 9000, 5000],
    ] {
        assert_eq!(codes(&reading(healthy)), [], "{healthy:?}");
    }
}

#[test]
fn swap_counts_only_if_pages_came_back() {
    let job = |faults| {
        plain().with(|it| {
            (it.timeline[9].swap_bytes, it.waiting.major_faults) = (300 * MIB, Some(faults))
        })
    };
    assert_eq!(
        [codes(&job(50_000)), codes(&job(20))],
        [vec![Swapping], vec![]]
    );
}

#[test]
fn waiting_for_a_cpu_is_the_threads_fault_only_if_they_outnumber_the_cpus() {
    let job = |cpus, busy, threads| {
        let request = Request {
            cpus_per_task: Some(cpus),
            ..mem(810)
        };
        codes(&Shape::new(request, &[cpus], (700, busy)).with_runnable(threads))
    };
    assert_eq!(job(8, 2.0, 8), [CpuStarved]);
    assert_eq!(job(2, 2.0, 16), [TooManyThreads, CpuStarved]);
    assert_eq!(job(8, 7.0, 8), []);
    assert_eq!(job(1, 1.9, 2), [TooManyThreads]);
    assert_eq!(codes(&Shape::new(mem(810), &[1], (700, 1.6))), []);
}

#[test]
fn a_long_wait_for_storage_is_named() {
    let job = |seconds| codes(&plain().with(|it| it.waiting.blocked_seconds = Some(seconds)));
    assert_eq!([job(400.0), job(60.0)], [vec![IoBound], vec![]]);
}

#[test]
fn growth_must_last_to_the_end_and_tells_when_the_limit_comes() {
    assert_eq!(codes(&plain().growing_until(1.0)), [MemoryGrowing]);
    for share in [0.1, 0.5, 0.75] {
        assert_eq!(codes(&plain().growing_until(share)), [], "{share}");
    }
    let growth = Growth::of(&plain().growing_until(1.0).report()).unwrap();
    assert_eq!(growth.seconds_until(810 * MIB).map(f64::round), Some(210.0));
}

#[test]
fn idle_nodes_ranks_and_cpus_are_named() {
    let request = Request {
        nodes: Some(2),
        tasks_per_node: Some(2),
        ..mem(810)
    };
    let script = |busy| Shape::new(request.clone(), &[2, 2], (5, busy));
    assert_eq!(codes(&script(1.0)), [UnusedNodes, SerialProgram]);
    let ranks = |busy| {
        let job = script(0.0).srun("0", "n1", &[(9, 1.0), (9, busy)], 810);
        codes(&job.srun("0", "n2", &[(9, busy); 2], 810))
    };
    assert_eq!([ranks(0.0), ranks(0.8)], [vec![UnusedRanks], vec![]]);
}
