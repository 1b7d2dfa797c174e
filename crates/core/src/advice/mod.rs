//! What to ask Slurm for next time, from one run or many.

mod cpus;
mod memory;
mod time;

use std::collections::HashMap;

use serde::Serialize;

pub use self::memory::{need_on_node, with_margin};
use crate::record::{FORMAT, Outcome};
use crate::report::Report;
use crate::units::request;
use crate::view::job_label;

/// A warning names this many runs, and counts the rest.
const MOST_NAMED: usize = 5;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Advice {
    pub format: u32,
    /// How many runs it rests on.
    pub runs: usize,
    /// For `--mem`: what survives on each node of this site.
    pub mem_bytes: u64,
    /// The most that a run was seen to need on one node, kernel memory included.
    pub need_bytes: u64,
    /// A run was cut short, so it may need more.
    pub is_at_least: bool,
    pub cpus_per_task: u32,
    /// For `--time`; null if no run went on to its end or its time limit.
    pub time_seconds: Option<u64>,
    pub reasons: Vec<String>,
    pub warnings: Vec<String>,
    /// What to send to the admin, where the site's way of counting inflates `mem_bytes`.
    pub admin_line: Option<String>,
}

impl Advice {
    /// `None` if there are no runs.
    pub fn of(runs: &[Run]) -> Option<Self> {
        let mut advice = Self {
            format: FORMAT,
            runs: runs.len(),
            ..Self::default()
        };
        memory::advise(runs, &mut advice)?;
        cpus::advise(runs, &mut advice)?;
        time::advise(runs, &mut advice);
        Some(advice)
    }

    /// As sbatch and srun take them: memory, CPUs and, if it is known, time.
    pub fn options(&self) -> Vec<String> {
        let mut options = vec![
            format!("--mem={}", request(self.mem_bytes)),
            format!("--cpus-per-task={}", self.cpus_per_task),
        ];
        options.extend(self.time_seconds.map(time::option));
        options
    }
}

/// All that advice needs to know of a run, so that a large array need not be held in memory.
#[derive(Debug, Clone)]
pub struct Run {
    label: String,
    array_task: Option<u32>,
    outcome: Outcome,
    started_ms: u64,
    elapsed_seconds: f64,
    memory: memory::Need,
    cpus: cpus::Need,
}

impl Run {
    pub fn of(report: &Report) -> Self {
        Self {
            label: job_label(&report.job),
            array_task: report.job.array.map(|it| it.task_id),
            outcome: report.outcome,
            started_ms: report.started_ms,
            elapsed_seconds: report.elapsed_seconds,
            memory: memory::Need::of(report),
            cpus: cpus::Need::of(report),
        }
    }
}

/// The runs that finished, by the work that they did.
struct Finished<'a>(HashMap<Option<u32>, Vec<&'a Run>>);

impl<'a> Finished<'a> {
    fn among(runs: &'a [Run]) -> Self {
        let mut by_task: HashMap<_, Vec<_>> = HashMap::new();
        for run in runs.iter().filter(|it| it.outcome == Outcome::Completed) {
            by_task.entry(run.array_task).or_default().push(run);
        }
        Self(by_task)
    }

    /// Those that did the same work as `run`, later.
    fn redoing(&self, run: &Run) -> impl Iterator<Item = &'a Run> {
        let same_work = self.0.get(&run.array_task).into_iter().flatten();
        same_work
            .copied()
            .filter(|it| it.started_ms > run.started_ms)
    }
}

/// `jobs 7_1, 7_4 and 3 more`.
fn name_runs<'a>(runs: impl Iterator<Item = &'a Run>) -> String {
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

/// The lower middle, so that one large run of two stands out.
fn median(values: impl Iterator<Item = u64>) -> u64 {
    let mut values: Vec<u64> = values.collect();
    values.sort_unstable();
    let middle = values.len().saturating_sub(1) / 2;
    values.get(middle).copied().unwrap_or(0)
}
