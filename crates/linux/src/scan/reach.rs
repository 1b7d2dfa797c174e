//! How far into each object the step's descriptors and mappings show it to have come.

use std::collections::HashMap;

use steptally_accounting::memory::{Hold, Reach};

use super::holdings::{Holding, Holdings};
use super::object::ObjectKey;
use super::position::Position;
use super::target::ScanTarget;
use crate::procfs::process::Stat;
use crate::root::Root;

/// The most that a process's faults can have made. One that reads pages which exist already is
/// given many at each fault.
pub fn faulted_bytes(root: &Root, thread: u32) -> u64 {
    let stat = std::fs::read(root.process(thread, "stat")).unwrap_or_default();
    let faults = Stat::parse(&stat).map_or(0, |it| it.faults);
    faults.saturating_mul(rustix::param::page_size() as u64)
}

pub fn reaches(
    targets: &[ScanTarget],
    holdings: &HashMap<u32, Holdings>,
) -> HashMap<ObjectKey, Reach> {
    let mut totals = HashMap::<ObjectKey, (Position, u64)>::new();
    for target in targets {
        let Some(process) = holdings.get(&target.id.pid) else {
            continue;
        };
        let held = &process.objects;
        let mut positions = HashMap::<ObjectKey, Position>::new();
        for (key, position) in held.iter().filter_map(|it| Some((it.key, it.position?))) {
            let furthest = positions.entry(key).or_default();
            furthest.offset_bytes = furthest.offset_bytes.max(position.offset_bytes);
            furthest.read_bytes = furthest.read_bytes.max(position.read_bytes);
        }
        // Processes that inherit a descriptor share its position, and any of them may read.
        for (key, position) in positions {
            let (total, _) = totals.entry(key).or_default();
            total.offset_bytes = total.offset_bytes.max(position.offset_bytes);
            total.read_bytes = total.read_bytes.saturating_add(position.read_bytes);
        }
        let most_bytes = (process.faulted_bytes).saturating_add(target.footprint.hugetlb_bytes);
        for (key, bytes) in mapped_bytes(target, held) {
            totals.entry(key).or_default().1 += bytes.min(most_bytes);
        }
    }
    let reach = |(position, mapped_bytes): (Position, u64)| Reach {
        written_bytes: position.offset_bytes.saturating_sub(position.read_bytes),
        mapped_bytes,
    };
    (totals.into_iter().map(|(key, it)| (key, reach(it)))).collect()
}

/// The most that one process has resident of each object that it maps for writing. Unless `smaps`
/// was read, its resident shared pages may be in any of them.
fn mapped_bytes(target: &ScanTarget, held: &[Holding]) -> HashMap<ObjectKey, u64> {
    let is_itemised = (held.iter().filter_map(|it| it.mapped)).any(|it| it.resident_bytes > 0);
    let all_bytes = target.footprint.shmem_bytes + target.footprint.hugetlb_bytes;
    let writable = held.iter().filter(|it| it.hold == Hold::Maps);
    let mut objects = HashMap::<ObjectKey, u64>::new();
    for (key, mapped) in writable.filter_map(|it| Some((it.key, it.mapped?))) {
        let bytes = objects.entry(key).or_default();
        *bytes = match is_itemised {
            true => *bytes + mapped.resident_bytes,
            false => bytes.saturating_add(mapped.extent_bytes).min(all_bytes),
        };
    }
    objects
}
