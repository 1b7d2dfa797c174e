//! A scan of page tables while the kernel is still unmapping pages.

use steptally_accounting::account::Account;
use steptally_accounting::observation::{
    AddressSpace, ExecId, Footprint, NodeCounters, PageDetail, PageSizes, ProcessId, ProcessState,
    Reading, Sample, ScanResult,
};
use steptally_accounting::scan_policy::narrowing_scan;
use steptally_accounting::usage::Usage;
use steptally_core::bounds::Bounds;
use steptally_core::name::Name;
use steptally_core::units::{MIB, MILLISECOND_NS};

const PAGES: PageSizes = PageSizes {
    base_bytes: 4096,
    huge_bytes: 2 * MIB,
};
const STRANGER: u32 = 1;
const PARENT: u32 = 2;
const CHILD: u32 = 3;
const LEAVER: u32 = 4;
/// The parent's 100 MiB, and the child's copy of them, which only a scan can prove.
const TRUTH: u64 = 200 * MIB;

fn id(pid: u32) -> ProcessId {
    ProcessId {
        pid,
        start_ticks: pid.into(),
    }
}

fn holding_100_mib(pid: u32, parent_pid: u32, touched_mib: u64) -> Reading {
    Reading {
        id: id(pid),
        parent_pid,
        task: 0,
        name: Name::default(),
        state: ProcessState::Owner(AddressSpace {
            exec_id: ExecId(1),
            forked: pid != PARENT,
            footprint: Footprint {
                anon_bytes: 100 * MIB,
                high_water_bytes: 100 * MIB,
                ..Footprint::default()
            },
        }),
        own: Usage {
            faults: touched_mib * MIB / PAGES.base_bytes,
            ..Usage::default()
        },
        reaped: Usage::default(),
        gauges: Default::default(),
    }
}

/// What a walk finds: MiB that are the process's alone, and MiB that one other maps too.
fn found(own_mib: u64, shared_mib: u64) -> PageDetail {
    let share = own_mib * MIB + shared_mib * MIB / 2;
    PageDetail {
        walked_bytes: (own_mib + shared_mib) * MIB,
        shared_bytes: shared_mib * MIB,
        proportional_bytes: Some((share, share)),
        lazily_freed_bytes: Some(0),
        ..PageDetail::default()
    }
}

struct Step {
    account: Account,
    now_ns: u64,
}

impl Step {
    fn new() -> Self {
        let mut step = Self {
            account: Account::new(PAGES, 0),
            now_ns: 0,
        };
        step.see(holding_100_mib(PARENT, STRANGER, 100));
        step.see(holding_100_mib(CHILD, PARENT, 100));
        step
    }

    fn poll(&mut self, sample: Sample) -> Bounds {
        self.now_ns += 10 * MILLISECOND_NS;
        let sample = Sample {
            at_ns: self.now_ns,
            node: Some(NodeCounters::default()),
            ..sample
        };
        self.account.poll(&sample).level
    }

    fn see(&mut self, reading: Reading) {
        self.poll(Sample {
            readings: vec![reading],
            ..Sample::default()
        });
    }

    fn see_leaving(&mut self, parent_pid: u32, state: ProcessState) {
        self.poll(Sample {
            readings: vec![Reading {
                state,
                ..holding_100_mib(LEAVER, parent_pid, 0)
            }],
            unmapping: vec![id(LEAVER)],
            ..Sample::default()
        });
    }

    /// The level after a scan that finds these in the parent and the child.
    fn scan(&mut self, [parents, childs]: [PageDetail; 2], unmapping: &[u32]) -> Bounds {
        let request = narrowing_scan(self.account.memory(), u64::MAX, true);
        request.as_ref().inspect(|it| self.account.start_scan(it));
        let detail = |id: ProcessId| (id, Some(if id.pid == CHILD { childs } else { parents }));
        let asked = request.expect("no scan was asked for").pages;
        self.poll(Sample {
            scan: Some(ScanResult {
                pages: asked.into_iter().map(detail).collect(),
                ..ScanResult::default()
            }),
            unmapping: unmapping.iter().copied().map(id).collect(),
            ..Sample::default()
        })
    }

    /// The leaver halves the child's share in two scans, and is gone by the end of the second.
    fn expect_the_truth_throughout(mut self) {
        for unmapping in [&[LEAVER][..], &[]] {
            let level = self.scan([found(100, 0), found(0, 100)], unmapping);
            assert!((level.min..=level.max).contains(&TRUTH), "{level:?}");
        }
        assert_eq!(self.scan([found(100, 0); 2], &[]), Bounds::exact(TRUTH));
    }
}

#[test]
fn a_member_in_exit_or_exec_does_not_lower_the_upper_bound() {
    for state in [ProcessState::Exited, ProcessState::Guest { rss_bytes: 0 }] {
        let mut step = Step::new();
        step.see(holding_100_mib(LEAVER, CHILD, 0));
        step.see_leaving(CHILD, state);
        step.expect_the_truth_throughout();
    }
}

#[test]
fn nor_does_a_fork_that_is_first_seen_in_its_exit() {
    for parent_pid in [CHILD, STRANGER] {
        let mut step = Step::new();
        step.see_leaving(parent_pid, ProcessState::Exited);
        step.expect_the_truth_throughout();
    }
}

/// The child has copied 40 MiB, and its `munmap` of the other 60 has yet to move its counter.
#[test]
fn inherited_pages_in_munmap_are_not_taken_for_the_childs_own() {
    let level = Step::new().scan([found(40, 60), found(40, 0)], &[]);
    assert!((level.min..=level.max).contains(&(140 * MIB)), "{level:?}");
}

#[test]
fn its_own_pages_in_munmap_stay_in_the_upper_bound() {
    let level = Step::new().scan([found(100, 0), found(40, 0)], &[]);
    assert!((level.min..=level.max).contains(&TRUTH), "{level:?}");
}

#[test]
fn pages_that_were_given_back_are_not_in_use_again_in_munmap() {
    let mut step = Step::new();
    let given_back = PageDetail {
        lazily_freed_bytes: Some(60 * MIB),
        ..found(100, 0)
    };
    let level = step.scan([given_back, found(100, 0)], &[]);
    assert_eq!(level.min, 140 * MIB);

    step.see(holding_100_mib(PARENT, STRANGER, 101));
    let level = step.scan([found(40, 0), found(100, 0)], &[]);
    assert_eq!(level.min, 140 * MIB);
}
