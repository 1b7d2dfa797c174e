//! The runs that advice rests on.

use std::collections::HashMap;

use super::memory_need::MemoryNeed;
use super::output::Settings;
use crate::finding::{self, Finding};
use crate::label::{job_label, name_jobs};
use crate::profile::Profile;
use crate::record::{EventKind, Origin, Outcome, Task};
use crate::report::Report;

/// A run that fails sooner has most likely not begun its work.
const AT_ONCE_SECONDS: f64 = 10.0;
/// Slurm may send a `--signal` so much sooner than it was told to.
const EARLY_SIGNAL_SECONDS: u64 = 60;

/// All that advice needs to know of a run, so that a large array need not be held in memory.
#[derive(Debug, Clone)]
pub struct Run {
    pub(super) label: String,
    /// What tells its work from that of the other runs: an array's index, or a workflow's sample.
    pub(super) work: Option<String>,
    /// The array, or the run of a workflow, in which it was one of many.
    pub(super) batch: Option<String>,
    /// How long before its time limit a signal may end it, if that is known.
    pub(super) signal_seconds: Option<u64>,
    pub(super) outcome: Outcome,
    pub(super) has_steps: bool,
    /// Its site is known to let a job pass its memory limit.
    pub(super) is_unenforced: bool,
    /// Its report holds only some of its records.
    pub(super) is_folded: bool,
    pub(super) started_ms: u64,
    pub(super) elapsed_seconds: f64,
    pub(super) mean_busy_cpus: f64,
    pub(super) memory: MemoryNeed,
    pub(super) profile: Profile,
    pub(super) findings: Vec<Finding>,
    pub(super) restraint: Option<Restraint>,
}

impl Run {
    pub fn of(report: &Report) -> Self {
        let profile = Profile::of(report);
        Self {
            label: job_label(&report.job),
            work: report.job.array.map(|it| it.task_id.to_string()),
            batch: report.job.array.map(|it| format!("array {}", it.job_id)),
            signal_seconds: None,
            outcome: report.outcome,
            has_steps: !report.steps.is_empty(),
            is_unenforced: report
                .records()
                .any(|it| it.site.is_some() && it.origin == Origin::Plugin)
                && profile.layout.site.kills_on.is_none()
                && report.records().all(|it| it.enforcers.is_empty()),
            is_folded: report.folded.is_some(),
            started_ms: report.started_ms,
            elapsed_seconds: report.elapsed_seconds,
            mean_busy_cpus: report.cpu.total_seconds() / report.working_seconds().max(0.5),
            memory: MemoryNeed::of(report, &profile.layout),
            findings: finding::of_profile(report, &profile),
            restraint: Restraint::of(report, &profile),
            profile,
        }
    }

    /// The same run, as one of a workflow's. `work` is the same for each attempt at one task.
    pub fn in_workflow(self, workflow_run: Option<String>, work: Option<String>) -> Self {
        Self {
            batch: workflow_run.or(self.batch),
            work,
            ..self
        }
    }

    /// The same run, of a job that ends itself at a `--signal` which comes so long before its limit.
    pub fn ended_by_signal(mut self, lead_seconds: u64) -> Self {
        if self.profile.layout.has_any(&["signal"]) {
            let seconds = lead_seconds + EARLY_SIGNAL_SECONDS;
            // Under a limit that is hardly longer, any failure would pass for a timeout.
            let earliest =
                (self.time_limit_seconds()).map(|it| it.saturating_sub(seconds).max(it / 4));
            if self.outcome == Outcome::Failed
                && earliest.is_some_and(|it| self.elapsed_seconds >= it as f64)
            {
                self.outcome = Outcome::Timeout;
            }
            self.signal_seconds = Some(seconds);
        }
        self
    }

    /// Whether it ran to its end, and so shows all that it needs.
    pub fn has_finished(&self) -> bool {
        self.has_steps && !self.is_cut_short()
    }

    /// Whether advice may cut its request.
    pub(crate) fn shows_need(&self) -> bool {
        self.has_finished() && self.restraint.is_none()
    }

    pub(crate) fn profile(&self) -> &Profile {
        &self.profile
    }

    pub(super) fn has_begun_work(&self) -> bool {
        let failed_at_once = self.outcome == Outcome::Failed
            && self.elapsed_seconds < AT_ONCE_SECONDS
            && self.memory.after_kill_bytes.is_none();
        self.has_steps && !failed_at_once
    }

    pub(super) fn time_limit_seconds(&self) -> Option<u64> {
        let layout = &self.profile.layout;
        (layout.request.as_ref().and_then(|it| it.time_seconds)).or(layout.site.time_seconds)
    }

    /// `MaxTime`. A limit above it that the job was given shows that slurm.conf is not the last word.
    pub(super) fn most_seconds(&self) -> Option<u64> {
        let most = self.profile.layout.site.partition?.max_time_seconds;
        most.filter(|it| self.time_limit_seconds() <= Some(*it))
    }

    /// The same for the memory of its partition's largest node.
    pub(super) fn most_node_bytes(&self) -> Option<u64> {
        let most = self.profile.layout.site.partition?.max_node_bytes;
        most.filter(|it| self.memory.limit_bytes <= Some(*it))
    }

    /// Where the runs' work varies, the others show what an unfinished or a longer one needs.
    pub(super) fn restraint_under(&self, settings: &Settings) -> Option<Restraint> {
        let is_answered =
            |it: &Restraint| matches!(it, Restraint::Unfinished(_) | Restraint::Growing);
        (self.restraint).filter(|it| !(settings.has_varied_work() && is_answered(it)))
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

/// Why a run does not show that less would do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Restraint {
    Unfinished(Outcome),
    Signalled,
    FailedStep,
    Thrashing,
    Swapping,
    LacksRecords,
    Growing,
}

impl Restraint {
    fn of(report: &Report, profile: &Profile) -> Option<Self> {
        let mut events = report.records().flat_map(|it| &it.events);
        let mut tasks = report.records().flat_map(|it| &it.tasks);
        Some(if report.outcome != Outcome::Completed {
            Self::Unfinished(report.outcome)
        } else if events.any(|it| matches!(it.what, EventKind::Signalled { .. })) {
            Self::Signalled
        } else if tasks.any(has_failed) {
            Self::FailedStep
        } else if profile.waits.thrashing.is_some() {
            Self::Thrashing
        } else if profile.waits.swapping.is_some() {
            Self::Swapping
        } else if profile.layout.lacks_records {
            Self::LacksRecords
        } else {
            profile.growth.map(|_| Self::Growing)?
        })
    }

    /// What follows the job's name.
    pub fn words(self) -> &'static str {
        match self {
            Self::Unfinished(outcome) => unfinished(outcome, 1),
            Self::Signalled => "was warned by a signal that its memory was running out",
            Self::FailedStep => "had a step that failed",
            Self::Thrashing => "was thrashing",
            Self::Swapping => "was swapping",
            Self::LacksRecords => "has steps or nodes whose records are missing",
            Self::Growing => "was still growing at its end",
        }
    }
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
pub(super) fn telling<'a>(all: &'a [Run], settings: &Settings) -> Vec<&'a Run> {
    let runs = with_redoing(all, settings).into_iter();
    let runs = runs.filter(|(run, is_redone)| run.has_begun_work() && !is_redone);
    runs.map(|it| it.0).collect()
}

/// How far the finished runs of some work got, and the most memory that one had.
#[derive(Default)]
struct Furthest {
    peak_bytes: u64,
    seconds: f64,
    limit_bytes: u64,
}

/// The runs, oldest first, each with whether it was cut short and a later run finished its work.
pub(super) fn with_redoing<'a>(all: &'a [Run], settings: &Settings) -> Vec<(&'a Run, bool)> {
    let is_redone_by = |run: &Run, later: &Furthest| {
        // Among varied work, a run with no name of its own or no more memory may be another task.
        let had_more = run.memory.after_kill_bytes.is_none()
            || Some(later.limit_bytes) > run.memory.limit_bytes;
        let is_same_task = !settings.has_varied_work() || run.work.is_some() && had_more;
        // A peak differs a little from run to run.
        is_same_task
            && later.peak_bytes >= run.memory.peak.best / 20 * 19
            && (later.seconds >= run.elapsed_seconds || run.outcome != Outcome::Timeout)
    };
    let mut runs = Vec::from_iter(all.iter().map(|it| (it, false)));
    runs.sort_by_key(|it| it.0.started_ms);
    let mut by_work: HashMap<Option<&str>, Furthest> = HashMap::new();
    let moments = runs.chunk_by_mut(|a, b| a.0.started_ms == b.0.started_ms);
    for together in moments.rev() {
        for (run, is_redone) in together.iter_mut() {
            let later = by_work.get(&run.work.as_deref());
            *is_redone =
                run.outcome != Outcome::Completed && later.is_some_and(|it| is_redone_by(run, it));
        }
        let runs = together.iter().map(|it| it.0);
        for run in runs.filter(|it| it.outcome == Outcome::Completed) {
            let furthest = by_work.entry(run.work.as_deref()).or_default();
            furthest.peak_bytes = furthest.peak_bytes.max(run.memory.peak.best);
            furthest.seconds = furthest.seconds.max(run.elapsed_seconds);
            furthest.limit_bytes = furthest
                .limit_bytes
                .max(run.memory.limit_bytes.unwrap_or(u64::MAX));
        }
    }
    runs
}

/// The highest of the limits of the runs' partitions, as a workflow may choose one for each job.
pub(super) fn roomiest(runs: &[&Run], most: fn(&Run) -> Option<u64>) -> Option<u64> {
    runs.iter()
        .try_fold(0, |highest, it| Some(most(it)?.max(highest)))
}

pub(super) fn needs_other_partition(latest: &Run, most: &str) -> String {
    format!(
        "the partition of the latest job, {}, allows only {most}; an attempt that asks for more needs the one that earlier jobs had",
        latest.label
    )
}

pub(super) fn name_runs<'a>(runs: impl Iterator<Item = &'a Run>) -> String {
    name_jobs(&Vec::from_iter(runs.map(|it| it.label.as_str())))
}

/// The lower of the middle values, so that one large run of two stands out.
pub(super) fn median(values: impl Iterator<Item = u64>) -> u64 {
    let mut values: Vec<u64> = values.collect();
    values.sort_unstable();
    let middle = values.len().saturating_sub(1) / 2;
    values.get(middle).copied().unwrap_or(0)
}
