//! The ways in which a record can stand out, so that a note, a finding or advice rests on it.

use crate::record::{EventKind, Outcome, Record, Source, Task};
use crate::request::{need_on_node, sets_own_memory};
use crate::slurms_count::slurms_count;
use crate::units::MIB;

/// Of each of these kinds, the first records in order of step and node are kept.
pub(super) const KINDS: [fn(&Record) -> bool; 9] = [
    has_memory_event,
    |it| has_event(it, |it| matches!(it, EventKind::Fault { .. })),
    |it| has_event(it, |it| matches!(it, EventKind::Signalled { .. })),
    |it| it.outcome == Outcome::Interrupted,
    |it| it.has_ended() && it.outcome != Outcome::Completed,
    |it| it.tasks.iter().any(|it| it.signal.is_some()),
    |it| it.shared_left_bytes >= Some(MIB),
    |it| !it.acquittals.is_empty(),
    |it| {
        let counts_cpu = |it: &Source| matches!(it, Source::Perf | Source::CgroupCpu);
        it.step != "extern" && !it.sources.is_empty() && !it.sources.iter().any(counts_cpu)
    },
];

/// For each of these figures, the record with the highest is kept.
pub(super) const FIGURES: [fn(&Record) -> Option<f64>; 26] = [
    // The job's times, and what Slurm said of it.
    |it| Some(-(it.started_ms as f64)),
    |it| Some(it.updated_ms() as f64),
    |it| Some(it.suspension?.seconds),
    |it| it.is_suspended().then_some(0.0),
    |it| (it.slurm.as_ref()?.state.has_ended()).then(|| it.updated_ms() as f64),
    |it| (it.slurm.is_some() && it.spans_its_job()).then(|| it.updated_ms() as f64),
    |it| it.job.node_list.as_ref().map(|_| 0.0),
    // Memory.
    |it| Some(need_on_node(it) as f64),
    |it| Some(need_on_node(it) as f64 + it.files?.needed_bytes as f64),
    |it| Some(need_on_node(it) as f64 + it.heaps?.room_bytes as f64),
    |it| Some(it.heaps?.max_bytes.unwrap_or(u64::MAX) as f64),
    |it| Some(slurms_count(it, it.memory.higher(it.job_memory))?.bytes as f64),
    |it| Some(it.memory.peak_bytes as f64 / it.memory.limit_bytes?.max(1) as f64),
    |it| has_memory_event(it).then(|| need_on_node(it) as f64),
    |it| sets_own_memory(it).then_some(it.memory.limit_bytes? as f64),
    |it| Some(it.now.as_ref().filter(|_| !it.has_ended())?.memory_bytes as f64),
    |it| {
        highest_of_tasks(it, |it| {
            Some(it.peak_share_bytes.max(it.largest_bytes) as f64)
        })
    },
    // CPUs.
    |it| Some(it.parallelism?.needed_cpus.into()),
    |it| Some(it.parallelism?.workers.into()),
    |it| highest_of_tasks(it, |task| Some(task.cpu.total_seconds() / seconds(it))),
    |it| Some(it.srun_options.len() as f64),
    // Waiting.
    |it| it.waiting.blocked_seconds,
    |it| Some(it.waiting.refault_bytes? as f64),
    |it| Some(it.timeline.iter().map(|it| it.swap_bytes).max()? as f64),
    // Exits.
    |it| highest_of_tasks(it, |it| Some(it.signal?.into())),
    |it| highest_of_tasks(it, |it| Some(it.exit_code?.into())),
];

pub(super) fn has_memory_event(record: &Record) -> bool {
    has_event(record, |it| {
        matches!(
            it,
            EventKind::OverLimit { .. } | EventKind::KernelOom { .. }
        )
    })
}

/// A rate over less than a second says little.
pub(super) fn seconds(record: &Record) -> f64 {
    record.elapsed_seconds.max(1.0)
}

fn has_event(record: &Record, is_it: fn(&EventKind) -> bool) -> bool {
    record.events.iter().any(|it| is_it(&it.what))
}

fn highest_of_tasks(record: &Record, figure: impl Fn(&Task) -> Option<f64>) -> Option<f64> {
    record.tasks.iter().filter_map(figure).reduce(f64::max)
}
