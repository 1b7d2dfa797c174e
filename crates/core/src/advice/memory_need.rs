//! How much memory one run needed.

use crate::bounds::Bounds;
use crate::record::Enforcer;
use crate::report::Report;
use crate::request::{need_on_node, with_margin};
use crate::verdict::verdicts;

#[derive(Debug, Clone)]
pub(super) struct MemoryNeed {
    pub bytes: u64,
    pub peak: Bounds,
    /// The highest sum of RSS, where the site kills on it.
    pub counted_bytes: Option<u64>,
    /// What `explain` says to try, if memory ended the run.
    pub after_kill_bytes: Option<u64>,
}

impl MemoryNeed {
    pub fn of(report: &Report) -> Self {
        let counted = report
            .records()
            .filter(|it| it.enforcers.contains(&Enforcer::OverMemoryKill))
            .map(|it| it.memory.higher(it.job_memory).rss_sum_peak_bytes);
        let kills = verdicts(report).into_iter().filter(|it| it.is_cut_short);
        Self {
            bytes: report.records().map(need_on_node).max().unwrap_or(0),
            peak: report.memory.peak(),
            counted_bytes: counted.max(),
            after_kill_bytes: kills.filter_map(|it| it.mem_bytes).max(),
        }
    }

    pub fn request_bytes(&self) -> u64 {
        let seen_bytes = self.bytes.max(self.counted_bytes.unwrap_or(0));
        self.after_kill_bytes.unwrap_or(with_margin(seen_bytes))
    }
}
