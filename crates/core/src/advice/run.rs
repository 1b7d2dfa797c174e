//! The runs that advice rests on.

use std::collections::HashMap;

use super::memory_need::MemoryNeed;
use crate::finding::{self, Finding};
use crate::label::job_label;
use crate::profile::Profile;
use crate::record::{EventKind, Outcome, Task};
use crate::report::Report;

/// A warning names this many runs, and counts the rest.
const MOST_NAMED: usize = 5;
/// A run that fails sooner has most likely not begun its work.
const AT_ONCE_SECONDS: f64 = 10.0;

/// All that advice needs to know of a run, so that a large array need not be held in memory.
#[derive(Debug, Clone)]
pub struct Run {
    pub(super) label: String,
    pub(super) array_task: Option<u32>,
    pub(super) outcome: Outcome,
    pub(super) has_steps: bool,
    /// Its report holds only some of its records.
    pub(super) is_folded: bool,
    pub(super) started_ms: u64,
    pub(super) elapsed_seconds: f64,
    pub(super) mean_busy_cpus: f64,
    pub(super) memory: MemoryNeed,
    pub(super) profile: Profile,
    pub(super) findings: Vec<Finding>,
    /// Why it does not show that less would do, as in "was thrashing".
    pub(super) restraint: Option<String>,
}

impl Run {
    pub fn of(report: &Report) -> Self {
        let profile = Profile::of(report);
        Self {
            label: job_label(&report.job),
            array_task: report.job.array.map(|it| it.task_id),
            outcome: report.outcome,
            has_steps: !report.steps.is_empty(),
            is_folded: report.folded.is_some(),
            started_ms: report.started_ms,
            elapsed_seconds: report.elapsed_seconds,
            mean_busy_cpus: report.cpu.total_seconds() / report.working_seconds().max(0.5),
            memory: MemoryNeed::of(report, &profile.layout),
            findings: finding::of_profile(report, &profile),
            restraint: restraint(report, &profile),
            profile,
        }
    }

    pub(super) fn is_cut_short(&self) -> bool {
        self.outcome != Outcome::Completed || self.memory.after_kill_bytes.is_some()
    }

    pub(super) fn forbids_memory_cut(&self) -> bool {
        self.restraint.is_some() || self.memory.has_unsized_heap()
    }

    /// Whether its request is on record, so that advice can be a change to it.
    pub(super) fn has_request(&self) -> bool {
        self.profile.layout.request.is_some()
    }
}

fn restraint(report: &Report, profile: &Profile) -> Option<String> {
    let mut events = report.records().flat_map(|it| &it.events);
    let mut tasks = report.records().flat_map(|it| &it.tasks);
    let why = if report.outcome != Outcome::Completed {
        unfinished(report.outcome, 1)
    } else if events.any(|it| matches!(it.what, EventKind::Signalled { .. })) {
        "was warned by a signal that its memory was running out"
    } else if tasks.any(has_failed) {
        "had a step that failed"
    } else if profile.waits.thrashing.is_some() {
        "was thrashing"
    } else if profile.waits.swapping.is_some() {
        "was swapping"
    } else if profile.growth.is_some() {
        "was still growing at its end"
    } else if profile.layout.lacks_records {
        "has steps or nodes whose records are missing"
    } else {
        return None;
    };
    Some(why.into())
}

/// What kept `count` runs from showing all that they need, as in "timed out".
pub(super) fn unfinished(outcome: Outcome, count: usize) -> &'static str {
    let [one, many] = match outcome {
        Outcome::Running => ["is still running", "are still running"],
        Outcome::Failed => ["failed"; 2],
        Outcome::Timeout => ["timed out"; 2],
        Outcome::Cancelled => [
            "was stopped by Slurm before its end",
            "were stopped by Slurm before their end",
        ],
        Outcome::Interrupted => [
            "has a record that stops early",
            "have records that stop early",
        ],
        Outcome::OverLimit | Outcome::KernelOom => ["ran out of memory"; 2],
        Outcome::Completed => [
            "had a step that reached a memory limit",
            "had steps that reached a memory limit",
        ],
    };
    if count == 1 { one } else { many }
}

/// A script may end a helper, such as a monitor, with SIGINT, SIGKILL, SIGPIPE or SIGTERM.
fn has_failed(task: &Task) -> bool {
    let as_in_a_shell = task.signal.map(|it| it.saturating_add(128));
    !matches!(
        as_in_a_shell.or(task.exit_code),
        None | Some(0 | 130 | 137 | 141 | 143)
    )
}

/// The runs that say something about the work, oldest first: not those that failed at once, nor
/// those that were cut short before a later run got further and finished.
pub(super) fn telling(all: &[Run]) -> Vec<&Run> {
    let finished = Finished::among(all);
    let is_settled = |run: &Run| {
        let got_further = |later: &Run| {
            let lasted =
                later.elapsed_seconds >= run.elapsed_seconds || run.outcome != Outcome::Timeout;
            // A peak differs a little from run to run.
            lasted && later.memory.peak.best >= run.memory.peak.best / 20 * 19
        };
        run.outcome != Outcome::Completed && finished.redoing(run).any(got_further)
    };
    let failed_at_once = |run: &Run| {
        run.outcome == Outcome::Failed
            && run.elapsed_seconds < AT_ONCE_SECONDS
            && run.memory.after_kill_bytes.is_none()
    };
    let mut runs: Vec<&Run> = (all
        .iter()
        .filter(|it| it.has_steps && !is_settled(it) && !failed_at_once(it)))
    .collect();
    runs.sort_by_key(|it| it.started_ms);
    runs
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

    /// The finished runs that did the same work as `run`, later.
    fn redoing(&self, run: &Run) -> impl Iterator<Item = &'a Run> {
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
