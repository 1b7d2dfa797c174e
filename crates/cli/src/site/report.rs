//! The site's report as data, which `steptally site --json` prints.

use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::assessment::Resources;
use steptally_core::record::State;

use super::period::Interval;

#[derive(Debug, Serialize, JsonSchema)]
pub struct SiteReport {
    pub format: u32,
    /// The period, in Unix time. A job counts for the share of its time that lies in it.
    pub since_ms: u64,
    pub until_ms: u64,
    pub total: JobHours,
    /// The jobs that have not shown all that they need, and of which nothing counts as recoverable.
    pub unproven_jobs: u64,
    /// The jobs that had no memory limit, and so asked for no GiB-hours.
    pub unlimited_jobs: u64,
    /// The GPU-hours asked for in which use was not measured.
    pub unmeasured_gpu_hours: f64,
    /// Each ranking begins with whoever could give back most, where 4 GiB count as a core and a GPU as 16.
    pub users: Vec<RankedRow>,
    pub accounts: Vec<RankedRow>,
    pub partitions: Vec<RankedRow>,
    pub rules: Vec<RankedRow>,
    pub interval: Interval,
    pub trend: Vec<TrendPoint>,
    /// The commonest first.
    pub findings: Vec<FindingCount>,
    /// The jobs that steptally killed.
    pub killed_jobs: u64,
    /// The jobs that `enforce=warn` warned, furthest over their limits first.
    pub would_kill: Vec<WarnedJob>,
    pub margins: Vec<MarginCount>,
    /// Each node that delivered a record. Where all jobs count, this cluster has those that sinfo lists.
    pub nodes: Vec<Node>,
    /// The jobs whose records cannot be true. They are in no other figure.
    pub left_out: Vec<LeftOutJob>,
    /// What a reader should know before trusting the figures.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Copy, Serialize, JsonSchema)]
pub struct JobHours {
    /// Each run of a requeued job counts.
    pub jobs: u64,
    #[serde(flatten)]
    pub hours: Resources,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct RankedRow {
    /// It is empty for jobs that have no account or no partition on record.
    pub name: String,
    /// Whose rule it is. Only rules have it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(flatten)]
    pub usage: JobHours,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct TrendPoint {
    pub since_ms: u64,
    #[serde(flatten)]
    pub usage: JobHours,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct FindingCount {
    pub code: String,
    pub jobs: u64,
    pub users: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct JobName {
    pub cluster: String,
    pub job_id: u64,
    /// As Slurm writes it: `123` or `120_3`.
    pub job: String,
    pub started_ms: u64,
    pub uid: u32,
    pub user: String,
    pub name: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct WarnedJob {
    #[serde(flatten)]
    pub job: JobName,
    pub state: State,
    /// The limit that it passed by the largest share, which may be a step's, and the peak under it.
    pub node: String,
    pub limit_bytes: u64,
    pub peak_bytes: u64,
    /// 0.5 for a peak of one and a half times the limit.
    pub over_share: f64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct MarginCount {
    /// As `margin=` takes it.
    pub margin: String,
    /// The jobs whose peak was over a limit by more than that, and their users.
    pub jobs: u64,
    pub users: u64,
    /// Those of the jobs that were warned, and so proven to be over.
    pub warned_jobs: u64,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Node {
    pub cluster: String,
    pub node: String,
    pub problem: Option<NodeProblem>,
    /// The jobs of which it delivered a record, and how many of them fell short.
    pub jobs: u64,
    pub incomplete_jobs: u64,
    pub jobs_without_cgroup: u64,
    /// Its state now, in sinfo's word.
    pub state: Option<String>,
    /// For a silent node, the jobs that sacct says ran on it.
    pub jobs_run: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeProblem {
    /// It delivered nothing, and may have run jobs.
    Silent,
    OnlyIncomplete,
    /// Half of its jobs or more were measured without a memory cgroup.
    NoCgroup,
    /// It delivered nothing, and sacct knows of no job on it.
    NoJobs,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct LeftOutJob {
    #[serde(flatten)]
    pub job: JobName,
    pub reason: &'static str,
}
