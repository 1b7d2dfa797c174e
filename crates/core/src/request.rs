//! From a measured peak to a memory request. Verdicts and advice share this rule.

use crate::record::{Doubt, Record, Source};
use crate::units::{MIB, round_request};

/// A cgroup also charges slurmstepd, kernel stacks and the file pages in active use.
const HEADROOM_BYTES: u64 = 32 * MIB;

/// The request for a job that is known to need this much.
pub fn with_margin(need_bytes: u64) -> u64 {
    round_request(need_bytes.saturating_add(need_bytes / 10 + HEADROOM_BYTES))
}

/// What a cgroup's limit on the whole job had to allow while this step ran.
pub fn need_on_node(record: &Record) -> u64 {
    let kernel_bytes = (record.with_kernel_peak_bytes).saturating_sub(record.memory.peak_bytes);
    let peak = record.memory.peak().higher(record.job_memory.peak());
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
    let held_bytes = if is_unresolved { peak.max } else { peak.best };
    held_bytes.saturating_add(kernel_bytes)
}
