//! What a step waited for, and what it needs beside memory in use.

use serde::{Deserialize, Serialize};

/// Totals since the step began. Each is absent where the kernel did not tell.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Waiting {
    /// For how long threads could have run but had no CPU, added up over them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_wait_seconds: Option<f64>,
    /// For how long the step waited uninterruptibly, as for a disk, instead of running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_seconds: Option<f64>,
    /// The most threads at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threads: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub major_faults: Option<u64>,
    /// File pages that were read after the kernel had dropped them, in this job or an earlier one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refault_bytes: Option<u64>,
    /// What came from storage, and not from the cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_read_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_write_bytes: Option<u64>,
    /// The kernel's pressure stall information: for how long some thread was held up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_pressure_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_pressure_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io_pressure_seconds: Option<f64>,
}

impl Waiting {
    pub(super) fn is_unmeasured(&self) -> bool {
        *self == Self::default()
    }
}

/// How many CPUs a step's threads had use for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Parallelism {
    /// The CPU time of the threads that `cpu_wait_seconds` covers.
    pub seen_cpu_seconds: f64,
    /// The fewest CPUs that cost it at most 5% of its time, even if its threads work in bursts that
    /// coincide. It is 0 for a step that hardly ran.
    pub needed_cpus: u32,
    /// The most live processes with one parent and one name.
    pub workers: u32,
}

impl Parallelism {
    /// The share of its time that a job may lose to having fewer CPUs.
    pub const TOLERATED_SLOWDOWN: f64 = 0.05;
}

/// The file pages that a step comes back to, whoever is charged for their cache.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct FileUse {
    /// What they add to `with_kernel_peak_bytes`, with those that may be read only once.
    pub needed_bytes: u64,
    /// The part of that which was seen to be read again.
    pub reread_bytes: u64,
    /// The most that was mapped and resident.
    pub mapped_bytes: u64,
    /// The whole size of the data files that were mapped, read again or read out of order.
    pub revisited_size_bytes: u64,
    /// The same for those that were read once, in order.
    pub streamed_size_bytes: u64,
    /// The highest charge of the step's memory cgroup, file cache included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub charged_peak_bytes: Option<u64>,
}

/// The heaps of runtimes such as Java's, which grow to a size of their own choosing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Heaps {
    /// The largest that one process was allowed. Absent if any was given no size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<u64>,
    /// What full heaps would add to `with_kernel_peak_bytes`.
    pub room_bytes: u64,
}
