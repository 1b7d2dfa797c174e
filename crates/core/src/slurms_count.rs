//! The figure on which Slurm's OverMemoryKill acts.

use crate::record::{Counting, Enforcer, Memory, Record};

#[derive(Debug, Clone, Copy)]
pub struct SlurmsCount {
    pub bytes: u64,
    pub what: &'static str,
}

/// `memory` is the record's own, or its job's. `None` where the site has no OverMemoryKill.
pub fn slurms_count(record: &Record, memory: Memory) -> Option<SlurmsCount> {
    let on_rss = (record.enforcers.contains(&Enforcer::OverMemoryKill)).then_some(Counting::Rss);
    let files = record.files.unwrap_or_default();
    let others_bytes = memory.peak_bytes.saturating_sub(record.memory.peak_bytes);
    let (bytes, what) = match on_rss.or(record.site.as_ref().and_then(|it| it.kills_on))? {
        Counting::Pss => (
            memory.peak_bytes.saturating_add(files.mapped_bytes),
            "the sum of its processes' PSS",
        ),
        Counting::InUse => (memory.peak_min_bytes, "its memory in use"),
        Counting::Cgroup => (memory.peak_bytes, "its cgroup's memory"),
        Counting::CgroupWithCache => (
            files.charged_peak_bytes?.saturating_add(others_bytes),
            "its cgroup's memory with the file cache",
        ),
        _ => (memory.rss_sum_peak_bytes, "the sum of its processes' RSS"),
    };
    Some(SlurmsCount { bytes, what })
}
