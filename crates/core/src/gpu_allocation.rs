//! Which of a node's GPUs a step was given, in Slurm's terms.

use serde::{Deserialize, Serialize};

use crate::record::Request;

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

/// An item of such an option's value, as what precedes its count and the count: `gpu:a100:2`, `gpu`
/// or `2`. `None` for another resource in `--gres`.
pub fn counted_item(option: &str, item: &str) -> Option<(String, u32)> {
    let kind = item.trim_end_matches(|it: char| it.is_ascii_digit());
    if option == "--gres" && item.split(':').next() != Some("gpu") {
        None
    } else if kind.is_empty() || kind.ends_with([':', '=']) {
        Some((kind.into(), item[kind.len()..].parse().ok()?))
    } else {
        // A type may end in a digit, as in `gpu:a100`.
        Some((format!("{item}:"), 1))
    }
}

/// How many GPUs a job on so many nodes asked for, where its options say that plainly.
pub fn requested_gpus(request: &Request, nodes: u32) -> Option<u32> {
    let in_all = |option: &String| {
        let (name, value) = option.split_once('=')?;
        let counts = value.split(',').filter_map(|it| counted_item(name, it));
        counts
            .fold(0_u32, |sum, it| sum.saturating_add(it.1))
            .checked_mul(match name {
                "--gpus" => 1,
                "--gres" | "--gpus-per-node" => nodes,
                "--gpus-per-task" => request.tasks?,
                _ => return None,
            })
    };
    let totals = request.gpus.iter().filter_map(in_all);
    totals.min().filter(|_| request.is_as_made)
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuSlot {
    /// Slurm's index on the node.
    pub index: u32,
    /// Slurm names MIG slices so, and whole GPUs if gres.conf asks for it.
    pub uuid: Option<String>,
}
