//! The record of an allocation that no step spans: an salloc's, or a later component's.

use steptally_core::record::{ALLOCATION, FORMAT, Job, Memory, Origin, Outcome, Record, SlurmView};

/// `view` names the job's end.
pub fn allocation_record(job: Job, view: SlurmView) -> Record {
    let on_each_node = (view.allocated_bytes.zip(job.node_count))
        .and_then(|(bytes, nodes)| bytes.checked_div(nodes.into()));
    let [started, elapsed, suspended] = [
        view.started_seconds,
        view.elapsed_seconds,
        view.suspended_seconds,
    ]
    .map(Option::unwrap_or_default);
    Record {
        format: FORMAT,
        origin: Origin::Plugin,
        job,
        step: ALLOCATION.into(),
        node: ALLOCATION.into(),
        started_ms: started.saturating_mul(1000),
        elapsed_seconds: (elapsed + suspended) as f64,
        outcome: view.state.outcome().unwrap_or(Outcome::Interrupted),
        job_memory: Memory {
            limit_bytes: on_each_node,
            ..Memory::default()
        },
        slurm: Some(view),
        complete: true,
        ..Record::default()
    }
}
