//! From a measured peak to a memory request. Verdicts and advice share this rule.

use crate::bounds::Bounds;
use crate::record::{
    Counting, Doubt, Enforcer, Memory, MemoryRequest, MemoryUnit, Origin, Record, Site, Source,
};
use crate::units::{MIB, round_request};

/// A cgroup also charges slurmstepd, kernel stacks and the file pages in active use.
pub const HEADROOM_BYTES: u64 = 32 * MIB;
pub const DEFAULT_MARGIN: f64 = 0.1;

/// The request for a job that is known to need this much.
pub fn with_margin(need_bytes: u64) -> u64 {
    round_request(padded(need_bytes, DEFAULT_MARGIN, HEADROOM_BYTES))
}

pub fn padded(need_bytes: u64, margin: f64, headroom_bytes: u64) -> u64 {
    need_bytes.saturating_add(scaled(need_bytes, margin).saturating_add(headroom_bytes))
}

pub fn scaled(bytes: u64, factor: f64) -> u64 {
    (bytes as f64 * factor) as u64
}

/// What must be asked for so that the kernel's limit is this high. An `AllowedRAMSpace` above 100
/// is the site's leeway, and no reason to ask for less than is used.
pub fn allowing(limit_bytes: u64, site: Option<&Site>) -> u64 {
    match site.and_then(|it| it.allowed_ram_percent) {
        Some(percent) if (1.0..100.0).contains(&percent) => scaled(limit_bytes, 100.0 / percent),
        _ => limit_bytes,
    }
}

/// How the job asked for memory, or else how the site's default did.
pub fn memory_request(record: &Record) -> Option<MemoryRequest> {
    let asked = record.request.as_ref().and_then(|it| it.memory);
    asked.or(record.site.as_ref().and_then(|it| it.memory))
}

/// Whether the step's own srun set its memory, so that its limit does not follow the job's.
pub fn sets_own_memory(record: &Record) -> bool {
    record.srun_options.iter().any(|it| it.starts_with("mem"))
}

/// The terms in which one step's verdict names a request.
pub struct Terms<'a>(&'a Record);

impl<'a> Terms<'a> {
    pub fn of(record: &'a Record) -> Self {
        Self(record)
    }

    pub fn allowing(&self, limit_bytes: u64) -> u64 {
        allowing(limit_bytes, self.0.site.as_ref())
    }

    pub fn with_margin(&self, need_bytes: u64) -> u64 {
        let margin = self.0.site.as_ref().and_then(|it| it.margins.memory);
        padded(need_bytes, margin.unwrap_or(DEFAULT_MARGIN), HEADROOM_BYTES)
    }

    /// What gives the step this limit: the job's memory on the node, and the option that asks for it.
    pub fn request_for(&self, limit_bytes: u64) -> (u64, String) {
        let record = self.0;
        let asked = record.request.as_ref().and_then(|it| it.memory);
        // Without a request of its own, a script that has no steps is best served by --mem.
        let form = asked.or(memory_request(record)
            .filter(|_| record.memory.limit_bytes < record.job_memory.limit_bytes));
        let form = form
            .filter(|it| it.per != MemoryUnit::Node && it.bytes > 0 && !sets_own_memory(record));
        let units_in = |limit: Option<u64>| Some((limit? / form?.bytes).max(1));
        let step_units = units_in(record.memory.limit_bytes);
        let job_units = units_in(record.job_memory.limit_bytes)
            .or(step_units)
            .unwrap_or(1);
        let most_bytes = (record
            .site
            .as_ref()
            .and_then(|it| it.partition?.max_node_bytes))
        .filter(|it| Some(*it) > record.job_memory.limit_bytes);
        let wanted = MemoryRequest {
            per: step_units.and(form).map_or(MemoryUnit::Node, |it| it.per),
            bytes: round_request(self.allowing(limit_bytes).div_ceil(step_units.unwrap_or(1)))
                .min(most_bytes.map_or(u64::MAX, |it| it / job_units / MIB * MIB)),
        };
        let option = match record.origin {
            Origin::Run if wanted.per == MemoryUnit::Node => wanted.option().replace('=', " "),
            _ if sets_own_memory(record) => wanted.option() + " on its srun",
            _ => wanted.option(),
        };
        (wanted.bytes.saturating_mul(job_units), option)
    }
}

/// The figure on which Slurm's OverMemoryKill acts.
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
        Counting::Cgroup => (memory.peak_bytes, "its cgroup's memory"),
        Counting::CgroupWithCache => (
            files.charged_peak_bytes?.saturating_add(others_bytes),
            "its cgroup's memory with the file cache",
        ),
        _ => (memory.rss_sum_peak_bytes, "the sum of its processes' RSS"),
    };
    Some(SlurmsCount { bytes, what })
}

/// What a cgroup's limit on the whole job had to allow while this step ran.
pub fn need_on_node(record: &Record) -> u64 {
    let peak = record.memory.peak().higher(record.job_memory.peak());
    held_bytes(record, peak).saturating_add(kernel_bytes(record))
}

pub fn kernel_bytes(record: &Record) -> u64 {
    (record.with_kernel_peak_bytes).saturating_sub(record.memory.peak_bytes)
}

/// The figure to go by, of the record's own peak or its job's.
pub fn held_bytes(record: &Record, peak: Bounds) -> u64 {
    // A best figure far below the upper bound is a guess, and too little kills. A cgroup settles
    // it, but goes on listing `MADV_FREE` pages as droppable when they are in use again.
    let is_counted =
        (record.sources.iter()).any(|it| matches!(it, Source::CgroupV1 | Source::CgroupV2));
    let is_guess = if is_counted {
        record.with_unchecked_peak_bytes > Some(with_margin(record.memory.peak_bytes))
    } else {
        peak.max > with_margin(peak.best)
    };
    // Shared memory of unknown owner is really there, and a cgroup would charge it if it is ours.
    let is_unresolved = is_guess || record.doubt == Some(Doubt::SharedMemory);
    if is_unresolved { peak.max } else { peak.best }
}
