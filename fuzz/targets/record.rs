//! Record files, which their owners can alter and which admins then read.
#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use steptally_core::advice::{Advice, Run};
use steptally_core::record::Record;
use steptally_core::report::Report;
use steptally_core::view;
use steptally_fuzz::assert_printable;
use steptally_fuzz::mutate::with_extreme_numbers;

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    with_extreme_numbers(data, size, most, seed)
});

fuzz_target!(|data: &[u8]| {
    let lines = || data.split(|byte| *byte == b'\n');
    Report::of_runs(lines().flat_map(Record::outline_from_line).collect());

    let records: Vec<Record> = lines().flat_map(Record::from_line).collect();
    records.iter().for_each(reads_back);
    let reports = Report::of_runs(records);
    for report in &reports {
        show(report);
        let step = report.of_step(&report.steps[0].step).expect("its own step");
        view::step_summary(&step)
            .iter()
            .for_each(|it| assert_printable(it));
    }
    let runs: Vec<Run> = reports.iter().map(Run::of).collect();
    let advice = Advice::of(&runs);
    assert_eq!(advice.is_some(), !runs.is_empty());
    if let Some(advice) = advice {
        // Slurm takes --mem=0 as all of the node's memory.
        assert!(advice.mem_bytes > 0 && advice.cpus_per_task > 0);
        for lines in [advice.options, advice.reasons, advice.warnings] {
            lines.iter().for_each(|it| assert_printable(it));
        }
    }
});

fn reads_back(record: &Record) {
    let line = record.to_line();
    assert_eq!(
        &Record::from_line(line.as_bytes()).expect("our own line"),
        record
    );
    let outline = Record::outline_from_line(line.as_bytes()).expect("our own line");
    let totals = |it: &Record| {
        (
            it.memory,
            it.job_memory,
            it.cpu,
            it.outcome,
            it.updated_ms(),
        )
    };
    assert_eq!((outline.key(), &outline.job), (record.key(), &record.job));
    assert_eq!(totals(&outline), totals(record));
}

fn show(report: &Report) {
    let peak = report.memory.peak();
    assert!(peak.min <= peak.best && peak.best <= peak.max);
    let (heard, due) = report.nodes_heard();
    assert!(heard == report.nodes().len() && heard <= due);
    assert!(report.heaviest().is_some());
    assert!(matches!(view::series(report, 20).len(), 0 | 20));
    serde_json::to_string(report).expect("JSON");

    let mut lines = view::summary(report);
    lines.extend(view::heaviest_rank(report));
    lines.extend(view::busiest_rank(report));
    lines.extend(report.records().flat_map(view::constraint_lines));
    for verdict in view::verdicts(report) {
        lines.extend(verdict.lines().cloned());
    }
    lines.iter().for_each(|it| assert_printable(it));
}
