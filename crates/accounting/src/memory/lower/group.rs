//! A lower bound on the private memory of one fork group.
//!
//! The group's total is the sum, over members, of the pages that no elder maps. A member inherits
//! pages only at its birth, so any bound on what it shares with its elders, however old, still holds.

use std::collections::BTreeMap;

use steptally_core::units::MIB;

use crate::observation::{AddressSpace, Footprint, PageDetail, ProcessId};
use crate::table::{Prec, Seniority};

const COUNTER_NOISE_BYTES: u64 = MIB;

#[derive(Debug, Clone, Default)]
pub struct Member {
    pub id: ProcessId,
    pub footprint: Footprint,
    /// At most this much of its anonymous memory is mapped by an elder too.
    inherited_bytes: u64,
    exclusive_hugetlb_bytes: u64,
    /// The `MADV_FREE` pages that the last scan found, and those that may have been marked since.
    lazy_bytes: u64,
    lazy_doubt_bytes: u64,
    /// The most that it can have marked since the last scan began.
    marked_in_scan_bytes: u64,
    /// The last scan did not look for such pages, so `lazy_bytes` is of an earlier one.
    is_lazy_stale: bool,
}

impl Member {
    pub fn own_bytes(&self) -> u64 {
        self.footprint.anon_bytes - self.inherited_bytes
    }

    /// What its counter has and a scan did not find. `munmap` takes a mapping off the list at once,
    /// and the counter falls only as the pages go.
    pub fn unwalked_bytes(&self, detail: PageDetail) -> u64 {
        let bytes = (self.footprint.anon_bytes).saturating_sub(detail.walked_bytes);
        if bytes > COUNTER_NOISE_BYTES {
            bytes
        } else {
            0
        }
    }
}

/// What one or more groups hold at least.
#[derive(Debug, Clone, Copy, Default)]
pub struct ProvenPrivate {
    /// With `MADV_FREE` pages still in it: `lazy_bytes` for certain, and perhaps `lazy_doubt_bytes`.
    pub anon_bytes: u64,
    pub lazy_bytes: u64,
    pub lazy_doubt_bytes: u64,
    /// The part of `lazy_bytes` that the last scan did not look at again.
    pub stale_lazy_bytes: u64,
    pub hugetlb_bytes: u64,
}

impl ProvenPrivate {
    pub fn in_use_bytes(self) -> u64 {
        (self.anon_bytes).saturating_sub(self.lazy_bytes + self.lazy_doubt_bytes)
    }

    /// All but the pages that the last scan saw to be given back.
    pub fn with_unchecked_bytes(self) -> u64 {
        (self.anon_bytes + self.stale_lazy_bytes).saturating_sub(self.lazy_bytes)
    }
}

#[derive(Debug, Clone, Default)]
pub struct GroupLowerBound {
    members: BTreeMap<Seniority, Member>,
    proven: ProvenPrivate,
    /// The proportional shares that the scan under way has found, less all that was unmapped
    /// meanwhile: that was counted, or made the other sharers' shares grow.
    scan_bytes: i128,
}

impl GroupLowerBound {
    pub fn members(&self) -> &BTreeMap<Seniority, Member> {
        &self.members
    }

    /// As of the last [`Self::refresh`].
    pub fn proven(&self) -> ProvenPrivate {
        self.proven
    }

    /// The most that a fork can have inherited from its parent. `None` if that is no member, or too
    /// small to have forked it, as a subreaper can be.
    pub fn heritage(
        &self,
        parent: Option<Seniority>,
        anon_bytes: u64,
        faulted: u64,
    ) -> Option<u64> {
        let largest = self.members.get(&parent?)?.footprint.largest_anon_bytes();
        (anon_bytes <= largest + faulted).then_some(largest.min(anon_bytes))
    }

    /// Returns what the newcomer counts as having inherited: all that it has, if it is a fork of
    /// unknown `heritage`.
    pub fn admit(
        &mut self,
        prec: &Prec,
        space: &AddressSpace,
        parent: Option<Seniority>,
        heritage: Option<u64>,
    ) -> u64 {
        let (id, footprint) = (prec.id, space.footprint);
        let inherited_bytes = match space.forked {
            true => heritage.unwrap_or(footprint.anon_bytes),
            false => 0,
        };
        let parent = parent.and_then(|it| self.members.get(&it));
        let lazy_bytes = parent.map_or(0, |it| it.lazy_bytes.min(inherited_bytes));
        let member = Member {
            id,
            footprint,
            inherited_bytes,
            lazy_bytes,
            lazy_doubt_bytes: parent.map_or(0, |it| {
                it.lazy_doubt_bytes.min(inherited_bytes - lazy_bytes)
            }),
            ..Member::default()
        };
        self.proven.anon_bytes += member.own_bytes();
        self.members.insert(prec.seniority, member);
        inherited_bytes
    }

    /// Returns the member's previous counters. `None` if it is no member.
    pub fn update(&mut self, who: Seniority, now: Footprint) -> Option<Footprint> {
        let member = self.members.get_mut(&who)?;
        let before = std::mem::replace(&mut member.footprint, now);
        member.inherited_bytes = member.inherited_bytes.min(now.anon_bytes);
        member.lazy_bytes = member.lazy_bytes.min(now.anon_bytes);
        member.exclusive_hugetlb_bytes = member.exclusive_hugetlb_bytes.min(now.hugetlb_bytes);
        self.proven.anon_bytes += now.anon_bytes.saturating_sub(before.anon_bytes);
        self.free(before.anon_bytes.saturating_sub(now.anon_bytes));
        Some(before)
    }

    pub fn remove(&mut self, who: Seniority) -> Option<Member> {
        (self.members.remove(&who)).inspect(|it| self.free(it.footprint.anon_bytes))
    }

    /// The member ran while this much was marked `MADV_FREE` somewhere on the node. Returns whether
    /// it may hold any such pages.
    pub fn suspect_madv_free(&mut self, who: Seniority, bytes: u64) -> bool {
        self.members.get_mut(&who).is_some_and(|member| {
            let room = member.footprint.anon_bytes - member.lazy_bytes;
            member.lazy_doubt_bytes = (member.lazy_doubt_bytes + bytes).min(room);
            member.marked_in_scan_bytes = member.marked_in_scan_bytes.saturating_add(bytes);
            member.lazy_bytes + member.lazy_doubt_bytes > 0
        })
    }

    pub fn begin_scan(&mut self) {
        self.scan_bytes = 0;
        for member in self.members.values_mut() {
            member.marked_in_scan_bytes = 0;
        }
    }

    /// At most this much was mapped and unmapped again, where the scan under way may have counted it.
    pub fn discount_scan(&mut self, bytes: u64) {
        self.scan_bytes -= i128::from(bytes);
    }

    /// `lazy_since_bytes` is what the node marked `MADV_FREE` since the read was ordered.
    pub fn take_detail(&mut self, who: Seniority, detail: PageDetail, lazy_since_bytes: u64) {
        let Some(member) = self.members.get_mut(&who) else {
            return;
        };
        let (now, unwalked) = (member.footprint, member.unwalked_bytes(detail));
        self.scan_bytes += i128::from(detail.proportional_bytes.map_or(0, |(low, _)| low));
        member.inherited_bytes = member.inherited_bytes.min(detail.shared_bytes + unwalked);
        member.exclusive_hugetlb_bytes = detail.exclusive_hugetlb_bytes.min(now.hugetlb_bytes);
        member.is_lazy_stale = detail.lazily_freed_bytes.is_none();
        if let Some(lazy) = detail.lazily_freed_bytes {
            // A member that slept through the scan marked nothing, and would not be scanned again.
            let marked = lazy_since_bytes.min(member.marked_in_scan_bytes);
            let doubt = marked + unwalked.min(member.lazy_bytes + member.lazy_doubt_bytes);
            member.lazy_bytes = lazy.min(now.anon_bytes);
            member.lazy_doubt_bytes = doubt.min(now.anon_bytes - member.lazy_bytes);
        }
    }

    /// Returns what the scan has proven by itself.
    pub fn finish_scan(&mut self) -> u64 {
        let bytes = u64::try_from(self.scan_bytes).unwrap_or(0);
        self.proven.anon_bytes = self.proven.anon_bytes.max(bytes);
        bytes
    }

    /// What a member adds to the total beyond its elders, at least.
    pub fn added_bytes(&self, who: Seniority) -> u64 {
        match self.members.first_key_value() {
            Some((eldest, member)) if *eldest == who => member.footprint.anon_bytes,
            _ => self.members.get(&who).map_or(0, Member::own_bytes),
        }
    }

    /// Works out the bound after a sample's changes. Returns the plain sums of the members'
    /// anonymous and hugetlb memory, which no figure can exceed.
    pub fn refresh(&mut self) -> (u64, u64) {
        let (mut now, mut juniors_own) = (ProvenPrivate::default(), 0);
        let (mut anon_sum, mut hugetlb_sum, mut hugetlb_shared) = (0, 0, 0);
        let (mut most_lazy, mut most_possible) = (0, 0);
        let eldest = self.members.keys().next();
        for (who, member) in self.members.iter().rev() {
            let (anon_bytes, hugetlb_bytes) =
                (member.footprint.anon_bytes, member.footprint.hugetlb_bytes);
            now.anon_bytes = now.anon_bytes.max(anon_bytes + juniors_own);
            juniors_own += member.own_bytes();
            let counted = if Some(who) == eldest {
                anon_bytes
            } else {
                member.own_bytes()
            };
            now.lazy_bytes += member.lazy_bytes.min(counted);
            now.lazy_doubt_bytes += member.lazy_doubt_bytes.min(counted);
            if member.is_lazy_stale {
                now.stale_lazy_bytes += member.lazy_bytes.min(counted);
            }
            most_lazy = member.lazy_bytes.max(most_lazy);
            most_possible = (member.lazy_bytes + member.lazy_doubt_bytes).max(most_possible);
            now.hugetlb_bytes += member.exclusive_hugetlb_bytes;
            hugetlb_shared = hugetlb_shared.max(hugetlb_bytes - member.exclusive_hugetlb_bytes);
            (anon_sum, hugetlb_sum) = (anon_sum + anon_bytes, hugetlb_sum + hugetlb_bytes);
        }
        now.anon_bytes = now.anon_bytes.max(self.proven.anon_bytes).min(anon_sum);
        now.hugetlb_bytes += hugetlb_shared;
        // A fork can be left alone with `MADV_FREE` pages that it inherited.
        let possible = (now.lazy_bytes + now.lazy_doubt_bytes).max(most_possible);
        now.lazy_bytes = now.lazy_bytes.max(most_lazy);
        now.lazy_doubt_bytes = possible - now.lazy_bytes;
        self.proven = now;
        (anon_sum, hugetlb_sum)
    }

    fn free(&mut self, bytes: u64) {
        self.proven.anon_bytes = self.proven.anon_bytes.saturating_sub(bytes);
        self.discount_scan(bytes);
    }
}
