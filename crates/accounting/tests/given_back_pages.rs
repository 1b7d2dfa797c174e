//! `MADV_FREE` pages under a cgroup, which lists them as droppable even when they are in use again.

use steptally_accounting::account::Account;
use steptally_accounting::observation::{
    AddressSpace, CgroupMemory, ExecId, Footprint, NodeCounters, PageDetail, PageSizes, ProcessId,
    ProcessState, Reading, Sample, ScanResult,
};
use steptally_accounting::scan_policy::narrowing_scan;
use steptally_accounting::usage::Usage;
use steptally_core::name::Name;
use steptally_core::record::Record;
use steptally_core::units::{MIB, SECOND_NS};

const PAGES: PageSizes = PageSizes {
    base_bytes: 4096,
    huge_bytes: 2 * MIB,
};
const ID: ProcessId = ProcessId {
    pid: 2,
    start_ticks: 1,
};
const MAPPED_BYTES: u64 = 1000 * MIB;
const MARKED_BYTES: u64 = 500 * MIB;

/// One process, which has marked half of its memory. A sample is taken each second.
struct Step {
    account: Account,
    now_ns: u64,
    node_marked_bytes: u64,
}

impl Step {
    fn new() -> Self {
        let mut step = Self {
            account: Account::new(PAGES, 0),
            now_ns: 0,
            node_marked_bytes: 0,
        };
        step.account.poll(&Sample {
            node: Some(NodeCounters::default()),
            cgroup: Some(CgroupMemory::default()),
            ..Sample::default()
        });
        step.node_marked_bytes = MARKED_BYTES;
        step.run();
        step.idle(2);
        step
    }

    fn poll(&mut self, sample: Sample) {
        self.now_ns += SECOND_NS;
        self.account.poll(&Sample {
            at_ns: self.now_ns,
            node: Some(NodeCounters {
                lazily_freed_bytes: self.node_marked_bytes,
                ..NodeCounters::default()
            }),
            cgroup: Some(CgroupMemory {
                anon_bytes: MAPPED_BYTES,
                unreclaimable_bytes: MAPPED_BYTES - MARKED_BYTES,
                usage_bytes: Some(MAPPED_BYTES),
                ..CgroupMemory::default()
            }),
            ..sample
        });
    }

    fn run(&mut self) {
        let reading = Reading {
            id: ID,
            parent_pid: 1,
            task: 0,
            name: Name::default(),
            state: ProcessState::Owner(AddressSpace {
                exec_id: ExecId(1),
                forked: false,
                footprint: Footprint {
                    anon_bytes: MAPPED_BYTES,
                    high_water_bytes: MAPPED_BYTES,
                    ..Footprint::default()
                },
            }),
            own: Usage {
                faults: MAPPED_BYTES / PAGES.base_bytes,
                ..Usage::default()
            },
            reaped: Usage::default(),
            gauges: Default::default(),
        };
        self.poll(Sample {
            readings: vec![reading],
            ..Sample::default()
        });
    }

    fn idle(&mut self, seconds: u32) {
        (0..seconds).for_each(|_| self.poll(Sample::default()));
    }

    /// The process sleeps through it, while other jobs mark `elsewhere_bytes`.
    fn scan(&mut self, lazily_freed_bytes: Option<u64>, elsewhere_bytes: u64) {
        let request = narrowing_scan(self.account.memory(), u64::MAX, true);
        (self.account).start_scan(&request.expect("no scan was asked for"));
        self.node_marked_bytes += elsewhere_bytes;
        let detail = PageDetail {
            walked_bytes: MAPPED_BYTES,
            proportional_bytes: Some((MAPPED_BYTES, MAPPED_BYTES)),
            lazily_freed_bytes,
            ..PageDetail::default()
        };
        self.poll(Sample {
            scan: Some(ScanResult {
                pages: vec![(ID, Some(detail))],
                ..ScanResult::default()
            }),
            ..Sample::default()
        });
    }

    /// The peak's best figure ten seconds on, and what unchecked pages would make it.
    fn later_peaks(&mut self) -> (u64, Option<u64>) {
        self.idle(10);
        let mut record = Record::default();
        self.account.fill(&mut record);
        (record.memory.peak_bytes, record.with_unchecked_peak_bytes)
    }
}

const UNCHECKED: (u64, Option<u64>) = (MAPPED_BYTES - MARKED_BYTES, Some(MAPPED_BYTES));

#[test]
fn a_scan_finds_a_sleepers_pages_in_use_again_whatever_others_give_back_meanwhile() {
    let mut step = Step::new();
    step.scan(Some(0), 900 * MIB);
    assert_eq!(step.later_peaks(), (MAPPED_BYTES, None));
}

#[test]
fn pages_that_no_scan_has_checked_are_recorded() {
    assert_eq!(Step::new().later_peaks(), UNCHECKED);
}

#[test]
fn pages_that_were_found_given_back_are_unchecked_once_a_scan_passes_them_by() {
    let mut step = Step::new();
    step.scan(Some(MARKED_BYTES), 0);
    assert_eq!(step.later_peaks(), (MAPPED_BYTES - MARKED_BYTES, None));
    step.run();
    step.scan(None, 0);
    assert_eq!(step.later_peaks(), UNCHECKED);
}
