//! The shared memory that scans have tied to the step, for a count to measure afresh.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use steptally_accounting::memory::Claim;

use super::claims::rivals;
use super::holdings::{self, Holding};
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
    /// A thread of each process whose page tables had some of it.
    pub mappers: BTreeSet<u32>,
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
        let passes = LazyCell::new(|| [found.page_tables(), found.page_tables()]);
        let measure = |object: &OwnObject| {
            let stat = (segments.get(&object.key).map(|it| it.stat))
                .or_else(|| ObjectStat::named(object.name.as_ref()?, object.key))
                .or_else(|| {
                    (object.links.iter()).find_map(|it| ObjectStat::linked(it, object.key))
                });
            let bytes = (stat.map(|it| it.bytes)).or_else(|| object.resident_bytes(&passes))?;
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

/// One reading of the mappings of each process that maps one of the objects.
type PageTables = BTreeMap<u32, Vec<Holding>>;

impl Findings {
    fn page_tables(&self) -> PageTables {
        let mappers = self.objects.iter().flat_map(|it| &it.mappers);
        let read = |&thread: &u32| {
            (
                thread,
                holdings::mappings(&self.root, thread, true, &self.mounts),
            )
        };
        mappers
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(read)
            .collect()
    }
}

impl OwnObject {
    /// What is resident of it, where its links are denied to us. `None` if nothing maps it.
    fn resident_bytes(&self, passes: &[PageTables; 2]) -> Option<u64> {
        let mappings = |pass: usize, thread: &u32| {
            let held = passes[pass][thread].iter().filter(|it| it.key == self.key);
            held.filter_map(|it| it.mapped)
        };
        let latest = self.mappers.iter().flat_map(|it| mappings(1, it));
        let largest = latest.map(|it| it.resident_bytes).max()?;
        // A share grows when another mapper lets go, so one pass can count a page twice.
        let steady_share = |thread| {
            let [first, second]: [u64; 2] =
                [0, 1].map(|pass| mappings(pass, thread).map(|it| it.proportional_bytes).sum());
            first.min(second)
        };
        Some(largest.max(self.mappers.iter().map(steady_share).sum()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scan::holdings::Mapped;

    #[test]
    fn a_page_whose_share_passes_from_one_mapper_to_another_counts_once() {
        let key = ObjectKey::SysV { id: 1 };
        let holding = |bytes| Holding {
            key,
            thread: 0,
            link: PathBuf::new(),
            name: None,
            is_hugetlb: false,
            is_anonymous: true,
            hold: Default::default(),
            mapped: Some(Mapped {
                resident_bytes: bytes,
                proportional_bytes: bytes,
                extent_bytes: 100,
            }),
            position: None,
        };
        let pass =
            |[a, b]: [u64; 2]| PageTables::from([(1, vec![holding(a)]), (2, vec![holding(b)])]);
        let object = OwnObject {
            key,
            claim: Claim {
                firm_bytes: 100,
                since_ns: 0,
                is_by_touch: true,
            },
            scanned_bytes: None,
            name: None,
            links: Vec::new(),
            mappers: [1, 2].into(),
        };
        assert_eq!(
            object.resident_bytes(&[[40, 40], [40, 40]].map(pass)),
            Some(80)
        );
        assert_eq!(
            object.resident_bytes(&[[40, 40], [0, 40]].map(pass)),
            Some(40)
        );
    }
}
