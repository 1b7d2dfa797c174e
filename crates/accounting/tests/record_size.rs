//! Records stay small, however long the step and however many programs it runs.

use steptally_accounting::account::Account;
use steptally_accounting::gauge::{Gauge, Gauges};
use steptally_accounting::observation::*;
use steptally_accounting::usage::Usage;
use steptally_core::name::Name;
use steptally_core::record::Record;
use steptally_core::units::{GIB, KIB, MIB, SECOND_NS};

/// Each sample finds a new program, with a new name, and the last one gone.
fn record_after(samples: u64, gap_ns: u64, tasks: u32, gauges: Gauges) -> Record {
    let mut account = Account::new(
        PageSizes {
            base_bytes: 4 * KIB,
            huge_bytes: 2 * MIB,
        },
        0,
    );
    let id = |number: u64| ProcessId {
        pid: (number % 30000) as u32,
        start_ticks: number,
    };
    for number in 1..=samples {
        let anon_bytes = 100 * GIB + number % 977 * MIB;
        let footprint = Footprint {
            anon_bytes,
            swap_bytes: GIB,
            hugetlb_bytes: GIB,
            ..Footprint::default()
        };
        let reading = Reading {
            id: id(number),
            parent_pid: 0,
            task: number as u32 % tasks,
            name: Name::new(format!("program-{number}").as_bytes()),
            state: ProcessState::Owner(AddressSpace {
                exec_id: ExecId(number),
                forked: false,
                footprint,
            }),
            own: Usage {
                cpu_ns: gap_ns,
                read_bytes: GIB,
                ..Usage::default()
            },
            reaped: Usage::default(),
            gauges,
        };
        let gone = vec![id(number - 1)];
        account.poll(&Sample {
            at_ns: number * gap_ns,
            readings: vec![reading],
            gone,
            ..Sample::default()
        });
    }
    let mut record = Record::default();
    account.fill(&mut record);
    record
}

#[test]
fn a_month_long_step_with_100_000_commands_stays_under_256_kib_and_loses_no_total() {
    let record = record_after(100_000, 27 * SECOND_NS, 128, Gauges::from_fn(|_| Some(GIB)));
    assert!(record.to_line().len() < 256 << 10);
    assert_eq!(
        record.commands.iter().map(|it| it.count).sum::<u64>(),
        100_000
    );
    assert_eq!(record.cpu.total_seconds(), 2_700_000.0);
}

#[test]
fn a_short_step_stays_under_8_kib_and_each_gauge_adds_under_1_kib() {
    let bytes = |gauges| record_after(20, SECOND_NS, 1, gauges).to_line().len();
    let (without, with) = (
        bytes(Gauges::default()),
        bytes(Gauges::from_fn(|_| Some(GIB))),
    );
    assert!(without < 8 << 10);
    assert!(with - without < Gauge::ALL.len() << 10);
}
