//! The advice as data, which `steptally advise --json` prints.

use serde::Serialize;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Advice {
    pub format: u32,
    /// How many runs it rests on.
    pub runs: usize,
    /// For `--mem`: what survives on each node of this site.
    pub mem_bytes: u64,
    /// The most that a run was seen to need on one node, kernel memory included.
    pub need_bytes: u64,
    /// A run was cut short, so it may need more.
    pub is_at_least: bool,
    pub cpus_per_task: u32,
    /// For `--time`; null if no run went on to its end or its time limit.
    pub time_seconds: Option<u64>,
    pub reasons: Vec<String>,
    pub warnings: Vec<String>,
    /// What to send to the admin, where the site's way of counting inflates `mem_bytes`.
    pub admin_line: Option<String>,
}
