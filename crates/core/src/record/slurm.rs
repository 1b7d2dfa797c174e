//! The job as Slurm sees it.

use serde::{Deserialize, Serialize};

use super::outcome::Outcome;

/// The digits of a SLUID, which has 13 of them after its `s`.
pub const SLUID_DIGITS: &str = "0123456789ABCDEFGHJKMNPQRSTVWXYZ";

/// A job's state, in sacct's words.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum State {
    Pending,
    Running,
    Suspended,
    Completed,
    Cancelled,
    Failed,
    Timeout,
    NodeFail,
    Preempted,
    BootFail,
    Deadline,
    OutOfMemory,
    Requeued,
    /// The record stops before the job's end.
    #[default]
    #[serde(other)]
    Unknown,
}

impl State {
    pub const ALL: [Self; 14] = [
        Self::Pending,
        Self::Running,
        Self::Suspended,
        Self::Completed,
        Self::Cancelled,
        Self::Failed,
        Self::Timeout,
        Self::NodeFail,
        Self::Preempted,
        Self::BootFail,
        Self::Deadline,
        Self::OutOfMemory,
        Self::Requeued,
        Self::Unknown,
    ];

    /// As sacct prints it: `NODE_FAIL`.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// As squeue prints it: `NF`.
    pub fn code(self) -> &'static str {
        self.words().1
    }

    pub fn has_ended(self) -> bool {
        self.outcome().is_some()
    }

    /// What Slurm makes of a job whose script ends so.
    pub fn after(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Running => Self::Running,
            Outcome::Completed => Self::Completed,
            Outcome::Failed => Self::Failed,
            Outcome::Cancelled => Self::Cancelled,
            Outcome::Timeout => Self::Timeout,
            Outcome::KernelOom | Outcome::OverLimit => Self::OutOfMemory,
            Outcome::Interrupted => Self::Unknown,
        }
    }

    /// The outcome of a job that has ended so. Memory has an outcome only where a step saw the kill.
    pub fn outcome(self) -> Option<Outcome> {
        match self {
            Self::Pending | Self::Running | Self::Suspended | Self::Unknown => None,
            Self::Completed => Some(Outcome::Completed),
            Self::Failed | Self::NodeFail | Self::BootFail | Self::OutOfMemory => {
                Some(Outcome::Failed)
            }
            Self::Cancelled | Self::Preempted | Self::Requeued => Some(Outcome::Cancelled),
            Self::Timeout | Self::Deadline => Some(Outcome::Timeout),
        }
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Pending => ("PENDING", "PD"),
            Self::Running => ("RUNNING", "R"),
            Self::Suspended => ("SUSPENDED", "S"),
            Self::Completed => ("COMPLETED", "CD"),
            Self::Cancelled => ("CANCELLED", "CA"),
            Self::Failed => ("FAILED", "F"),
            Self::Timeout => ("TIMEOUT", "TO"),
            Self::NodeFail => ("NODE_FAIL", "NF"),
            Self::Preempted => ("PREEMPTED", "PR"),
            Self::BootFail => ("BOOT_FAIL", "BF"),
            Self::Deadline => ("DEADLINE", "DL"),
            Self::OutOfMemory => ("OUT_OF_MEMORY", "OOM"),
            Self::Requeued => ("REQUEUED", "RQ"),
            Self::Unknown => ("UNKNOWN", "UNKNOWN"),
        }
    }
}

/// What slurmctld said of the job as a step ended.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct SlurmView {
    /// `RUNNING` if nothing had ended the job from outside.
    pub state: State,
    /// Unix time. slurmctld no longer has the times of a job that it has requeued.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_seconds: Option<u64>,
    /// Until the job's end, or else until the answer. Suspended time is left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elapsed_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspended_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_limit_seconds: Option<u64>,
    /// How the command of a `FAILED` job ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<u8>,
    /// The memory of all the job's nodes together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocated_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_node: Option<String>,
}

/// The time for which Slurm had suspended a step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Suspension {
    pub seconds: f64,
    /// The step was suspended at its last sample.
    pub is_ongoing: bool,
}

/// A job's place in a heterogeneous one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Component {
    /// The first component's id.
    pub job_id: u64,
    pub offset: u32,
    pub count: u32,
}
