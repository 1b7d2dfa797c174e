//! Which of the node's shared memory is the step's: each scan allots credit to objects' growth.
//!
//! | An object that the step | Lower bound | Best figure | Upper bound |
//! |---|---|---|---|
//! | Has held for writing | What firm credit covered, within its reach | What any credit covered | All of it |
//! | Has not | Nothing | As the upper bound, on a further sign | All of it, if credit covered most |
//!
//! What other steps have claimed comes off all three.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use steptally_core::bounds::Bounds;
use steptally_core::units::MIB;

use super::credit::Credit;
use super::object::{Claim, Hold, Object, RECENT_NS, Rival, Sighting, spend};
use crate::observation::SharedMemory;

/// A step's list of claims is kept in memory on the node. Past this many, the smallest objects
/// leave its lower bound.
pub const MOST_CLAIMS: usize = 16_384;

/// What a scan of shared memory is told about the step.
#[derive(Debug, Clone, Copy, Default)]
pub struct Activity {
    /// The time of the latest sample.
    pub at_ns: u64,
    /// Since the step began.
    pub credit: Credit,
    /// What the node's shared memory has gained since the step began.
    pub node_gain_bytes: u64,
    pub wants_sockets: bool,
}

/// `K` names an object. A scan calls [`Self::allot`], publishes [`Self::claims`], reads the other
/// steps' claims, and then calls [`Self::settle`].
#[derive(Debug)]
pub struct Attribution<K> {
    objects: BTreeMap<K, Object>,
    last: Activity,
    /// What the last scan left of its own credit.
    leftover: Credit,
    /// The credit that has gone to objects that are not tied. Each is offered all of it, as there
    /// is no telling which of them it made.
    untied_bytes: u64,
    pub has_too_many_claims: bool,
}

impl<K> Default for Attribution<K> {
    fn default() -> Self {
        Self {
            objects: BTreeMap::new(),
            last: Activity::default(),
            leftover: Credit::default(),
            untied_bytes: 0,
            has_too_many_claims: false,
        }
    }
}

impl<K: Ord + Copy> Attribution<K> {
    /// `sightings` has every object that exists and may be the step's. `now_ns` dates new claims.
    pub fn allot(&mut self, sightings: &BTreeMap<K, Sighting>, activity: Activity, now_ns: u64) {
        // A worker that was abandoned may come back to life.
        if activity.at_ns < self.last.at_ns {
            return;
        }
        let at_ns = activity.at_ns;
        let mut fresh = activity.credit.zip(self.last.credit, u64::saturating_sub);
        if at_ns > self.last.at_ns + RECENT_NS {
            self.leftover = Credit::default();
        }
        self.last = activity;
        // The node's counter is a balance, so it does not show what took the place of our own.
        let lost_bytes = self.update(sightings, at_ns);
        fresh.faulted_bytes += spend(lost_bytes, &mut [&mut fresh.unmatched_bytes]);

        let mut credit = fresh.zip(self.leftover, u64::saturating_add);
        self.cover_growth(&mut credit, at_ns);
        self.leftover = credit.zip(fresh, u64::min);
        self.note_written_file_systems(at_ns);
        for object in self.objects.values_mut() {
            if at_ns > object.grew_ns + RECENT_NS {
                object.awaiting_bytes = 0;
            }
            object.renew_claim(now_ns);
        }
        self.limit_claims();
    }

    pub fn claims(&self) -> impl Iterator<Item = (K, Claim)> {
        (self.objects.iter()).filter_map(|(key, it)| Some((*key, it.claim?)))
    }

    /// Gives way to the other steps' claims, and adds up what is left.
    pub fn settle(&mut self, rivals: &BTreeMap<K, Vec<Rival>>, now_ns: u64) -> SharedMemory {
        for (key, rivals) in rivals {
            if let Some(object) = self.objects.get_mut(key) {
                object.yield_to(rivals, now_ns);
            }
        }
        self.limit_claims();
        let mut total = SharedMemory::default();
        let (mut untied, mut untied_named_bytes, mut new_doubt_bytes) = (Bounds::default(), 0, 0);
        for object in self.objects.values() {
            let (seen, share) = (object.seen, object.share());
            if seen.is_hugetlb {
                total.hugetlb_bytes += share.best;
                continue;
            }
            let named_bytes = if seen.lasts { share.best } else { 0 };
            if object.is_within_reach() {
                total.bytes = total.bytes + share;
                total.named_bytes += named_bytes;
            } else {
                untied = untied + share;
                untied_named_bytes += named_bytes;
            }
            if seen.hold != Hold::None {
                total.foreign_bytes += seen.bytes.best.saturating_sub(share.min);
            }
            if object.grew_ns == self.last.at_ns {
                new_doubt_bytes += share.width();
            }
        }
        let capped = |bytes: u64| bytes.min(self.untied_bytes + self.untied_bytes / 32);
        total.bytes = total.bytes + Bounds::new(0, capped(untied.best), capped(untied.max));
        total.named_bytes += capped(untied_named_bytes);
        total.is_unsettled = new_doubt_bytes > MIB;
        total
    }

    /// Returns how much is gone of what credit had covered.
    fn update(&mut self, sightings: &BTreeMap<K, Sighting>, at_ns: u64) -> u64 {
        let mut lost_bytes = 0;
        self.objects.retain(|key, object| {
            let exists = sightings.contains_key(key);
            lost_bytes += if exists { 0 } else { object.covered_bytes };
            exists
        });
        for (key, seen) in sightings {
            let object = (self.objects.entry(*key)).or_insert_with(|| Object::new(*seen));
            lost_bytes += object.update(*seen, at_ns);
        }
        lost_bytes
    }

    fn cover_growth(&mut self, credit: &mut Credit, at_ns: u64) {
        let (mut tied, mut untied): (Vec<_>, Vec<_>) =
            self.objects.values_mut().partition(|it| it.is_tied());
        // The smallest first, so that somebody else's large object cannot use up the credit.
        for objects in [&mut tied, &mut untied] {
            objects.sort_by_key(|it| (at_ns > it.grew_ns + RECENT_NS, it.awaiting_bytes));
        }
        // Growth since the scan was ordered can take credit that is an untied object's.
        let offered_bytes = credit.unheld_bytes();
        for object in &mut tied {
            object.take_firm(credit, at_ns);
        }
        for object in tied {
            object.take(&mut [
                &mut credit.written_bytes,
                &mut credit.late_written_bytes,
                &mut credit.allocated_bytes,
            ]);
            if object.tie == Hold::Writes {
                object.take(&mut [&mut credit.unmatched_bytes]);
            }
        }

        let mut covered_bytes = 0;
        for object in untied {
            let before = object.covered_bytes;
            object.take_firm(credit, at_ns);
            let firm_bytes = object.covered_bytes - before;
            self.untied_bytes += firm_bytes;
            object.take(&mut [&mut (offered_bytes - firm_bytes)]);
            covered_bytes += object.possible_bytes();
        }
        self.untied_bytes = self.untied_bytes.min(covered_bytes);
        let sources = &mut [
            &mut credit.written_bytes,
            &mut credit.allocated_bytes,
            &mut credit.faulted_bytes,
        ];
        self.untied_bytes += spend(covered_bytes - self.untied_bytes, sources);
    }

    /// New files beside one that the step is writing are likely its own too.
    fn note_written_file_systems(&mut self, at_ns: u64) {
        let written = (self.objects.values())
            .filter(|it| it.is_tied() && it.grew_ns == at_ns && it.covered_bytes > 0);
        let devices: BTreeSet<u64> = written.filter_map(|it| it.seen.device).collect();
        for object in self.objects.values_mut() {
            let is_beside = object.seen.device.is_some_and(|it| devices.contains(&it));
            object.is_likely |= is_beside && at_ns <= object.grew_ns + RECENT_NS;
        }
    }

    fn limit_claims(&mut self) {
        let mut claims: Vec<_> = self.claims().collect();
        if claims.len() > MOST_CLAIMS {
            self.has_too_many_claims = true;
            claims.sort_by_key(|(_, it)| Reverse(it.firm_bytes));
            for (key, _) in &claims[MOST_CLAIMS..] {
                self.objects.entry(*key).and_modify(|it| it.claim = None);
            }
        }
    }
}

#[cfg(test)]
mod tests;
