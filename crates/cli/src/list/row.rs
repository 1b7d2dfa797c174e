//! One line of a list: a job, or the sum of a group of jobs.

use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::record::{Cpu, GpuPart, Outcome, State};
use steptally_core::report::Report;
use steptally_core::units::GIB;
use steptally_core::view;

use crate::choices::{GroupBy, SortBy};
use crate::job_spec::Target;
use crate::queue::Queued;
use crate::rules::{RuleJob, Rules};
use crate::scan::WRITE_SLACK_MS;
use crate::words::{List, has_label};
use crate::workflow_runs::JobOfRun;

#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub enum Row {
    // Boxed, so that sorting and splitting a long list copies little.
    Recorded(Box<Job>),
    Unrecorded(Box<Unrecorded>),
}

/// What both a record and Slurm's queue tell of a job.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct About {
    /// As Slurm writes it: `123`, `120_3` or `120+1`.
    pub job: String,
    pub job_id: u64,
    pub cluster: String,
    pub uid: u32,
    pub user: String,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub qos: Option<String>,
    pub name: Option<String>,
    /// The state that sacct gives the job.
    pub state: State,
    pub node_count: Option<u32>,
    /// As Slurm writes it: `node[1-4]`.
    pub node_list: Option<String>,
    pub cpus: Option<u32>,
    /// The two numbers of `job`, which put jobs in sacct's order.
    #[serde(skip)]
    pub place: (u64, u32),
}

#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Job {
    #[serde(flatten)]
    pub about: About,
    pub outcome: Outcome,
    pub started_ms: u64,
    pub elapsed_seconds: f64,
    pub suspended_seconds: f64,
    pub peak_bytes: u64,
    pub limit_bytes: Option<u64>,
    /// Only if a workflow submitted it.
    #[serde(flatten)]
    pub in_workflow: Option<RuleJob>,
    #[serde(flatten)]
    pub usage: Usage,
    #[serde(skip)]
    pub more: More,
}

/// What only `-o` shows, or only the list itself needs.
#[derive(Debug, Clone, Default)]
pub struct More {
    pub run: usize,
    /// How many jobs its array or heterogeneous job has.
    pub members: usize,
    pub restarts: u32,
    pub gid: Option<u32>,
    pub sluid: Option<String>,
    pub peak_node: String,
    /// If not, the list is of the nodes that have sent a record.
    pub has_slurms_node_list: bool,
    pub cpu: Cpu,
    pub allocated_bytes: Option<u64>,
    pub time_limit_seconds: Option<u64>,
    pub asked_seconds: Option<u64>,
    pub is_unlimited: bool,
    pub whole_seconds: u64,
}

/// A job that Slurm's queue holds and that has no record, or the tasks of an array that wait together.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Unrecorded {
    #[serde(flatten)]
    pub about: About,
    /// Slurm's word for why it waits.
    pub reason: Option<String>,
    pub started_ms: Option<u64>,
    pub elapsed_seconds: u64,
    #[serde(skip)]
    pub line: Box<Queued>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Group {
    pub group: String,
    pub jobs: u64,
    /// That of its first job.
    #[serde(skip)]
    pub started_ms: u64,
    #[serde(flatten)]
    pub usage: Usage,
}

/// What was held and what of it went unused. All are null where nothing was allocated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, JsonSchema)]
pub struct Usage {
    /// Each node's peak as a share of its limit.
    pub memory_efficiency: Option<f64>,
    /// CPU time as a share of the allocated CPUs' time.
    pub cpu_efficiency: Option<f64>,
    pub allocated_gib_hours: Option<f64>,
    /// What lay between each node's peak and its limit, times the elapsed time.
    pub wasted_gib_hours: Option<f64>,
    pub allocated_core_hours: Option<f64>,
    pub wasted_core_hours: Option<f64>,
    /// The mean use of its GPUs. These three cover only use that was measured, and are absent with none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_efficiency: Option<f64>,
    /// A shard is no whole GPU, and has no hours.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocated_gpu_hours: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wasted_gpu_hours: Option<f64>,
}

impl About {
    /// An empty list allows all.
    pub fn is_of(&self, accounts: &[List<String>], partitions: &[List<String>]) -> bool {
        has_label(&self.account, accounts, str::eq_ignore_ascii_case)
            && has_label(&self.partition, partitions, str::eq)
    }
}

impl Row {
    pub fn about(&self) -> &About {
        match self {
            Self::Recorded(job) => &job.about,
            Self::Unrecorded(job) => &job.about,
        }
    }

    pub fn about_mut(&mut self) -> &mut About {
        match self {
            Self::Recorded(job) => &mut job.about,
            Self::Unrecorded(job) => &mut job.about,
        }
    }

    pub fn order(&self) -> impl Ord {
        let (about, started_ms) = (self.about(), self.started_ms().unwrap_or(u64::MAX));
        (
            about.place,
            started_ms,
            &about.cluster,
            about.uid,
            about.job_id,
        )
    }

    pub fn outcome(&self) -> Option<Outcome> {
        match self {
            Self::Recorded(job) => Some(job.outcome),
            Self::Unrecorded(_) => None,
        }
    }

    pub fn started_ms(&self) -> Option<u64> {
        match self {
            Self::Recorded(job) => Some(job.started_ms),
            Self::Unrecorded(job) => job.started_ms,
        }
    }

    /// Its end, or the last that its record knows of it.
    pub fn ended_ms(&self) -> Option<u64> {
        match self {
            Self::Recorded(job) => Some(job.ended_ms()),
            Self::Unrecorded(job) => {
                let started_ms = job.started_ms.filter(|_| job.about.state.has_ended())?;
                Some(started_ms.saturating_add(job.elapsed_seconds.saturating_mul(1000)))
            }
        }
    }

    /// The elapsed time as Slurm counts it.
    pub fn whole_seconds(&self) -> u64 {
        match self {
            Self::Recorded(job) => job.more.whole_seconds,
            Self::Unrecorded(job) => job.elapsed_seconds,
        }
    }
}

impl Job {
    /// The user's name is left to the caller, who looks each up once.
    pub fn of(report: Report, rules: &Rules) -> Self {
        Self {
            in_workflow: rules.find(&report),
            ..Self::without_rule(report)
        }
    }

    pub fn without_rule(report: Report) -> Self {
        let asked_seconds = report.request().and_then(|it| it.time_seconds);
        let (usage, node_list) = (Usage::of(&report), report.node_list());
        let (heard, allocated_bytes) = (report.nodes_heard().1 as u32, report.allocated_bytes());
        let (job, slurm) = (report.job, report.slurm.unwrap_or_default());
        let array = job.array.map(|it| (it.job_id, it.task_id));
        let component = job.component.map(|it| (it.job_id, it.offset));
        // Slurm takes one whole second from another.
        let ticks = (report.started_ms % 1000) as f64 / 1000.0 + report.elapsed_seconds;
        let slurms = slurm
            .elapsed_seconds
            .filter(|_| slurm.started_seconds.is_some());
        Self {
            outcome: report.outcome,
            started_ms: report.started_ms,
            elapsed_seconds: report.elapsed_seconds,
            suspended_seconds: report.suspended_seconds,
            peak_bytes: report.memory.peak_bytes,
            limit_bytes: report.memory.limit_bytes,
            in_workflow: None,
            usage,
            about: About {
                job: view::job_label(&job),
                job_id: job.job_id,
                cluster: job.cluster,
                uid: job.uid,
                user: String::new(),
                account: job.account,
                partition: job.partition,
                qos: job.qos,
                name: job.name,
                state: report.state,
                node_count: job.node_count.or((heard > 0).then_some(heard)),
                node_list: Some(node_list).filter(|it| !it.is_empty()),
                cpus: job.cpus,
                place: array.or(component).unwrap_or((job.job_id, 0)),
            },
            more: More {
                run: report.run,
                members: job
                    .array_tasks
                    .or(job.component.map(|it| it.count))
                    .unwrap_or(1) as usize,
                restarts: job.restarts.unwrap_or(0),
                gid: job.gid,
                sluid: job.sluid,
                peak_node: report.peak_node,
                has_slurms_node_list: job.node_list.is_some(),
                cpu: report.cpu,
                allocated_bytes,
                time_limit_seconds: slurm.time_limit_seconds,
                asked_seconds,
                is_unlimited: slurms.is_some() && slurm.time_limit_seconds.is_none(),
                // Other nodes may have gone on after the one that asked Slurm.
                whole_seconds: slurms
                    .filter(|it| *it as f64 + 1.0 > report.elapsed_seconds)
                    .unwrap_or(ticks as u64),
            },
        }
    }

    /// Its end, or the last that its record knows of it.
    pub fn ended_ms(&self) -> u64 {
        let seconds = self.elapsed_seconds + self.suspended_seconds;
        self.started_ms.saturating_add((seconds * 1000.0) as u64)
    }

    /// Like [`Job::ended_ms`], but a running job has gone on since its last delivery.
    pub fn may_run_until_ms(&self, now_ms: u64) -> u64 {
        match self.outcome {
            Outcome::Running => {
                (self.ended_ms().saturating_add(WRITE_SLACK_MS).min(now_ms)).max(self.ended_ms())
            }
            _ => self.ended_ms(),
        }
    }

    pub fn job_of_run(&self) -> Option<JobOfRun<'_>> {
        Some(JobOfRun {
            workflow: &self.in_workflow.as_ref()?.workflow,
            job: &self.about.job,
            job_id: self.about.job_id,
            started_ms: self.started_ms,
        })
    }
}

impl Unrecorded {
    pub fn of(cluster: &str, line: &Queued) -> Self {
        let place = match line.id.target {
            Target::Task(id, number) | Target::Component(id, number) => (id, number),
            Target::Tasks(id, _) => (id, u32::MAX),
            _ => (line.job_id, 0),
        };
        Self {
            about: About {
                job: line.id.to_string(),
                job_id: line.job_id,
                cluster: cluster.into(),
                uid: line.uid,
                user: String::new(),
                account: line.account.clone(),
                partition: line.partition.clone(),
                qos: line.qos.clone(),
                name: line.name.clone(),
                state: line.state(),
                node_count: line.node_count,
                node_list: line.node_list.clone(),
                cpus: line.cpus,
                place,
            },
            reason: line.reason.clone(),
            started_ms: line.started_ms,
            elapsed_seconds: line.elapsed_seconds,
            line: Box::new(line.clone()),
        }
    }
}

impl Usage {
    fn of(report: &Report) -> Self {
        let hours = report.elapsed_seconds / 3600.0;
        let (mut limits, mut peaks, mut unused) = (0.0, 0.0, 0.0);
        for (memory, _) in report.nodes().values() {
            if let Some(limit) = memory.limit_bytes {
                limits += limit as f64;
                peaks += memory.peak_bytes as f64;
                unused += limit.saturating_sub(memory.peak_bytes) as f64;
            }
        }
        // A node that ran no step has left all of its memory idle.
        let lacks_records =
            (report.steps.iter()).any(|it| it.nodes_heard() < it.node_count as usize);
        let allocated = report.allocated_bytes().filter(|_| !lacks_records);
        let unheard = (allocated.unwrap_or(0) as f64 - limits).max(0.0);
        (limits, unused) = (limits + unheard, unused + unheard);
        let gib_hours = |bytes: f64| (limits > 0.0).then_some(bytes / GIB as f64 * hours);
        let (available, used) = (report.core_seconds(), report.cpu.total_seconds());
        let gpu_hours = |share: fn(f64) -> f64| {
            let gpus = report
                .gpus
                .iter()
                .filter(|it| it.device.part != GpuPart::Shard);
            let parts =
                gpus.filter_map(|it| Some(share(it.mean_utilization?) * it.measured_seconds));
            parts.reduce(|a, b| a + b).map(|it| it / 3600.0)
        };
        Self {
            gpu_efficiency: report.gpu_utilization(),
            allocated_gpu_hours: gpu_hours(|_| 1.0),
            wasted_gpu_hours: gpu_hours(|it| 1.0 - it),
            memory_efficiency: (limits > 0.0).then_some(peaks / limits),
            cpu_efficiency: available.map(|it| used / it),
            allocated_gib_hours: gib_hours(limits),
            wasted_gib_hours: gib_hours(unused),
            allocated_core_hours: available.map(|it| it / 3600.0),
            wasted_core_hours: available.map(|it| (it - used).max(0.0) / 3600.0),
        }
    }

    pub fn sum<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        parts.for_each(|it| sum.add(it));
        sum
    }

    /// A job that took more than its allocation does not make up for the others.
    pub fn add(&mut self, other: &Self) {
        let add = |sum: &mut Option<f64>, part: Option<f64>| {
            *sum = sum.iter().copied().chain(part).reduce(|a, b| a + b);
        };
        add(&mut self.allocated_gib_hours, other.allocated_gib_hours);
        add(&mut self.wasted_gib_hours, other.wasted_gib_hours);
        add(&mut self.allocated_core_hours, other.allocated_core_hours);
        add(&mut self.wasted_core_hours, other.wasted_core_hours);
        add(&mut self.allocated_gpu_hours, other.allocated_gpu_hours);
        add(&mut self.wasted_gpu_hours, other.wasted_gpu_hours);
        let used = |wasted: Option<f64>, all: Option<f64>| {
            Some(1.0 - wasted? / all.filter(|it| *it > 0.0)?)
        };
        self.memory_efficiency = used(self.wasted_gib_hours, self.allocated_gib_hours);
        self.cpu_efficiency = used(self.wasted_core_hours, self.allocated_core_hours);
        self.gpu_efficiency = used(self.wasted_gpu_hours, self.allocated_gpu_hours);
    }
}

impl GroupBy {
    pub fn key(self, job: &Job) -> &str {
        let about = &job.about;
        match self {
            Self::User => &about.user,
            Self::Account => about.account.as_deref().unwrap_or_default(),
            Self::Partition => about.partition.as_deref().unwrap_or_default(),
            Self::Name => about.name.as_deref().unwrap_or_default(),
            Self::Outcome => view::outcome_label(job.outcome),
            Self::State => about.state.name(),
            Self::Qos => about.qos.as_deref().unwrap_or_default(),
            Self::Cluster => &about.cluster,
            Self::Rule => job.in_workflow.as_ref().map_or("", |it| &it.rule),
            Self::Workflow => job.in_workflow.as_ref().map_or("", |it| &it.workflow),
        }
    }
}

impl SortBy {
    /// A row's place in this order, lowest first. `None` for an order that applies only to jobs.
    pub fn rank(self, usage: &Usage) -> Option<f64> {
        let figure = match self {
            Self::Start | Self::Job | Self::Elapsed | Self::Peak => return None,
            Self::MemEff => usage.memory_efficiency,
            Self::CpuEff => usage.cpu_efficiency,
            Self::GpuEff => usage.gpu_efficiency,
            Self::WastedGpu => usage.wasted_gpu_hours.map(|it| -it),
            Self::WastedMem => usage.wasted_gib_hours.map(|it| -it),
            Self::WastedCpu => usage.wasted_core_hours.map(|it| -it),
        };
        Some(figure.unwrap_or(f64::INFINITY))
    }

    /// Rows of the same rank stay in the order of their ids.
    pub fn rank_row(self, row: &Row) -> f64 {
        match (self, row) {
            (Self::Job, _) => 0.0,
            (Self::Start, _) => row.started_ms().map_or(f64::INFINITY, |it| it as f64),
            (_, Row::Unrecorded(_)) => f64::INFINITY,
            (Self::Elapsed, Row::Recorded(job)) => -job.elapsed_seconds,
            (_, Row::Recorded(job)) => self.rank(&job.usage).unwrap_or(-(job.peak_bytes as f64)),
        }
    }
}
