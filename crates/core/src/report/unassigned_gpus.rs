//! The GPUs that a job had and that no step was given.

use super::gpus::GpuUse;
use super::step::Step;
use crate::gpu_allocation::{MOST_GPUS, requested_gpus};
use crate::record::{Job, Origin, Outcome, Record};

/// An extern step with more CPU time than this has adopted work, which may have used any GPU.
const MOST_EXTERN_CPU_SECONDS: f64 = 1.0;
/// A forged request must not make a report huge.
const MOST_UNASSIGNED: usize = 10_000;

/// How many the job asked for that no record has, as on a node that ran no step.
pub fn count_unassigned(gpus: &[GpuUse], job: &Job, steps: &[Step]) -> usize {
    let records = || steps.iter().flat_map(|it| &it.nodes);
    let nodes = job.node_count.unwrap_or(1);
    let has_all = |it: &Record| it.spans_its_job() && !it.gpus.is_empty() && nodes == 1;
    let is_read =
        gpus.iter().any(GpuUse::is_measured) && records().all(|it| it.origin == Origin::Plugin);
    if !is_read || records().any(has_all) {
        return 0;
    }
    let request = records().find_map(|it| it.request.as_ref());
    let asked = request.and_then(|it| requested_gpus(it, nodes));
    let had = (asked.unwrap_or(0) as usize).min(MOST_GPUS.saturating_mul(nodes as usize));
    had.saturating_sub(gpus.len()).min(MOST_UNASSIGNED)
}

/// Whether work of the step's may be on a GPU that no record has.
pub fn may_hide_use(step: &Step) -> bool {
    match step.step.as_str() {
        "extern" => step.cpu.total_seconds() > MOST_EXTERN_CPU_SECONDS,
        _ => step.outcome == Outcome::Running,
    }
}
