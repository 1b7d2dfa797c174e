//! Which of a node's GPUs a step was given, in Slurm's terms.

use serde::{Deserialize, Serialize};

/// No node has more, even in slices.
pub const MOST_GPUS: usize = 64;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuAllocation {
    pub slots: Vec<GpuSlot>,
    /// It has shards, or a share of MPS.
    pub is_shared: bool,
    /// These are all that the job has on the node.
    pub is_jobs: bool,
    /// Under `ConstrainDevices`: the numbers in the names of the node's device files, by Slurm's index.
    pub file_numbers: Vec<u32>,
    /// Slurm has detected the devices, and so orders those files by PCI address instead.
    pub is_detected: bool,
}

/// Whether an option of this long name is a way to ask for GPUs.
pub fn is_for_gpus(name: &str) -> bool {
    name == "gres" || name.starts_with("gpus")
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuSlot {
    /// Slurm's index on the node.
    pub index: u32,
    /// Slurm names MIG slices so, and whole GPUs if gres.conf asks for it.
    pub uuid: Option<String>,
}
