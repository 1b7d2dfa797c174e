//! Takes a step's three events (task init, poll and task exit) into its table and its totals.

use std::collections::BTreeMap;

use steptally_core::bounds::tolerance;
use steptally_core::record::{Point, ProcessSnapshot};
use steptally_core::units::{MILLISECOND_NS, seconds};

use super::climb::Climb;
use super::growers::Growers;
use super::lasting::LastingPeak;
use super::sightings::RecentlyDead;
use super::snapshot::Snapshot;
use crate::cpu::{Ledger, Unseen};
use crate::detail::{DetailScan, Details};
use crate::memory::{Estimator, Interval};
use crate::observation::{CROWD, Exit, PageSizes, ProcessId, Reading, Sample, ScanRequest, TaskId};
use crate::step_count::{StepFaults, share_out};
use crate::table::{Change, Prec, Table};
use crate::timeline::Timeline;
use crate::totals::{Commands, RssSum, Total};
use crate::usage::Usage;

/// About what a small process takes to exit.
const EXIT_NS: u64 = MILLISECOND_NS / 2;

#[derive(Debug, Default)]
pub(super) struct TaskAccount {
    pub(super) ledger: Ledger,
    /// The process that the host started, and will wait for.
    pub(super) root: Option<ProcessId>,
    pub(super) exit: Option<Exit>,
    /// What the host has collected by waiting for this task's processes.
    collected: Usage,
    pub(super) departed: Total,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Totals {
    pub(super) at_ns: u64,
    pub(super) memory_bytes: u64,
    /// The cgroup's count, as last read between samples.
    pub(super) cpu_ns: u64,
}

#[derive(Debug)]
pub struct Account {
    pub(super) started_ns: u64,
    sampled_ns: u64,
    /// When the totals were last brought up to date, by a sample or from the cgroup, and what they were.
    pub(super) totals: Totals,
    /// The time of the sample that is being taken in, or else of the last.
    polled_ns: u64,
    pub(super) table: Table,
    pub(super) tasks: BTreeMap<TaskId, TaskAccount>,
    pub(super) commands: Commands,
    /// The usage that belongs to some prec, and the rest as of the last sample.
    attributed: Usage,
    unattributed: Usage,
    /// What each process has collected from its children since the last sample, by pid.
    waited_for: BTreeMap<u32, Usage>,
    pub(super) recently_dead: RecentlyDead,
    pub(super) memory: Estimator,
    step_faults: StepFaults,
    /// Whether the last sample found that a process had ended.
    has_turnover: bool,
    births: usize,
    largest_child_bytes: u64,
    growers: Growers,
    page_bytes: u64,
    pub(super) rss_sum_peak: RssSum,
    pub(super) with_kernel_peak_bytes: u64,
    pub(super) with_unchecked_peak: LastingPeak,
    pub(super) at_peak: Snapshot,
    /// The top of the latest climb, which is where a process that the kernel killed last showed.
    pub(super) at_top: Snapshot,
    pub(super) climb: Climb,
    pub(super) timeline: Timeline,
    pub(super) details: Details,
}

impl Account {
    pub fn new(pages: PageSizes, started_ns: u64) -> Self {
        Self {
            started_ns,
            sampled_ns: started_ns,
            totals: Totals {
                at_ns: started_ns,
                ..Totals::default()
            },
            polled_ns: started_ns,
            table: Table::default(),
            tasks: BTreeMap::new(),
            commands: Commands::default(),
            attributed: Usage::default(),
            unattributed: Usage::default(),
            waited_for: BTreeMap::new(),
            recently_dead: RecentlyDead::default(),
            memory: Estimator::new(pages),
            step_faults: StepFaults::default(),
            has_turnover: false,
            births: 0,
            largest_child_bytes: 0,
            growers: Growers::default(),
            page_bytes: pages.base_bytes,
            rss_sum_peak: RssSum::default(),
            with_kernel_peak_bytes: 0,
            with_unchecked_peak: LastingPeak::default(),
            at_peak: Snapshot::default(),
            at_top: Snapshot::default(),
            climb: Climb::default(),
            timeline: Timeline::default(),
            details: Details::default(),
        }
    }

    /// Task init: the task's first process enters the table.
    pub fn start_task(&mut self, root: &Reading) {
        self.tasks.entry(root.task).or_default().root = Some(root.id);
        let change = self.table.update(root);
        self.apply(&change);
    }

    /// Task exit: its first process is dead from now on. This costs the same for any table.
    pub fn end_task(&mut self, task: TaskId, exit: Exit) {
        let entry = self.tasks.entry(task).or_default();
        entry.exit = Some(exit);
        if let Some(change) = entry.root.and_then(|root| self.table.mark_dead(root)) {
            self.apply(&change);
        }
    }

    /// The host waited for processes of this task. It counts at the next poll, which also
    /// sees that the processes are gone.
    pub fn add_reaped(&mut self, task: TaskId, usage: Usage, largest_rss_bytes: u64) {
        let entry = self.tasks.entry(task).or_default();
        let before = entry.collected;
        entry.collected += usage;
        entry.ledger.add_reaped(before, entry.collected);
        self.largest_child_bytes = self.largest_child_bytes.max(largest_rss_bytes);
    }

    /// Poll: takes in one look at the step.
    pub fn poll(&mut self, sample: &Sample) -> Interval {
        self.polled_ns = sample.at_ns;
        let climber = sample.step_counted.and_then(|_| self.growers(true).next());
        self.memory.begin(sample.node);
        self.births = self.take_readings(&sample.readings);
        let mut departed: Vec<Prec> = sample
            .gone
            .iter()
            .filter_map(|id| self.remove(*id))
            .collect();
        let unseen = self.settle(sample);
        // slurmstepd can be in the cgroup, so faults with no known parent tell nothing.
        self.has_turnover = !sample.gone.is_empty() || unseen.is_waited_for;
        let usage = self.usage();
        let interval = self.memory.finish(sample, &self.table, unseen, usage);
        climber.inspect(|it| self.finish_climb(*it, &mut departed, &interval));
        self.fold(departed, sample.at_ns.saturating_sub(self.sampled_ns));
        self.memory.note_largest_child(self.largest_child_bytes);
        self.note_level(sample.at_ns, &interval);
        interval
    }

    pub fn has_turnover(&self) -> bool {
        self.has_turnover
    }

    /// How many new processes the last sample found.
    pub fn births(&self) -> usize {
        self.births
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn memory(&self) -> &Estimator {
        &self.memory
    }

    /// A worker has been given these slow reads.
    pub fn start_scan(&mut self, request: &ScanRequest) {
        self.memory.start_scan(request);
    }

    /// A worker has read the processes' threads and files.
    pub fn take_details(&mut self, scan: &DetailScan) {
        self.details.take_scan(scan, &self.table);
    }

    /// The step is proven to have held this much.
    pub fn note_proven(&mut self, bytes: u64) {
        self.memory.note_proven(bytes);
    }

    /// A count that was ordered at this inflow found no more anonymous memory than `max_bytes`.
    pub fn note_counted(&mut self, max_bytes: u64, inflow_bytes: u64) {
        self.memory.note_counted(max_bytes, inflow_bytes);
    }

    /// The live processes that have grown most, foremost first. With `lately`, only in the last seconds.
    pub fn growers(&self, lately: bool) -> impl Iterator<Item = ProcessId> {
        self.growers.foremost(lately.then_some(self.sampled_ns))
    }

    pub fn sampled_ns(&self) -> u64 {
        self.sampled_ns
    }

    /// Of all processes, live and dead.
    pub fn usage(&self) -> Usage {
        self.sampled_usage().with_cpu_of(self.totals.cpu_ns)
    }

    /// The same as of the last sample, which is the sum over the tasks.
    pub(super) fn sampled_usage(&self) -> Usage {
        self.tasks.values().map(|task| task.ledger.total()).sum()
    }

    pub fn rss_sum_peak_bytes(&self) -> u64 {
        self.rss_sum_peak.bytes
    }

    /// How many processes are live, and how many have died.
    pub fn population(&self) -> (u64, u64) {
        let live = self.table.iter().filter(|prec| prec.is_live()).count() as u64;
        let departed: u64 = self.tasks.values().map(|task| task.departed.count).sum();
        (live, self.table.iter().count() as u64 - live + departed)
    }

    /// The exits of the tasks that have ended.
    pub fn exits(&self) -> impl Iterator<Item = Exit> {
        self.tasks.values().filter_map(|task| task.exit)
    }

    /// The first processes of the tasks that are still running.
    pub fn running_roots(&self) -> impl Iterator<Item = ProcessId> {
        let running = self.tasks.values().filter(|task| task.exit.is_none());
        running.filter_map(|task| task.root)
    }

    pub fn elapsed_seconds(&self) -> f64 {
        seconds(self.totals.at_ns - self.started_ns)
    }

    pub fn snapshot_now(&self) -> ProcessSnapshot {
        self.snapshot(self.memory.level().total.best).for_event()
    }

    /// The step at the top of its latest climb.
    pub fn snapshot_at_top(&self) -> ProcessSnapshot {
        self.at_top.for_event()
    }

    pub(super) fn snapshot(&self, bytes: u64) -> Snapshot {
        Snapshot::take(
            &self.table,
            &self.memory,
            bytes,
            self.elapsed_seconds(),
            self.climb.start(),
        )
    }

    /// Returns how many are of new processes.
    pub(super) fn take_readings(&mut self, readings: &[Reading]) -> usize {
        let mut births = 0;
        for reading in readings {
            let change = self.table.update(reading);
            births += usize::from(change.before.is_none());
            self.apply(&change);
        }
        births
    }

    fn apply(&mut self, change: &Change) {
        let (before, after) = (change.before.as_ref(), &change.after);
        let ledger = &mut self.tasks.entry(after.task).or_default().ledger;
        let used = after
            .own
            .minus(before.map_or_else(Usage::default, |it| it.own));
        ledger.add_watched(used);
        self.attributed += used;
        let reaped = before.map_or_else(Usage::default, |it| it.reaped);
        ledger.add_reaped(reaped, after.reaped);
        if reaped != after.reaped {
            *self.waited_for.entry(after.id.pid).or_default() += after.reaped.minus(reaped);
        }
        let held = |prec: &Prec| prec.space().map(|it| it.footprint.held_bytes());
        match held(after) {
            Some(bytes) => {
                let rise = bytes.saturating_sub(before.and_then(held).unwrap_or(bytes));
                let faulted = used.faults.saturating_mul(self.page_bytes);
                self.growers
                    .note(after.id, rise.max(faulted), self.polled_ns);
            }
            None => self.growers.remove(after.id),
        }
        let parent = self.table.find_pid(after.parent_pid);
        if let Some(bytes) = self.memory.apply(change, parent) {
            self.table.raise_largest(after.seniority, bytes);
        }
    }

    /// Takes a prec that no longer exists out of the table.
    fn remove(&mut self, id: ProcessId) -> Option<Prec> {
        let change = self.table.mark_dead(id)?;
        self.apply(&change);
        let prec = self.table.remove(id)?;
        let task = self.tasks.entry(prec.task).or_default();
        task.ledger.add_departed(prec.own, prec.reaped);
        Some(prec)
    }

    /// Folds departed precs into the totals. Usage that came to light with their departure is
    /// taken for their last moments, as far as one core each could have used it. What came to a
    /// process that is parent to none of them is that of other children.
    fn fold(&mut self, departed: Vec<Prec>, gap_ns: u64) {
        let mut waited_for = std::mem::take(&mut self.waited_for);
        for prec in &departed {
            waited_for.remove(&prec.parent_pid);
        }
        let unattributed = self.sampled_usage().minus(self.attributed);
        let fresh = (unattributed.minus(self.unattributed)).minus(waited_for.into_values().sum());
        let share =
            (gap_ns as f64 / fresh.cpu_ns.max(1) as f64).min(1.0 / departed.len().max(1) as f64);
        // A crowd that ends together may have been idle while others came and went unseen.
        let is_crowd = departed.len() >= CROWD / 4;
        for mut prec in departed {
            let most_share = (prec.own.cpu_ns + EXIT_NS) as f64 / fresh.cpu_ns.max(1) as f64;
            let last_moments = fresh.times(if is_crowd {
                share.min(most_share)
            } else {
                share
            });
            prec.own += last_moments;
            self.attributed += last_moments;
            self.tasks.entry(prec.task).or_default().departed.add(&prec);
            self.commands.add(&prec);
            self.recently_dead.add(prec);
        }
        self.unattributed = self.sampled_usage().minus(self.attributed);
    }

    /// Ends the sample in each task's ledger, and returns what they show of processes that it missed.
    fn settle(&mut self, sample: &Sample) -> Unseen {
        for (task, counted) in &sample.counted {
            self.tasks
                .entry(*task)
                .or_default()
                .ledger
                .set_counted(*counted);
        }
        let mut unseen = Unseen::default();
        for task in self.tasks.values_mut() {
            // The host has waited for the root, or is about to, and has not told us yet.
            let root_is_gone = task.root.is_some_and(|root| self.table.get(root).is_none());
            let hold_debts = root_is_gone && task.exit.is_none();
            let of_task = task
                .ledger
                .settle(sample.at_ns, sample.duration_ns, hold_debts);
            unseen.faults += of_task.faults;
            unseen.has_unknown_parent |= of_task.has_unknown_parent;
            unseen.is_waited_for |= of_task.is_waited_for;
        }
        let Some(counted) = sample.step_counted else {
            return unseen;
        };
        let rest_ns = counted.cpu_ns.saturating_sub(self.sampled_usage().cpu_ns);
        share_out(rest_ns, self.tasks.values_mut().map(|it| &mut it.ledger));
        let watched = self.tasks.values().map(|it| it.ledger.watched_faults());
        (self.step_faults).settle(counted.faults, watched.sum(), unseen, sample.duration_ns)
    }

    /// A count has shown that the peak was estimated this much too high.
    fn retract(&mut self, bytes: u64) {
        self.with_kernel_peak_bytes = self.with_kernel_peak_bytes.saturating_sub(bytes);
        self.details.retract(bytes);
        self.timeline.cap(self.memory.peak().best);
        (self.at_peak, self.at_top) = Default::default();
    }

    fn note_level(&mut self, at_ns: u64, interval: &Interval) {
        self.sampled_ns = at_ns.max(self.sampled_ns);
        if interval.retracted_bytes > 0 {
            self.retract(interval.retracted_bytes);
        }
        let level = self.memory.level();
        self.totals = Totals {
            at_ns: self.sampled_ns.max(self.totals.at_ns),
            memory_bytes: level.total.best,
            ..self.totals
        };
        let reached = interval.reached.best.max(level.total.best);
        self.rss_sum_peak = self.rss_sum_peak.max(level.rss_sum);
        // All `MADV_FREE` pages are unchecked for a moment, until the next scan.
        (self.with_unchecked_peak).note(at_ns, level.total.best + level.unchecked_bytes);

        let rose = self.climb.advance(self.elapsed_seconds(), reached);
        let with_kernel = reached + level.breakdown.kernel_bytes;
        self.with_kernel_peak_bytes = self.with_kernel_peak_bytes.max(with_kernel);
        // Of moments that tie for the peak, the fullest has the most kernel memory, or shows the
        // most in its processes: a cgroup is read after them, and can be ahead.
        let (noted, noise) = (&self.at_peak, tolerance(self.at_peak.bytes) / 8);
        let is_fuller = with_kernel > noted.bytes + noted.breakdown.kernel_bytes + noise
            || level.proven_anon_bytes > noted.proven_anon_bytes + noise;
        let is_peak = reached > noted.bytes + noise || reached + noise >= noted.bytes && is_fuller;
        if rose || is_peak {
            let mut top = self.snapshot(reached);
            // Most of it was a process's that has just died, and only the earlier look shows whose.
            if interval.loss_bytes > reached / 4 && reached > 2 * top.owned_bytes() {
                top.take_processes_of(&self.at_top);
            }
            // A cgroup's total outlasts processes that are exiting, and can even creep up.
            if reached.abs_diff(self.at_peak.bytes) <= tolerance(reached) {
                top.take_processes_of(&self.at_peak);
            }
            self.at_top = top;
        }
        if is_peak {
            self.at_peak = self.at_top.clone();
        }
        let usage = self.usage();
        (self.details).note_level(&self.table, level.cgroup, with_kernel, usage);
        self.add_point(reached);
    }

    pub(super) fn add_point(&mut self, memory_bytes: u64) {
        let (level, usage) = (self.memory.level(), self.usage());
        let point = Point {
            seconds: self.elapsed_seconds(),
            memory_bytes,
            shared_bytes: level.breakdown.shared_bytes,
            hugetlb_bytes: level.breakdown.hugetlb_bytes,
            swap_bytes: level.breakdown.swap_bytes,
            rss_sum_bytes: level.rss_sum.bytes,
            cpu_seconds: seconds(usage.cpu_ns),
            waiting: self.details.waiting_for_point(usage),
        };
        self.timeline
            .add(self.totals.at_ns - self.started_ns, point);
    }
}
