//! What scans of threads and files make of jobs whose habits are known. Sizes are MiB.

use steptally_accounting::account::Account;
use steptally_accounting::detail::*;
use steptally_accounting::gauge::Gauges;
use steptally_accounting::observation::*;
use steptally_accounting::usage::Usage;
use steptally_core::name::Name;
use steptally_core::record::Record;
use steptally_core::units::{KIB, MIB, MILLISECOND_NS, SECOND_NS};

/// A process at one second: its anonymous and mapped memory, and what a scan finds.
type Moment = (u64, u64, ProcessDetail);

fn after(seconds: u64, processes: u32, at: impl Fn(u64, u32) -> Moment) -> Record {
    let pages = PageSizes {
        base_bytes: 4 * KIB,
        huge_bytes: 2 * MIB,
    };
    let mut account = Account::new(pages, 0);
    for second in 1..=seconds {
        let at_ns = second * SECOND_NS;
        let mut sample = Sample {
            at_ns,
            ..Sample::default()
        };
        let mut scan = DetailScan {
            span_ns: SECOND_NS,
            ..DetailScan::default()
        };
        for pid in 1..=processes {
            let (anon, mapped, detail) = at(second, pid);
            let id = ProcessId {
                pid,
                start_ticks: 1,
            };
            let footprint = Footprint {
                anon_bytes: anon * MIB,
                file_bytes: mapped * MIB,
                ..Footprint::default()
            };
            sample.readings.push(Reading {
                id,
                parent_pid: u32::from(pid > 1),
                task: 0,
                name: Name::new(b"program"),
                state: ProcessState::Owner(AddressSpace {
                    exec_id: ExecId(pid.into()),
                    forked: false,
                    footprint,
                }),
                own: Usage {
                    cpu_ns: at_ns,
                    ..Usage::default()
                },
                reaped: Usage::default(),
                gauges: Gauges::default(),
            });
            scan.processes.push(ProcessDetail { id, ..detail });
        }
        account.poll(&sample);
        account.take_details(&scan);
    }
    let mut record = Record::default();
    account.fill(&mut record);
    record
}

fn file(inode: u64) -> FileId {
    FileId { device: 1, inode }
}

/// The file pages that are needed, and those that were seen to be read again, of a process that reads
/// `rate` a second and has one file of 500 open, with this inode and at this position.
fn reading(rate: u64, has_stream: bool, open: impl Fn(u64) -> (u64, u64)) -> (u64, u64) {
    let record = after(10, 1, |second, _| {
        let (inode, position) = open(second);
        let files = vec![OpenFile {
            id: file(inode),
            size_bytes: 500 * MIB,
            position: position * MIB,
        }];
        let open_files = Some(OpenFiles {
            read_bytes: second * rate * MIB,
            has_stream,
            files,
        });
        (
            10,
            0,
            ProcessDetail {
                open_files,
                ..ProcessDetail::default()
            },
        )
    });
    let files = record.files.unwrap();
    (files.needed_bytes / MIB, files.reread_bytes / MIB)
}

#[test]
fn files_that_are_read_once_in_order_are_no_need() {
    assert_eq!(reading(50, false, |second| (1, second * 50)), (0, 0));
    assert_eq!(reading(900, true, |second| (1, second * 50)), (0, 0));
    for rate in [300, 1700] {
        assert_eq!(
            reading(rate, false, |second| (
                second * rate / 500,
                second * rate % 500 + 1
            )),
            (0, 0),
            "{rate}"
        );
    }
}

#[test]
fn a_file_that_is_read_again_is_needed_whole_and_one_read_out_of_order_may_be() {
    for rate in [300, 1700] {
        assert_eq!(
            reading(rate, false, |second| (1, second * rate % 500)),
            (500, 500),
            "{rate}"
        );
    }
    assert_eq!(reading(200, false, |_| (1, 0)), (500, 500));
    assert_eq!(reading(20, false, |_| (1, 0)), (200, 0));
}

fn mapping(inode: u64, mib: u64, is_code: bool) -> ProcessDetail {
    let mapped_files = Some(vec![MappedFile {
        id: file(inode),
        size_bytes: mib * MIB,
        is_code,
    }]);
    ProcessDetail {
        mapped_files,
        ..ProcessDetail::default()
    }
}

#[test]
fn mapped_pages_count_once_however_many_processes_map_them() {
    let needed = |detail: fn(u32) -> ProcessDetail| {
        after(3, 4, |_, pid| (10, 300, detail(pid)))
            .files
            .unwrap()
            .needed_bytes
            / MIB
    };
    assert_eq!(needed(|_| mapping(1, 300, false)), 300);
    assert_eq!(needed(|pid| mapping(pid.into(), 300, false)), 1200);
    assert_eq!(needed(|_| mapping(1, 2000, true)), 300);
}

#[test]
fn file_pages_are_not_added_to_a_peak_of_another_moment() {
    let phases = |second, _| match second {
        ..5 => (900, 0, ProcessDetail::default()),
        _ => (100, 1000, mapping(1, 1000, false)),
    };
    assert_eq!(after(9, 1, phases).files.unwrap().needed_bytes / MIB, 200);
}

#[test]
fn heaps_that_are_alive_together_each_need_their_room() {
    let heaps = |max: fn(u32) -> Option<u64>| {
        let heap = |pid| {
            Some(HeapSetting {
                max_bytes: max(pid).map(|it| it * MIB),
            })
        };
        let record = after(3, 2, |_, pid| {
            (
                146,
                0,
                ProcessDetail {
                    heap: heap(pid),
                    ..ProcessDetail::default()
                },
            )
        });
        record
            .heaps
            .map(|it| (it.max_bytes.map(|it| it / MIB), it.room_bytes / MIB))
    };
    assert_eq!(heaps(|_| Some(1000)), Some((Some(1000), 2000)));
    assert_eq!(heaps(|pid| (pid == 2).then_some(1000)), Some((None, 1000)));
}

/// One process whose threads each run and wait for so many ms of every second.
fn with_threads(threads: &[(u64, u64)], is_blocked: bool) -> Record {
    after(11, 1, |second, _| {
        let thread = |(tid, (run, wait)): (u32, &(u64, u64))| ThreadTimes {
            tid,
            run_ns: second * run * MILLISECOND_NS,
            wait_ns: second * wait * MILLISECOND_NS,
            is_runnable: !is_blocked || tid > 0,
            is_blocked: is_blocked && tid == 0,
        };
        let threads = (0..).zip(threads).map(thread).collect();
        (
            10,
            0,
            ProcessDetail {
                threads,
                ..ProcessDetail::default()
            },
        )
    })
}

#[test]
fn threads_need_cpus_for_their_waits_and_their_bursts_but_not_for_a_little_help() {
    let needed = |threads: &[(u64, u64)]| {
        with_threads(threads, false)
            .parallelism
            .unwrap()
            .needed_cpus
    };
    assert_eq!(needed(&[(5, 0)]), 0);
    assert_eq!(needed(&[(1000, 0), (10, 0), (10, 0), (10, 0)]), 1);
    assert_eq!(needed(&[(250, 750); 8]), 8);
    assert_eq!(needed(&[(400, 0); 8]), 8);
}

#[test]
fn waits_add_up_over_threads_and_are_absent_if_no_thread_was_read() {
    let record = with_threads(&[(250, 500); 4], true);
    assert_eq!(
        (
            record.waiting.cpu_wait_seconds,
            record.waiting.blocked_seconds
        ),
        (Some(22.0), Some(2.75))
    );
    assert_eq!(
        record.timeline.last().unwrap().waiting.cpu_wait_seconds,
        Some(20.0)
    );
    assert_eq!(with_threads(&[], false).waiting.cpu_wait_seconds, None);
}

#[test]
fn a_pool_is_counted_without_its_parent() {
    let threads = || vec![ThreadTimes::default()];
    let record = after(2, 5, |_, _| {
        (
            10,
            0,
            ProcessDetail {
                threads: threads(),
                ..ProcessDetail::default()
            },
        )
    });
    assert_eq!(record.parallelism.unwrap().workers, 4);
}
