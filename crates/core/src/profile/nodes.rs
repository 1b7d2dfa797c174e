//! A job's records by node, and what its steps had at the same time.

use std::collections::BTreeMap;

use crate::record::{JOB_LONG_STEPS, Record};
use crate::report::Report;
use crate::units::MIB;

/// Without the step through which `steptally top` looks.
pub fn by_node(report: &Report) -> BTreeMap<&str, Vec<&Record>> {
    let mut nodes: BTreeMap<&str, Vec<&Record>> = BTreeMap::new();
    let steps = report.steps.iter().filter(|it| !it.is_watcher());
    for record in steps.flat_map(|it| &it.nodes) {
        nodes.entry(&record.node).or_default().push(record);
    }
    nodes
}

/// Whether srun started the step.
pub fn is_launched(record: &Record) -> bool {
    !JOB_LONG_STEPS.contains(&record.step.as_str())
}

/// Whether anything ran on the node that `records` are from. An extern step is on every node.
pub fn is_used(records: &[&Record]) -> bool {
    let has_worked = |it: &&Record| it.cpu.total_seconds() > 1.0 || it.memory.peak_bytes > 16 * MIB;
    records
        .iter()
        .any(|it| it.step != "extern" || has_worked(it))
}

/// The highest sum of a figure over steps that ran at the same time.
pub fn most_at_once(records: &[&Record], figure: impl Fn(&Record) -> u64) -> u64 {
    let ends = |it: &&Record| {
        let (value, until_ms) = (i128::from(figure(it)), it.updated_ms());
        [
            (it.started_ms, value),
            (until_ms.max(it.started_ms.saturating_add(1)), -value),
        ]
    };
    let mut changes: Vec<(u64, i128)> = records.iter().flat_map(ends).collect();
    changes.sort_unstable();
    let levels = changes.iter().scan(0, |level, (_, change)| {
        *level += change;
        Some(*level)
    });
    levels.max().unwrap_or(0).try_into().unwrap_or(u64::MAX)
}
