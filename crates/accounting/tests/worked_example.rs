//! The worked example of docs/estimator.md.

use steptally_accounting::account::Account;
use steptally_accounting::enforceable::EnforceableBytes;
use steptally_accounting::observation::*;
use steptally_accounting::scan_policy::narrowing_scan;
use steptally_accounting::usage::Usage;
use steptally_core::bounds::Bounds;
use steptally_core::units::MIB;

const PAGES: PageSizes = PageSizes {
    base_bytes: 4096,
    huge_bytes: 2 * MIB,
};
const PARENT: u32 = 2;
const A: u32 = 3;
const B: u32 = 4;

fn id(pid: u32) -> ProcessId {
    ProcessId {
        pid,
        start_ticks: 1,
    }
}

fn process(pid: u32, anon_mib: u64, faulted_mib: u64) -> Reading {
    let footprint = Footprint {
        anon_bytes: anon_mib * MIB,
        high_water_bytes: anon_mib * MIB,
        ..Footprint::default()
    };
    Reading {
        id: id(pid),
        parent_pid: if pid == PARENT { 1 } else { PARENT },
        task: 0,
        name: Default::default(),
        state: ProcessState::Owner(AddressSpace {
            exec_id: ExecId(1),
            forked: pid != PARENT,
            footprint,
        }),
        own: Usage {
            faults: faulted_mib * MIB / PAGES.base_bytes,
            ..Usage::default()
        },
        reaped: Usage::default(),
        gauges: Default::default(),
    }
}

fn found(pid: u32, [anon, shared, pss]: [u64; 3]) -> (ProcessId, Option<PageDetail>) {
    let detail = PageDetail {
        walked_bytes: anon * MIB,
        shared_bytes: shared * MIB,
        proportional_bytes: Some((pss * MIB, pss * MIB)),
        ..PageDetail::default()
    };
    (id(pid), Some(detail))
}

/// A row of the table, in MiB.
fn row(account: &mut Account, sample: Sample) -> [u64; 4] {
    account.poll(&Sample {
        node: Some(NodeCounters::default()),
        ..sample
    });
    let level = account.memory().level();
    assert_eq!(
        EnforceableBytes::of(account.memory()).get(),
        level.total.min
    );
    [
        level.total.min,
        level.total.best,
        level.total.max,
        level.rss_sum.bytes,
    ]
    .map(|it| it / MIB)
}

#[test]
fn the_figures_are_those_of_the_page() {
    let account = &mut Account::new(PAGES, 0);
    let seeing = |readings| Sample {
        readings,
        ..Sample::default()
    };
    assert_eq!(
        row(account, seeing(vec![process(PARENT, 1000, 1000)])),
        [1000; 4]
    );
    let forks = vec![process(A, 1000, 100), process(B, 1050, 50)];
    assert_eq!(row(account, seeing(forks)), [1050, 1050, 1150, 3050]);

    let request = narrowing_scan(account.memory(), u64::MAX, true).unwrap();
    account.start_scan(&request);
    let pages = vec![
        found(PARENT, [1000, 1000, 350]),
        found(A, [1000, 900, 400]),
        found(B, [1050, 1000, 400]),
    ];
    let scan = Some(ScanResult {
        pages,
        ..ScanResult::default()
    });
    assert_eq!(
        row(
            account,
            Sample {
                scan,
                ..Sample::default()
            }
        ),
        [1150, 1150, 1150, 3050]
    );

    assert_eq!(
        row(
            account,
            Sample {
                gone: vec![id(A)],
                ..Sample::default()
            }
        ),
        [1050, 1050, 1050, 2050]
    );
    assert_eq!(account.memory().peak(), Bounds::exact(1150 * MIB));
}
