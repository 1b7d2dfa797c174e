//! The anonymous memory of processes that may share it: one program and its forks.
//!
//! The total is the sum, over members, of the pages that no elder maps. A member can only
//! inherit pages at its birth, so what it shares with its elders never grows. Any bound on
//! that amount, however old, therefore gives a lower bound on the total from cheap counters.
//! The upper bound follows the page faults. A survey of page tables narrows both.

use std::collections::{BTreeMap, BTreeSet};

use steptally_core::bounds::Bounds;

use super::member::Member;
use super::motion::{FaultYield, ProcessDelta};
use crate::observation::{AddressSpace, Footprint, PageDetail, ProcessId};
use crate::table::Seniority;

/// One pass over all members' page tables. It is not atomic, so it tracks what disturbs it.
#[derive(Debug, Clone, Default)]
struct PageTableScan {
    unread: BTreeSet<Seniority>,
    awaited: usize,
    /// The sum of proportional shares, as a range. No upper end once a member is missed.
    at_least: u64,
    at_most: Option<u64>,
    /// Unmapped meanwhile: it was counted, or the remaining sharers' shares grew.
    inflation: u64,
    /// Allocated, copied or forked meanwhile: shares were missed.
    deflation: u64,
    found_before: Bounds,
}

#[derive(Debug, Clone, Default)]
pub struct ForkGroup {
    members: BTreeMap<Seniority, Member>,
    by_pid: BTreeMap<u32, Seniority>,
    /// With what has been given back still in it.
    anon: Bounds,
    /// Possible copies since the last survey, and the share of them that it confirmed.
    unconfirmed_bytes: u64,
    confirmed_share: f64,
    /// In this sample: what newcomers with no known parent may have inherited, and what was
    /// taken for freed because its owner was not known to have forked.
    orphaned_bytes: u64,
    presumed_freed_bytes: u64,
    survey: Option<PageTableScan>,
    disturbed: bool,
    figures: Figures,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Figures {
    pub anon: Bounds,
    /// The part of `anon.best` that is a guess at how many faults were copies.
    pub guessed_bytes: u64,
    pub hugetlb: Bounds,
    pub lazy_bytes: u64,
    pub lazy_doubt_bytes: u64,
}

impl ForkGroup {
    /// Admits a process at first sight, or after its exec.
    pub fn join(
        &mut self,
        (seniority, id): (Seniority, ProcessId),
        parent_pid: u32,
        space: &AddressSpace,
        faults: u64,
        by: FaultYield,
    ) -> ProcessDelta {
        let now = space.footprint;
        let faulted = by.at_most(faults);
        // A subreaper is a parent that did not fork it; then the child's size gives that away.
        let forker = (self.by_pid.get(&parent_pid))
            .and_then(|parent| self.members.get_mut(parent))
            .filter(|parent| {
                space.forked && now.anon_bytes <= largest(&parent.footprint) + faulted
            });
        let (inherited_bytes, new_bytes) = match forker {
            Some(parent) => {
                parent.has_forked = true;
                (largest(&parent.footprint), faulted)
            }
            None if space.forked => {
                self.members
                    .values_mut()
                    .for_each(|it| it.has_forked = true);
                self.orphaned_bytes += largest(&now);
                (now.anon_bytes, faulted)
            }
            None => (0, faulted),
        };
        let member = Member {
            id,
            footprint: now,
            inherited_bytes: inherited_bytes.min(now.anon_bytes),
            has_forked: false,
            exclusive_hugetlb_bytes: 0,
            lazy_bytes: 0,
            lazy_doubt_bytes: 0,
        };
        let at_birth = Footprint {
            anon_bytes: member.inherited_bytes,
            high_water_bytes: member.inherited_bytes,
            ..now
        };
        let mut motion = ProcessDelta::between(&at_birth, &now, faults, by);
        // Pages that it no longer maps may live on in its children.
        motion.copied = new_bytes.saturating_sub(motion.rise);
        if !space.forked {
            // Faults before the exec filled an address space whose high-water mark is gone.
            motion.excursion = faulted.saturating_sub(motion.rise);
        }
        motion.unsampled = motion.copied.max(motion.excursion);
        // What it inherited and has dropped again took no faults.
        let dropped =
            largest(&now).saturating_sub(now.anon_bytes + now.file_bytes + now.shmem_bytes);
        motion.excursion = motion.excursion.max(dropped);
        self.grow(motion);
        self.note_fork(member.inherited_bytes);
        self.by_pid.insert(id.pid, seniority);
        self.members.insert(seniority, member);
        motion
    }

    pub fn update(
        &mut self,
        who: Seniority,
        now: &Footprint,
        faults: u64,
        by: FaultYield,
    ) -> ProcessDelta {
        let Some(member) = self.members.get_mut(&who) else {
            return ProcessDelta::default();
        };
        let motion = ProcessDelta::between(&member.footprint, now, faults, by);
        member.footprint = *now;
        member.inherited_bytes = member.inherited_bytes.min(now.anon_bytes);
        member.lazy_bytes = member.lazy_bytes.min(now.anon_bytes);
        member.exclusive_hugetlb_bytes = member.exclusive_hugetlb_bytes.min(now.hugetlb_bytes);
        self.grow(motion);
        self.shrink(motion.fall, 0);
        motion
    }

    /// The member ran while this much was given back somewhere on the node.
    pub fn suspect_lazy_freeing(&mut self, who: Seniority, bytes: u64) {
        if let Some(member) = self.members.get_mut(&who) {
            let room = member.footprint.anon_bytes - member.lazy_bytes;
            member.lazy_doubt_bytes = (member.lazy_doubt_bytes + bytes).min(room);
            self.disturbed |= member.lazy_bytes + member.lazy_doubt_bytes > 0;
        }
    }

    pub fn note_unseen_forks(&mut self, may_have_forked: impl Fn(u32) -> bool) {
        self.note_fork(self.bytes_of(may_have_forked));
    }

    /// Their shares go back to the members, which only another survey can show.
    pub fn note_departed(&mut self, former_members_bytes: u64, has_forked: impl Fn(u32) -> bool) {
        let bytes = former_members_bytes + self.bytes_of(has_forked);
        self.note_fork(bytes);
        self.disturbed |= bytes > 0;
    }

    fn bytes_of(&self, is_chosen: impl Fn(u32) -> bool) -> u64 {
        let chosen = self.members.values().filter(|it| is_chosen(it.id.pid));
        chosen.map(|it| it.footprint.anon_bytes).sum()
    }

    /// A fork takes a share of these bytes from the members that a survey is reading.
    fn note_fork(&mut self, bytes: u64) {
        if let Some(survey) = &mut self.survey {
            survey.deflation += bytes;
        }
    }

    /// Removes a member that died or exec'd, and returns the most that this can have freed.
    pub fn leave(&mut self, who: Seniority) -> u64 {
        let Some(member) = self.members.remove(&who) else {
            return 0;
        };
        if self.by_pid.get(&member.id.pid) == Some(&who) {
            self.by_pid.remove(&member.id.pid);
        }
        let surely_freed = if member.has_forked {
            0
        } else {
            member.own_bytes()
        };
        self.presumed_freed_bytes += surely_freed;
        if let Some(survey) = &mut self.survey {
            survey.unread.remove(&who);
        }
        self.shrink(member.footprint.anon_bytes, surely_freed);
        member.footprint.anon_bytes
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

    fn grow(&mut self, motion: ProcessDelta) {
        self.anon.min += motion.rise;
        self.anon.best += motion.rise;
        self.anon.max += motion.rise + motion.copied;
        self.unconfirmed_bytes += motion.copied;
        self.disturbed |= motion.rise + motion.copied > 0;
        if let Some(survey) = &mut self.survey {
            // What looks like a copy may be a page unmapped and another mapped: two disturbances.
            survey.deflation += motion.rise + 2 * motion.copied;
            survey.inflation += motion.excursion;
        }
    }

    fn shrink(&mut self, at_most: u64, at_least: u64) {
        self.anon.min = self.anon.min.saturating_sub(at_most);
        self.anon.best = self.anon.best.saturating_sub(at_most);
        self.anon.max = self.anon.max.saturating_sub(at_least);
        self.unconfirmed_bytes = self.unconfirmed_bytes.saturating_sub(at_most);
        self.disturbed |= at_most > 0;
        if let Some(survey) = &mut self.survey {
            survey.inflation += at_most;
            survey.deflation += at_most;
        }
    }

    /// Works out the figures after a sample's changes.
    pub fn refresh(&mut self) {
        let (mut proven, mut juniors_own, mut plain_sum) = (0, 0, 0);
        let (mut lazy, mut lazy_doubt) = (0, 0);
        let (mut hugetlb_sum, mut hugetlb_exclusive, mut hugetlb_shared) = (0, 0, 0);
        let eldest = self.members.keys().next().copied();
        for (seniority, member) in self.members.iter().rev() {
            let anon = member.footprint.anon_bytes;
            proven = proven.max(anon + juniors_own);
            juniors_own += member.own_bytes();
            plain_sum += anon;

            let counted = if Some(*seniority) == eldest {
                anon
            } else {
                member.own_bytes()
            };
            lazy += member.lazy_bytes.min(counted);
            lazy_doubt += member.lazy_doubt_bytes.min(counted);

            let hugetlb = member.footprint.hugetlb_bytes;
            hugetlb_sum += hugetlb;
            hugetlb_exclusive += member.exclusive_hugetlb_bytes;
            hugetlb_shared = hugetlb_shared.max(hugetlb - member.exclusive_hugetlb_bytes);
        }
        let min = self.anon.min.max(proven).min(plain_sum);
        self.anon = Bounds::new(min, self.anon.best, self.anon.max.min(plain_sum));
        self.unconfirmed_bytes = self.unconfirmed_bytes.min(self.anon.max - self.anon.best);

        let likely_copies = (self.unconfirmed_bytes as f64 * self.confirmed_share) as u64;
        self.figures = Figures {
            anon: Bounds::new(min, self.anon.best + likely_copies, self.anon.max),
            guessed_bytes: likely_copies,
            hugetlb: Bounds::new(hugetlb_exclusive + hugetlb_shared, 0, hugetlb_sum),
            lazy_bytes: lazy,
            lazy_doubt_bytes: lazy_doubt,
        };
    }

    pub fn figures(&self) -> Figures {
        self.figures
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// What a member adds to the total beyond its elders, at least.
    pub fn added_bytes(&self, who: Seniority) -> u64 {
        match (self.members.first_key_value(), self.members.get(&who)) {
            (Some((eldest, member)), _) if *eldest == who => member.footprint.anon_bytes,
            (_, member) => member.map_or(0, Member::own_bytes),
        }
    }

    pub fn is_being_surveyed(&self) -> bool {
        self.survey.is_some()
    }

    /// Whether a new survey could find anything that the last one did not.
    pub fn may_have_changed(&self) -> bool {
        self.disturbed
    }

    pub fn begin_survey(&mut self) {
        self.disturbed = false;
        self.survey = Some(PageTableScan {
            unread: self.members.keys().copied().collect(),
            at_most: Some(0),
            found_before: self.anon,
            ..PageTableScan::default()
        });
    }

    /// The members to be read next, until their sizes use up `allowance_bytes`.
    pub fn next_to_survey(&self, begins: bool, allowance_bytes: &mut u64) -> Vec<ProcessId> {
        let unread: Vec<&Member> = match &self.survey {
            Some(survey) => survey
                .unread
                .iter()
                .filter_map(|it| self.members.get(it))
                .collect(),
            None if begins => self.members.values().collect(),
            None => Vec::new(),
        };
        let affordable = unread.into_iter().take_while(|member| {
            let is_affordable = *allowance_bytes > 0;
            // Even a tiny process costs as much as walking a few MiB.
            let cost = member.footprint.rss_bytes() + (8 << 20);
            *allowance_bytes = allowance_bytes.saturating_sub(cost);
            is_affordable
        });
        affordable.map(|it| it.id).collect()
    }

    pub fn await_detail(&mut self, who: Seniority) {
        if let Some(survey) = &mut self.survey {
            survey.awaited += usize::from(survey.unread.remove(&who));
        }
    }

    /// `lazy_since_bytes` is what the node gave back since the read was asked for.
    pub fn take_detail(
        &mut self,
        who: Seniority,
        detail: Option<PageDetail>,
        lazy_since_bytes: u64,
    ) {
        let Some(survey) = &mut self.survey else {
            return;
        };
        survey.awaited = survey.awaited.saturating_sub(1);
        if let Some(member) = self.members.get_mut(&who) {
            let share = detail.and_then(|detail| detail.proportional_bytes);
            survey.at_least += share.map_or(0, |(low, _)| low);
            survey.at_most = survey.at_most.zip(share).map(|(sum, (_, high))| sum + high);
            if let Some(detail) = detail {
                survey.deflation += member.unwalked_bytes(detail);
                member.take_detail(detail, lazy_since_bytes);
            }
        }
        self.finish_survey_if_done();
    }

    pub fn finish_survey_if_done(&mut self) {
        let Some(survey) = (self.survey).take_if(|it| it.awaited == 0 && it.unread.is_empty())
        else {
            return;
        };
        let at_least = survey.at_least.saturating_sub(survey.inflation);
        let at_most = survey
            .at_most
            .map_or(u64::MAX, |sum| sum + survey.deflation);
        let min = self.anon.min.max(at_least);
        self.anon = Bounds::new(min, min, self.anon.max.min(at_most));

        let before = survey.found_before;
        let confirmed = at_least.saturating_sub(before.best);
        self.confirmed_share =
            (confirmed as f64 / (before.max - before.best).max(1) as f64).min(1.0);
        self.refresh();
    }
}

/// The most anonymous memory that an address space has ever held.
fn largest(footprint: &Footprint) -> u64 {
    (footprint.high_water_bytes + footprint.swap_bytes).max(footprint.anon_bytes)
}
