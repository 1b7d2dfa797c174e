//! Takes each sample through the layers.

use steptally_core::bounds::{Bounds, tolerance};
use steptally_core::record::Doubt;

use super::forks::{Correction, ForkGroup, ForkGroups};
use super::interval::{Interval, IsCache};
use super::level::Level;
use super::lower::LowerBound;
use super::peak::Peak;
use super::shared::ScannedShared;
use super::skew::{BreakdownLag, Carry, NodeLag};
use super::step_delta::StepDelta;
use super::unseen::UnseenSpike;
use super::{from_cgroup, from_proc};
use crate::cpu::Unseen;
use crate::observation::{
    AddressSpace, CgroupMemory, ExecId, NodeCounters, PageSizes, Sample, ScanRequest,
};
use crate::table::{Change, Prec, Seniority, Table};
use crate::totals::LiveSums;
use crate::usage::Usage;

#[derive(Debug, Clone, Default)]
pub struct Estimator {
    pages: PageSizes,
    groups: ForkGroups,
    shared: ScannedShared,
    /// The interval in progress.
    delta: StepDelta,
    /// The latest sample's figures, and the part of its best figure that is a guess at copies.
    sums: LiveSums,
    level: Level,
    guessed_bytes: u64,
    /// The `MADV_FREE` pages that were known at the last sample.
    lazy_bytes: u64,
    /// The latest sample found a process in exit or exec.
    was_unmapping: bool,
    node_lag: NodeLag,
    breakdown_lag: BreakdownLag,
    /// What processes touched, and no sample saw them hold.
    stray: Carry,
    /// 1 for an interval in which the cgroup's cache moved.
    cache_moves: Carry,
    unseen: UnseenSpike,
    peak: Peak,
    /// The most that can ever have come into use, and the bytes written, as of the latest sample.
    inflow_bytes: u64,
    written_bytes: u64,
    /// A count that the next sample is to be held against: its most, and the inflow before it.
    counted: Option<(u64, u64)>,
    correction: Correction,
}

impl Estimator {
    pub fn new(pages: PageSizes) -> Self {
        Self {
            pages,
            ..Self::default()
        }
    }

    /// Starts on a sample's changes.
    pub fn begin(&mut self, node: Option<NodeCounters>) {
        self.delta.node = self.node_lag.advance(node, self.pages);
    }

    /// Starts on changes that are found between samples. They count in the next sample's interval.
    pub fn begin_between_samples(&mut self, node: Option<NodeCounters>) {
        self.delta.node = self.node_lag.clone().advance(node, self.pages);
    }

    /// The cgroup was read between samples. Its peak may be of cache that is gone by the next.
    pub fn note_cache(&mut self, cgroup: CgroupMemory) {
        self.delta.cache_bytes = self.delta.cache_bytes.max(cgroup.cache_and_kernel_bytes());
    }

    /// Takes in one prec's change, and returns the size that it reached, if no sample saw it.
    /// `parent` is `None` for an orphan.
    pub fn apply(&mut self, change: &Change, parent: Option<Seniority>) -> Option<u64> {
        let (before, prec) = (change.before.as_ref(), &change.after);
        let (old, delta) = (before.and_then(Prec::space), &mut self.delta);
        let faults = prec.own.faults - before.map_or(0, |it| it.own.faults);
        let mapped = |it: &AddressSpace| it.footprint.shmem_bytes + it.footprint.hugetlb_bytes;
        let [was_mapped, is_mapped] = [old, prec.space()].map(|it| it.map_or(0, mapped));
        delta.remapped += was_mapped.abs_diff(is_mapped);
        delta.unmapped += was_mapped.saturating_sub(is_mapped);
        delta.has_ever_unmapped |= was_mapped > is_mapped;
        delta.ran = true;
        delta.watched_faults += faults;

        if before.is_none() && !prec.space().is_some_and(|it| it.forked) {
            delta.forkers.insert(prec.parent_pid);
            delta.has_unknown_forker |= parent.is_none();
        }
        let stays = old.map(|it| it.exec_id) == prec.space().map(|it| it.exec_id);
        if let Some(exec_id) = old.map(|it| it.exec_id).filter(|_| !stays) {
            delta.sum.fall += self.groups.change(exec_id).leave(prec.seniority);
        }
        let Some(space) = prec.space() else {
            // No address space of its own shows what these faults brought in.
            delta.unseen_faults += faults;
            return None;
        };
        let (group, footprint) = (self.groups.change(space.exec_id), space.footprint);
        let moved = group.take(prec, parent, space, faults, delta.node);
        if before.map_or(0, |it| it.reaped.faults) != prec.reaped.faults {
            delta.forkers.insert(prec.id.pid);
        }
        delta.add(prec.id.pid, footprint.anon_bytes, moved);
        if !stays && !space.forked {
            delta.before_exec += moved.excursion;
        }
        self.unseen.note_seen(footprint.high_water_bytes);
        (moved.spike > 0).then(|| footprint.held_bytes() + moved.fall + moved.spike)
    }

    /// Ends a sample.
    pub fn finish(
        &mut self,
        sample: &Sample,
        table: &Table,
        unseen: Unseen,
        usage: Usage,
    ) -> Interval {
        let delta = self.close_delta(sample, unseen);
        let shmem_rise = (self.node_lag).steps_shmem_rise(sample, delta.ran, delta.node.shmem_rise);
        self.shared.drift(shmem_rise, &delta);
        self.shared.note_activity(sample, usage, shmem_rise, &delta);
        self.take_scan(sample, table, &delta);

        let mut from = self.level;
        (self.level.cgroup, self.level.window.duration_ns) = (sample.cgroup, sample.duration_ns);
        (self.breakdown_lag).advance(from.cgroup, sample.cgroup, delta.growth(), shmem_rise);
        if delta.ran {
            self.sums = LiveSums::over(table);
        }
        self.groups.refresh();
        let excess_bytes = self.correct(&delta, usage, shmem_rise);
        self.level = self.measure();
        let retracted_bytes = self.peak.correct(excess_bytes, self.level.total.best);
        let corrected_before = from.total.lowered(excess_bytes);
        // Until a scan finds them, pages that were given back count in the best figure.
        let lazy = self.groups.total().proven.lazy_bytes;
        let found_lazy = lazy.saturating_sub(std::mem::replace(&mut self.lazy_bytes, lazy));
        // What a count or a scan has just disproved must not come back as the interval's height.
        from.total = corrected_before.lowered([0, found_lazy]);

        let is_cache = self.judge_cache(&from, sample);
        let interval = Interval::between(&from, &mut self.level, &delta, is_cache);
        // A child's `ru_maxrss` adds to the others' memory only if it can be told from theirs.
        if !sample.is_cgroup_only {
            self.unseen
                .note_interval(&interval, delta.unseen_faults, delta.node);
        }
        self.advance_peak(
            corrected_before,
            found_lazy,
            &interval,
            sample.scan.is_some(),
        );
        Interval {
            retracted_bytes,
            ..interval
        }
    }

    /// Takes `ru_maxrss`: the largest RSS of any descendant that was waited for.
    pub fn note_largest_child(&mut self, rss_bytes: u64) {
        if let Some(reached) = self.unseen.explain(rss_bytes) {
            self.peak.raise(reached);
        }
    }

    pub fn note_proven(&mut self, bytes: u64) {
        self.peak.raise(Bounds::exact(bytes));
    }

    pub fn note_counted(&mut self, max_bytes: u64, inflow_bytes: u64) {
        self.counted = Some((max_bytes, inflow_bytes));
    }

    /// The most that can ever have come into use, by page faults or by writes to shared memory.
    pub fn inflow_bytes(&self) -> u64 {
        self.inflow_bytes
    }

    /// The level at the latest sample.
    pub fn level(&self) -> Level {
        self.level
    }

    /// The level, less the tasks that have exited since. It changes nothing, so no trace needs it.
    pub fn level_now(&self) -> Level {
        if self.groups.changed.is_empty() {
            return self.measure();
        }
        let mut now = self.clone();
        now.groups.refresh();
        now.measure()
    }

    pub fn peak(&self) -> Bounds {
        self.peak.bounds()
    }

    pub fn peak_doubt(&self) -> Option<Doubt> {
        self.peak.doubt()
    }

    /// The most that processes touched in the last interval, which no sample saw them hold.
    pub fn stray_bytes(&self) -> u64 {
        self.stray.0
    }

    /// The anonymous memory that a prec holds and no elder does, at least.
    pub fn added_bytes(&self, prec: &Prec) -> u64 {
        self.groups.added_bytes(prec)
    }

    /// Shared memory that would stay on the node if the step ended now.
    pub fn shared_left_bytes(&self) -> u64 {
        // The breakdown can still list what has just been freed.
        (self.level.cgroup).map_or(self.shared.scanned.named_bytes, |it| {
            it.shmem_bytes.min(it.usage_bytes.unwrap_or(u64::MAX))
        })
    }

    pub fn has_cgroup(&self) -> bool {
        self.level.cgroup.is_some()
    }

    pub fn shared(&self) -> &ScannedShared {
        &self.shared
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = (&ExecId, &ForkGroup)> {
        self.groups.by_exec_id.iter()
    }

    pub fn start_scan(&mut self, request: &ScanRequest) {
        self.groups
            .start_scan(request, self.node_lag.lazily_freed_bytes());
        if request.shared_memory {
            self.shared.begin_scan();
        }
    }

    /// Adds what processes that no sample saw can have done.
    fn close_delta(&mut self, sample: &Sample, unseen: Unseen) -> StepDelta {
        let mut delta = std::mem::take(&mut self.delta);
        delta.unseen_faults += unseen.faults;
        // A few faults are noise, unless they can have brought huge pages.
        if delta.node.huge_bytes > 0 {
            delta.unseen_faults += unseen.possible_faults;
        }
        delta.has_unknown_forker |= unseen.has_unknown_parent;
        delta.ran |= unseen.faults > 0;
        self.delta.has_ever_unmapped = delta.has_ever_unmapped;
        if sample.is_cgroup_only {
            // Anything may have happened, so only the cgroup's own peak bounds the interval.
            let peak_bytes = sample.cgroup.and_then(|it| it.peak_bytes).unwrap_or(0);
            delta.unseen_faults = peak_bytes.div_ceil(self.pages.base_bytes);
        }
        // A process may be found a sample after its birth.
        let unseen_bytes = delta.node.most_faulted(delta.unseen_faults);
        let stray_bytes = self.stray.with(unseen_bytes + delta.before_exec);
        let of_tasks = sample.counted.iter().map(|(_, it)| it);
        if of_tasks.chain(&sample.step_counted).any(|it| it.faults > 0) {
            self.groups.account_for_orphans(stray_bytes);
        } else {
            delta.sum.unsampled += self.groups.account_for_orphans(u64::MAX);
        }
        delta
    }

    fn judge_cache(&mut self, from: &Level, sample: &Sample) -> IsCache {
        let is_large = |bytes| bytes > tolerance(self.level.total.best);
        let cgroups = from.cgroup.zip(sample.cgroup);
        let change = cgroups.map_or(0, |(old, new)| old.cache_bytes.abs_diff(new.cache_bytes));
        let has_moved = self.cache_moves.with(is_large(change).into()) > 0;
        if !sample.is_cgroup_only {
            IsCache::No
        } else if has_moved {
            IsCache::Likely
        } else if sample
            .cgroup
            .is_some_and(|it| is_large(it.unlisted_bytes()))
        {
            IsCache::NotYetKnown
        } else {
            IsCache::No
        }
    }

    /// Tells the scans under way of sharers that they cannot read, and takes in a result.
    fn take_scan(&mut self, sample: &Sample, table: &Table, delta: &StepDelta) {
        let was_unmapping =
            std::mem::replace(&mut self.was_unmapping, !sample.unmapping.is_empty());
        for group in self.groups.by_exec_id.values_mut() {
            group.note_unread_sharers(was_unmapping, |pid| delta.may_have_forked(pid));
        }
        if let Some(result) = &sample.scan {
            let lazily_freed_bytes = self.node_lag.lazily_freed_bytes();
            self.groups.take_scan(result, table, lazily_freed_bytes);
            (result.shared_memory).inspect(|it| self.shared.take_scan(*it));
        }
    }

    /// Holds the fork groups against a count, if one has ended. Returns their new excess.
    fn correct(&mut self, delta: &StepDelta, usage: Usage, shmem_rise: u64) -> [u64; 2] {
        let written =
            usage.write_bytes - std::mem::replace(&mut self.written_bytes, usage.write_bytes);
        let has_shared = self
            .level
            .cgroup
            .map_or(self.shared.scanned.bytes.max, |it| it.shmem_bytes);
        let faulted = (delta.node).most_faulted(delta.watched_faults + delta.unseen_faults);
        let inflow = faulted.saturating_add((written + shmem_rise).min(has_shared));
        self.inflow_bytes = self.inflow_bytes.saturating_add(inflow);
        let counted = self.counted.take().map(|(found, then)| {
            let since = self.inflow_bytes.saturating_sub(then);
            (found, found.saturating_add(since))
        });
        self.correction.advance(self.groups.total(), counted)
    }

    fn measure(&self) -> Level {
        let mut private = self.correction.apply(self.groups.total());
        let (sums, scan) = (self.sums, self.shared.scanned);
        let since_scan = [self.shared.fall_bytes(), sums.largest_shmem_bytes];
        let lower = match self.level.cgroup {
            Some(cgroup) => LowerBound::from_cgroup(cgroup, private.proven, sums.swap_bytes),
            None => LowerBound::from_proc(private.proven, scan, since_scan),
        };
        let groups = self.groups.iter().map(|it| it.lower.proven());
        let lower = lower.with_hugetlb(groups, scan, self.shared.wants_scan());
        let hugetlb_max = private.hugetlb.max + scan.hugetlb_bytes;
        private.hugetlb = Bounds::new(lower.parts()[2], 0, hugetlb_max);
        let level = match self.level.cgroup {
            Some(it) => from_cgroup::level(lower, private, sums, it, &self.breakdown_lag),
            None => from_proc::level(lower, private, sums, &self.shared),
        };
        Level {
            rss_sum: sums.rss,
            proven_anon_bytes: private.anon.min,
            cgroup: self.level.cgroup,
            window: self.level.window,
            ..level
        }
    }

    fn advance_peak(
        &mut self,
        before: Bounds,
        found_lazy: u64,
        interval: &Interval,
        has_scan: bool,
    ) {
        let (level, reached) = (interval.level, interval.reached);
        let guessed = self.groups.iter().map(|it| it.guessed_bytes()).sum();
        let disproved = std::mem::replace(&mut self.guessed_bytes, guessed).saturating_sub(guessed);
        let was_at_peak = before.best + tolerance(before.best) >= self.peak.bounds().best;
        let disproved = disproved + if was_at_peak { found_lazy } else { 0 };
        self.peak
            .retract(disproved.min(before.best.saturating_sub(level.best + interval.loss_bytes)));

        let doubt = if reached.max - level.max > level.width() {
            Doubt::BetweenSamples
        } else {
            self.level.doubt
        };
        let is_measured = has_scan && !self.groups.iter().any(|it| it.unread().is_some());
        self.peak.advance(interval, doubt, is_measured);
        if is_measured && self.level.reused_bytes > tolerance(level.best) {
            // These pages were seen in use, so a later `MADV_FREE` must not retract them.
            self.peak.raise(Bounds::new(0, level.best, level.best));
        }
    }
}
