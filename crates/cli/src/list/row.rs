//! One line of a list: a job, or the sum of a group of jobs.

use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::record::Outcome;
use steptally_core::report::Report;
use steptally_core::units::GIB;
use steptally_core::view;

use crate::choices::{GroupBy, SortBy};

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Job {
    /// As Slurm writes it: `123` or `120_3`.
    pub job: String,
    pub job_id: u64,
    pub cluster: String,
    pub uid: u32,
    pub user: String,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub name: Option<String>,
    pub outcome: Outcome,
    pub started_ms: u64,
    pub elapsed_seconds: f64,
    pub peak_bytes: u64,
    pub limit_bytes: Option<u64>,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Group {
    pub group: String,
    pub jobs: u64,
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
}

impl Job {
    /// The user's name is left to the caller, who looks each up once.
    pub fn of(report: Report) -> Self {
        Self {
            usage: Usage::of(&report),
            job: view::job_label(&report.job),
            job_id: report.job.job_id,
            cluster: report.job.cluster,
            uid: report.job.uid,
            user: String::new(),
            account: report.job.account,
            partition: report.job.partition,
            name: report.job.name,
            outcome: report.outcome,
            started_ms: report.started_ms,
            elapsed_seconds: report.elapsed_seconds,
            peak_bytes: report.memory.peak_bytes,
            limit_bytes: report.memory.limit_bytes,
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
        let gib_hours = |bytes: f64| (limits > 0.0).then_some(bytes / GIB as f64 * hours);
        let (available, used) = (report.core_seconds(), report.cpu.total_seconds());
        Self {
            memory_efficiency: (limits > 0.0).then_some(peaks / limits),
            cpu_efficiency: available.map(|it| used / it),
            allocated_gib_hours: gib_hours(limits),
            wasted_gib_hours: gib_hours(unused),
            allocated_core_hours: available.map(|it| it / 3600.0),
            wasted_core_hours: available.map(|it| (it - used).max(0.0) / 3600.0),
        }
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
        let used = |wasted: Option<f64>, all: Option<f64>| {
            Some(1.0 - wasted? / all.filter(|it| *it > 0.0)?)
        };
        self.memory_efficiency = used(self.wasted_gib_hours, self.allocated_gib_hours);
        self.cpu_efficiency = used(self.wasted_core_hours, self.allocated_core_hours);
    }
}

impl GroupBy {
    pub fn key(self, job: &Job) -> &str {
        match self {
            Self::User => &job.user,
            Self::Account => job.account.as_deref().unwrap_or_default(),
            Self::Partition => job.partition.as_deref().unwrap_or_default(),
            Self::Name => job.name.as_deref().unwrap_or_default(),
            Self::Outcome => view::outcome_label(job.outcome),
        }
    }
}

impl SortBy {
    /// A row's place in this order, lowest first. `None` for an order that applies only to jobs.
    pub fn rank(self, usage: &Usage) -> Option<f64> {
        let figure = match self {
            Self::Start | Self::Elapsed | Self::Peak => return None,
            Self::MemEff => usage.memory_efficiency,
            Self::CpuEff => usage.cpu_efficiency,
            Self::WastedMem => usage.wasted_gib_hours.map(|it| -it),
            Self::WastedCpu => usage.wasted_core_hours.map(|it| -it),
        };
        Some(figure.unwrap_or(f64::INFINITY))
    }

    pub fn rank_job(self, job: &Job) -> f64 {
        self.rank(&job.usage).unwrap_or(match self {
            Self::Elapsed => -job.elapsed_seconds,
            Self::Peak => -(job.peak_bytes as f64),
            _ => job.started_ms as f64,
        })
    }
}
