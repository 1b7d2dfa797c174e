//! From a measured peak to a memory request. Verdicts and advice share this rule.

use crate::bounds::Bounds;
use crate::record::{Doubt, MemoryRequest, MemoryUnit, Origin, Record, Request, Site, Source};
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
    let is_per_node = |it: &Request| it.memory.is_some_and(|it| it.per == MemoryUnit::Node);
    // Under --mem a step has all of it, unless a variable told its srun otherwise.
    let has_less = record.origin == Origin::Plugin
        && record.request.as_ref().is_some_and(is_per_node)
        && record.memory.limit_bytes < record.job_memory.limit_bytes;
    has_less || (record.srun_options.iter()).any(|it| MemoryUnit::named(it).is_some())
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
