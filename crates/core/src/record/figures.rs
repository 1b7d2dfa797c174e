//! The measured parts of a record.

use std::collections::BTreeMap;
use std::iter::Sum;

use serde::{Deserialize, Serialize};

use super::waiting::Waiting;
use crate::bounds::Bounds;

mod zero_as_null {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(value: &u64, to: S) -> Result<S::Ok, S::Error> {
        Some(*value).filter(|it| *it > 0).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
        Option::deserialize(from).map(Option::unwrap_or_default)
    }
}

fn is_zero(value: &u64) -> bool {
    *value == 0
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Memory {
    /// The best figure for the highest memory in use at one instant.
    pub peak_bytes: u64,
    pub peak_min_bytes: u64,
    pub peak_max_bytes: u64,
    /// The allocation on the node; null if there is no limit.
    pub limit_bytes: Option<u64>,
    /// The highest plain sum of RSS, which is how Slurm counts. Null if no process was read.
    #[serde(with = "zero_as_null")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<u64>"))]
    pub rss_sum_peak_bytes: u64,
}

impl Memory {
    pub fn new(peak: Bounds, limit_bytes: Option<u64>, rss_sum_peak_bytes: u64) -> Self {
        Self {
            peak_bytes: peak.best,
            peak_min_bytes: peak.min,
            peak_max_bytes: peak.max,
            limit_bytes,
            rss_sum_peak_bytes,
        }
    }

    pub fn peak(&self) -> Bounds {
        Bounds::new(self.peak_min_bytes, self.peak_bytes, self.peak_max_bytes)
    }

    /// The higher of two peaks on one node.
    pub fn higher(self, other: Self) -> Self {
        Self::new(
            self.peak().higher(other.peak()),
            other.limit_bytes.or(self.limit_bytes),
            self.rss_sum_peak_bytes.max(other.rss_sum_peak_bytes),
        )
    }
}

/// The first four add up to memory in use. The last two are never part of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Breakdown {
    pub anonymous_bytes: u64,
    pub shared_bytes: u64,
    pub hugetlb_bytes: u64,
    pub swap_bytes: u64,
    /// With a cgroup, its file cache. Without, the most that one process maps of files.
    pub droppable_bytes: u64,
    /// With a cgroup, all that it charges. Without, page tables.
    pub kernel_bytes: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Cpu {
    pub user_seconds: f64,
    pub system_seconds: f64,
}

impl Cpu {
    pub fn total_seconds(&self) -> f64 {
        self.user_seconds + self.system_seconds
    }
}

impl Sum for Cpu {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let add = |a: f64, b: f64| ((a + b) * 1000.0).round() / 1000.0;
        parts.fold(Self::default(), |sum, part| Self {
            user_seconds: add(sum.user_seconds, part.user_seconds),
            system_seconds: add(sum.system_seconds, part.system_seconds),
        })
    }
}

/// Bytes through read and write calls, to files, pipes and sockets alike.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Io {
    pub read_bytes: u64,
    pub write_bytes: u64,
}

impl Sum for Io {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            read_bytes: sum.read_bytes.saturating_add(part.read_bytes),
            write_bytes: sum.write_bytes.saturating_add(part.write_bytes),
        })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Task {
    /// Its rank in the step.
    pub task: u32,
    /// Processes that a sample saw.
    pub count: u64,
    pub cpu: Cpu,
    /// Its largest single process.
    pub largest_bytes: u64,
    /// Its part of the step's peak. The parts add up to the peak.
    pub peak_share_bytes: u64,
    pub io: Io,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<u8>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Command {
    /// Escaped. The two rows named by [`Command::OTHERS`] and [`Command::UNSEEN`] are sums.
    pub name: String,
    pub count: u64,
    pub cpu: Cpu,
    pub largest_bytes: u64,
    pub io: Io,
    /// Further totals over its processes, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub gauges: BTreeMap<String, u64>,
}

impl Command {
    // Both are too long to be a process's name.
    pub const OTHERS: &str = "(other commands)";
    pub const UNSEEN: &str = "(between samples)";
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    pub parent_pid: u32,
    pub task: u32,
    /// Escaped.
    pub name: String,
    /// All that it maps and the kernel cannot drop, shared or not.
    pub size_bytes: u64,
    /// The anonymous memory that no older process holds too, at least.
    pub own_bytes: u64,
}

/// The highest memory since the previous point, and the CPU time and the waiting so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Point {
    pub seconds: f64,
    pub memory_bytes: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub shared_bytes: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub hugetlb_bytes: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub swap_bytes: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub rss_sum_bytes: u64,
    pub cpu_seconds: f64,
    /// Totals of 0 are left out. `threads` is the most since the previous point.
    #[serde(skip_serializing_if = "Waiting::is_unmeasured")]
    pub waiting: Waiting,
}

/// The step at its last sample.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Now {
    pub memory_bytes: u64,
    pub live_processes: u64,
    pub dead_processes: u64,
    /// While tasks run: the largest and busiest live processes, and those that died last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub live: Vec<Sighting>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dead: Vec<Sighting>,
}

/// A process of a running step. A dead one holds no memory.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Sighting {
    #[serde(flatten)]
    pub process: Process,
    pub largest_bytes: u64,
    pub cpu_seconds: f64,
}
