//! What a job asked Slurm for, and what the site made of it.

use serde::{Deserialize, Serialize};

use crate::units::MIB;

/// A job's options. One that was not given is absent.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Request {
    /// It is from sbatch, salloc or srun itself. Otherwise it is from the job's environment, which
    /// lacks some options and has the site's changes in others.
    pub is_as_made: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<MemoryRequest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tasks: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tasks_per_node: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    /// Only if `--nodes` gave a range.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_nodes: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus_per_task: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus_per_gpu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threads_per_core: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_exclusive: bool,
    /// The options that ask for GPUs, such as `--gres=gpu:2`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qos: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    /// The names of further options that limit what advice may change, such as `nodelist`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<String>,
}

impl Request {
    /// Options that are tied to the numbers of tasks and nodes.
    pub const TIED_TO_TASKS: [&str; 13] = [
        "nodelist",
        "nodefile",
        "ntasks-per-gpu",
        "ntasks-per-socket",
        "gpus",
        "gpus-per-task",
        "overcommit",
        "extra-node-info",
        "sockets-per-node",
        "cores-per-socket",
        "mincpus",
        "tres-per-task",
        "segment",
    ];
    /// Options that `--cpus-per-task` would contradict.
    pub const TIED_TO_CPUS: [&str; 5] = [
        "tres-per-task",
        "overcommit",
        "extra-node-info",
        "cores-per-socket",
        "mincpus",
    ];
    /// Options that may name GPUs by number.
    pub const TIED_TO_GPUS: [&str; 2] = ["gpu-bind", "tres-bind"];
    /// Options that are measured against the time limit.
    pub const TIED_TO_TIME: [&str; 3] = ["time-min", "signal", "deadline"];

    /// It stands among the names if the job is a component of a heterogeneous one.
    pub const HETEROGENEOUS: &str = "hetjob";

    /// The same if salloc made the job.
    pub const SALLOC: &str = "salloc";

    pub fn has_any(&self, names: &[&str]) -> bool {
        self.others.iter().any(|it| names.contains(&it.as_str()))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct MemoryRequest {
    pub per: MemoryUnit,
    /// 0 is all of a node's.
    pub bytes: u64,
}

impl MemoryRequest {
    /// As sbatch takes it: `--mem-per-cpu=70M`.
    pub fn option(self) -> String {
        let name = self.per.name();
        match self.bytes.div_ceil(MIB) {
            mib if mib > 0 && mib.is_multiple_of(1024) => format!("--{name}={}G", mib / 1024),
            mib => format!("--{name}={mib}M"),
        }
    }
}

/// What memory is asked for by.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum MemoryUnit {
    #[default]
    Node,
    Cpu,
    Gpu,
}

impl MemoryUnit {
    pub const ALL: [Self; 3] = [Self::Node, Self::Cpu, Self::Gpu];

    /// The one that an option of this name asks by.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name() == name)
    }

    /// The name of its option.
    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "mem",
            Self::Cpu => "mem-per-cpu",
            Self::Gpu => "mem-per-gpu",
        }
    }
}

/// What the site gave the job, and its rules for the next one. A rule that it lacks is absent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Site {
    /// The request after the site's default and `MaxMemPerCPU`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<MemoryRequest>,
    /// The time limit as the job started. Slurm tells it from 23.02 on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qos: Option<String>,
    /// On this node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<u32>,
    /// `AllowedRAMSpace`, unless it is 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_ram_percent: Option<f64>,
    /// What `OverMemoryKill` counts, where it is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kills_on: Option<Counting>,
    /// Only the step that stands for the job has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<PartitionRules>,
    #[serde(skip_serializing_if = "Margins::is_unset")]
    pub margins: Margins,
}

/// How Slurm's gatherer counts a step's memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Counting {
    Rss,
    Pss,
    /// A cgroup's charge, without its file cache.
    Cgroup,
    CgroupWithCache,
    /// Memory in use, from our gather role. Only slurmd acts on it, every few minutes.
    InUse,
    #[serde(other)]
    Unknown,
}

/// From slurm.conf, so without what `scontrol update` has changed since.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct PartitionRules {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_time_seconds: Option<u64>,
    /// The most that a job can have on its largest node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_node_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_bytes_per_cpu: Option<u64>,
    /// Where CPUs are given by whole cores of several threads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus_per_core: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gives_whole_nodes: bool,
}

/// What advice adds to a need, as shares of it. One that is absent has its default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Margins {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<f64>,
}

impl Margins {
    fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}
