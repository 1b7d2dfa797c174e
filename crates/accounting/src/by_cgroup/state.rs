//! Decides when a presence check may stand in for a sample, and when the cgroup is next to be read.

use steptally_core::bounds::tolerance;
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};

use super::baseline::{CgroupBaseline, CgroupChange};
use super::usage_band::{Band, BandChoice};
use crate::observation::{CROWD, CgroupMemory, PresenceCheck, Sample};
use crate::steady::LONGEST_POSTPONEMENT_NS;

/// Where no alarm can serve, the cgroup is read this often while the step runs, and while it is idle.
const RUNNING_GAP_NS: u64 = 40 * MILLISECOND_NS;
const IDLE_GAP_NS: u64 = 100 * MILLISECOND_NS;
/// The same while the step is too young for an alarm.
const STARTING_GAP_NS: u64 = 5 * MILLISECOND_NS;
/// Sooner after a sample than this, neither an alarm nor a presence check saves anything.
const SETTLING_NS: u64 = 50 * MILLISECOND_NS;
/// Cache that has moved, or processes that have come and gone, are expected to go on for this long.
const RECENT_NS: u64 = 2 * SECOND_NS;
/// A process that has come or gone with this much CPU time is worth a sample.
const NOTABLE_CPU_NS: u64 = 5 * MILLISECOND_NS;
/// No alarm is set for this long after the cache has moved, as it would be raised by the cache.
const CACHE_PAUSE_NS: u64 = 300 * MILLISECOND_NS;
/// `memory.stat` can be this far behind.
const BREAKDOWN_LAG_NS: u64 = 2500 * MILLISECOND_NS;
/// Presence checks put a costly sample off for this many times its cost.
const POSTPONEMENT_PER_COST: u64 = 4000;
/// That ends early once the step has used this many times the cost in CPU time.
const CPU_TIME_PER_COST: u64 = 2000;
const MOST_POSTPONEMENT_NS: u64 = 60 * SECOND_NS;

/// What the sampler needs to know to take a presence check.
#[derive(Debug, Clone, Copy)]
pub struct PresenceCheckTerms {
    pub baseline: CgroupBaseline,
    /// The last sample read a crowd. Any other step that has run gets a sample, which costs little more.
    pub has_read_crowd: bool,
    /// The step has run if its CPU time is no longer this.
    pub cpu_ns: u64,
    /// What the cgroup holds if the step has not run, as the alarm has been silent.
    pub if_idle: Option<CgroupMemory>,
}

#[derive(Debug, Default)]
pub struct CgroupTracking {
    /// How far the per-CPU batches can move the cgroup's counters.
    error_bytes: u64,
    /// A limit that the kernel enforces.
    pub limit_bytes: Option<u64>,
    /// `None` unless the cgroup counts the step's CPU time and faults as well as its memory.
    baseline: Option<CgroupBaseline>,
    sampled_ns: u64,
    /// The CPU time from which a sample is worth its cost again.
    due_cpu_ns: u64,
    has_read_crowd: bool,
    oom_kills: Option<u64>,
    cpu_ns: u64,
    /// When the cgroup was last read, and when its CPU time was last found to have moved.
    read_ns: u64,
    ran_ns: u64,
    /// The CPU time at the last sample or presence check.
    looked_cpu_ns: u64,
    /// The cache when it last moved by more than noise, and when that was.
    cache_bytes: u64,
    cache_moved_ns: Option<u64>,
    /// When a process last ended.
    turnover_ns: Option<u64>,
    /// Until when presence checks may stand in for samples.
    postponed_ns: Option<u64>,
    band: BandChoice,
    /// When the next look is due at the latest.
    next_look_ns: u64,
}

impl CgroupTracking {
    pub fn new(error_bytes: u64) -> Self {
        Self {
            error_bytes,
            ..Self::default()
        }
    }

    pub fn is_on(&self) -> bool {
        self.baseline.is_some()
    }

    pub fn note_sample(&mut self, sample: &Sample, level_bytes: u64, has_turnover: bool) {
        self.postponed_ns = None;
        let Some((cgroup, counted)) = sample.cgroup.zip(sample.step_counted) else {
            return self.baseline = None;
        };
        self.baseline = Some(CgroupBaseline {
            sampled: cgroup,
            latest: cgroup,
            noise_bytes: tolerance(level_bytes).max(self.error_bytes),
        });
        (self.sampled_ns, self.looked_cpu_ns) = (sample.at_ns, counted.cpu_ns);
        self.has_read_crowd = sample.readings.len() >= CROWD;
        self.oom_kills = sample.node.map(|it| it.oom_kills);
        self.turnover_ns = has_turnover.then_some(sample.at_ns).or(self.turnover_ns);
        self.take(sample.at_ns, cgroup, counted.cpu_ns, u64::MAX);
    }

    /// Takes in a reading of the cgroup. Any change ends the presence checks until the next sample.
    pub fn take(
        &mut self,
        at_ns: u64,
        cgroup: CgroupMemory,
        cpu_ns: u64,
        peak_bytes: u64,
    ) -> CgroupChange {
        let Some(baseline) = &mut self.baseline else {
            return CgroupChange::None;
        };
        self.read_ns = at_ns;
        if std::mem::replace(&mut self.cpu_ns, cpu_ns) != cpu_ns {
            self.ran_ns = at_ns;
        }
        if cgroup.cache_bytes.abs_diff(self.cache_bytes) > baseline.noise_bytes {
            (self.cache_bytes, self.cache_moved_ns) = (cgroup.cache_bytes, Some(at_ns));
        }
        let beside_cache_bytes =
            (cgroup.usage_bytes.unwrap_or(0)).saturating_sub(cgroup.cache_bytes);
        self.band
            .note_usage(at_ns, beside_cache_bytes, baseline.noise_bytes);
        let change = baseline.compare(cgroup, peak_bytes);
        baseline.latest = cgroup;
        self.postponed_ns.take_if(|_| change != CgroupChange::None);
        change
    }

    /// Returns whether the presence check can stand in for a sample.
    pub fn take_presence_check(&mut self, check: &PresenceCheck) -> bool {
        self.take(check.at_ns, check.cgroup, check.cpu_ns, u64::MAX);
        self.looked_cpu_ns = check.cpu_ns;
        // Only samples follow a command's sizes, its I/O and its last moments.
        if check
            .readings
            .iter()
            .any(|it| it.own.cpu_ns >= NOTABLE_CPU_NS)
        {
            (self.turnover_ns, self.postponed_ns) = (Some(check.at_ns), None);
        }
        let has_new_kill = (check.node).is_some_and(|it| Some(it.oom_kills) != self.oom_kills);
        self.postponed_ns.is_some() && !has_new_kill
    }

    /// Whether a rise since the last look cannot have passed unnoticed: the alarm is set, or the
    /// step's CPU time is what it was then.
    pub fn would_notice_rise(&self, cpu_ns: u64) -> bool {
        self.band().is_some() || cpu_ns == self.looked_cpu_ns
    }

    /// The usage has left its band, perhaps only for a moment.
    pub fn note_alarm(&mut self) {
        (self.band.current, self.postponed_ns) = (None, None);
    }

    /// Lets presence checks follow the last sample, which left nothing pending.
    pub fn allow_presence_checks(&mut self, sample_cost_ns: u64) {
        let postponement_ns = (sample_cost_ns.saturating_mul(POSTPONEMENT_PER_COST))
            .clamp(LONGEST_POSTPONEMENT_NS, MOST_POSTPONEMENT_NS);
        let has_turnover = self.has_read_crowd && is_recent(self.turnover_ns, self.sampled_ns);
        self.postponed_ns = (!has_turnover).then_some(self.sampled_ns + postponement_ns);
        self.due_cpu_ns = self.cpu_ns + sample_cost_ns * CPU_TIME_PER_COST;
    }

    pub fn end_presence_checks(&mut self) {
        self.postponed_ns = None;
    }

    /// `None` unless a presence check may be tried.
    pub fn presence_check_terms(&self, now_ns: u64) -> Option<PresenceCheckTerms> {
        let until_ns = match self.cpu_ns < self.due_cpu_ns {
            true => self.postponed_ns?,
            false => self
                .postponed_ns?
                .min(self.sampled_ns + LONGEST_POSTPONEMENT_NS),
        };
        let is_allowed = (self.sampled_ns + SETTLING_NS..until_ns).contains(&now_ns);
        let baseline = self.baseline.filter(|_| is_allowed)?;
        let has_settled = self.read_ns > self.ran_ns + BREAKDOWN_LAG_NS;
        Some(PresenceCheckTerms {
            baseline,
            if_idle: self.band().and(has_settled.then_some(baseline.latest)),
            has_read_crowd: self.has_read_crowd,
            cpu_ns: self.looked_cpu_ns,
        })
    }

    /// Whether samples within an interval are likely to find commands, or files, that others would miss.
    pub fn needs_close_samples(&self, now_ns: u64) -> bool {
        is_recent(self.turnover_ns, now_ns)
            || !self.has_read_crowd && is_recent(self.cache_moved_ns, now_ns)
    }

    /// How far the level may move without a sample.
    pub fn noise_bytes(&self) -> u64 {
        self.baseline.map_or(0, |it| it.noise_bytes)
    }

    pub fn has_read_crowd(&self) -> bool {
        self.has_read_crowd
    }

    /// Whether less is in use, at the latest reading, than at the last sample.
    pub fn has_fallen(&self) -> bool {
        self.baseline
            .is_some_and(|it| it.latest.charged_bytes() < it.sampled.charged_bytes())
    }

    /// Whether the cgroup's peak would have the top of a climb past the step's `peak_bytes`. Cache
    /// that has gone may have left it far higher.
    pub fn peak_follows_memory(&self, now_ns: u64, peak_bytes: u64) -> bool {
        let is_current = |it: CgroupBaseline| {
            let with_cache_bytes = peak_bytes + it.latest.cache_and_kernel_bytes();
            it.latest.peak_bytes <= Some(with_cache_bytes + 2 * it.noise_bytes)
        };
        self.usage_follows_memory(now_ns, RECENT_NS) && self.baseline.is_some_and(is_current)
    }

    /// The usage includes cache, whose place memory in use can take: if the cache has moved
    /// `within_ns`, and close to the limit, where the kernel reclaims.
    fn usage_follows_memory(&self, now_ns: u64, within_ns: u64) -> bool {
        let is_far_from_limit = |it: CgroupBaseline| {
            let highest_bytes = it.latest.usage_bytes.unwrap_or(0) + it.noise_bytes;
            (self.limit_bytes).is_none_or(|limit| highest_bytes < limit - limit / 16)
        };
        self.baseline.is_some_and(is_far_from_limit)
            && self
                .cache_moved_ns
                .is_none_or(|it| now_ns >= it + within_ns)
    }

    /// Whether the last look found a climb, and chose a band for it.
    pub fn is_climbing(&self) -> bool {
        self.band.is_for_climb
    }

    pub fn band(&self) -> Option<Band> {
        self.band.current
    }

    /// Chooses the alarm's band for the time until the next look.
    pub fn end_look(&mut self, now_ns: u64, next_look_ns: u64, has_alarm: bool) {
        self.next_look_ns = next_look_ns;
        let usage_bytes = self.baseline.and_then(|it| it.latest.usage_bytes);
        match usage_bytes.filter(|_| has_alarm && self.usage_follows_memory(now_ns, CACHE_PAUSE_NS))
        {
            Some(bytes) => {
                let is_worth_setting = next_look_ns > now_ns + SETTLING_NS;
                self.band
                    .choose(now_ns, bytes, self.noise_bytes(), is_worth_setting);
            }
            None => self.band.current = None,
        }
    }

    /// When to read the cgroup, if no alarm is set and no look comes soon enough. The step cannot
    /// pass its peak within `safe_ns`.
    pub fn next_check_ns(&self, now_ns: u64, safe_ns: u64, is_starting: bool) -> Option<u64> {
        let gap_ns = match self.ran_ns == self.read_ns {
            _ if is_starting => STARTING_GAP_NS,
            true => RUNNING_GAP_NS,
            false => IDLE_GAP_NS,
        };
        let at_ns = now_ns.saturating_add(gap_ns.max(safe_ns));
        let is_alarm_enough = self.band().is_some() && self.usage_follows_memory(now_ns, RECENT_NS);
        let is_covered = is_alarm_enough || (now_ns..=at_ns).contains(&self.next_look_ns);
        (self.is_on() && !is_covered).then_some(at_ns)
    }
}

fn is_recent(time_ns: Option<u64>, now_ns: u64) -> bool {
    time_ns.is_some_and(|it| now_ns < it + RECENT_NS)
}
