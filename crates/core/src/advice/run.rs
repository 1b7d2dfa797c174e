//! The runs that advice rests on.

use std::collections::HashMap;

use super::cpu_need::CpuNeed;
use super::memory_need::MemoryNeed;
use crate::label::job_label;
use crate::record::Outcome;
use crate::report::Report;

/// A warning names this many runs, and counts the rest.
const MOST_NAMED: usize = 5;

/// All that advice needs to know of a run, so that a large array need not be held in memory.
#[derive(Debug, Clone)]
pub struct Run {
    pub(super) label: String,
    pub(super) array_task: Option<u32>,
    pub(super) outcome: Outcome,
    pub(super) started_ms: u64,
    pub(super) elapsed_seconds: f64,
    pub(super) memory: MemoryNeed,
    pub(super) cpus: CpuNeed,
}

impl Run {
    pub fn of(report: &Report) -> Self {
        Self {
            label: job_label(&report.job),
            array_task: report.job.array.map(|it| it.task_id),
            outcome: report.outcome,
            started_ms: report.started_ms,
            elapsed_seconds: report.elapsed_seconds,
            memory: MemoryNeed::of(report),
            cpus: CpuNeed::of(report),
        }
    }
}

/// The runs that finished, by the work that they did.
pub(super) struct Finished<'a>(HashMap<Option<u32>, Vec<&'a Run>>);

impl<'a> Finished<'a> {
    pub fn among(runs: &'a [Run]) -> Self {
        let mut by_task: HashMap<_, Vec<_>> = HashMap::new();
        for run in runs.iter().filter(|it| it.outcome == Outcome::Completed) {
            by_task.entry(run.array_task).or_default().push(run);
        }
        Self(by_task)
    }

    /// The finished runs that did the same work as `run`, later.
    pub fn redoing(&self, run: &Run) -> impl Iterator<Item = &'a Run> {
        let same_work = self.0.get(&run.array_task).into_iter().flatten();
        same_work
            .copied()
            .filter(|it| it.started_ms > run.started_ms)
    }
}

/// Names some runs: `jobs 7_1, 7_4 and 3 more`.
pub(super) fn name_runs<'a>(runs: impl Iterator<Item = &'a Run>) -> String {
    let labels: Vec<&str> = runs.map(|it| it.label.as_str()).collect();
    match labels.len() {
        1 => format!("job {}", labels[0]),
        ..=MOST_NAMED => format!("jobs {}", labels.join(", ")),
        count => format!(
            "jobs {} and {} more",
            labels[..MOST_NAMED].join(", "),
            count - MOST_NAMED
        ),
    }
}

/// The lower of the middle values, so that one large run of two stands out.
pub(super) fn median(values: impl Iterator<Item = u64>) -> u64 {
    let mut values: Vec<u64> = values.collect();
    values.sort_unstable();
    let middle = values.len().saturating_sub(1) / 2;
    values.get(middle).copied().unwrap_or(0)
}
