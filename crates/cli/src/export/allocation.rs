//! What a job was given: the denominators of its efficiencies.

use steptally_core::report::Report;
use steptally_slurm::host_list;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Allocation {
    pub nodes: Vec<String>,
    pub elapsed_seconds: u64,
    /// These three are sums over the nodes.
    pub cpus: u64,
    pub memory_bytes: Option<u64>,
    pub gpus: Option<u64>,
}

impl Allocation {
    /// For when sacct does not know the job.
    pub fn on_record(report: &Report) -> Self {
        let mut nodes = (report.job.node_list.as_deref())
            .and_then(host_list::expand)
            .unwrap_or_default();
        nodes.extend(report.nodes().into_keys().map(String::from));
        nodes.sort();
        nodes.dedup();
        let of_steps = || report.records().filter_map(|it| it.cpus).max();
        Self {
            nodes,
            elapsed_seconds: report.elapsed_seconds.round() as u64,
            cpus: report.job.cpus.or_else(of_steps).map_or(1, u64::from),
            memory_bytes: report.allocated_bytes(),
            gpus: None,
        }
    }
}
