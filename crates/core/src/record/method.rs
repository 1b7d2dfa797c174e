//! How a record's figures were measured, and how far they can be trusted.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// Memory came and went between two samples.
    #[default]
    BetweenSamples,
    /// Forks share pages, and their page tables were not read in time.
    SharedPages,
    /// Shared memory may or may not be this job's.
    SharedMemory,
    /// Pages were given back with `MADV_FREE`, and may have been used again.
    LazilyFreed,
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// Each process's counters.
    Proc,
    /// Inherited CPU and fault counters, which cover processes that no sample saw.
    Perf,
    /// The kernel wakes the sampler when the job takes page faults.
    FaultAlarm,
    /// Page tables were read.
    Smaps,
    /// The kernel refused to show some process's page tables.
    SmapsDenied,
    /// Tells when two processes share an address space.
    Kcmp,
    Vmstat,
    CgroupV1,
    CgroupV2,
    CgroupPeak,
    /// The cgroup's CPU time, in the place of perf counters.
    CgroupCpu,
    /// Detached processes are found in the step's cgroup.
    CgroupProcs,
    /// Detached processes are found by an inherited mark.
    Mark,
    /// Detached processes become our children.
    Subreaper,
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Assumption {
    /// No tmpfs file was written and deleted again between two samples.
    NoFleetingTmpfs,
    /// Huge pages come in the one size that the node counts, and are split when copied.
    PlainHugePages,
    /// A process that gains shared memory at about a fault a page is not also copying pages.
    PlainFaults,
    /// Every process that no sample saw was waited for by one that we follow.
    UnseenAreWaitedFor,
    #[serde(other)]
    Unknown,
}

/// What measuring the step cost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Effort {
    pub samples: u64,
    /// Those of the samples that read few processes or none, and confirmed that the totals stood still.
    pub glances: u64,
    /// Files of single processes that samples read.
    pub reads: u64,
    /// Walks over a process's page tables.
    pub deep_reads: u64,
    pub cpu_seconds: f64,
    pub longest_gap_seconds: f64,
}

/// Which memory cgroup the totals came from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct CgroupUse {
    pub kind: CgroupKind,
    /// Why there was none, or why it was given up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CgroupKind {
    Slurm,
    /// One that steptally made, which only measures.
    Steptally,
    /// The one that `steptally run` was started in, which held nothing else.
    Inherited,
    /// The totals were worked out from /proc.
    None,
    #[serde(other)]
    Unknown,
}

/// Something that the figures lack: a source that was lost, or a stated limit that was passed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Caveat {
    /// A fixed name, such as `perf_lost`.
    pub code: String,
    pub message: String,
}

/// How memory in use was established before a verdict.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ProofMethod {
    /// The kernel's count for the step's memory cgroup.
    Cgroup,
    /// A count of distinct page frames.
    PageFrames,
    /// A count of each process's shares of its pages, which needs no root.
    PageShares,
    #[serde(other)]
    Unknown,
}

/// The step seemed to be over its limit, and a count of its pages did not bear that out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Acquittal {
    /// Since the step began.
    pub seconds: f64,
    pub estimated_bytes: u64,
    pub counted_bytes: u64,
    /// For how long processes were stopped for the count.
    pub held_seconds: f64,
    /// A process could not be read, or ended during the count, and so counted as nothing.
    pub is_partial: bool,
}
