//! A job's GPUs in a `JS1:` value.

use std::collections::BTreeMap;

use serde::Serialize;
use steptally_core::report::GpuUse;
use steptally_core::units::MIB;

use super::allocation::Allocation;

/// Job Defense Shield rounds a GPU's size to 0.1 GiB, and divides by that.
const SMALLEST_BYTES: u64 = 128 * MIB;
/// Where Slurm gives no count, this bounds what a record can claim.
const MOST_ON_A_NODE: u64 = 256;

/// By minor number. The two maps of memory have the same keys, and `gpu_utilization` has them all.
#[derive(Debug, Clone, Default, Serialize)]
pub struct NodeGpus {
    /// From 0 to 100. It is empty on a node without GPUs, in a job whose GPUs were all measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu_utilization: Option<BTreeMap<String, f64>>,
    /// reportseff fails on an empty one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    gpu_total_memory: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    gpu_used_memory: BTreeMap<String, u64>,
}

impl NodeGpus {
    /// `round` takes what was used, and out of how much.
    pub fn round(&mut self, round: impl Fn(f64, f64) -> f64) {
        for percent in self
            .gpu_utilization
            .iter_mut()
            .flat_map(|it| it.values_mut())
        {
            *percent = round(*percent, 100.0).min(100.0);
        }
        let totals = self.gpu_total_memory.values();
        for (used, total) in self.gpu_used_memory.values_mut().zip(totals) {
            *used = (round(*used as f64, *total as f64) as u64).min(*total);
        }
    }

    fn count(&self) -> u64 {
        self.gpu_utilization
            .as_ref()
            .map_or(0, |it| it.len() as u64)
    }

    /// One whose use was not measured is left out, as reportseff would show its use as 0%.
    fn add(&mut self, name: &str, gpu: &GpuUse, total_bytes: Option<u64>) {
        let Some(share) = gpu.mean_utilization.filter(|it| it.is_finite()) else {
            return;
        };
        let percents = self.gpu_utilization.get_or_insert_default();
        // The MIG slices of one device share its minor number.
        let key = match percents.contains_key(name) {
            true => format!("{name}.{}", percents.len()),
            false => name.to_owned(),
        };
        percents.insert(key.clone(), (share.clamp(0.0, 1.0) * 1000.0).round() / 10.0);
        let total_bytes = total_bytes.filter(|it| *it >= SMALLEST_BYTES);
        if let Some((used, total)) = gpu.peak_memory_bytes.zip(total_bytes) {
            self.gpu_used_memory.insert(key.clone(), used.min(total));
            self.gpu_total_memory.insert(key, total);
        }
    }
}

/// How many GPUs the job had, and the figures of those that were measured.
pub fn by_node<'a>(
    gpus: &[GpuUse],
    allocation: &'a Allocation,
) -> (u64, BTreeMap<&'a str, NodeGpus>) {
    let names = allocation.nodes.iter().map(String::as_str);
    let mut nodes = BTreeMap::from_iter(names.map(|it| (it, NodeGpus::default())));
    let most = MOST_ON_A_NODE * nodes.len() as u64;
    let count = allocation.gpus.unwrap_or(most.min(gpus.len() as u64));
    let usual_bytes = gpus.iter().find_map(|it| it.device.total_memory_bytes);
    for gpu in gpus.iter().take(count as usize) {
        if gpu.is_unassigned() {
            // No step saw it, so its node is a guess. The guess changes no efficiency of the job's.
            let emptiest = nodes.values_mut().min_by_key(|it| it.count());
            emptiest
                .into_iter()
                .for_each(|it| it.add("unused", gpu, usual_bytes));
        } else if let Some(node) = nodes.get_mut(gpu.node.as_str()) {
            let number = gpu.device.minor.or(gpu.device.index).unwrap_or(0);
            node.add(&number.to_string(), gpu, gpu.device.total_memory_bytes);
        }
    }
    if count > 0 && nodes.values().map(NodeGpus::count).sum::<u64>() == count {
        // Job Defense Shield passes over a job if any node lacks the key.
        for node in nodes.values_mut() {
            node.gpu_utilization.get_or_insert_default();
        }
    }
    (count, nodes)
}
