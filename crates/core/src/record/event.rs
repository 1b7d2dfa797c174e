//! What happened to a step, and what bound it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::figures::{Breakdown, Process};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Event {
    /// Since the step began.
    pub seconds: f64,
    #[serde(flatten)]
    pub what: EventKind,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(rename = "Happening"))]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum EventKind {
    /// We confirmed that the limit was passed. With `enforce=warn`, `killed` is false.
    OverLimit {
        scope: Scope,
        limit_bytes: u64,
        used_bytes: u64,
        killed: bool,
        scene: ProcessSnapshot,
    },
    KernelOom {
        scope: Scope,
        /// The limit that the kernel held it to, which need not be the request.
        limit_bytes: Option<u64>,
        kills: u64,
        /// Those that could be named.
        victims: Vec<Process>,
        scene: ProcessSnapshot,
    },

    /// The user's warning signal was sent.
    Signalled {
        signal: i32,
        used_bytes: u64,
    },
    LimitChanged {
        limit_bytes: Option<u64>,
    },
    /// A fault of ours.
    Fault {
        message: String,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Step,
    Job,
    /// A cgroup above the job's.
    Parent,
    Node,
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Step => "the step's",
            Self::Job => "the job's",
            Self::Parent => "an enclosing cgroup's",
            Self::Node => "the node's",
            Self::Unknown => "a",
        })
    }
}

/// The step at the moment of an event.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(rename = "Scene"))]
#[serde(default)]
pub struct ProcessSnapshot {
    pub memory_bytes: u64,
    pub breakdown: Breakdown,
    pub process_count: u64,
    pub largest: Vec<Process>,
    /// The last climb: the level from which it began, and how long it took.
    pub climb_from_bytes: u64,
    pub climb_seconds: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Enforcer {
    Kernel,
    /// Slurm, on the sum of RSS.
    OverMemoryKill,
    Steptally,
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Constraint {
    /// The kernel's name for it, such as `memory.max` or `RLIMIT_AS`.
    pub setting: String,
    pub bytes: u64,
}
