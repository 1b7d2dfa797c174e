//! What a step looked like when its memory ran out.

use crate::label::counted;
use crate::name::printable;
use crate::record::{Process, ProcessSnapshot};
use crate::units::{MIB, size, time};

/// A climb is called a spike if it is this short, or as fast as even a slow machine fills memory.
const SPIKE_SECONDS: f64 = 2.0;
const SPIKE_BYTES_PER_SECOND: f64 = (40 * MIB) as f64;

pub(super) fn name_victims(kills: u64, victims: &[Process]) -> String {
    let named: Vec<String> = victims.iter().take(3).map(describe).collect();
    match (named.len() as u64, kills) {
        (0, _) => counted(kills, "process", "processes"),
        (count, kills) if count >= kills => named.join(", "),
        (count, kills) => format!("{} and {} more", named.join(", "), kills - count),
    }
}

fn describe(process: &Process) -> String {
    format!(
        "{} (pid {}, {})",
        printable(&process.name),
        process.pid,
        size(process.size_bytes)
    )
}

pub(super) fn is_sudden(snapshot: &ProcessSnapshot) -> bool {
    let climbed = snapshot
        .memory_bytes
        .saturating_sub(snapshot.climb_from_bytes) as f64;
    // A fifth of the total or more, at a pace that would build all of it within half a minute.
    climbed >= snapshot.memory_bytes as f64 / 5.0
        && snapshot.climb_seconds * snapshot.memory_bytes as f64 <= 30.0 * climbed
}

/// `age_seconds` is how long the step had run.
pub(super) fn snapshot_lines(snapshot: &ProcessSnapshot, age_seconds: f64) -> Vec<String> {
    let (from, to) = (size(snapshot.climb_from_bytes), size(snapshot.memory_bytes));
    let (climbed, seconds) = (
        snapshot
            .memory_bytes
            .saturating_sub(snapshot.climb_from_bytes),
        snapshot.climb_seconds,
    );
    let is_from_nothing = snapshot.climb_from_bytes < snapshot.memory_bytes / 5;
    let is_from_start = is_from_nothing && seconds > age_seconds / 2.0;
    let is_fast = seconds <= SPIKE_SECONDS || climbed as f64 >= seconds * SPIKE_BYTES_PER_SECOND;
    let kind = match is_sudden(snapshot) && is_fast {
        true if is_from_start => "it filled its memory as soon as it started",
        true => "it was a sudden spike",
        false => "it was steady growth",
    };
    let mut lines = Vec::from_iter(
        (from != to).then(|| format!("{kind}: from {from} to {to} in {}", time(seconds))),
    );

    let largest: Vec<String> = snapshot.largest.iter().take(3).map(describe).collect();
    if !largest.is_empty() {
        let of = counted(snapshot.process_count, "process", "processes");
        lines.push(match snapshot.process_count {
            1 => format!("its only process: {}", largest.join(", ")),
            _ => format!("largest of {of}: {}", largest.join(", ")),
        });
    }
    let kinds = &snapshot.breakdown;
    let parts: Vec<String> = [
        (kinds.shared_bytes, "in /dev/shm or other shared memory"),
        (kinds.hugetlb_bytes, "in huge pages"),
        (kinds.swap_bytes, "swapped out"),
        (kinds.kernel_bytes, "of kernel memory on top"),
    ]
    .into_iter()
    .filter(|(bytes, _)| *bytes >= MIB)
    .map(|(bytes, kind)| format!("{} {kind}", size(bytes)))
    .collect();
    if !parts.is_empty() {
        lines.push(format!("there was {}", parts.join(", ")));
    }
    lines
}
