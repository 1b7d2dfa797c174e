//! Finds the shared memory objects that may be the step's, each once, and has them attributed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use steptally_accounting::memory::{Activity, Attribution, Hold, MOST_CLAIMS, Origin, Sighting};
use steptally_accounting::observation::{SharedMemory, Sockets};
use steptally_core::bounds::Bounds;
use steptally_core::record::Caveat;
use steptally_core::units::MIB;

use super::holdings::{self, Holding, Holdings};
use super::object::{ObjectKey, ObjectStat};
use super::own_objects::{Findings, OwnObject, OwnObjects};
use super::reach::{faulted_bytes, reaches};
use super::sysv::{Segment, sysv_segments};
use super::target::ScanTarget;
use super::tmpfs::{MOST_ENTRIES, MemoryMounts, Search};
use super::{claims, sockets};
use crate::clock::monotonic_ns;
use crate::root::Root;
use crate::siblings::Claims;

/// File times come from a clock that lags by a tick.
const CLOCK_SLACK_MS: u64 = 12;
/// A count tries this many of an object's holders, as some may have gone since the scan.
const KEPT_LINKS: usize = 8;

/// What outlasts a worker that is abandoned. No lock here is held across a system call.
#[derive(Debug, Clone, Default)]
pub struct ScanHistory {
    attribution: Arc<Mutex<Attribution<ObjectKey>>>,
    pub own_objects: OwnObjects,
}

impl ScanHistory {
    fn attribution(&self) -> MutexGuard<'_, Attribution<ObjectKey>> {
        (self.attribution.lock()).unwrap_or_else(PoisonError::into_inner)
    }
}

/// An object that the step holds, or has held.
#[derive(Debug, Default)]
struct Followed {
    name: Option<PathBuf>,
    is_hugetlb: bool,
    /// The most that page tables have shown, where the object itself cannot be measured.
    mapped_bytes: u64,
    resident_bytes: u64,
}

type Holders<'a> = HashMap<ObjectKey, Vec<&'a Holding>>;

#[derive(Debug)]
pub struct SharedMemoryScanner {
    root: Root,
    uid: u32,
    started_ms: u64,
    claims: Option<Claims>,
    published: String,
    history: ScanHistory,
    mounts: MemoryMounts,
    /// What each process holds, so that one that has not run is not read again.
    holdings: HashMap<u32, Holdings>,
    followed: HashMap<ObjectKey, Followed>,
    /// The last search for files, and what was then in use beside the followed ones.
    search: Search,
    searched_bytes: u64,
    /// What the last scan could not tell.
    pub caveats: Vec<Caveat>,
}

impl SharedMemoryScanner {
    pub fn new(
        root: Root,
        uid: u32,
        started_ms: u64,
        claims: Option<Claims>,
        history: ScanHistory,
    ) -> Self {
        let mut mounts = MemoryMounts::find(&root, uid);
        // After an abandoned worker, the first scan searches.
        let is_first = history.attribution().claims().next().is_none();
        Self {
            uid,
            started_ms: started_ms.saturating_sub(CLOCK_SLACK_MS),
            claims,
            published: String::new(),
            history,
            searched_bytes: if is_first { mounts.usage_bytes().0 } else { 0 },
            mounts,
            root,
            holdings: HashMap::new(),
            followed: HashMap::new(),
            search: Search::default(),
            caveats: Vec::new(),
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
        enter: impl Fn(&ScanTarget) -> bool,
    ) -> SharedMemory {
        let threads = targets.iter().filter(|it| enter(it)).map(|it| it.thread);
        self.mounts.follow(&self.root, threads);
        let (holdings, hidden_bytes) = self.read_holdings(targets, activity, enter);
        let mut holders = Holders::new();
        for holding in holdings.values().flat_map(|it| &it.objects) {
            holders.entry(holding.key).or_default().push(holding);
        }
        let segments = sysv_segments(&self.root);
        let mut reaches = reaches(targets, &holdings);
        for (key, segment) in &segments {
            if holdings.contains_key(&segment.creator_pid) {
                holders.entry(*key).or_default();
                // The kernel names a segment's maker, which is evidence enough.
                reaches.entry(*key).or_default().mapped_bytes = segment.stat.bytes;
            }
        }

        let keys: HashSet<_> = (self.followed.keys().chain(holders.keys()))
            .copied()
            .collect();
        let mut sightings = BTreeMap::new();
        for &key in &keys {
            let held_by = holders.get(&key).map(Vec::as_slice);
            let seen = self.follow(key, held_by, segments.get(&key), activity);
            sightings.extend(seen.map(|it| (key, it)));
        }
        let unsearched_bytes = self.add_files(&mut sightings, &keys, &holders);
        for (key, segment) in &segments {
            let seen = self.sighting(segment.stat, !segment.is_removed);
            if seen.origin == Origin::New {
                sightings.entry(*key).or_insert(seen);
            }
        }

        for (key, seen) in &mut sightings {
            seen.reach = reaches.get(key).copied().unwrap_or_default();
        }

        let mut total = self.attribute(&sightings, activity);
        self.hand_over(&sightings, &holders);
        total.bytes.max += hidden_bytes + unsearched_bytes.min(activity.credit.unheld_bytes());
        total.sockets = (activity.wants_sockets).then(|| self.measure_sockets(&holdings));
        self.holdings = holdings;
        total
    }

    /// With what is mapped by the processes that hide their files.
    fn read_holdings(
        &mut self,
        targets: &[ScanTarget],
        activity: Activity,
        enter: impl Fn(&ScanTarget) -> bool,
    ) -> (HashMap<u32, Holdings>, u64) {
        // A fork keeps its parent's objects alive, though none of their pages is mapped in it yet.
        let may_map_any = !self.followed.is_empty()
            || activity.node_gain_bytes > 0
            || targets.iter().any(has_touched);
        let (mut holdings, mut hidden_bytes) = (HashMap::new(), 0);
        let (root, mounts) = (&self.root, &self.mounts.all);
        for target in targets.iter().filter(|it| enter(it)) {
            let known = (self.holdings.remove(&target.id.pid)).filter(|_| !target.ran_since_scan);
            let held = known.unwrap_or_else(|| {
                let mut held = holdings::open_files(root, target.thread, mounts);
                if may_map_any {
                    let has_touched = has_touched(target);
                    (held.objects).extend(holdings::mappings(
                        root,
                        target.thread,
                        has_touched,
                        mounts,
                    ));
                }
                if held.objects.iter().any(|it| it.hold == Hold::Maps) {
                    held.faulted_bytes = faulted_bytes(root, target.thread);
                }
                held
            });
            if held.objects.is_empty() {
                hidden_bytes += target.footprint.shmem_bytes;
            }
            holdings.insert(target.id.pid, held);
        }
        (holdings, hidden_bytes)
    }

    fn sighting(&self, stat: ObjectStat, lasts: bool) -> Sighting {
        let device = (stat.key.device()).filter(|_| lasts);
        let is_private = stat
            .key
            .device()
            .is_some_and(|it| self.mounts.is_private(it));
        Sighting {
            bytes: Bounds::exact(stat.bytes),
            origin: match stat {
                _ if stat.uid != self.uid => Origin::OtherUser,
                _ if stat.born_ms < self.started_ms => Origin::Older,
                _ if is_private => Origin::Private,
                _ => Origin::New,
            },
            device,
            lasts: lasts && !is_private,
            ..Sighting::default()
        }
    }

    /// Measures an object that the step holds or has held. `None` if it is not to be found.
    fn follow(
        &mut self,
        key: ObjectKey,
        held_by: Option<&[&Holding]>,
        segment: Option<&Segment>,
        activity: Activity,
    ) -> Option<Sighting> {
        let holders = held_by.unwrap_or_default();
        let mut object = self.followed.remove(&key).unwrap_or_default();
        object.name = (object.name).or_else(|| holders.iter().find_map(|it| it.name.clone()));
        object.is_hugetlb |= holders.iter().any(|it| it.is_hugetlb);
        let by_name = (object.name.as_ref()).and_then(|it| ObjectStat::named(it, key));
        let by_link = || {
            holders
                .iter()
                .find_map(|it| ObjectStat::linked(&it.link, key))
        };
        let lasts = by_name.is_some() || segment.is_some_and(|it| !it.is_removed);
        let mut seen = match segment.map(|it| it.stat).or(by_name).or_else(by_link) {
            Some(stat) => self.sighting(stat, lasts),
            None => Sighting {
                bytes: object.by_page_tables(holders, activity.node_gain_bytes)?,
                ..Sighting::default()
            },
        };
        if seen.origin == Origin::New && holders.iter().any(|it| it.is_anonymous) {
            seen.origin = Origin::Step;
        }
        // Of a segment that nobody maps, the step is known to be the maker.
        seen.hold = held_by.map_or(Hold::None, |it| firmest(it).unwrap_or(Hold::Maps));
        seen.device = key.device().filter(|_| object.name.is_some());
        seen.is_hugetlb = object.is_hugetlb;
        self.followed.insert(key, object);
        Some(seen)
    }

    /// Adds the user's new files. Returns what the file systems have gained beyond those, if the
    /// search was cut short.
    fn add_files(
        &mut self,
        sightings: &mut BTreeMap<ObjectKey, Sighting>,
        ever_held: &HashSet<ObjectKey>,
        holders: &Holders<'_>,
    ) -> u64 {
        let in_mounts = |sightings: &BTreeMap<ObjectKey, Sighting>, mounts: &MemoryMounts| -> u64 {
            let is_searched = |it: &&Sighting| it.device.is_some_and(|it| mounts.is_searched(it));
            sightings
                .values()
                .filter(is_searched)
                .map(|it| it.bytes.best)
                .sum()
        };
        let (used_bytes, gained_bytes) = self.mounts.usage_bytes();
        let mut other_bytes = used_bytes.saturating_sub(in_mounts(sightings, &self.mounts));
        let is_fresh = other_bytes.abs_diff(self.searched_bytes) >= MIB;
        if is_fresh {
            self.search = (self.mounts).new_files(self.uid, self.started_ms, MOST_ENTRIES);
        }
        for (path, stat) in std::mem::take(&mut self.search.files) {
            let mut seen = self.sighting(stat, true);
            if !ever_held.contains(&stat.key) {
                sightings.insert(stat.key, seen);
                self.search.files.push((path, stat));
            } else if is_fresh {
                // It may have been renamed, or have had its name in another mount namespace.
                self.followed.entry(stat.key).or_default().name = Some(path);
                seen.hold = (holders.get(&stat.key))
                    .and_then(|it| firmest(it))
                    .unwrap_or_default();
                sightings.entry(stat.key).or_insert_with(|| {
                    other_bytes = other_bytes.saturating_sub(stat.bytes);
                    seen
                });
            }
        }
        if is_fresh {
            self.searched_bytes = other_bytes;
        }
        if !self.search.is_cut_short {
            return 0;
        }
        self.caveats.push(caveat(
            "tmpfs_search_limit",
            format!(
                "memory file systems held over {MOST_ENTRIES} entries, so some files count \
                 only in the upper bound"
            ),
        ));
        gained_bytes.saturating_sub(in_mounts(sightings, &self.mounts))
    }

    fn attribute(
        &mut self,
        sightings: &BTreeMap<ObjectKey, Sighting>,
        activity: Activity,
    ) -> SharedMemory {
        let now_ns = monotonic_ns();
        self.history
            .attribution()
            .allot(sightings, activity, now_ns);
        // Of two steps that claim at once, at least one then sees the other.
        self.publish();
        let rivals = claims::rivals(self.claims.as_ref(), &sightings.keys().copied().collect());
        let total = self.history.attribution().settle(&rivals, now_ns);
        self.publish();
        if self.history.attribution().has_too_many_claims {
            self.caveats.push(caveat(
                "shared_objects_limit",
                format!(
                    "the step had over {MOST_CLAIMS} shared memory objects, so the smallest are \
                     not in the lower bound"
                ),
            ));
        }
        total
    }

    fn publish(&mut self) {
        let text = claims::to_text(self.history.attribution().claims());
        let claims = self.claims.as_ref().filter(|_| text != self.published);
        if claims.is_some_and(|it| it.publish(text.as_bytes()).is_ok()) {
            self.published = text;
        }
    }

    /// Tells a count where to find what is firmly the step's.
    fn hand_over(&self, sightings: &BTreeMap<ObjectKey, Sighting>, holders: &Holders<'_>) {
        let claims: Vec<_> = self.history.attribution().claims().collect();
        let firm = claims.into_iter().filter(|(_, it)| it.firm_bytes > 0);
        let objects = firm.filter_map(|(key, claim)| {
            let seen = sightings.get(&key).filter(|it| !it.is_hugetlb)?;
            let holders = holders.get(&key).map_or(&[][..], Vec::as_slice);
            let resident_bytes = |it: &Holding| it.mapped.map_or(0, |it| it.resident_bytes);
            let mappers = holders.iter().filter(|it| resident_bytes(it) > 0);
            Some(OwnObject {
                key,
                claim,
                scanned_bytes: (seen.bytes.width() == 0).then_some(seen.bytes.best),
                name: self.followed.get(&key).and_then(|it| it.name.clone()),
                links: holders
                    .iter()
                    .take(KEPT_LINKS)
                    .map(|it| it.link.clone())
                    .collect(),
                mappers: mappers.map(|it| it.thread).collect(),
            })
        });
        self.history.own_objects.replace(Findings {
            root: self.root.clone(),
            claims: self.claims.clone(),
            mounts: self.mounts.all.clone(),
            objects: objects.collect(),
        });
    }

    fn measure_sockets(&mut self, holdings: &HashMap<u32, Holdings>) -> Sockets {
        let inodes = holdings.values().flat_map(|it| &it.sockets);
        let inodes: HashSet<u64> = inodes.copied().collect();
        if inodes.is_empty() || !self.root.is_system() {
            return Sockets::default();
        }
        let (buffer_bytes, is_told) = sockets::buffer_bytes(&inodes);
        if !is_told && inodes.len() as u64 >= Sockets::MANY {
            self.caveats.push(caveat(
                "socket_buffers_unknown",
                "the kernel does not tell what is queued in the step's sockets, so kernel memory \
                 may be too low"
                    .into(),
            ));
        }
        Sockets {
            count: inodes.len() as u64,
            buffer_bytes,
        }
    }
}

impl Followed {
    /// The size of an object whose links are denied to us. `None` if nothing maps it.
    fn by_page_tables(&mut self, holders: &[&Holding], node_gain_bytes: u64) -> Option<Bounds> {
        let mapped = || holders.iter().filter_map(|it| it.mapped);
        let largest = mapped().map(|it| it.resident_bytes).max()?;
        // Pages that only a dead sharer touched are in nobody's page tables.
        let extent = mapped().map(|it| it.extent_bytes).max()?;
        let shares: u64 = mapped().map(|it| it.proportional_bytes).sum();
        self.mapped_bytes = self.mapped_bytes.max(shares.max(largest)).min(extent);
        // What one process once had mapped is still there, unless the node has lost it since.
        self.resident_bytes = (self.resident_bytes.min(node_gain_bytes).max(largest)).min(extent);
        let max = extent.min(node_gain_bytes).max(self.mapped_bytes);
        Some(Bounds::new(self.resident_bytes, self.mapped_bytes, max))
    }
}

fn has_touched(target: &ScanTarget) -> bool {
    target.footprint.shmem_bytes + target.footprint.hugetlb_bytes > 0
}

fn firmest(holders: &[&Holding]) -> Option<Hold> {
    holders.iter().map(|it| it.hold).max()
}

fn caveat(code: &str, message: String) -> Caveat {
    Caveat {
        code: code.into(),
        message,
    }
}
