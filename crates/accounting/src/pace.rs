//! When to look next: as often as the job's movement needs, within a CPU budget.

use steptally_core::bounds::{Bounds, tolerance};
use steptally_core::units::{MIB, MILLISECOND_NS, SECOND_NS};

use crate::bucket::Bucket;
use crate::memory::{FILL_BYTES_PER_NS, Interval};

/// All our work but for the scans of the reserve: this share of one core on average, plus the burst.
pub const BUDGET_SHARE: f64 = 0.01;
pub const BUDGET_BURST_NS: u64 = 3 * SECOND_NS;
/// Extra samples that find no new peak get only this part of the budget.
const ROUTINE_SHARE: f64 = 0.0025;
const ROUTINE_BURST_NS: u64 = 400 * MILLISECOND_NS;

/// The first part of the burst is spent without pauses, which is all that a short job needs.
const FREE_SPENDING_NS: u64 = 300 * MILLISECOND_NS;

const REST_PER_BIRTHS_WORK: u64 = 20;
const LONGEST_BIRTHS_REST_NS: u64 = 500 * MILLISECOND_NS;

/// Where the cgroup's peak has a climb's top, gaps are this many times as long, and as quick to grow.
pub const SPARSENESS: u64 = 6;
const SHORTEST_GAP_NS: u64 = MILLISECOND_NS;
/// For a job that runs, or that could start to without raising the alarm.
pub const WATCHFUL_GAP_NS: u64 = 100 * MILLISECOND_NS;
const BLIND_GAP_NS: u64 = 20 * MILLISECOND_NS;
/// After that, sampling takes at most a sixth of a core, even with budget in hand.
const REST_PER_WORK: u64 = 5;
/// How far past an enforced limit a job may get before we look.
const OVERSHOOT_BYTES: u64 = 16 * MIB;
/// Page tables are walked at about 7 ms per GiB.
const WALKED_BYTES_PER_NS: u64 = 150;
const LONGEST_BATCH_NS: u64 = 50 * MILLISECOND_NS;
const LONGEST_SCAN_REST_NS: u64 = 30 * SECOND_NS;

/// What one sample found and cost.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    pub at_ns: u64,
    pub cost_ns: u64,
    pub interval: Interval,
    pub peak: Bounds,
    pub job_ran: bool,
    /// Whether the kernel can wake us when the job takes page faults.
    pub has_alarm: bool,
    /// The longest gap that is wanted, if the step's cgroup is followed meanwhile.
    pub cgroup_gap_ns: Option<u64>,
    /// The cgroup's own peak tells how high a climb went, so samples need only tell whose it was.
    pub peak_follows_memory: bool,
    /// Many were born since the last sample. Waiting lets each be read once, when it has settled.
    pub is_forking: bool,
    /// The shortest gap, unless the peak is rising.
    pub routine_rest_ns: u64,
    /// The room under a limit that we enforce.
    pub headroom_bytes: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Wait {
    /// No alarm is heeded before this much time has passed.
    pub at_least_ns: u64,
    pub at_most_ns: u64,
}

#[derive(Debug)]
pub struct Pace {
    longest_gap_ns: u64,
    cpus: u64,
    total: Bucket,
    routine: Bucket,
    spent_ns: u64,
    last: Option<Progress>,
    refilled_ns: Option<u64>,
    gap_ns: u64,
    was_alarmed: bool,
    /// When the budget next allows a sample for a routine cause, and one for a new peak.
    routine_sample_ns: u64,
    peak_sample_ns: u64,
    /// The peak when it last rose by more than noise, and when that was.
    noted_peak: (u64, u64),
    scan_rest_ns: u64,
    next_scan_ns: u64,
}

impl Pace {
    pub fn new(longest_gap_ns: u64, cpus: u64) -> Self {
        Self {
            longest_gap_ns,
            cpus,
            total: Bucket::full(BUDGET_SHARE, BUDGET_BURST_NS),
            routine: Bucket::full(ROUTINE_SHARE, ROUTINE_BURST_NS),
            spent_ns: 0,
            last: None,
            refilled_ns: None,
            gap_ns: SHORTEST_GAP_NS,
            was_alarmed: false,
            routine_sample_ns: 0,
            peak_sample_ns: 0,
            noted_peak: (0, 0),
            scan_rest_ns: 0,
            next_scan_ns: 0,
        }
    }

    /// The job's memory has just moved, or it has taken a run of page faults.
    pub fn alarm(&mut self) {
        self.was_alarmed = true;
        self.gap_ns = SHORTEST_GAP_NS;
    }

    pub fn after(&mut self, sample: Progress) -> Wait {
        let last = self.last.replace(sample).unwrap_or(sample);
        let elapsed_ns = sample.at_ns - last.at_ns;
        let is_climbing = self.note_peak(sample.at_ns, sample.peak.best);
        self.pay(sample.at_ns, sample.cost_ns, !is_climbing);

        let cost_ns = sample.cost_ns;
        let rested_ns = self.rest_ns(cost_ns).max(cost_ns).max(SHORTEST_GAP_NS);
        let settled_ns = rest_for_births_ns(&sample).min(self.longest_gap_ns);
        let for_peak_ns = (self.total.wait_ns(cost_ns).max(rested_ns)).max(settled_ns);
        let affordable_ns = |reserve_ns: u64| {
            let routine_ns = if is_climbing {
                0
            } else {
                (self.routine.wait_ns(cost_ns + reserve_ns)).max(sample.routine_rest_ns)
            };
            routine_ns.min(self.longest_gap_ns).max(for_peak_ns)
        };
        let sparseness = if sample.peak_follows_memory {
            SPARSENESS
        } else {
            1
        };
        let movement_ns = gap_for_movement(&last, &sample, elapsed_ns, sparseness);
        // A climb raises the alarm all the time, and its own speed says more.
        let is_rising = is_climbing && movement_ns != u64::MAX && sample.cgroup_gap_ns.is_none();
        let unhurried_ns = if is_rising {
            movement_ns.min(BLIND_GAP_NS.min(self.longest_gap_ns))
        } else {
            0
        };
        let mut at_least_ns = affordable_ns(0).max(unhurried_ns);
        // Looking on the off chance leaves half of the allowance for when something moves.
        let has_cause =
            std::mem::take(&mut self.was_alarmed) || sample.interval.level != last.interval.level;
        let unprompted_ns = affordable_ns(if has_cause { 0 } else { ROUTINE_BURST_NS / 2 });

        self.gap_ns = (self.gap_ns * sparseness.max(2))
            .min(movement_ns)
            .min(steady_gap_ns(&sample).min(self.longest_gap_ns))
            .max(SHORTEST_GAP_NS);
        let mut at_most_ns = self.gap_ns.max(unprompted_ns).max(unhurried_ns);

        if let Some(headroom) = sample.headroom_bytes {
            let guard_ns = time_to_fill_ns(headroom, self.cpus).max(rested_ns);
            at_least_ns = at_least_ns.min(guard_ns);
            let is_blind = !sample.has_alarm && sample.cgroup_gap_ns.is_none();
            if is_blind || sample.interval.level != last.interval.level {
                at_most_ns = at_most_ns.min(guard_ns);
            }
        }
        self.routine_sample_ns = sample.at_ns + at_least_ns;
        self.peak_sample_ns = sample.at_ns + at_least_ns.min(for_peak_ns);
        Wait {
            at_least_ns,
            at_most_ns,
        }
    }

    /// Returns the gap to the next look, which may turn out to be a whole sample.
    pub fn after_quick_check(&mut self, at_ns: u64, cost_ns: u64) -> u64 {
        self.pay(at_ns, cost_ns, true);
        let sample_cost_ns = self.last.map_or(0, |it| it.cost_ns);
        self.longest_gap_ns
            .max(self.total.wait_ns(sample_cost_ns + cost_ns))
    }

    /// Returns the gap to the next look. One of less than an interval is an extra.
    pub fn after_presence_check(&mut self, at_ns: u64, cost_ns: u64, wanted_ns: u64) -> u64 {
        self.pay(at_ns, cost_ns, true);
        let sample_cost_ns = self.last.map_or(0, |it| it.cost_ns);
        self.gap_ns = wanted_ns.min(self.longest_gap_ns);
        let gap_ns = self.gap_ns.max(self.routine.wait_ns(sample_cost_ns));
        (gap_ns.min(self.longest_gap_ns)).max(self.total.wait_ns(cost_ns))
    }

    /// When the budget next allows a sample that something has prompted.
    pub fn affordable_ns(&self, is_new_peak: bool) -> u64 {
        match is_new_peak {
            true => self.peak_sample_ns,
            false => self.routine_sample_ns,
        }
    }

    /// Returns whether the peak has lately risen by more than noise. A rise ends the scans' back-off.
    fn note_peak(&mut self, at_ns: u64, peak_bytes: u64) -> bool {
        if peak_bytes > self.noted_peak.0 + tolerance(self.noted_peak.0) {
            self.noted_peak = (peak_bytes, at_ns);
            self.scan_rest_ns = 0;
            self.next_scan_ns = self.next_scan_ns.min(at_ns + WATCHFUL_GAP_NS);
        }
        at_ns < self.noted_peak.1 + WATCHFUL_GAP_NS
    }

    fn pay(&mut self, at_ns: u64, cost_ns: u64, is_routine: bool) {
        let elapsed_ns = at_ns - self.refilled_ns.replace(at_ns).unwrap_or(at_ns);
        self.total.refill(elapsed_ns);
        self.routine.refill(elapsed_ns);
        self.charge(cost_ns);
        if is_routine {
            self.routine.balance_ns = (self.routine.balance_ns - cost_ns as f64).max(0.0);
        }
    }

    /// Books CPU time spent outside samples. Work near a limit may overdraw, but runs up no debt.
    pub fn charge(&mut self, cost_ns: u64) {
        self.spent_ns += cost_ns;
        let deepest_ns = -(LONGEST_BATCH_NS as f64);
        self.total.balance_ns = (self.total.balance_ns - cost_ns as f64).max(deepest_ns);
    }

    /// How many bytes of pages the budget lets slow reads walk now. A reserve is kept for samples.
    pub fn scan_allowance_bytes(&self) -> u64 {
        let spare_ns = (self.total.balance_ns - self.total.burst_ns / 6.0).max(0.0) as u64;
        spare_ns.min(LONGEST_BATCH_NS) * WALKED_BYTES_PER_NS
    }

    /// Whether a new scan of page tables may begin.
    pub fn may_begin_scan(&self, now_ns: u64) -> bool {
        now_ns >= self.next_scan_ns
    }

    /// Page-table scans that find no new peak come ever more rarely, once the budget has been dented.
    pub fn note_page_table_scan(&mut self, now_ns: u64, cost_ns: u64) {
        let rest_ns = self.rest_ns(cost_ns.min(LONGEST_BATCH_NS));
        let backed_off_ns = if self.is_flush() {
            0
        } else {
            self.scan_rest_ns * 2
        };
        self.scan_rest_ns = backed_off_ns.clamp(rest_ns, LONGEST_SCAN_REST_NS);
        self.next_scan_ns = now_ns + self.scan_rest_ns;
    }

    /// How long to pause after a slow read of this cost.
    pub fn rest_ns(&self, cost_ns: u64) -> u64 {
        if self.is_flush() {
            0
        } else {
            cost_ns * REST_PER_WORK
        }
    }

    fn is_flush(&self) -> bool {
        self.spent_ns < FREE_SPENDING_NS
    }
}

/// How soon a job can be noticeably past a limit.
pub fn time_to_fill_ns(headroom_bytes: u64, cpus: u64) -> u64 {
    headroom_bytes.saturating_add(OVERSHOOT_BYTES) / (FILL_BYTES_PER_NS * cpus.max(1))
}

fn rest_for_births_ns(sample: &Progress) -> u64 {
    match sample.is_forking {
        true => (sample.cost_ns * REST_PER_BIRTHS_WORK).min(LONGEST_BIRTHS_REST_NS),
        false => 0,
    }
}

/// The longest gap while memory stands still. It is short unless something would wake us for a rise.
fn steady_gap_ns(sample: &Progress) -> u64 {
    match (sample.cgroup_gap_ns, sample.has_alarm, sample.job_ran) {
        (Some(gap_ns), ..) => gap_ns,
        (None, true, false) => u64::MAX,
        (None, true, true) | (None, false, false) => WATCHFUL_GAP_NS,
        (None, false, true) => BLIND_GAP_NS,
    }
}

/// The gap in which the job, moving as it just did, cannot pass its peak by more than noise.
fn gap_for_movement(last: &Progress, now: &Progress, elapsed_ns: u64, sparseness: u64) -> u64 {
    let interval = &now.interval;
    // Faults raise the upper bound, but hide no new peak while the cgroup's would show it.
    let moved = match now.peak_follows_memory {
        true => interval
            .reached
            .best
            .saturating_sub(last.interval.level.best),
        false => interval.reached.max.saturating_sub(last.interval.level.max),
    };
    let noise = tolerance(now.peak.best.saturating_mul(sparseness));
    let room = (now.peak.best.saturating_sub(interval.level.best) + noise) / 2;
    match moved {
        0 => u64::MAX,
        _ => (elapsed_ns as f64 * room as f64 / moved as f64) as u64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(at_ns: u64, cost_ns: u64, bytes: u64) -> Progress {
        let level = Bounds::exact(bytes);
        Progress {
            at_ns,
            cost_ns,
            interval: Interval {
                level,
                reached: level,
                ..Interval::default()
            },
            peak: level,
            job_ran: true,
            has_alarm: true,
            cgroup_gap_ns: None,
            peak_follows_memory: false,
            is_forking: false,
            routine_rest_ns: 0,
            headroom_bytes: None,
        }
    }

    #[test]
    fn no_workload_overspends_the_budget() {
        for cost_ns in [50_000, 3 * MILLISECOND_NS, 200 * MILLISECOND_NS] {
            let mut pace = Pace::new(SECOND_NS, 2);
            let (mut now_ns, mut spent_ns) = (0, 0);
            while now_ns < 3600 * SECOND_NS {
                // Always growing and always raising the alarm: the most demanding job there is.
                pace.alarm();
                now_ns += pace.after(sample(now_ns, cost_ns, now_ns)).at_least_ns;
                spent_ns += cost_ns;
            }
            assert!(spent_ns <= (now_ns as f64 * BUDGET_SHARE) as u64 + BUDGET_BURST_NS + cost_ns);
        }
    }

    #[test]
    fn an_idle_job_is_sampled_once_an_interval() {
        let mut pace = Pace::new(SECOND_NS, 2);
        let mut now_ns = 0;
        let mut gaps = Vec::new();
        for _ in 0..20 {
            let idle = Progress {
                job_ran: false,
                ..sample(now_ns, 50_000, 100 * MIB)
            };
            gaps.push(pace.after(idle).at_most_ns);
            now_ns += gaps[gaps.len() - 1];
        }
        assert_eq!(gaps[12..], [SECOND_NS; 8]);
    }

    #[test]
    fn faults_alone_hurry_samples_only_if_no_cgroup_would_show_a_new_peak() {
        let gaps = [true, false].map(|peak_follows_memory| {
            let mut pace = Pace::new(SECOND_NS, 2);
            let (mut now_ns, mut gap_ns) = (0, 0);
            for _ in 0..20 {
                let mut forking = Progress {
                    cgroup_gap_ns: Some(WATCHFUL_GAP_NS),
                    peak_follows_memory,
                    ..sample(now_ns, 50_000, MIB)
                };
                forking.interval.reached.max = 5 * MIB;
                gap_ns = pace.after(forking).at_most_ns;
                now_ns += gap_ns;
            }
            gap_ns
        });
        assert_eq!(gaps, [WATCHFUL_GAP_NS, SHORTEST_GAP_NS]);
    }

    #[test]
    fn a_near_limit_overrides_an_empty_budget() {
        let mut pace = Pace::new(SECOND_NS, 1);
        pace.charge(BUDGET_BURST_NS * 2);
        let near = Progress {
            headroom_bytes: Some(16 * MIB),
            has_alarm: false,
            ..sample(0, 100_000, 984 * MIB)
        };
        assert!(pace.after(near).at_most_ns < 10 * MILLISECOND_NS);
    }
}
