//! One GPU of a step, and what the step and its job did with it.

use std::ops::Not;

use serde::{Deserialize, Serialize};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Gpu {
    pub device: GpuDevice,
    /// The most that this step's processes held at one moment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_memory_bytes: Option<u64>,
    /// For how long this step's processes kept it busy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy_seconds: Option<f64>,
    /// The first and the last reading of the device's own counter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub energy_counter_joules: Option<[f64; 2]>,
    /// A process of the job was seen on it.
    #[serde(skip_serializing_if = "Not::not")]
    pub was_opened: bool,
    /// A process of another job or user was seen on it.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_shared: bool,
    /// It was used by something that may or may not be the job's.
    #[serde(skip_serializing_if = "Not::not")]
    pub has_unattributed: bool,
    /// The job's part of these could not be told, so they are the whole device's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub whole_device: Vec<GpuFigure>,
    /// Why it could not be read, at the end or at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// The job's latest reading, while the step runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub now: Option<GpuLevel>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<GpuCommand>,
    /// Those of this step's processes that used it most.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<GpuProcess>,
    /// It counts all of the job's steps on the node. Time after its last span was not read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<GpuSpan>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct GpuDevice {
    /// Slurm's number for it on the node, as in `SLURM_JOB_GPUS`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pci_address: Option<String>,
    /// The number in the name of its device file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub minor: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_memory_bytes: Option<u64>,
    pub part: GpuPart,
    /// The job ran on this device, and not on the one that has its index.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_substitute: bool,
}

/// How much of a device the job was given.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GpuPart {
    #[default]
    Whole,
    /// A MIG instance. Its figures are its own.
    Slice,
    /// `gres/shard` or `gres/mps`: other jobs may run on the same device.
    Shard,
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GpuFigure {
    Utilization,
    Memory,
    Energy,
    #[serde(other)]
    Unknown,
}

/// The job's use of a GPU, from 0 to 1, and the memory that it holds there.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct GpuLevel {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub utilization: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
}

/// The time since the previous span: the job's mean use, and its highest memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct GpuSpan {
    /// Its end.
    pub seconds: f64,
    /// So much of it has no reading, and is left out of the mean.
    #[serde(skip_serializing_if = "is_default")]
    pub unread_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub utilization: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    /// These two are further use, which may or may not be the job's.
    #[serde(skip_serializing_if = "is_default")]
    pub unattributed_utilization: f64,
    #[serde(skip_serializing_if = "is_default")]
    pub unattributed_bytes: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct GpuCommand {
    /// Escaped. It may be one of the two sums that `commands` has.
    pub name: String,
    pub count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_bytes: Option<u64>,
}

impl GpuCommand {
    pub fn add(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        let parts = self.busy_seconds.into_iter().chain(other.busy_seconds);
        self.busy_seconds = parts.reduce(|a, b| a + b);
        self.largest_bytes = self.largest_bytes.max(other.largest_bytes);
    }
}

/// One that has left the GPU holds none of its memory, and keeps its time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct GpuProcess {
    pub pid: u32,
    /// Escaped.
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_bytes: Option<u64>,
    /// Only while it is on the GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub now: Option<GpuLevel>,
}

impl GpuProcess {
    /// Of two, the one with the higher value says more about a job.
    pub fn importance(&self) -> (bool, u64, Option<u64>) {
        let busy_ms = (self.busy_seconds.unwrap_or(0.0) * 1000.0) as u64;
        (self.now.is_some(), busy_ms, self.largest_bytes)
    }
}
