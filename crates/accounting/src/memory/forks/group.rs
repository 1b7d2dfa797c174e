//! One fork group's upper bound, which follows the page faults, and its best figure.
//!
//! A scan of the members' page tables narrows both, and the lower bound.

use std::collections::BTreeSet;

use steptally_core::bounds::Bounds;

use crate::memory::lower::GroupLowerBound;
use crate::memory::process_delta::{FaultYield, ProcessDelta};
use crate::observation::{AddressSpace, Footprint, PageDetail};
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
    best_bytes: u64,
    max_bytes: u64,
    hugetlb_max_bytes: u64,
    /// Possible copies since the last scan, and the share of the earlier ones that it confirmed.
    unconfirmed_bytes: u64,
    confirmed_share: f64,
    /// Members whose pages may live on in a child.
    forkers: BTreeSet<Seniority>,
    /// In this sample: what newcomers with no known parent may have inherited, and what was
    /// taken for freed because its owner was not known to have forked.
    orphaned_bytes: u64,
    presumed_freed_bytes: u64,
    scan: Option<PageTableScan>,
    /// A new scan could find something that the last one did not.
    pub is_disturbed: bool,
}

impl ForkGroup {
    /// Admits a process at first sight, or after its exec.
    pub fn join(
        &mut self,
        prec: &Prec,
        parent: Option<Seniority>,
        space: &AddressSpace,
        faults: u64,
        by: FaultYield,
    ) -> ProcessDelta {
        let (now, faulted) = (space.footprint, by.at_most(faults));
        // A subreaper is a parent that did not fork it; then the child's size gives that away.
        let forker = parent
            .and_then(|it| {
                Some((
                    it,
                    self.lower
                        .members()
                        .get(&it)?
                        .footprint
                        .largest_anon_bytes(),
                ))
            })
            .filter(|(_, largest)| now.anon_bytes <= largest + faulted);
        let inherited_bytes = match forker {
            _ if !space.forked => 0,
            Some((parent, largest)) => {
                self.forkers.insert(parent);
                largest.min(now.anon_bytes)
            }
            None => {
                self.forkers.extend(self.lower.members().keys());
                self.orphaned_bytes += now.largest_anon_bytes();
                now.anon_bytes
            }
        };
        let delta = ProcessDelta::since_birth(inherited_bytes, space, faults, by);
        self.lower
            .admit(prec.seniority, prec.id, now, inherited_bytes);
        self.grow(delta);
        self.add_to_scan(inherited_bytes);
        delta
    }

    pub fn update(
        &mut self,
        who: Seniority,
        now: Footprint,
        faults: u64,
        by: FaultYield,
    ) -> ProcessDelta {
        let before = self
            .lower
            .members()
            .get(&who)
            .map_or(now, |it| it.footprint);
        let delta = ProcessDelta::between(&before, &now, faults, by);
        self.lower.update(who, now);
        self.grow(delta);
        self.shrink(delta.fall, 0);
        delta
    }

    /// Removes a member that died or exec'd, and returns the most that this can have freed.
    pub fn leave(&mut self, who: Seniority) -> u64 {
        let Some(member) = self.lower.remove(who) else {
            return 0;
        };
        let surely_freed = if self.forkers.remove(&who) {
            0
        } else {
            member.own_bytes()
        };
        self.presumed_freed_bytes += surely_freed;
        self.scan.as_mut().map(|it| it.unread.remove(&who));
        self.shrink(member.footprint.anon_bytes, surely_freed);
        member.footprint.anon_bytes
    }

    pub fn suspect_madv_free(&mut self, who: Seniority, bytes: u64) {
        self.is_disturbed |= self.lower.suspect_madv_free(who, bytes);
    }

    /// Ends a sample, and returns what orphans add to the upper bound. Their pages are known
    /// already, but for what processes that we did not see brought in: at most `unseen_bytes`.
    pub fn account_for_orphans(&mut self, unseen_bytes: u64) -> u64 {
        let unknown = unseen_bytes.saturating_add(std::mem::take(&mut self.presumed_freed_bytes));
        let copied = std::mem::take(&mut self.orphaned_bytes).min(unknown);
        self.grow(ProcessDelta {
            copied,
            ..ProcessDelta::default()
        });
        copied
    }

    /// Works out the figures after a sample's changes.
    pub fn refresh(&mut self) {
        let anon_sum;
        (anon_sum, self.hugetlb_max_bytes) = self.lower.refresh();
        let min = self.lower.proven().anon_bytes;
        let Bounds { best, max, .. } =
            Bounds::new(min, self.best_bytes, self.max_bytes.min(anon_sum));
        assert!(max <= anon_sum, "a group holds more than its members map");
        (self.best_bytes, self.max_bytes) = (best, max);
        self.unconfirmed_bytes = self.unconfirmed_bytes.min(max - best);
    }

    pub fn anon(&self) -> Bounds {
        let best = self.best_bytes + self.guessed_bytes();
        Bounds::new(self.lower.proven().anon_bytes, best, self.max_bytes)
    }

    /// The part of the best figure that is a guess at how many faults were copies.
    pub fn guessed_bytes(&self) -> u64 {
        (self.unconfirmed_bytes as f64 * self.confirmed_share) as u64
    }

    pub fn hugetlb(&self) -> Bounds {
        Bounds::new(self.lower.proven().hugetlb_bytes, 0, self.hugetlb_max_bytes)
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
            before: Bounds::new(
                self.lower.proven().anon_bytes,
                self.best_bytes,
                self.max_bytes,
            ),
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
            let forkers = self
                .lower
                .members()
                .values()
                .filter(|it| has_forked(it.id.pid));
            let bytes = forkers.map(|it| it.footprint.anon_bytes).sum();
            self.add_to_scan(if is_any_unmapping { u64::MAX } else { bytes });
            self.is_disturbed |= is_any_unmapping || bytes > 0;
        }
    }

    pub fn finish_scan_if_done(&mut self) {
        let Some(PageTableScan {
            at_most_bytes,
            before,
            ..
        }) = self.scan.take_if(|it| it.unread.is_empty())
        else {
            return;
        };
        let confirmed = self.lower.finish_scan().saturating_sub(before.best);
        self.confirmed_share =
            (confirmed as f64 / (before.max - before.best).max(1) as f64).min(1.0);
        self.best_bytes = self.lower.proven().anon_bytes;
        self.max_bytes = self.max_bytes.min(at_most_bytes);
    }

    fn grow(&mut self, delta: ProcessDelta) {
        self.best_bytes += delta.rise;
        self.max_bytes += delta.rise + delta.copied;
        self.unconfirmed_bytes += delta.copied;
        self.is_disturbed |= delta.rise + delta.copied > 0;
        // What looks like a copy may be a page unmapped and another mapped: two disturbances.
        self.add_to_scan(delta.rise + 2 * delta.copied);
        self.lower.discount_scan(delta.excursion);
    }

    fn shrink(&mut self, at_most: u64, at_least: u64) {
        self.best_bytes = self.best_bytes.saturating_sub(at_most);
        self.max_bytes = self.max_bytes.saturating_sub(at_least);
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
