//! The JSON inside a `JS1:` value. One bad value stops a reader for every job in its query, so
//! whatever a record says, each divisor is above zero and keys that are read together come together.

use std::collections::BTreeMap;

use serde::Serialize;
use steptally_core::record::JOB_LONG_STEPS;
use steptally_core::report::Report;
use steptally_core::units::MIB;
use steptally_slurm::conf::{self, SlurmConf};

use super::allocation::Allocation;
use super::gpus::{self, NodeGpus};
use super::shares::{Claim, divide};

/// The names are those of jobstats.
#[derive(Debug, Clone, Serialize)]
pub struct Figures {
    pub nodes: BTreeMap<String, Node>,
    /// The elapsed seconds.
    pub total_time: u64,
    pub gpus: u64,
    /// The readers ignore this key. It tells our values from those of jobstats.
    pub steptally: OwnKey,
}

#[derive(Debug, Clone, Serialize)]
pub struct Node {
    pub cpus: u64,
    /// CPU seconds.
    pub total_time: f64,
    #[serde(flatten)]
    pub memory: Option<NodeMemory>,
    #[serde(flatten)]
    pub gpus: NodeGpus,
}

#[derive(Debug, Clone, Serialize)]
pub struct NodeMemory {
    pub total_memory: u64,
    pub used_memory: u64,
}

#[derive(Debug, Clone, Serialize)]
pub struct OwnKey {
    /// The job's CPU time, before each node's was cut to what its CPUs could give.
    pub cpu_seconds: f64,
    /// Set if each node's use was rounded to one of so many parts of its allocation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rounded_to_parts: Option<u64>,
}

impl Figures {
    /// A node with no record ran no step. `conf` gives the nodes' sizes, for a job with no limit.
    pub fn of(report: &Report, allocation: &Allocation, conf: Option<&SlurmConf>) -> Self {
        let (names, measured) = (&allocation.nodes, report.nodes());
        let cpus = divide(allocation.cpus, &cpu_claims(report, names));
        let limit = |name: &String| measured.get(name.as_str())?.0.limit_bytes;
        let limits = match allocation.memory_bytes.filter(|it| *it > 0) {
            Some(total) => {
                let claim = |name| limit(name).map_or(Claim::AtLeast(0), Claim::Exactly);
                let claims = Vec::from_iter(names.iter().map(claim));
                Vec::from_iter(divide(total, &claims).into_iter().map(Some))
            }
            None => {
                let sizes = conf.map(node_sizes).unwrap_or_default();
                let of = |name| {
                    limit(name)
                        .filter(|it| *it > 0)
                        .or(sizes.get(name).copied())
                };
                names.iter().map(of).collect()
            }
        };
        let (gpu_count, mut gpus) = gpus::by_node(&report.gpus, allocation);
        let node = |((name, cpus), limit): ((&String, u64), Option<u64>)| {
            let (memory, cpu) = measured.get(name.as_str()).copied().unwrap_or_default();
            // Unbound tasks can use more, which jobstats and Job Defense Shield take for bad data.
            let most_seconds = cpus as f64 * allocation.elapsed_seconds as f64;
            let node = Node {
                cpus,
                total_time: hundredths(cpu.total_seconds()).min(most_seconds),
                memory: limit.map(|total_memory| NodeMemory {
                    total_memory,
                    used_memory: memory.peak_bytes,
                }),
                gpus: gpus.remove(name.as_str()).unwrap_or_default(),
            };
            (name.clone(), node)
        };
        Self {
            nodes: names.iter().zip(cpus).zip(limits).map(node).collect(),
            total_time: allocation.elapsed_seconds,
            gpus: gpu_count,
            steptally: OwnKey {
                cpu_seconds: hundredths(report.cpu.total_seconds()),
                rounded_to_parts: None,
            },
        }
    }

    /// The same with fewer distinct numbers, which compress better. What was used stays above zero.
    pub fn rounded(&self, parts: u64) -> Self {
        let round = |used: f64, whole: f64| {
            let unit = (whole / parts as f64).ceil().max(1.0);
            ((used / unit).round() * unit).max(if used > 0.0 { 1.0 } else { 0.0 })
        };
        let mut rounded = self.clone();
        rounded.steptally.rounded_to_parts = Some(parts);
        for node in rounded.nodes.values_mut() {
            let most_seconds = node.cpus as f64 * self.total_time as f64;
            node.total_time = round(node.total_time, most_seconds).min(most_seconds);
            if let Some(memory) = &mut node.memory {
                let (used, total) = (memory.used_memory, memory.total_memory);
                memory.used_memory = (round(used as f64, total as f64) as u64).min(total.max(used));
            }
            node.gpus.round(round);
        }
        rounded
    }
}

/// Rounded up, as Job Defense Shield reports a node with no CPU time at all.
fn hundredths(seconds: f64) -> f64 {
    match seconds > 0.0 {
        true => ((seconds * 100.0).ceil() / 100.0).min(f64::MAX),
        false => 0.0,
    }
}

fn cpu_claims(report: &Report, names: &[String]) -> Vec<Claim> {
    let mut claims = BTreeMap::new();
    for record in report.records() {
        let Some(cpus) = record.cpus.map(u64::from) else {
            continue;
        };
        let claim = claims.entry(&record.node).or_insert(Claim::AtLeast(0));
        *claim = match *claim {
            _ if JOB_LONG_STEPS.contains(&record.step.as_str()) => Claim::Exactly(cpus),
            Claim::AtLeast(earlier) => Claim::AtLeast(earlier.max(cpus)),
            exact => exact,
        };
    }
    let claim = |name| claims.get(name).copied().unwrap_or(Claim::AtLeast(0));
    names.iter().map(claim).collect()
}

/// Each node's `RealMemory` in bytes, which is what a job with no limit may use.
fn node_sizes(conf: &SlurmConf) -> BTreeMap<String, u64> {
    let mut sizes = BTreeMap::new();
    for line in conf.nodes() {
        // 1 is Slurm's default, and no size.
        let mib = (line.get("realmemory").and_then(conf::number)).filter(|it| *it > 1);
        if let Some((mib, hosts)) = mib.zip(line.hosts()) {
            sizes.extend(hosts.into_iter().map(|it| (it, mib.saturating_mul(MIB))));
        }
    }
    sizes
}
