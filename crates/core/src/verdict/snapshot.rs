//! What a step looked like when its memory ran out.

use crate::label::counted;
use crate::name::printable;
use crate::record::{Process, ProcessSnapshot};
use crate::units::{MIB, size, time};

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

pub(super) fn snapshot_lines(snapshot: &ProcessSnapshot) -> Vec<String> {
    let (from, to) = (size(snapshot.climb_from_bytes), size(snapshot.memory_bytes));
    let kind = if is_sudden(snapshot) {
        "a sudden spike"
    } else {
        "steady growth"
    };
    let mut lines = vec![format!(
        "it was {kind}: from {from} to {to} in {}",
        time(snapshot.climb_seconds)
    )];

    let largest: Vec<String> = snapshot.largest.iter().take(3).map(describe).collect();
    if !largest.is_empty() {
        let of = counted(snapshot.process_count, "process", "processes");
        lines.push(format!("largest of {of}: {}", largest.join(", ")));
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
