//! Tells apart the runs that have had one job id.

use std::collections::HashSet;

use crate::record::{ALLOCATION, Origin, Record};

/// Whether the record shows that the plugin measured the job.
pub(super) fn is_plugins(record: &Record) -> bool {
    record.origin == Origin::Plugin && record.step != ALLOCATION
}

/// `records` are in order of their starts.
pub(super) fn split_into_runs(mut records: Vec<Record>) -> Vec<Vec<Record>> {
    let firsts = first_of_each_run(&records).into_iter().rev();
    let mut runs: Vec<_> = firsts.map(|it| records.split_off(it)).collect();
    runs.reverse();
    runs
}

/// A requeued job keeps its id, and ids wrap round. `records` are in order of their starts.
pub(super) fn first_of_each_run(records: &[Record]) -> Vec<usize> {
    let mut firsts = Vec::new();
    let mut seen = HashSet::new();
    let mut script_end_ms = None;
    for (index, record) in records.iter().enumerate() {
        let is_script = record.step == "batch" || record.step == ALLOCATION;
        let node = if is_script { "" } else { &record.node };
        let place = (&record.step, node);
        let is_new_run = match (record.origin, records[..index].last()) {
            (_, None) => true,
            (Origin::Run, Some(last)) => last.job.restarts != record.job.restarts,
            (Origin::Plugin, _) => {
                // Nodes' clocks differ a little.
                seen.contains(&place)
                    || script_end_ms.is_some_and(|end| record.started_ms > end + 1000)
            }
        };
        if is_new_run {
            firsts.push(index);
            seen = HashSet::new();
            script_end_ms = None;
        }
        if is_script && record.has_ended() {
            script_end_ms = Some(record.updated_ms().min(u64::MAX / 2));
        }
        seen.insert(place);
    }
    firsts
}
