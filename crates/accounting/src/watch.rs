//! Follows a step by its cgroup between samples, and tells when its processes are worth reading.
//!
//! A roll call stands in for a sample while the cgroup's memory stands still. It leaves the
//! estimator's interval open, so the next sample's faults and high-water marks bound the whole gap.

use serde::{Deserialize, Serialize};
use steptally_core::bounds::tolerance;
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};

use crate::observation::{CROWD, CgroupMemory, NodeCounters, Reading, Sample};
use crate::steady::LONGEST_POSTPONEMENT_NS;

/// Where no alarm can serve, the cgroup is read this often while the step runs, and while it is idle.
const RUNNING_GAP_NS: u64 = 40 * MILLISECOND_NS;
const IDLE_GAP_NS: u64 = 100 * MILLISECOND_NS;
/// Sooner after a sample than this, neither an alarm nor a roll call saves anything.
const SETTLING_NS: u64 = 50 * MILLISECOND_NS;
/// Cache that has moved, or processes that have come and gone, are expected to go on for this long.
const UNREST_NS: u64 = 2 * SECOND_NS;
/// A climb has ended after a pause of this long.
const CLIMB_NS: u64 = 400 * MILLISECOND_NS;
/// `memory.stat` can be this far behind.
const BREAKDOWN_LAG_NS: u64 = 2500 * MILLISECOND_NS;
/// During a climb, the band reaches this many times the noise above the usage.
const CLIMBING_NOISES: u64 = 4;
/// Roll calls put a costly sample off for this many times its cost, but no longer than a minute,
/// nor until the step has used this many times its cost in CPU time.
const POSTPONEMENT_PER_COST: u64 = 4000;
const CPU_TIME_PER_COST: u64 = 2000;
const MOST_POSTPONEMENT_NS: u64 = 60 * SECOND_NS;

/// A look at the cgroup and at which processes exist, which reads only the new ones.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RollCall {
    pub at_ns: u64,
    pub cgroup: CgroupMemory,
    pub cpu_ns: u64,
    /// New processes, and those that have ended with the CPU time that they last showed.
    pub readings: Vec<Reading>,
    /// Read only if there are any.
    pub node: Option<NodeCounters>,
}

/// What the sampler needs to know to take a roll call.
#[derive(Debug, Clone, Copy)]
pub struct RollCallTerms {
    pub baseline: Baseline,
    /// Otherwise a sample costs little more, and is taken unless the cgroup's CPU time is still this.
    pub is_crowd: bool,
    pub cpu_ns: u64,
    /// What the cgroup still holds if that is so, as the alarm has been silent.
    pub if_idle: Option<CgroupMemory>,
}

/// The alarm is to be raised when the cgroup's usage leaves this range.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Band {
    pub low_bytes: u64,
    pub high_bytes: u64,
}

impl Band {
    pub fn contains(self, usage_bytes: u64) -> bool {
        (self.low_bytes..self.high_bytes).contains(&usage_bytes)
    }
}

/// The cgroup as the last sample found it, and as it was last read.
#[derive(Debug, Clone, Copy, Default)]
pub struct Baseline {
    sampled: CgroupMemory,
    latest: CgroupMemory,
    noise_bytes: u64,
}

impl Baseline {
    /// Whether nothing but the cache has moved, now or in between.
    pub fn holds(&self, now: CgroupMemory) -> bool {
        let kernel = |it: CgroupMemory| it.kernel_bytes.unwrap_or(0);
        kernel(self.sampled).abs_diff(kernel(now)) <= self.noise_bytes && self.is_level_with(now)
    }

    /// The same, but that kernel memory may have moved too.
    fn is_level_with(&self, now: CgroupMemory) -> bool {
        let parts = |it: CgroupMemory| [it.listed_bytes(), it.charged_bytes()];
        let mut pairs = parts(self.sampled).into_iter().zip(parts(now));
        pairs.all(|(then, now)| then.abs_diff(now) <= self.noise_bytes)
            && self.reached_bytes(now) <= self.sampled.charged_bytes() + self.noise_bytes
    }

    /// The most that the cgroup shows to have been in use since it was last read.
    fn reached_bytes(&self, now: CgroupMemory) -> u64 {
        let beside = (self.latest.cache_and_kernel_bytes()).max(now.cache_and_kernel_bytes());
        let new_peak = now
            .peak_bytes
            .filter(|_| now.peak_bytes > self.latest.peak_bytes);
        (new_peak.unwrap_or(0).saturating_sub(beside)).max(now.charged_bytes())
    }
}

/// How a reading of the cgroup compares with the last sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Movement {
    None,
    KernelMemory,
    BelowPeak,
    NewPeak,
}

#[derive(Debug, Default)]
pub struct CgroupWatch {
    /// How far the per-CPU batches can move the cgroup's counters.
    error_bytes: u64,
    /// A limit that the kernel enforces.
    pub limit_bytes: Option<u64>,
    /// `None` unless the cgroup counts the step's CPU time and faults as well as its memory.
    baseline: Option<Baseline>,
    sampled_ns: u64,
    /// The CPU time from which a sample is worth its cost again.
    worthy_cpu_ns: u64,
    is_crowd: bool,
    oom_kills: Option<u64>,
    cpu_ns: u64,
    /// When the cgroup was last read, and when its CPU time was last found to have moved.
    read_ns: u64,
    ran_ns: u64,
    /// The cache when it last moved by more than noise, and when that was.
    cache: (u64, Option<u64>),
    /// The same of the highest usage beside the cache.
    highest: (u64, Option<u64>),
    /// When a process last ended.
    turnover_ns: Option<u64>,
    /// Until when roll calls may stand in for samples.
    postponed_ns: Option<u64>,
    band: Option<Band>,
    was_climbing: bool,
    /// When the next look is due at the latest.
    next_look_ns: u64,
}

impl CgroupWatch {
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
        self.baseline = Some(Baseline {
            sampled: cgroup,
            latest: cgroup,
            noise_bytes: tolerance(level_bytes).max(self.error_bytes),
        });
        self.sampled_ns = sample.at_ns;
        self.is_crowd = sample.readings.len() >= CROWD;
        self.oom_kills = sample.node.map(|it| it.oom_kills);
        self.turnover_ns = has_turnover.then_some(sample.at_ns).or(self.turnover_ns);
        self.take(sample.at_ns, cgroup, counted.cpu_ns, u64::MAX);
    }

    /// Takes in a reading of the cgroup. Any movement ends the roll calls until the next sample.
    pub fn take(
        &mut self,
        at_ns: u64,
        cgroup: CgroupMemory,
        cpu_ns: u64,
        peak_bytes: u64,
    ) -> Movement {
        let Some(baseline) = &mut self.baseline else {
            return Movement::None;
        };
        self.read_ns = at_ns;
        if std::mem::replace(&mut self.cpu_ns, cpu_ns) != cpu_ns {
            self.ran_ns = at_ns;
        }
        if cgroup.cache_bytes.abs_diff(self.cache.0) > baseline.noise_bytes {
            self.cache = (cgroup.cache_bytes, Some(at_ns));
        }
        let held_bytes = cgroup
            .usage_bytes
            .unwrap_or(0)
            .saturating_sub(cgroup.cache_bytes);
        if held_bytes > self.highest.0 + baseline.noise_bytes {
            self.highest = (held_bytes, Some(at_ns));
        }
        let movement = if baseline.holds(cgroup) {
            Movement::None
        } else if baseline.is_level_with(cgroup) {
            Movement::KernelMemory
        } else if baseline.reached_bytes(cgroup) > peak_bytes {
            Movement::NewPeak
        } else {
            Movement::BelowPeak
        };
        baseline.latest = cgroup;
        self.postponed_ns.take_if(|_| movement != Movement::None);
        movement
    }

    /// Returns whether the roll call can stand in for a sample.
    pub fn take_roll_call(&mut self, call: &RollCall) -> bool {
        self.take(call.at_ns, call.cgroup, call.cpu_ns, u64::MAX);
        let has_new_kill = (call.node).is_some_and(|it| Some(it.oom_kills) != self.oom_kills);
        self.postponed_ns.is_some() && !has_new_kill
    }

    /// The usage has left its band, perhaps only for a moment.
    pub fn note_alarm(&mut self) {
        (self.band, self.postponed_ns) = (None, None);
    }

    /// Lets roll calls follow the last sample, which left nothing pending.
    pub fn allow_roll_calls(&mut self, sample_cost_ns: u64) {
        let postponement_ns = (sample_cost_ns.saturating_mul(POSTPONEMENT_PER_COST))
            .clamp(LONGEST_POSTPONEMENT_NS, MOST_POSTPONEMENT_NS);
        self.postponed_ns = Some(self.sampled_ns + postponement_ns);
        self.worthy_cpu_ns = self.cpu_ns + sample_cost_ns * CPU_TIME_PER_COST;
    }

    pub fn end_roll_calls(&mut self) {
        self.postponed_ns = None;
    }

    /// `None` unless a roll call may be tried.
    pub fn roll_call_terms(&self, now_ns: u64) -> Option<RollCallTerms> {
        let until_ns = match self.cpu_ns < self.worthy_cpu_ns {
            true => self.postponed_ns?,
            false => self
                .postponed_ns?
                .min(self.sampled_ns + LONGEST_POSTPONEMENT_NS),
        };
        let is_allowed = (self.sampled_ns + SETTLING_NS..until_ns).contains(&now_ns);
        let baseline = self.baseline.filter(|_| is_allowed)?;
        let has_settled = self.read_ns > self.ran_ns + BREAKDOWN_LAG_NS;
        Some(RollCallTerms {
            baseline,
            if_idle: self.band.and(has_settled.then_some(baseline.latest)),
            is_crowd: self.is_crowd,
            cpu_ns: self.cpu_ns,
        })
    }

    /// Whether samples within an interval are likely to find commands, or files, that others would miss.
    pub fn is_restless(&self, now_ns: u64) -> bool {
        !self.is_crowd && is_recent(self.turnover_ns.max(self.cache.1), now_ns)
    }

    /// Whether the usage, less the cache, has lately been higher than ever.
    fn is_climbing(&self, now_ns: u64) -> bool {
        self.highest.1.is_some_and(|it| now_ns < it + CLIMB_NS)
    }

    /// How far the level may move without a sample.
    pub fn noise_bytes(&self) -> u64 {
        self.baseline.map_or(0, |it| it.noise_bytes)
    }

    pub fn is_crowd(&self) -> bool {
        self.is_crowd
    }

    /// Whether the usage and its peak move with memory in use. They include cache, whose place that
    /// can take: while the cache moves, and close to the limit, where the kernel reclaims.
    pub fn is_usage_telling(&self, now_ns: u64) -> bool {
        let is_far_from_limit = |it: Baseline| {
            let highest_bytes = it.latest.usage_bytes.unwrap_or(0) + it.noise_bytes;
            (self.limit_bytes).is_none_or(|limit| highest_bytes < limit - limit / 16)
        };
        self.baseline.is_some_and(is_far_from_limit) && !is_recent(self.cache.1, now_ns)
    }

    /// Ends a look. Returns the alarm's band if that has changed, and `Some(None)` to turn it off.
    pub fn end_look(
        &mut self,
        now_ns: u64,
        next_look_ns: u64,
        has_alarm: bool,
    ) -> Option<Option<Band>> {
        self.next_look_ns = next_look_ns;
        let is_climbing = self.is_climbing(now_ns);
        let above = if is_climbing { CLIMBING_NOISES } else { 1 };
        let around_usage = |it: Baseline| {
            let usage_bytes = it.latest.usage_bytes?;
            Some(Band {
                low_bytes: usage_bytes.saturating_sub(it.noise_bytes),
                high_bytes: usage_bytes + above * it.noise_bytes,
            })
        };
        let usage_bytes = self.baseline.and_then(|it| it.latest.usage_bytes);
        let was_climbing = std::mem::replace(&mut self.was_climbing, is_climbing);
        let kept = (self.band)
            .filter(|band| usage_bytes.is_some_and(|it| band.contains(it)))
            .filter(|_| is_climbing == was_climbing);
        let is_worth_it = next_look_ns > now_ns + SETTLING_NS;
        let wanted = (self.baseline.and_then(around_usage))
            .filter(|_| has_alarm && self.is_usage_telling(now_ns))
            .and_then(|new| kept.or(is_worth_it.then_some(new)));
        (std::mem::replace(&mut self.band, wanted) != wanted).then_some(wanted)
    }

    /// When to read the cgroup, if no alarm is set and no look comes soon enough. The step cannot
    /// pass its peak within `safe_ns`.
    pub fn next_check_ns(&self, now_ns: u64, safe_ns: u64) -> Option<u64> {
        let gap_ns = match self.ran_ns == self.read_ns {
            true => RUNNING_GAP_NS,
            false => IDLE_GAP_NS,
        };
        let at_ns = now_ns.saturating_add(gap_ns.max(safe_ns));
        let is_covered = self.band.is_some() || (now_ns..=at_ns).contains(&self.next_look_ns);
        (self.is_on() && !is_covered).then_some(at_ns)
    }
}

fn is_recent(time_ns: Option<u64>, now_ns: u64) -> bool {
    time_ns.is_some_and(|it| now_ns < it + UNREST_NS)
}
