//! What the sampler and the GPU helper say to each other.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use steptally_core::gpu_allocation::GpuAllocation;
use steptally_core::name::Name;
use steptally_core::record::GpuDevice;
use steptally_core::units::SECOND_NS;

use crate::observation::ProcessId;

/// A driver goes on naming a process for a while after it has ended, so the helper knows it this long.
pub const REMEMBERED_NS: u64 = 5 * SECOND_NS;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToHelper {
    /// It comes first, and the helper touches no driver before it.
    Order(GpuOrder),
    /// The step's processes. Their descendants are the step's too.
    Members(Vec<u32>),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuOrder {
    /// `None` outside a job: then all GPUs are read.
    pub allocation: Option<GpuAllocation>,
    pub job_id: Option<u64>,
    pub uid: u32,
    /// Only the plugin's helpers have these.
    pub locks: Option<HelperLocks>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HelperLocks {
    /// The file by which the node's helpers learn that one of them is stuck.
    pub node_file: PathBuf,
    /// The folder in which a job's helpers count themselves.
    pub job_folder: PathBuf,
}

/// A slot is a GPU's place in the allocation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuMessage {
    /// It comes again if the job turns out to run on another device.
    Found { slot: usize, device: GpuDevice },
    /// With no slot, it is about all.
    Problem {
        slot: Option<usize>,
        message: String,
    },
    Readings {
        at_ns: u64,
        /// The helper's CPU time since its last readings.
        cpu_ns: u64,
        readings: Vec<GpuReading>,
    },
}

impl GpuMessage {
    pub fn problem_of_all(message: String) -> Self {
        Self::Problem {
            slot: None,
            message,
        }
    }
}

/// Use is a share, from 0 to 1, of the time just before the reading.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuReading {
    pub slot: usize,
    /// These three are the whole device's.
    pub utilization: Option<f64>,
    pub memory_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub energy_joules: Option<f64>,
    pub clients: Vec<Client>,
}

/// A process that has the GPU open, or has just used it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Client {
    /// Only the step's own are named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<(ProcessId, Name)>,
    pub owner: Owner,
    /// If not, it holds no memory, whatever the driver says.
    pub is_live: bool,
    pub utilization: Option<f64>,
    pub memory_bytes: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    Step,
    /// Another step of the same job.
    Job,
    /// Another job, or another user.
    Other,
    /// It may be the job's: the same user's and in no job, or not to be seen in /proc.
    Unknown,
}
