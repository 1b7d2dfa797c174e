//! How a step ended.

use serde::{Deserialize, Serialize};

/// In rising order of what a reader most needs to know.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed,
    Failed,
    Interrupted,
    Cancelled,
    Timeout,
    KernelOom,
    OverLimit,
    #[default]
    Running,
}
