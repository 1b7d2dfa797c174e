//! Gauges on their way from readings to the report.

use serde_json::{Value, json};
use steptally_accounting::account::Account;
use steptally_accounting::gauge::Gauge;
use steptally_accounting::observation::*;
use steptally_accounting::usage::Usage;
use steptally_core::name::Name;
use steptally_core::record::Record;
use steptally_core::report::Report;
use steptally_core::units::{KIB, MIB};

fn id(pid: u32) -> ProcessId {
    ProcessId {
        pid,
        start_ticks: 1,
    }
}

fn reading(pid: u32, name: &str, gauges: Value) -> Reading {
    Reading {
        id: id(pid),
        parent_pid: 1,
        task: 0,
        name: Name::new(name.as_bytes()),
        state: ProcessState::Guest { rss_bytes: 0 },
        own: Usage::default(),
        reaped: Usage::default(),
        gauges: serde_json::from_value(gauges).unwrap(),
    }
}

/// Each sample is its readings and the processes that have gone.
fn record_of(samples: Vec<(Vec<Reading>, Vec<ProcessId>)>) -> Record {
    let pages = PageSizes {
        base_bytes: 4 * KIB,
        huge_bytes: 2 * MIB,
    };
    let mut account = Account::new(pages, 0);
    for (at_ns, (readings, gone)) in (1..).zip(samples) {
        account.poll(&Sample {
            at_ns,
            readings,
            gone,
            ..Sample::default()
        });
    }
    let mut record = Record::default();
    account.fill(&mut record);
    record
}

fn node_in_report(records: Vec<Record>) -> Value {
    json!(Report::of_runs(records)[0])["steps"][0]["nodes"][0].take()
}

#[test]
fn counters_add_up_over_the_live_and_the_dead_and_levels_keep_the_highest() {
    let first = vec![
        reading(2, "a", json!({"major_faults": 5, "threads": 8})),
        reading(3, "a", json!({"major_faults": 1, "threads": 3})),
        reading(4, "b", json!({"major_faults": 100})),
    ];
    let second = vec![
        reading(2, "a", json!({"major_faults": 7, "threads": 1})),
        reading(4, "b", json!({})),
    ];
    let record = record_of(vec![
        (first, vec![]),
        (second, vec![]),
        (vec![], vec![id(2)]),
    ]);
    let node = node_in_report(vec![record]);
    assert_eq!(node["gauges"], json!({"major_faults": 108, "threads": 8}));
    let of_command = |index: usize| &node["commands"][index]["gauges"];
    assert_eq!(of_command(0), &json!({"major_faults": 8, "threads": 8}));
    assert_eq!(of_command(1), &json!({"major_faults": 100}));
}

#[test]
fn the_steps_total_includes_the_commands_that_have_no_row() {
    let one = |pid| reading(pid, &format!("c{pid}"), json!({"major_faults": 1}));
    let record = record_of(vec![((2..102).map(one).collect(), vec![])]);
    assert!(record.commands.len() < 100);
    assert_eq!(json!(record.gauges), json!({"major_faults": 100}));
}

#[test]
fn what_was_not_measured_is_not_in_the_record() {
    let record = record_of(vec![(vec![reading(2, "a", json!({}))], vec![])]);
    assert!(!record.to_line().contains("gauges"));
}

#[test]
fn one_ranks_total_does_not_pass_for_that_of_all_ranks() {
    let rank = |started_ms| Record {
        started_ms,
        origin: steptally_core::record::Origin::Run,
        ..record_of(vec![(vec![reading(2, "a", json!({"threads": 2}))], vec![])])
    };
    let node = node_in_report(vec![rank(1), rank(2)]);
    assert_eq!(node.get("gauges"), None);
    assert_eq!(node["commands"][1]["gauges"], json!({"threads": 2}));
}

#[test]
fn every_gauge_has_a_row_in_the_docs() {
    let page = include_str!("../../../docs/gauges.md");
    let table = page.split("## Adding").next().unwrap();
    for gauge in Gauge::ALL {
        let row = format!("| `{}` | {:?} |", gauge.name(), gauge.combine());
        assert!(table.contains(&row), "docs/gauges.md lacks the row {row}");
    }
}
