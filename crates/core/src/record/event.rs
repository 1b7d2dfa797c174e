//! What happened to a step, and what bound it.

use serde::{Deserialize, Serialize};

use super::{Breakdown, Process};
use crate::limit::Scope;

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

/// The step at the moment of an event.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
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
