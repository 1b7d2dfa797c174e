//! One fork group's upper bound, which follows the page faults, and its best figure.
//!
//! A scan of the members' page tables narrows both, and the lower bound.

use std::collections::BTreeSet;

use steptally_core::bounds::{Bounds, tolerance};

use crate::memory::lower::GroupLowerBound;
use crate::memory::process_delta::ProcessDelta;
use crate::memory::skew::NodeDelta;
use crate::observation::{AddressSpace, PageDetail};
use crate::table::{Prec, Seniority};

/// One pass over all members' page tables. It is not atomic, so it tracks what disturbs it.
#[derive(Debug, Clone)]
struct PageTableScan {
    unread: BTreeSet<Seniority>,
    /// The proportional shares, plus those that were missed because pages were allocated, copied or
    /// forked meanwhile. `u64::MAX` once a member could not be read.
    at_most_bytes: u64,
    before: Bounds,
}

#[derive(Debug, Clone, Default)]
pub struct ForkGroup {
    pub lower: GroupLowerBound,
    /// Anonymous memory, `MADV_FREE` pages included. The best figure has no guess at copies yet.
    anon: Bounds,
    pub hugetlb: Bounds,
    /// Possible copies since the last scan, and the share of the earlier ones that it confirmed.
    unconfirmed_bytes: u64,
    confirmed_share: f64,
    /// Members whose pages may live on in a child.
    forkers: BTreeSet<Seniority>,
    /// The youngest member when an orphan last joined, which may be the child of any before it.
    all_forked_up_to: Option<Seniority>,
    /// In this sample: what newcomers with no known parent may have inherited, and what was
    /// taken for freed because its owner was not known to have forked.
    orphaned_bytes: u64,
    presumed_freed_bytes: u64,
    scan: Option<PageTableScan>,
    /// A new scan could find something that the last one did not.
    pub is_disturbed: bool,
}

impl ForkGroup {
    /// Takes in a member's reading, or admits a process at first sight or after its exec.
    pub fn take(
        &mut self,
        prec: &Prec,
        parent: Option<Seniority>,
        space: &AddressSpace,
        faults: u64,
        node: NodeDelta,
    ) -> ProcessDelta {
        let now = space.footprint;
        let delta = if let Some(before) = self.lower.update(prec.seniority, now) {
            ProcessDelta::between(&before, &now, faults, node)
        } else {
            let heritage = (self.lower).heritage(parent, now.anon_bytes, node.most_faulted(faults));
            if space.forked && heritage.is_none() {
                self.all_forked_up_to = self.lower.members().keys().next_back().copied();
                self.orphaned_bytes += now.largest_anon_bytes();
            }
            self.forkers
                .extend(parent.filter(|_| space.forked && heritage.is_some()));
            let inherited_bytes = self.lower.admit(prec, space, parent, heritage);
            self.add_to_scan(inherited_bytes);
            ProcessDelta::since_birth(inherited_bytes, space, faults, node)
        };
        self.grow(delta.rise, delta.copied);
        self.shrink(delta.fall, 0);
        self.lower.discount_scan(delta.excursion);
        self.is_disturbed |= (self.lower).suspect_madv_free(prec.seniority, node.lazily_freed);
        delta
    }

    /// Removes a member that died or exec'd, and returns the most that this can have freed.
    pub fn leave(&mut self, who: Seniority) -> u64 {
        let Some(member) = self.lower.remove(who) else {
            return 0;
        };
        let has_forked = self.forkers.remove(&who) || Some(who) <= self.all_forked_up_to;
        let surely_freed = if has_forked { 0 } else { member.own_bytes() };
        self.presumed_freed_bytes += surely_freed;
        self.scan.as_mut().map(|it| it.unread.remove(&who));
        self.shrink(member.footprint.anon_bytes, surely_freed);
        member.footprint.anon_bytes
    }

    /// Ends a sample, and returns what orphans add to the upper bound. Their pages are known
    /// already, but for what processes that we did not see brought in: at most `unseen_bytes`.
    pub fn account_for_orphans(&mut self, unseen_bytes: u64) -> u64 {
        let unknown = unseen_bytes.saturating_add(std::mem::take(&mut self.presumed_freed_bytes));
        let copied = std::mem::take(&mut self.orphaned_bytes).min(unknown);
        self.grow(0, copied);
        copied
    }

    /// Works out the figures after a sample's changes.
    pub fn refresh(&mut self) {
        let (anon_sum, hugetlb_sum) = self.lower.refresh();
        let (proven, Bounds { best, max, .. }) = (self.lower.proven(), self.anon);
        self.anon = Bounds::new(proven.anon_bytes, best, max.min(anon_sum));
        assert!(self.anon.max <= anon_sum, "more than the members map");
        self.hugetlb = Bounds::new(proven.hugetlb_bytes, 0, hugetlb_sum);
        self.unconfirmed_bytes = self.unconfirmed_bytes.min(self.anon.max - self.anon.best);
    }

    pub fn anon(&self) -> Bounds {
        let Bounds { min, best, max } = self.anon;
        Bounds::new(min, best + self.guessed_bytes(), max)
    }

    /// The part of the best figure that is a guess at how many faults were copies.
    pub fn guessed_bytes(&self) -> u64 {
        (self.unconfirmed_bytes as f64 * self.confirmed_share) as u64
    }

    /// The members that the scan under way has yet to read.
    pub fn unread(&self) -> Option<&BTreeSet<Seniority>> {
        self.scan.as_ref().map(|it| &it.unread)
    }

    pub fn begin_scan(&mut self) {
        self.is_disturbed = false;
        self.lower.begin_scan();
        self.scan = Some(PageTableScan {
            unread: self.lower.members().keys().copied().collect(),
            at_most_bytes: 0,
            before: self.anon,
        });
    }

    /// `None` where the member could not be read.
    pub fn take_detail(
        &mut self,
        who: Seniority,
        detail: Option<PageDetail>,
        lazy_since_bytes: u64,
    ) {
        if !self.scan.as_mut().is_some_and(|it| it.unread.remove(&who)) {
            return;
        }
        let share = detail.and_then(|it| it.proportional_bytes);
        self.add_to_scan(share.map_or(u64::MAX, |(_, high)| high));
        if let Some(detail) = detail {
            self.add_to_scan(self.lower.members()[&who].unwalked_bytes(detail));
            self.lower.take_detail(who, detail, lazy_since_bytes);
        }
    }

    /// Processes that a scan cannot read keep their share of each page, so it comes out low: forks
    /// that no sample saw, and any process in exit or exec, until the kernel has unmapped it.
    pub fn note_unread_sharers(
        &mut self,
        is_any_unmapping: bool,
        has_forked: impl Fn(u32) -> bool,
    ) {
        if self.scan.is_some() {
            let members = self.lower.members().values();
            let forkers = members.filter(|it| has_forked(it.id.pid));
            let bytes = forkers.map(|it| it.footprint.anon_bytes).sum();
            self.add_to_scan(if is_any_unmapping { u64::MAX } else { bytes });
            self.is_disturbed |= is_any_unmapping || bytes > 0;
        }
    }

    pub fn finish_scan_if_done(&mut self) {
        if let Some(scan) = self.scan.take_if(|it| it.unread.is_empty()) {
            let Bounds { best, max, .. } = scan.before;
            let confirmed = self.lower.finish_scan().saturating_sub(best);
            // What is only the counters' noise would be multiplied by all later faults.
            let confirmed = if confirmed > tolerance(0) {
                confirmed
            } else {
                0
            };
            self.confirmed_share = (confirmed as f64 / (max - best).max(1) as f64).min(1.0);
            self.anon.best = self.lower.proven().anon_bytes;
            self.anon.max = self.anon.max.min(scan.at_most_bytes);
        }
    }

    fn grow(&mut self, rise: u64, copied: u64) {
        self.anon.best += rise;
        self.anon.max += rise + copied;
        self.unconfirmed_bytes += copied;
        self.is_disturbed |= rise + copied > 0;
        // What looks like a copy may be a page unmapped and another mapped: two disturbances.
        self.add_to_scan(rise + 2 * copied);
    }

    fn shrink(&mut self, at_most: u64, at_least: u64) {
        self.anon.best = self.anon.best.saturating_sub(at_most);
        self.anon.max = self.anon.max.saturating_sub(at_least);
        self.unconfirmed_bytes = self.unconfirmed_bytes.saturating_sub(at_most);
        self.is_disturbed |= at_most > 0;
        self.add_to_scan(at_most);
    }

    fn add_to_scan(&mut self, bytes: u64) {
        if let Some(scan) = &mut self.scan {
            scan.at_most_bytes = scan.at_most_bytes.saturating_add(bytes);
        }
    }
}
