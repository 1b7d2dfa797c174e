//! Adds up the step's shared memory object by object, so that each counts once.
//!
//! An object counts in full if the step made it and holds it. One that it has let go of, or that
//! may be the same user's other job's, never counts in the lower bound, and so never kills.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use rustix::fs::AtFlags;
use steptally_accounting::observation::SharedMemory;
use steptally_core::bounds::Bounds;

use super::holdings::{self, Holding};
use super::object::{ObjectKey, ObjectStat};
use super::sysv::sysv_segments;
use super::target::ScanTarget;
use super::tmpfs::MemoryMounts;
use crate::root::Root;
use crate::siblings::Claims;

/// File times come from a clock that lags by a tick.
const CLOCK_SLACK_MS: u64 = 12;
/// Each claim takes an inode under /run.
const MOST_CLAIMS: usize = 1024;

#[derive(Debug, Default)]
struct Object {
    name: Option<PathBuf>,
    is_hugetlb: bool,
    /// An object that the step only reads may be the same user's other job's.
    was_writable: bool,
    /// Another step may be counting the object too.
    is_unclaimed: bool,
    /// The size when first seen of an object that is older than the step, or not the step's.
    foreign_bytes: Option<u64>,
    /// The most that page tables have shown, where the object itself cannot be measured.
    mapped_bytes: u64,
    resident_bytes: u64,
}

fn has_touched(target: &ScanTarget) -> bool {
    target.footprint.shmem_bytes + target.footprint.hugetlb_bytes > 0
}

/// What the step has done that could have made shared memory.
#[derive(Debug, Clone, Copy, Default)]
pub struct Activity {
    pub written_bytes: u64,
    /// What the step's faults brought in beyond its anonymous peak.
    pub faulted_bytes: u64,
    /// What the node's shared memory has gained since the step began.
    pub node_gain_bytes: u64,
}

#[derive(Debug)]
pub struct SharedMemoryScanner {
    root: Root,
    uid: u32,
    started_ms: u64,
    claims: Option<Claims>,
    mounts: MemoryMounts,
    /// What each process holds, so that one that has not run is not read again.
    holdings: HashMap<u32, Vec<Holding>>,
    objects: HashMap<ObjectKey, Object>,
}

impl SharedMemoryScanner {
    pub fn new(root: Root, uid: u32, started_ms: u64, claims: Option<Claims>) -> Self {
        Self {
            uid,
            started_ms: started_ms.saturating_sub(CLOCK_SLACK_MS),
            claims,
            mounts: MemoryMounts::find(&root, uid),
            root,
            holdings: HashMap::new(),
            objects: HashMap::new(),
        }
    }

    pub fn root(&self) -> &Root {
        &self.root
    }

    /// `enter` is called before each process is read, and returns whether it may be.
    pub fn scan(
        &mut self,
        targets: &[ScanTarget],
        activity: Activity,
        mut enter: impl FnMut(&ScanTarget) -> bool,
    ) -> SharedMemory {
        let mut holdings = HashMap::new();
        let mut hidden_bytes = 0;
        let has_shared = !self.objects.is_empty()
            || activity.node_gain_bytes > 0
            || targets.iter().any(has_touched);
        for target in targets.iter().filter(|it| enter(it)) {
            let known = self
                .holdings
                .remove(&target.id.pid)
                .filter(|_| !target.ran_since_scan);
            let held = known.unwrap_or_else(|| self.read_holdings(target, has_shared));
            if held.is_empty() {
                hidden_bytes += target.footprint.shmem_bytes;
            }
            holdings.insert(target.id.pid, held);
        }
        let mut holders: HashMap<ObjectKey, Vec<&Holding>> = HashMap::new();
        for holding in holdings.values().flatten() {
            holders.entry(holding.key).or_default().push(holding);
        }

        let segments: HashMap<ObjectKey, _> = sysv_segments(&self.root)
            .into_iter()
            .map(|it| (it.stat.key, it))
            .collect();
        for (key, segment) in &segments {
            if holdings.contains_key(&segment.creator_pid) {
                holders.entry(*key).or_default();
            }
        }
        let mut keys: HashSet<ObjectKey> = holders.keys().copied().collect();
        keys.extend(self.objects.keys());

        let mut total = SharedMemory::default();
        let mut in_mounts_bytes = 0;
        for key in keys {
            let held_by = holders.get(&key).map(Vec::as_slice);
            let known_name = self.objects.get(&key).and_then(|it| it.name.clone());
            let name = known_name.or_else(|| held_by?.iter().find_map(|it| it.name.clone()));
            let is_it = |stat: &ObjectStat| stat.key == key;
            let by_name = name
                .as_ref()
                .and_then(|it| ObjectStat::of(it, AtFlags::SYMLINK_NOFOLLOW))
                .filter(is_it);
            let by_link = || {
                held_by?
                    .iter()
                    .find_map(|it| ObjectStat::of(&it.link, AtFlags::empty()).filter(is_it))
            };
            let stat = segments
                .get(&key)
                .map(|it| it.stat)
                .or(by_name)
                .or_else(by_link);
            let lasts = by_name.is_some() || segments.get(&key).is_some_and(|it| !it.is_removed);

            let Some(bytes) = self.measure(key, name, stat, held_by, activity) else {
                let was_ours = self
                    .objects
                    .remove(&key)
                    .is_some_and(|it| it.foreign_bytes.is_none());
                if let Some(claims) = self.claims.as_ref().filter(|_| was_ours) {
                    claims.release(&key.to_string());
                }
                continue;
            };
            let object = &self.objects[&key];
            in_mounts_bytes += if object.name.is_some() { bytes.best } else { 0 };
            if let Some(foreign_bytes) = object.foreign_bytes {
                total.foreign_bytes += held_by.map_or(0, |_| bytes.max);
                total.bytes.max += held_by.map_or(0, |_| bytes.max.saturating_sub(foreign_bytes));
            } else if object.is_hugetlb {
                total.hugetlb_bytes += bytes.best;
            } else {
                let min = if object.was_writable && !object.is_unclaimed {
                    bytes.min
                } else {
                    0
                };
                total.foreign_bytes += bytes.min - min;
                total.bytes = total.bytes + Bounds { min, ..bytes };
                total.named_bytes += if lasts { bytes.best } else { 0 };
            }
        }
        self.holdings = holdings;

        let is_stray = |it: &ObjectStat| {
            it.uid == self.uid
                && it.born_ms >= self.started_ms
                && !self.objects.contains_key(&it.key)
        };
        let stray_segments: u64 = segments
            .values()
            .map(|it| it.stat)
            .filter(is_stray)
            .map(|it| it.bytes)
            .sum();
        let strays = self.stray_files(in_mounts_bytes, total.bytes.best, activity);
        total.named_bytes += strays.best;
        total.bytes = total.bytes + strays + Bounds::new(0, 0, hidden_bytes + stray_segments);
        total
    }

    fn read_holdings(&self, target: &ScanTarget, may_have_inherited: bool) -> Vec<Holding> {
        let mut held = holdings::open_files(&self.root, target.thread, &self.mounts.all);
        // A fork keeps its parent's objects alive, though none of their pages is mapped in it yet.
        if has_touched(target) || may_have_inherited {
            held.extend(holdings::mappings(
                &self.root,
                target.thread,
                has_touched(target),
                &self.mounts.all,
            ));
        }
        held
    }

    /// The size of an object. `None` if it no longer exists.
    fn measure(
        &mut self,
        key: ObjectKey,
        name: Option<PathBuf>,
        stat: Option<ObjectStat>,
        held_by: Option<&[&Holding]>,
        activity: Activity,
    ) -> Option<Bounds> {
        let holders = held_by.unwrap_or_default();
        let mapped = || holders.iter().filter_map(|it| it.mapped);
        let largest_mapped = mapped().map(|it| it.resident_bytes).max();
        let first_size = stat.map(|it| it.bytes).or(largest_mapped)?;
        let may_claim = self.objects.len() < MOST_CLAIMS;
        let object = self.objects.entry(key).or_insert_with(|| {
            let is_others =
                stat.is_some_and(|it| it.born_ms < self.started_ms || it.uid != self.uid);
            let claims = self.claims.as_ref().filter(|_| may_claim);
            let is_taken = || claims.is_some_and(|it| !it.claim(&key.to_string()));
            Object {
                is_unclaimed: !may_claim && name.is_some(),
                name,
                foreign_bytes: (is_others || is_taken()).then_some(first_size),
                ..Object::default()
            }
        });
        // Of a segment that nobody maps, the step is known to be the maker.
        object.was_writable |=
            held_by.is_some_and(<[_]>::is_empty) || holders.iter().any(|it| it.is_writable);
        object.is_hugetlb |= holders.iter().any(|it| it.is_hugetlb);
        if let Some(stat) = stat {
            let min = if held_by.is_some() { stat.bytes } else { 0 };
            return Some(Bounds::new(min, stat.bytes, stat.bytes));
        }
        // Pages that only a dead sharer touched are in nobody's page tables.
        let extent = mapped().map(|it| it.extent_bytes).max().unwrap_or(0);
        let shares: u64 = mapped().map(|it| it.proportional_bytes).sum();
        object.mapped_bytes = object.mapped_bytes.max(shares.max(first_size)).min(extent);
        let max = extent
            .min(activity.node_gain_bytes)
            .max(object.mapped_bytes);
        // What one process once had mapped is still there, unless the node has lost it since.
        object.resident_bytes = object
            .resident_bytes
            .min(activity.node_gain_bytes)
            .max(first_size)
            .min(extent);
        Some(Bounds::new(object.resident_bytes, object.mapped_bytes, max))
    }

    /// What the memory file systems have gained that no process was seen to hold.
    fn stray_files(
        &mut self,
        explained_bytes: u64,
        counted_bytes: u64,
        activity: Activity,
    ) -> Bounds {
        let unexplained = self.mounts.growth_bytes().saturating_sub(explained_bytes);
        if unexplained < 1 << 20 {
            return Bounds::new(0, 0, unexplained);
        }
        let files = self.mounts.new_files(self.uid, self.started_ms);
        let unknown = files
            .iter()
            .filter(|(_, it)| !self.objects.contains_key(&it.key));
        let users: u64 = unknown.map(|(_, it)| it.bytes).sum();
        // They are likely ours if the step has written enough to have made them.
        let could_have_written = activity.written_bytes.saturating_sub(counted_bytes);
        let best = if could_have_written >= users - users / 16 {
            users
        } else {
            0
        };
        let could_have_made = activity.written_bytes + activity.faulted_bytes;
        Bounds::new(0, best, users.max(unexplained.min(could_have_made)))
    }
}
