//! What the tasks of an array, or the components of a heterogeneous job, come to together.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::advice::{Advice, Run};
use steptally_core::record::{ArrayTask, Outcome, State};
use steptally_core::report::Report;
use steptally_core::units::MIB;
use steptally_core::view;

use crate::job_spec::Target;
use crate::lookup::{Kind, Members};
use crate::queue::Queued;
use crate::spread::Spread;

const MOST_STANDING_OUT: usize = 10;
/// A member stands out at twice the median, if that is at least this much more.
const NOTABLE_BYTES: u64 = 64 * MIB;
const NOTABLE_SECONDS: f64 = 5.0;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Group {
    #[serde(skip)]
    pub kind: Kind,
    /// The array's id, and the task that the fields beside `array` are about.
    #[serde(flatten)]
    pub own: Option<ArrayTask>,
    /// As it was asked for: `123` or `123_[1-5]`.
    pub id: String,
    /// With those that are pending or have no record.
    pub tasks: u64,
    /// How many of those with a record ended each way, in their last run.
    pub outcomes: BTreeMap<Outcome, u64>,
    /// The same in Slurm's words.
    pub states: BTreeMap<State, u64>,
    /// Null if Slurm could not be asked.
    pub pending: Option<u64>,
    pub peak_bytes: Spread<u64>,
    pub elapsed_seconds: Spread<f64>,
    pub cpu_seconds: Spread<f64>,
    /// Of each one's mean use of its GPUs, from 0 to 1. Absent if none has that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_utilization: Option<Spread<f64>>,
    /// Those that went wrong, and those far above the median: ten at most. Every component is here.
    pub standing_out: Vec<Member>,
    /// The tasks of an array that ended without completing.
    pub failed_tasks: Vec<u32>,
    /// What sbatch needs to run those again: `--array`, and more memory or time if they lacked it.
    pub rerun_options: Vec<String>,
    /// The members by how a sentence puts their ends.
    #[serde(skip)]
    pub ends: BTreeMap<&'static str, u64>,
    /// The first member of each kind of trouble.
    #[serde(skip)]
    pub examples: BTreeMap<&'static str, Report>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Member {
    pub job: String,
    pub outcome: Outcome,
    pub state: State,
    pub node_count: Option<u32>,
    pub cpus: Option<u32>,
    pub peak_bytes: u64,
    pub limit_bytes: Option<u64>,
    pub elapsed_seconds: f64,
    pub cpu_seconds: f64,
    /// Why it stands out.
    pub remark: &'static str,
    #[serde(skip)]
    number: u32,
    #[serde(skip)]
    has_trouble: bool,
}

impl Group {
    pub fn of(members: &Members) -> Result<Self> {
        let (mut all, mut cut_short) = (Vec::new(), Vec::new());
        let (mut ends, mut examples) = (BTreeMap::new(), BTreeMap::new());
        let mut gpu_shares = Vec::new();
        members.for_each(|report| {
            gpu_shares.extend(report.gpu_utilization());
            let member = Member::of(&report);
            *ends.entry(view::end_label(&report)).or_default() += 1;
            cut_short.extend(lacked(&report).map(|option| (option, Run::of(&report))));
            if member.has_trouble {
                examples.entry(member.remark).or_insert(report);
            }
            all.push(member);
            Ok(())
        })?;
        let pending = members.pending().ok();
        let waits = |number: u32| {
            let task = Target::Task(members.id.target.id().unwrap_or_default(), number);
            pending
                .iter()
                .flatten()
                .any(|it| it.within(&task).is_some())
        };
        let has_failed =
            |it: &&Member| !matches!(it.outcome, Outcome::Completed | Outcome::Running);
        let failed = all.iter().filter(has_failed).map(|it| it.number);
        let unrecorded = members.unrecorded().unwrap_or_default();
        let has_ended = |it: &&&Queued| it.state().has_ended() && it.started_ms.is_none();
        let unstarted = Vec::from_iter(
            unrecorded
                .iter()
                .filter(has_ended)
                .flat_map(|it| it.tasks()),
        );
        let failed_tasks = match members.kind {
            Kind::Array => {
                let all = failed
                    .filter(|it| !waits(*it))
                    .chain(unstarted.iter().copied());
                Vec::from_iter(BTreeSet::from_iter(all))
            }
            Kind::Heterogeneous => Vec::new(),
        };
        if !unstarted.is_empty() {
            ends.insert("cancelled before starting", unstarted.len() as u64);
        }
        let mut group = Self {
            kind: members.kind,
            own: members.own.job.array,
            id: members.id.to_string(),
            tasks: members.count().max(ends.values().sum()),
            outcomes: tally(all.iter().map(|it| it.outcome)),
            states: tally(all.iter().map(|it| it.state)),
            pending: pending
                .as_ref()
                .map(|it| it.iter().map(|it| it.count()).sum()),
            peak_bytes: Spread::of(all.iter().map(|it| it.peak_bytes)),
            elapsed_seconds: Spread::of(all.iter().map(|it| it.elapsed_seconds)),
            cpu_seconds: Spread::of(all.iter().map(|it| it.cpu_seconds)),
            gpu_utilization: (!gpu_shares.is_empty()).then(|| Spread::of(gpu_shares.into_iter())),
            standing_out: Vec::new(),
            rerun_options: rerun_options(&failed_tasks, cut_short),
            failed_tasks,
            ends,
            examples,
        };
        group.standing_out = match members.kind {
            Kind::Array => group.choose_standing_out(all),
            Kind::Heterogeneous => all,
        };
        Ok(group)
    }

    pub fn if_array(&self) -> Option<&Self> {
        Some(self).filter(|it| it.kind == Kind::Array)
    }

    pub fn if_heterogeneous(&self) -> Option<&Self> {
        Some(self).filter(|it| it.kind == Kind::Heterogeneous)
    }

    /// How many members are neither on record nor known to have ended.
    pub fn unaccounted(&self) -> u64 {
        self.tasks.saturating_sub(self.ends.values().sum())
    }

    /// One of each remark in turn, so that many failures of one kind hide no other.
    fn choose_standing_out(&self, mut all: Vec<Member>) -> Vec<Member> {
        let (bytes, seconds) = (self.peak_bytes.median, self.elapsed_seconds.median);
        all.retain_mut(|it| {
            if it.has_trouble {
            } else if it.peak_bytes > bytes.saturating_add(bytes.max(NOTABLE_BYTES)) {
                it.remark = "over twice the median peak";
            } else if it.elapsed_seconds > seconds + seconds.max(NOTABLE_SECONDS) {
                it.remark = "over twice the median time";
            } else {
                return false;
            }
            true
        });
        let size = |it: &Member| {
            it.peak_bytes as f64 / bytes.max(1) as f64 + it.elapsed_seconds / seconds.max(0.001)
        };
        all.sort_by(|a, b| size(b).total_cmp(&size(a)));
        let mut seen = BTreeMap::<&str, usize>::new();
        let turn = |it: Member| {
            (
                *seen.entry(it.remark).and_modify(|it| *it += 1).or_default(),
                it,
            )
        };
        let mut turns = Vec::from_iter(all.into_iter().map(turn));
        turns.sort_by_key(|(turn, _)| *turn);
        let mut chosen = Vec::from_iter(turns.into_iter().take(MOST_STANDING_OUT).map(|it| it.1));
        chosen.sort_by_key(|it| it.number);
        chosen
    }
}

impl Member {
    fn of(report: &Report) -> Self {
        let job = &report.job;
        let is_well = matches!(report.outcome, Outcome::Completed | Outcome::Running);
        let was_warned = is_well && !view::verdicts(report).is_empty();
        let has_failed_step = is_well
            && report
                .steps
                .iter()
                .any(|it| it.outcome == Outcome::Failed && !it.is_watcher());
        let number = (job.array.map(|it| it.task_id)).or(job.component.map(|it| it.offset));
        Self {
            job: view::job_label(job),
            outcome: report.outcome,
            state: report.state,
            node_count: job
                .node_count
                .or(u32::try_from(report.nodes_heard().1).ok()),
            cpus: job.cpus,
            peak_bytes: report.memory.peak_bytes,
            limit_bytes: report.memory.limit_bytes,
            elapsed_seconds: report.elapsed_seconds,
            cpu_seconds: report.cpu.total_seconds(),
            remark: if was_warned {
                "passed its memory limit"
            } else if has_failed_step {
                "had a step that failed"
            } else {
                view::end_label(report)
            },
            number: number.unwrap_or_default(),
            has_trouble: was_warned || has_failed_step || !is_well,
        }
    }
}

fn tally<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, u64> {
    let mut counts = BTreeMap::new();
    items.for_each(|it| *counts.entry(it).or_default() += 1);
    counts
}

/// The option that a run which was cut short needs more of.
fn lacked(report: &Report) -> Option<&'static str> {
    match report.outcome {
        Outcome::Timeout => Some("--time"),
        Outcome::Completed | Outcome::Running => None,
        _ => (!view::verdicts(report).is_empty()).then_some("--mem"),
    }
}

fn rerun_options(tasks: &[u32], cut_short: Vec<(&str, Run)>) -> Vec<String> {
    if tasks.is_empty() {
        return Vec::new();
    }
    let ranges = tasks
        .chunk_by(|a, b| a.checked_add(1) == Some(*b))
        .map(|run| match run {
            [first, _, .., last] => format!("{first}-{last}"),
            few => Vec::from_iter(few.iter().map(u32::to_string)).join(","),
        });
    let (names, runs): (Vec<_>, Vec<_>) = cut_short.into_iter().unzip();
    let is_lacked = |option: &String| names.iter().any(|it| option.starts_with(it));
    let more = Advice::of(&runs)
        .unwrap_or_default()
        .options
        .into_iter()
        .filter(is_lacked);
    [format!("--array={}", Vec::from_iter(ranges).join(","))]
        .into_iter()
        .chain(more)
        .collect()
}
