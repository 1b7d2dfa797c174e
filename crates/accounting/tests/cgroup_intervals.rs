//! What a memory cgroup's figures say of the time between two samples.

use steptally_accounting::account::Account;
use steptally_accounting::observation::{
    AddressSpace, CgroupMemory, Counted, ExecId, Footprint, NodeCounters, PageSizes, ProcessId,
    ProcessState, Reading, Sample,
};
use steptally_accounting::usage::Usage;
use steptally_core::bounds::Bounds;
use steptally_core::name::Name;
use steptally_core::units::{MIB, MILLISECOND_NS};

const PAGES_PER_MIB: u64 = 256;
const CHILD: ProcessId = ProcessId {
    pid: 2,
    start_ticks: 1,
};

/// The cgroup's anonymous memory, cache and peak, in MiB.
fn sample([anon, cache, peak]: [u64; 3]) -> Sample {
    Sample {
        duration_ns: 3 * MILLISECOND_NS,
        node: Some(NodeCounters::default()),
        cgroup: Some(CgroupMemory {
            anon_bytes: anon * MIB,
            unreclaimable_bytes: anon * MIB,
            cache_bytes: cache * MIB,
            peak_bytes: Some(peak * MIB).filter(|it| *it > 0),
            ..CgroupMemory::default()
        }),
        ..Sample::default()
    }
}

/// The child's anonymous memory, its high-water mark and all that it has touched, in MiB.
fn child([anon, high_water, touched]: [u64; 3]) -> Reading {
    let footprint = Footprint {
        anon_bytes: anon * MIB,
        high_water_bytes: high_water * MIB,
        ..Footprint::default()
    };
    Reading {
        id: CHILD,
        parent_pid: 1,
        task: 0,
        name: Name::new(b"child"),
        state: ProcessState::Owner(AddressSpace {
            exec_id: ExecId(2),
            forked: false,
            footprint,
        }),
        own: Usage {
            faults: touched * PAGES_PER_MIB,
            ..Usage::default()
        },
        reaped: Usage::default(),
        gauges: Default::default(),
    }
}

fn peak_of(samples: impl IntoIterator<Item = Sample>) -> Bounds {
    account_of(samples).memory().peak()
}

fn account_of(samples: impl IntoIterator<Item = Sample>) -> Account {
    let mut account = Account::new(
        PageSizes {
            base_bytes: 4096,
            huge_bytes: 2 * MIB,
        },
        0,
    );
    for (sample, index) in samples.into_iter().zip(1..) {
        account.poll(&Sample {
            at_ns: index * 10 * MILLISECOND_NS,
            ..sample
        });
    }
    account
}

fn with_a_child(while_seen: [u64; 3], afterwards: [u64; 3]) -> Bounds {
    peak_of(child_samples(while_seen, afterwards))
}

/// Over a base of 50 MiB, a child is seen at 20, grows to 50 and is gone.
fn child_samples(while_seen: [u64; 3], afterwards: [u64; 3]) -> [Sample; 3] {
    let counted = |mib: u64| {
        vec![(
            0,
            Counted {
                cpu_ns: 0,
                faults: mib * PAGES_PER_MIB,
            },
        )]
    };
    [
        sample([50, 0, while_seen[2].min(50)]),
        Sample {
            readings: vec![child([20, 20, 20])],
            counted: counted(20),
            ..sample(while_seen)
        },
        Sample {
            gone: vec![CHILD],
            counted: counted(50),
            ..sample(afterwards)
        },
    ]
}

#[test]
fn a_spike_that_was_seen_halfway_counts_in_full() {
    assert_eq!(with_a_child([70, 0, 70], [50, 0, 100]).best, 100 * MIB);
}

#[test]
fn a_peak_that_is_read_ahead_of_its_faults_counts_once_they_are_in() {
    let read_slowly = |touched_mib: u64| {
        let mut samples = child_samples([70, 0, 100], [50, 0, 100]);
        samples[1].duration_ns = 9 * MILLISECOND_NS;
        samples[2].counted[0].1.faults = touched_mib * PAGES_PER_MIB;
        peak_of(samples).best / MIB
    };
    assert_eq!(read_slowly(50), 100);
    assert_eq!(read_slowly(20), 70, "with no more faults, it was cache");
}

#[test]
fn a_child_that_ends_between_its_own_reading_and_the_cgroups_is_within_the_bounds() {
    assert!(with_a_child([50, 0, 0], [50, 0, 0]).max >= 100 * MIB);
}

/// A process goes from 50 MiB to 100 and down again. Each sample is its reading and the cgroup's.
fn assert_spike_reaches_100(samples: [([u64; 3], u64); 2]) {
    for others in [0, 200] {
        let all = [([50, 50, 50], 50)].into_iter().chain(samples);
        let bystander = Reading {
            id: ProcessId { pid: 3, ..CHILD },
            ..child([others; 3])
        };
        let peak = peak_of(all.map(|(process, charged)| {
            let mut sample = sample([others + charged, 0, 0]);
            sample.readings = vec![child(process), bystander];
            sample.cgroup = sample.cgroup.map(|it| CgroupMemory {
                usage_bytes: Some(it.anon_bytes),
                ..it
            });
            sample
        }));
        assert_eq!(peak.best, (others + 100) * MIB, "beside {others} MiB");
    }
}

#[test]
fn pages_that_are_unmapped_and_still_charged_do_not_enlarge_a_spike() {
    assert_spike_reaches_100([([14, 100, 100], 50), ([0, 100, 100], 0)]);
}

#[test]
fn a_cgroup_that_is_read_further_up_a_spike_does_not_enlarge_it() {
    assert_spike_reaches_100([([50, 50, 50], 86), ([86, 100, 100], 86)]);
}

#[test]
fn a_cgroup_that_is_read_after_a_spike_does_not_shrink_it() {
    assert_spike_reaches_100([([86, 86, 86], 50), ([50, 100, 100], 50)]);
    assert_spike_reaches_100([([50, 50, 50], 50), ([86, 100, 100], 50)]);
}

#[test]
fn cache_that_rises_and_falls_around_two_quiet_samples_is_no_spike() {
    let figures = [[100, 0, 100], [100, 900, 1000], [100, 900, 1100]];
    let quiet = figures.map(|it| Sample {
        is_cgroup_only: true,
        ..sample(it)
    });
    assert_eq!(peak_of(quiet).best, 100 * MIB);
}

#[test]
fn a_quiet_peak_waits_for_a_breakdown_that_stands_still() {
    let quiet = |(figures, usage_mib): ([u64; 3], u64)| {
        let mut sample = sample(figures);
        sample.is_cgroup_only = true;
        sample.cgroup.as_mut().unwrap().usage_bytes = Some(usage_mib * MIB);
        sample
    };
    let ending_in = |last| {
        let lagging = [([1, 0, 1], 1), ([25, 0, 669], 669), ([25, 0, 1100], 900)];
        peak_of(lagging.into_iter().chain([last]).map(quiet)).best / MIB
    };
    assert_eq!(ending_in(([100, 1000, 1100], 1100)), 100);
    assert_eq!(ending_in(([900, 0, 1100], 900)), 1100);
}

#[test]
fn growth_counts_while_the_breakdown_stands_still() {
    let lagging = |mib: u64| {
        let mut sample = sample([50, 0, mib]);
        sample.cgroup.as_mut().unwrap().usage_bytes = Some(mib * MIB);
        sample.counted = vec![(
            0,
            Counted {
                cpu_ns: 0,
                faults: (mib - 50) * PAGES_PER_MIB,
            },
        )];
        Sample {
            duration_ns: 0,
            ..sample
        }
    };
    assert_eq!(peak_of([50, 60, 70, 80].map(lagging)).best, 80 * MIB);
}

#[test]
fn a_child_whose_memory_outlasts_it_by_a_moment_is_in_the_scene() {
    let [_, seen, gone] = child_samples([20, 0, 20], [50, 0, 50]);
    let scene = account_of([seen, gone]).snapshot_at_top();
    assert_eq!(
        (scene.memory_bytes, scene.largest[0].pid),
        (50 * MIB, CHILD.pid)
    );
}

#[test]
fn a_cgroup_that_is_ahead_of_its_processes_does_not_fix_their_shares() {
    let [_, seen, _] = child_samples([20, 0, 20], [0; 3]);
    let scene = account_of([sample([20, 0, 20]), seen]).snapshot_at_top();
    assert_eq!(scene.largest[0].size_bytes, 20 * MIB);
}

#[test]
fn a_peak_that_is_set_while_the_sampler_waits_for_a_cpu_stays_in_the_upper_bound() {
    let figures = [[50, 0, 50], [50, 0, 60], [50, 0, 60]];
    assert_eq!(peak_of(figures.map(sample)).max, 60 * MIB);
}

#[test]
fn pages_given_back_between_a_process_and_the_nodes_counters_leave_the_lower_bound() {
    let node = Some(NodeCounters {
        lazily_freed_bytes: 20 * MIB,
        ..NodeCounters::default()
    });
    let [_, seen, _] = child_samples([20, 0, 20], [0; 3]);
    let mut later = Sample {
        node,
        ..seen.clone()
    };
    later.readings[0].own.cpu_ns += 1;
    later.cgroup.as_mut().unwrap().unreclaimable_bytes = 0;
    let unread = Sample {
        readings: Vec::new(),
        ..later.clone()
    };
    let account = account_of([seen, unread, later]);
    assert_eq!(account.memory().level().total.min, 0);
}

#[test]
fn given_back_pages_that_stay_charged_are_no_part_of_a_new_peak() {
    // The child gives 200 MiB back and fills more, while the cgroup's breakdown lags.
    let peak = peak_of(
        [
            (200, 200, 200, 0),
            (200, 200, 200, 0),
            (200, 200, 215, 200),
            (230, 30, 230, 200),
        ]
        .map(|(anon, in_use, charged, lazy)| {
            let mut sample = sample([anon, 0, charged]);
            let cgroup = sample.cgroup.as_mut().unwrap();
            cgroup.unreclaimable_bytes = in_use * MIB;
            cgroup.usage_bytes = Some(charged * MIB);
            sample.node.as_mut().unwrap().lazily_freed_bytes = lazy * MIB;
            sample.readings = vec![child([charged; 3])];
            sample
        }),
    );
    // The first 15 MiB may have come before the pages were given back.
    assert_eq!((peak.best, peak.max), (215 * MIB, 230 * MIB));
}

#[test]
fn a_cgroup_that_creeps_up_as_its_processes_exit_keeps_them_at_the_peak() {
    let [_, seen, _] = child_samples([200, 0, 200], [0; 3]);
    let gone = Sample {
        gone: vec![CHILD],
        ..sample([201, 0, 201])
    };
    let scene = account_of([seen, gone]).snapshot_at_top();
    assert_eq!((scene.memory_bytes, scene.process_count), (201 * MIB, 1));
}

/// A child writes files, which takes no faults. Each sample is the shared memory and the cache that
/// the breakdown lists, the whole charge, and the node's shared memory, in MiB.
fn peak_of_writes(figures: &[[u64; 4]]) -> Bounds {
    let samples = figures.iter().zip(1..).map(|(figures, cpu_ns)| {
        let [shmem, cache, charged, on_node] = figures.map(|it| it * MIB);
        let mut writer = child([0; 3]);
        writer.own.cpu_ns = cpu_ns;
        Sample {
            readings: vec![writer],
            node: Some(NodeCounters {
                shmem_bytes: on_node,
                ..NodeCounters::default()
            }),
            cgroup: Some(CgroupMemory {
                shmem_bytes: shmem,
                unreclaimable_bytes: shmem,
                cache_bytes: cache,
                usage_bytes: Some(charged),
                ..CgroupMemory::default()
            }),
            ..Sample::default()
        }
    });
    peak_of(samples)
}

#[test]
fn a_tmpfs_file_counts_in_full_when_the_breakdown_stalls_halfway() {
    let peak = peak_of_writes(&[
        [0; 4],
        [200, 0, 200, 200],
        [200, 0, 350, 400],
        [200, 0, 500, 500],
        [0; 4],
    ]);
    assert_eq!(peak, Bounds::new(200 * MIB, 500 * MIB, 500 * MIB));
}

#[test]
fn a_tmpfs_file_that_the_breakdown_never_shows_is_within_the_bounds() {
    let peak = peak_of_writes(&[[0; 4], [0, 0, 500, 500], [0; 4]]);
    assert_eq!(peak, Bounds::new(0, 0, 500 * MIB));
}

#[test]
fn unlisted_cache_does_not_pass_for_a_neighbours_shared_memory() {
    let peak = peak_of_writes(&[
        [0; 4],
        [50, 0, 50, 50],
        [50, 100, 150, 50],
        [50, 100, 900, 450],
    ]);
    assert_eq!(peak.best, 50 * MIB);
}

#[test]
fn unlisted_cache_on_a_node_that_gains_no_shared_memory_widens_nothing() {
    let peak = peak_of_writes(&[[0; 4], [0, 100, 100, 0], [0, 100, 900, 0]]);
    assert_eq!(peak, Bounds::exact(0));
}
