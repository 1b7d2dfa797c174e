//! A finding as data.

use serde::Serialize;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Finding {
    pub code: Code,
    /// The evidence, and what to do.
    pub message: String,
}

/// A released code keeps its name and its meaning. Later releases may add more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    CacheThrashing,
    Swapping,
    TooManyThreads,
    CpuStarved,
    IoBound,
    MemoryGrowing,
    SelfSizedHeap,
    UnusedNodes,
    UnusedRanks,
    SerialProgram,
    SiteAddedCpus,
    GpuUnused,
    GpuIdle,
    GpuStarved,
    GpuOversized,
}
