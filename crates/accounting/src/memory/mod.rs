//! Memory in use: from the table's changes to a level, with bounds, at each sample.

mod departed;
mod edge;
mod family;
mod interval;
mod late;
mod level;
mod member;
mod motion;
mod peak;
mod shared;
mod survey;
mod unlisted;
mod unseen;

use std::collections::{BTreeMap, BTreeSet};

use steptally_core::bounds::{Bounds, tolerance};
use steptally_core::record::Doubt;

use self::departed::{Departed, Kin};
pub(crate) use self::edge::FILL_BYTES_PER_NS;
use self::edge::SampleState;
use self::family::ForkGroup;
use self::interval::StepDelta;
use self::late::LateRise;
use self::level::Sums;
pub use self::level::{Level, RssSum};
use self::motion::FaultYield;
pub use self::peak::Interval;
use self::peak::Peak;
use self::shared::Shared;
use self::unlisted::UnlistedShared;
use self::unseen::UnseenSpike;
use crate::cpu::Unseen;
use crate::observation::{AddressSpace, ExecId, NodeCounters, PageSizes, Sample};
use crate::table::{Change, Prec, Table};

#[derive(Debug, Clone)]
pub struct Estimator {
    pages: PageSizes,
    families: BTreeMap<ExecId, ForkGroup>,
    changed: BTreeSet<ExecId>,
    departed: Departed,
    shared: Shared,
    late_rise: LateRise,
    unlisted_shared: UnlistedShared,
    survey: survey::Plan,
    node: Option<NodeCounters>,
    last_huge_bytes: u64,
    last_lazily_freed_bytes: u64,
    last_stray_bytes: u64,
    guessed_bytes: u64,
    cache_has_moved: bool,
    has_unmapped_shared: bool,
    movement: StepDelta,
    unseen: UnseenSpike,
    sums: Sums,
    /// The latest sample's.
    edge: SampleState,
    reached_min_bytes: u64,
    peak: Peak,
}

impl Estimator {
    pub fn new(pages: PageSizes) -> Self {
        Self {
            pages,
            families: BTreeMap::new(),
            changed: BTreeSet::new(),
            departed: Departed::default(),
            shared: Shared::default(),
            late_rise: LateRise::default(),
            unlisted_shared: UnlistedShared::default(),
            survey: survey::Plan::default(),
            node: None,
            last_huge_bytes: 0,
            last_lazily_freed_bytes: 0,
            last_stray_bytes: 0,
            guessed_bytes: 0,
            cache_has_moved: false,
            has_unmapped_shared: false,
            movement: StepDelta::default(),
            unseen: UnseenSpike::default(),
            sums: Sums::default(),
            edge: SampleState::default(),
            reached_min_bytes: 0,
            peak: Peak::default(),
        }
    }

    /// Starts on a sample's changes.
    pub fn begin(&mut self, node: Option<NodeCounters>) {
        self.movement.note_node(self.node, node);
        // The node's counters are read after the processes, so they can be a sample ahead of them.
        for (rise, last) in [
            (&mut self.movement.node_huge, &mut self.last_huge_bytes),
            (
                &mut self.movement.node_lazily_freed,
                &mut self.last_lazily_freed_bytes,
            ),
        ] {
            *rise += std::mem::replace(last, *rise);
        }
        self.node = node.or(self.node);
    }

    /// Takes in one prec's change, and returns the size that it reached, if no sample saw it.
    pub fn apply(&mut self, change: &Change, is_orphan: bool) -> Option<u64> {
        let prec = &change.after;
        let before = change.before.as_ref();
        let old = before.and_then(Prec::space);
        let faults = prec.own.faults - before.map_or(0, |it| it.own.faults);
        let by = self.fault_yield();
        let shmem = |space: Option<&AddressSpace>| {
            space.map_or(0, |it| {
                it.footprint.shmem_bytes + it.footprint.hugetlb_bytes
            })
        };
        self.movement.remapped += shmem(old).abs_diff(shmem(prec.space()));
        self.movement.unmapped += shmem(old).saturating_sub(shmem(prec.space()));
        self.movement.ran = true;

        if before.is_none() && !prec.space().is_some_and(|it| it.forked) {
            self.movement.forkers.insert(prec.parent_pid);
            // An orphan may be anyone's.
            self.movement.has_unknown_forker |= is_orphan;
            let kin = if is_orphan {
                Kin::Anyone
            } else {
                Kin::ChildOf(prec.parent_pid)
            };
            self.departed.note(prec.id, kin);
        }
        let stays = old.map(|it| it.exec_id) == prec.space().map(|it| it.exec_id);
        if let Some(old) = old.filter(|_| !stays) {
            let exec_id = old.exec_id;
            let anon_bytes = self.family(exec_id).leave(prec.seniority);
            self.movement.fall += anon_bytes;
            self.departed.note(
                prec.id,
                Kin::ForkGroup {
                    exec_id,
                    anon_bytes,
                },
            );
        }
        let Some(space) = prec.space() else {
            // No address space of its own shows what these faults brought in.
            self.movement.unseen_faults += faults;
            return None;
        };
        let lazily_freed = self.movement.node_lazily_freed;
        let family = self.family(space.exec_id);
        let motion = if stays {
            family.update(prec.seniority, &space.footprint, faults, by)
        } else {
            family.join(
                (prec.seniority, prec.id),
                prec.parent_pid,
                space,
                faults,
                by,
            )
        };
        family.suspect_lazy_freeing(prec.seniority, lazily_freed);
        if before.map(|it| it.reaped.faults).unwrap_or(0) != prec.reaped.faults {
            self.movement.forkers.insert(prec.id.pid);
        }
        self.movement
            .add(prec.id.pid, space.footprint.anon_bytes, motion);
        if !stays && !space.forked {
            self.movement.before_exec += motion.excursion;
        }
        self.unseen.note_seen(space.footprint.high_water_bytes);
        (motion.spike > 0).then(|| space.footprint.held_bytes() + motion.fall + motion.spike)
    }

    /// Ends a sample.
    pub fn finish(&mut self, sample: &Sample, table: &Table, unseen: Unseen) -> Interval {
        self.movement.unseen_faults += unseen.faults;
        self.movement.has_unknown_forker |= unseen.has_unknown_parent;
        self.movement.ran |= unseen.faults > 0;
        if sample.is_cgroup_only {
            // Anything may have happened, so only the cgroup's own peak bounds the interval.
            let peak_bytes = sample.cgroup.and_then(|it| it.peak_bytes).unwrap_or(0);
            self.movement.unseen_faults = peak_bytes.div_ceil(self.pages.base_bytes);
            self.movement.is_blind = true;
        }
        let by = self.fault_yield();
        let mut movement = std::mem::take(&mut self.movement);
        // A process may be found a sample after its birth.
        let stray_bytes = by.at_most(movement.unseen_faults) + movement.before_exec;
        let recent_bytes = stray_bytes + std::mem::replace(&mut self.last_stray_bytes, stray_bytes);
        let counts_faults = sample.counted.iter().any(|(_, it)| it.faults > 0);
        for exec_id in &self.changed {
            if let Some(family) = self.families.get_mut(exec_id) {
                let added = family.account_for_orphans(if counts_faults {
                    recent_bytes
                } else {
                    u64::MAX
                });
                movement.unsampled += if counts_faults { 0 } else { added };
            }
        }
        let shmem_rise = (self.late_rise).settle(sample, movement.ran, movement.node_shmem_rise);
        self.shared.drift(
            shmem_rise,
            movement.node_shmem_fall,
            movement.shared_rise,
            movement.remapped,
        );
        self.note_other_sharers(&movement);
        self.departed.settle(&sample.unmapping);
        if let Some(inspection) = &sample.scan {
            self.take_inspection(inspection);
        }

        for exec_id in &self.changed {
            self.families
                .entry(*exec_id)
                .and_modify(ForkGroup::finish_survey_if_done);
        }

        let previous = self.edge;
        let unlisted = sample.cgroup.map_or(0, |it| it.unlisted_bytes());
        self.edge.cgroup = sample.cgroup;
        self.edge.sample_ns = sample.duration_ns;
        self.edge.level.lagging_bytes =
            unlisted.min(previous.level.lagging_bytes + movement.growth(by));
        if let Some((old, new)) = previous.cgroup.zip(sample.cgroup) {
            self.unlisted_shared.advance(old, new, shmem_rise);
        }
        if movement.ran {
            self.sums = Sums::over(table);
        }
        let level = self.refresh();
        self.edge.level = level;
        let cache_moves = previous
            .cgroup
            .zip(sample.cgroup)
            .is_some_and(|(old, new)| {
                old.cache_bytes.abs_diff(new.cache_bytes) > tolerance(level.total.best)
            });
        movement.cache_is_moving =
            std::mem::replace(&mut self.cache_has_moved, cache_moves) || cache_moves;
        self.has_unmapped_shared |= movement.unmapped > 0;
        movement.shared_is_moving = self.has_unmapped_shared || movement.remapped > 0;
        let interval;
        (interval, self.edge.excess_bytes) = movement.interval(&previous, &self.edge, by);
        self.reached_min_bytes = interval.reached.min;
        // A child's mark adds to the others' memory only if it can be told from theirs.
        if !movement.is_blind {
            self.unseen
                .note_interval(&interval, movement.unseen_faults, by);
        }

        let between_samples = interval.reached.max - interval.level.max;
        let doubt = if between_samples > level.total.width() {
            Doubt::BetweenSamples
        } else {
            level.doubt
        };
        let guessed = self
            .families
            .values()
            .map(|it| it.figures().guessed_bytes)
            .sum();
        let dropped = std::mem::replace(&mut self.guessed_bytes, guessed).saturating_sub(guessed);
        let unexplained_fall = previous
            .level
            .total
            .best
            .saturating_sub(level.total.best + interval.loss_bytes);
        self.peak.retract(dropped.min(unexplained_fall));
        self.peak.advance(
            &interval,
            doubt,
            sample.scan.is_some() && !self.families.values().any(ForkGroup::is_being_surveyed),
        );
        interval
    }

    /// The level, less the tasks that have exited since the last sample.
    pub fn level_now(&self) -> Level {
        if self.changed.is_empty() {
            self.measure()
        } else {
            self.clone().refresh()
        }
    }

    fn refresh(&mut self) -> Level {
        for exec_id in std::mem::take(&mut self.changed) {
            match self.families.get_mut(&exec_id) {
                Some(family) if family.is_empty() => drop(self.families.remove(&exec_id)),
                Some(family) => family.refresh(),
                None => {}
            }
        }
        self.measure()
    }

    /// Takes `ru_maxrss`: the largest RSS of any descendant that was waited for.
    pub fn note_largest_child(&mut self, rss_bytes: u64) {
        if let Some(reached) = self.unseen.explain(rss_bytes) {
            self.peak.raise(reached);
        }
    }

    pub fn level(&self) -> Level {
        self.edge.level
    }

    /// The most that processes touched in the last interval, which no sample saw them hold.
    pub fn stray_bytes(&self) -> u64 {
        self.last_stray_bytes
    }

    pub fn peak(&self) -> Bounds {
        self.peak.bounds()
    }

    pub fn peak_doubt(&self) -> Option<Doubt> {
        self.peak.doubt()
    }

    /// Shared memory that would stay on the node if the step ended now.
    pub fn shared_left_bytes(&self) -> u64 {
        (self.edge.cgroup).map_or(self.shared.scanned().named_bytes, |it| it.shmem_bytes)
    }

    /// The anonymous memory that a prec holds and no elder does, at least.
    pub fn added_bytes(&self, prec: &Prec) -> u64 {
        let family = prec.space().and_then(|it| self.families.get(&it.exec_id));
        family.map_or(0, |family| family.added_bytes(prec.seniority))
    }

    fn family(&mut self, exec_id: ExecId) -> &mut ForkGroup {
        self.changed.insert(exec_id);
        self.families.entry(exec_id).or_default()
    }

    fn fault_yield(&self) -> FaultYield {
        FaultYield {
            pages: self.pages,
            node_huge_bytes: self.movement.node_huge,
        }
    }
}
