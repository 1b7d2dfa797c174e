//! The record itself: which step it is about, its fields, and its line of JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::event::{Constraint, Enforcer, Event};
use super::figures::{Breakdown, Command, Cpu, Io, Memory, Now, Point, Process, Task};
use super::gpu::Gpu;
use super::method::{Acquittal, Assumption, Caveat, CgroupUse, Doubt, Effort, ProofMethod, Source};
use super::outcome::Outcome;
use super::request::{Request, Site};
use super::slurm::{Component, SlurmView, Suspension};
use super::waiting::{FileUse, Heaps, Parallelism, Waiting};

pub const FORMAT: u32 = 1;

/// The steps that last as long as their job. All others have numbers.
pub const JOB_LONG_STEPS: [&str; 3] = ["batch", "extern", "interactive"];

/// The `step` of a record that measures nothing. It tells of an allocation that has no script.
pub const ALLOCATION: &str = "allocation";

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("not a steptally record: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("record format {0} is newer than this steptally, which reads format {FORMAT}")]
    Newer(u32),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Record {
    pub format: u32,
    pub origin: Origin,
    pub job: Job,
    /// `0`, `1`, ..., `batch`, `extern` or `interactive`.
    pub step: String,
    pub node: String,
    /// How many nodes the step runs on.
    pub node_count: u32,
    /// CPUs allocated to the step on this node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<u32>,
    /// Unix time.
    pub started_ms: u64,
    /// By the clock: suspended time is in it.
    pub elapsed_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspension: Option<Suspension>,
    pub outcome: Outcome,
    /// Only where this step asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slurm: Option<SlurmView>,
    /// Who is writing, while the outcome is `running`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writer: Option<Writer>,
    pub memory: Memory,
    /// All of the job's steps on this node together, as far as this step saw them.
    pub job_memory: Memory,
    /// For `steptally run`: all ranks of this step on this node together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks_memory: Option<Memory>,
    /// When the sum of RSS was highest: how many processes it covered, and its mapped files.
    pub rss_sum_processes: u64,
    pub rss_sum_file_bytes: u64,
    /// The highest sum of memory in use and kernel memory: what a cgroup's limit must allow.
    pub with_kernel_peak_bytes: u64,
    /// The peak if `MADV_FREE` pages that no scan could check were in use again. Only if it is higher.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub with_unchecked_peak_bytes: Option<u64>,
    pub peak_seconds: f64,
    pub at_peak: Breakdown,
    /// How many processes were alive at the peak.
    pub peak_process_count: u64,
    /// The largest of them, and their ancestors.
    pub peak_processes: Vec<Process>,
    /// Why the upper bound of the peak is where it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Doubt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub now: Option<Now>,
    /// Shared memory that was still on the node when the step ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_left_bytes: Option<u64>,
    pub cpu: Cpu,
    pub io: Io,
    /// Further totals over the processes that samples saw, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub gauges: BTreeMap<String, u64>,
    pub tasks: Vec<Task>,
    pub commands: Vec<Command>,
    pub timeline: Vec<Point>,
    /// One for each GPU that the step was given.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<Gpu>,
    #[serde(skip_serializing_if = "Waiting::is_unmeasured")]
    pub waiting: Waiting,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parallelism: Option<Parallelism>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<FileUse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heaps: Option<Heaps>,
    /// The job's request, if this step could learn it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Request>,
    /// The names of the resource options on this step's own srun, inside a job.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub srun_options: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<Site>,
    pub events: Vec<Event>,
    /// Who ends the step if it outgrows its memory. Empty means nobody.
    pub enforcers: Vec<Enforcer>,
    /// Settings that bind tighter than the request.
    pub constraints: Vec<Constraint>,
    /// The kernel interfaces that the figures come from.
    pub sources: Vec<Source>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<CgroupUse>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub caveats: Vec<Caveat>,
    /// What the `over_limit` event rests on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proof: Option<ProofMethod>,
    /// The first seven, and the latest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub acquittals: Vec<Acquittal>,
    /// What the upper bound takes for granted.
    pub assumptions: Vec<Assumption>,
    /// False after a fault of ours. The events say which.
    pub complete: bool,
    pub effort: Effort,
}

impl Record {
    pub fn to_line(&self) -> String {
        // Nothing in a record can fail to serialise: its keys and its text are UTF-8.
        serde_json::to_string(self).unwrap_or_default() + "\n"
    }

    pub fn from_line(line: &[u8]) -> Result<Self, RecordError> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        // Checking the text once is faster than checking each string in it.
        let parsed = match std::str::from_utf8(line) {
            Ok(text) => serde_json::from_str::<Self>(text),
            Err(_) => serde_json::from_slice(line),
        };
        match parsed {
            Ok(record) if record.format == FORMAT => Ok(record),
            parsed => match serde_json::from_slice::<Header>(line)?.format {
                FORMAT => Ok(parsed?),
                other => Err(RecordError::Newer(other)),
            },
        }
    }

    /// Two records with the same key are checkpoints of the same measurement.
    pub fn key(&self) -> (u64, &str, &str, Option<u32>, Origin) {
        let rank = self.tasks.first().map(|task| task.task);
        let rank = rank.filter(|_| self.origin == Origin::Run);
        (self.started_ms, &self.step, &self.node, rank, self.origin)
    }

    /// Unix time of the last sample.
    pub fn updated_ms(&self) -> u64 {
        (self.started_ms).saturating_add((self.elapsed_seconds * 1000.0) as u64)
    }

    pub fn suspended_seconds(&self) -> f64 {
        self.suspension.map_or(0.0, |it| it.seconds)
    }

    pub fn is_suspended(&self) -> bool {
        self.outcome == Outcome::Running && self.suspension.is_some_and(|it| it.is_ongoing)
    }

    /// Whether the record begins and ends with its job.
    pub fn spans_its_job(&self) -> bool {
        self.origin == Origin::Run
            || self.job.is_one_step
            || self.step == ALLOCATION
            || JOB_LONG_STEPS.contains(&self.step.as_str())
    }

    pub fn has_ended(&self) -> bool {
        !matches!(self.outcome, Outcome::Running | Outcome::Interrupted)
    }
}

/// Keeps the latest checkpoint of each measurement, in order of their starts.
pub fn latest(mut records: Vec<Record>) -> Vec<Record> {
    let progress = |record: &Record| std::cmp::Reverse((record.has_ended(), record.updated_ms()));
    records.sort_by(|a, b| (a.key(), progress(a)).cmp(&(b.key(), progress(b))));
    records.dedup_by(|later, first| later.key() == first.key());
    records
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    #[default]
    Plugin,
    Run,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Job {
    pub cluster: String,
    pub job_id: u64,
    pub uid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<ArrayTask>,
    /// How many tasks its array has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array_tasks: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub component: Option<Component>,
    /// Slurm's id that never repeats, from 26.05.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sluid: Option<String>,
    /// An srun made the job, for this one step.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_one_step: bool,
    /// The step's srun found the job there, so the job may outlast all its steps.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_in_allocation: bool,
    /// How often it had been requeued.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restarts: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qos: Option<String>,
    /// The process that ran sbatch, as `HOST-PID-START`. Only the batch step's record has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submitter: Option<String>,
    /// As Slurm writes it: `node[1-4]`. Only one record of a job has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_list: Option<String>,
    /// Nodes and CPUs allocated to the whole job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_count: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<u32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ArrayTask {
    pub job_id: u64,
    pub task_id: u32,
}

/// Lets a reader tell a running step from one whose writer died.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Writer {
    /// Names one boot of one machine, and a pid namespace on it.
    pub pid_space: String,
    pub pid: u32,
    pub start_ticks: u64,
    /// Unix time by which a newer checkpoint will have replaced this one.
    pub expires_ms: u64,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::EventKind;

    #[test]
    fn unknown_fields_and_names_are_tolerated() {
        let line = br#"{"format":1,"step":"0","sources":["proc","ebpf"],"later":1,
            "events":[{"seconds":1.0,"kind":"eclipse","depth":3}]}"#;
        let record = Record::from_line(line).unwrap();
        assert_eq!(record.sources, [Source::Proc, Source::Unknown]);
        assert_eq!(record.events[0].what, EventKind::Unknown);
    }

    #[test]
    fn a_newer_format_and_a_stray_file_are_named_as_such() {
        let newer = Record::from_line(br#"{"format":2,"step":[]}"#);
        assert!(matches!(newer, Err(RecordError::Newer(2))));
        for stray in [&b"{}"[..], b"{\"format\":1,\"step\":3}", b"\xff"] {
            assert!(matches!(
                Record::from_line(stray),
                Err(RecordError::Malformed(_))
            ));
        }
    }

    #[test]
    fn an_ended_record_replaces_its_checkpoints() {
        let at = |elapsed_seconds, outcome| Record {
            elapsed_seconds,
            outcome,
            ..Record::default()
        };
        let ended = at(2.0, Outcome::Failed);
        let all = vec![
            at(1.0, Outcome::Running),
            ended.clone(),
            at(2.0, Outcome::Running),
        ];
        assert_eq!(latest(all), [ended]);
    }
}
