//! The GPUs that a job had and that no step was given.

use super::gpus::{GpuUse, JobTime};
use super::step::Step;
use crate::gpu_allocation::{MOST_GPUS, requested_gpus};
use crate::record::{Job, Origin, Outcome, Record};

/// An extern step with more CPU time than this has adopted work, which may have used any GPU.
const MOST_EXTERN_CPU_SECONDS: f64 = 1.0;
/// A forged request must not make a report huge.
const MOST_UNASSIGNED: usize = 10_000;

/// Adds those that the job asked for and that no record has, as on a node that ran no step.
pub fn add_unassigned(
    gpus: &mut Vec<GpuUse>,
    job: &Job,
    steps: &[Step],
    time: JobTime,
    may_hide_work: bool,
) {
    let records = || steps.iter().flat_map(|it| &it.nodes);
    let nodes = job.node_count.unwrap_or(1);
    let has_all = |it: &Record| it.spans_its_job() && !it.gpus.is_empty() && nodes == 1;
    let is_read =
        gpus.iter().any(GpuUse::is_measured) && records().all(|it| it.origin == Origin::Plugin);
    let request = records().find_map(|it| it.request.as_ref());
    let asked = request
        .filter(|_| is_read && !records().any(has_all))
        .and_then(|it| requested_gpus(it, nodes));
    let most = MOST_GPUS
        .saturating_mul(nodes as usize)
        .min(gpus.len() + MOST_UNASSIGNED);
    let count = (asked.unwrap_or(0) as usize).min(most).max(gpus.len());
    let may_hide_use = |step: &Step| match step.step.as_str() {
        "extern" => step.cpu.total_seconds() > MOST_EXTERN_CPU_SECONDS,
        _ => step.outcome == Outcome::Running,
    };
    let is_idle = !may_hide_work && !steps.iter().any(may_hide_use);
    gpus.resize(count, GpuUse::unassigned(time, is_idle));
}
