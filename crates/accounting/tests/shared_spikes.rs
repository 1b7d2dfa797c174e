//! A high-water mark beside shared memory, where no cgroup tells the kinds apart.

use steptally_accounting::account::Account;
use steptally_accounting::observation::{
    AddressSpace, ExecId, Footprint, NodeCounters, PageSizes, ProcessId, ProcessState, Reading,
    Sample, ScanResult, SharedMemory,
};
use steptally_accounting::usage::Usage;
use steptally_core::bounds::Bounds;
use steptally_core::name::Name;
use steptally_core::units::{MIB, MILLISECOND_NS};

const PAGES: PageSizes = PageSizes {
    base_bytes: 4096,
    huge_bytes: 2 * MIB,
};

/// The shared memory that it maps, its high-water mark and all that it has touched, in MiB.
fn process(pid: u32, [mapped, high_water, touched]: [u64; 3]) -> Reading {
    Reading {
        id: ProcessId {
            pid,
            start_ticks: 1,
        },
        parent_pid: 1,
        task: 0,
        name: Name::default(),
        state: ProcessState::Owner(AddressSpace {
            exec_id: ExecId(pid.into()),
            forked: false,
            footprint: Footprint {
                shmem_bytes: mapped * MIB,
                high_water_bytes: high_water * MIB,
                ..Footprint::default()
            },
        }),
        own: Usage {
            faults: touched * MIB / PAGES.base_bytes,
            ..Usage::default()
        },
        reaped: Usage::default(),
        gauges: Default::default(),
    }
}

/// Each sample is the step's shared memory, how much of it a reader maps, and a worker's mark and
/// all that it has touched, in MiB. The worker is never seen to hold anything.
fn peak_of(samples: &[[u64; 4]]) -> Bounds {
    let mut account = Account::new(PAGES, 0);
    for (&[shared, mapped, mark, touched], index) in samples.iter().zip(1..) {
        account.poll(&Sample {
            at_ns: index * 10 * MILLISECOND_NS,
            node: Some(NodeCounters::default()),
            readings: vec![process(2, [mapped, 200, 0]), process(3, [0, mark, touched])],
            scan: Some(ScanResult {
                shared_memory: Some(SharedMemory {
                    bytes: Bounds::exact(shared * MIB),
                    ..SharedMemory::default()
                }),
                ..ScanResult::default()
            }),
            ..Sample::default()
        });
    }
    account.memory().peak()
}

const EMPTY: [u64; 4] = [0; 4];
const FIRST_BATCH: [u64; 4] = [200, 200, 50, 50];

#[test]
fn a_batch_that_replaces_another_is_not_added_to_it() {
    let peak = peak_of(&[EMPTY, FIRST_BATCH, [200, 190, 51, 101]]);
    assert_eq!(peak.best, 200 * MIB);
    assert!(peak.max >= 251 * MIB, "{peak:?}");
}

#[test]
fn nor_is_it_when_only_an_earlier_sample_saw_a_batch_go() {
    let samples = [EMPTY, FIRST_BATCH, [200, 0, 50, 50], [200, 0, 51, 101]];
    assert_eq!(peak_of(&samples).best, 200 * MIB);
}

#[test]
fn a_spike_well_above_the_old_mark_counts_in_full() {
    let samples = [EMPTY, FIRST_BATCH, [200, 190, 300, 350]];
    assert_eq!(peak_of(&samples).best, 500 * MIB);
}

#[test]
fn a_repeated_spike_counts_beside_shared_memory_that_stays() {
    let samples = [EMPTY, FIRST_BATCH, [200, 200, 51, 101]];
    assert_eq!(peak_of(&samples).best, 251 * MIB);
}
