//! The shared memory that scans have tied to the step, for a count to measure afresh.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use steptally_accounting::memory::Claim;

use super::claims::rivals;
use super::holdings;
use super::object::{ObjectKey, ObjectStat};
use super::sysv::sysv_segments;
use crate::procfs::mounts::Mount;
use crate::root::Root;
use crate::siblings::Claims;

/// An object that is firmly the step's, and the ways to measure it.
#[derive(Debug)]
pub(super) struct OwnObject {
    pub key: ObjectKey,
    pub claim: Claim,
    /// Its size at the scan, if more than page tables showed it.
    pub scanned_bytes: Option<u64>,
    pub name: Option<PathBuf>,
    pub links: Vec<PathBuf>,
    /// The thread whose page tables had most of it.
    pub mapper: Option<u32>,
}

/// What the latest scan found.
#[derive(Debug, Default)]
pub(super) struct Findings {
    pub root: Root,
    pub claims: Option<Claims>,
    pub mounts: Vec<Mount>,
    pub objects: Vec<OwnObject>,
}

/// A handle that any thread may use.
#[derive(Debug, Clone, Default)]
pub struct OwnObjects(Arc<Mutex<Arc<Findings>>>);

impl OwnObjects {
    pub(super) fn replace(&self, findings: Findings) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(findings);
    }

    /// By a number that stays the same for each object: how much of it exists now, as far as the
    /// step can have made it. Huge pages are left out. It can block.
    pub fn measure(&self) -> BTreeMap<u64, u64> {
        let found = (self.0.lock().unwrap_or_else(PoisonError::into_inner)).clone();
        if found.objects.is_empty() {
            return BTreeMap::new();
        }
        let keys = found.objects.iter().map(|it| it.key).collect();
        let rivals = rivals(found.claims.as_ref(), &keys);
        let segments = sysv_segments(&found.root);
        let mut mappings = BTreeMap::new();
        let mut resident_bytes = |object: &OwnObject| {
            let thread = object.mapper?;
            let read = || holdings::mappings(&found.root, thread, true, &found.mounts);
            let held = mappings.entry(thread).or_insert_with(read).iter();
            let mapped = held
                .filter(|it| it.key == object.key)
                .filter_map(|it| it.mapped);
            mapped.map(|it| it.resident_bytes).max()
        };
        let measure = |object: &OwnObject| {
            let stat = (segments.get(&object.key).map(|it| it.stat))
                .or_else(|| ObjectStat::named(object.name.as_ref()?, object.key))
                .or_else(|| {
                    (object.links.iter()).find_map(|it| ObjectStat::linked(it, object.key))
                });
            let bytes = (stat.map(|it| it.bytes)).or_else(|| resident_bytes(object))?;
            // What has been freed may all have been the step's part.
            let freed_bytes = object.scanned_bytes.unwrap_or(0).saturating_sub(bytes);
            let rivals = rivals.get(&object.key).map_or(&[][..], Vec::as_slice);
            let own_bytes = (object.claim.firm_bytes.saturating_sub(freed_bytes))
                .min(object.claim.room_bytes(bytes, rivals));
            let mut hasher = DefaultHasher::new();
            object.key.hash(&mut hasher);
            Some((hasher.finish(), own_bytes))
        };
        found.objects.iter().filter_map(measure).collect()
    }
}
