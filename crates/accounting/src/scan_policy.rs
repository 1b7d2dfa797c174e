//! When the slow reads of page tables and shared memory are worth their cost.

use std::collections::BTreeSet;

use steptally_core::bounds::{Bounds, tolerance};
use steptally_core::units::{GIB, MIB, SECOND_NS};

use crate::bucket::Bucket;
use crate::memory::{Estimator, ForkGroup};
use crate::observation::{ExecId, ScanRequest, ScanResult};
use crate::pace::Pace;
use crate::scan_backoff::{Backoff, SHORTEST_WIDE_REST_NS};

/// A budget that samples cannot spend, for scans that must not wait. Half of the burst is kept for
/// those near a limit.
const RESERVE_SHARE: f64 = 0.005;
const RESERVE_BURST_NS: u64 = 2 * SECOND_NS;
/// An upper bound over the limit waits no longer for a scan, unless scans take over a thirtieth of that.
const LONGEST_LIMIT_REST_NS: u64 = 10 * SECOND_NS;
/// Forks by the dozen put a scan off for no longer than this.
const LONGEST_FORKING_WAIT_NS: u64 = 2 * SECOND_NS;

/// Walking this takes 0.2 s. For a pool that maps more, twice the doubt is put up with.
const LONG_WALK_BYTES: u64 = 30 * GIB;

/// Even a tiny process costs a scan as much as walking this.
const PROCESS_OVERHEAD_BYTES: u64 = 8 * MIB;

/// How the step stands against its limits.
#[derive(Debug, Clone, Copy, Default)]
pub struct LimitStatus {
    /// The most that the step may hold, under `warn` too.
    pub allowance_bytes: Option<u64>,
    /// The room until a signal or a kill is due.
    pub headroom_bytes: Option<u64>,
}

/// When the reserve pays for the next scan, going by the cost of the last.
#[derive(Debug)]
struct Reserve {
    bucket: Bucket,
    refilled_ns: u64,
    /// For an upper bound that is over the limit, and for one that is only far over the best figure.
    over_limit_ns: u64,
    wide_ns: u64,
}

impl Default for Reserve {
    fn default() -> Self {
        Self {
            bucket: Bucket::full(RESERVE_SHARE, RESERVE_BURST_NS),
            refilled_ns: 0,
            over_limit_ns: 0,
            wide_ns: 0,
        }
    }
}

impl Reserve {
    fn pay(&mut self, now_ns: u64, cost_ns: u64) {
        let bucket = &mut self.bucket;
        bucket.refill(now_ns - std::mem::replace(&mut self.refilled_ns, now_ns));
        bucket.balance_ns = (bucket.balance_ns - cost_ns as f64).max(0.0);
        let longest_ns = LONGEST_LIMIT_REST_NS.max(30 * cost_ns);
        self.over_limit_ns = now_ns + bucket.wait_ns(cost_ns).clamp(cost_ns, longest_ns);
        let paid_ns = (cost_ns as f64 / RESERVE_SHARE) as u64;
        let wait_ns = bucket
            .wait_ns(cost_ns + RESERVE_BURST_NS / 2)
            .min(2 * paid_ns);
        self.wide_ns = now_ns + wait_ns.max(5 * cost_ns).max(SHORTEST_WIDE_REST_NS);
    }
}

#[derive(Debug, Default)]
pub struct ScanPolicy {
    /// When the scan under way was ordered.
    ordered_ns: Option<u64>,
    /// When the last finished scan of shared memory was ordered.
    pub scanned_ns: u64,
    rested_ns: u64,
    reserve: Reserve,
    backoff: Backoff,
    forking_since_ns: Option<u64>,
    /// The reserve pays for the scan under way.
    is_forced: bool,
    /// When a scan that has to wait for the reserve can be ordered.
    pub due_ns: Option<u64>,
}

impl ScanPolicy {
    pub fn is_busy(&self) -> bool {
        self.ordered_ns.is_some()
    }

    pub fn note_start(&mut self, at_ns: u64) {
        self.ordered_ns = Some(at_ns);
    }

    pub fn note_result(&mut self, now_ns: u64, result: &ScanResult, pace: &mut Pace) {
        if let Some(ordered_ns) = self.ordered_ns.take()
            && result.shared_memory.is_some()
        {
            self.scanned_ns = ordered_ns;
        }
        if !result.pages.is_empty() {
            self.backoff.cost_ns += result.cpu_ns;
        }
        if std::mem::take(&mut self.is_forced) {
            return self.reserve.pay(now_ns, result.cpu_ns);
        }
        pace.charge(result.cpu_ns);
        if result.pages.is_empty() {
            self.rested_ns = now_ns + pace.rest_ns(result.cpu_ns);
        } else {
            pace.note_page_table_scan(now_ns, result.cpu_ns);
        }
    }

    /// The scan that can tell what the step leaves on the node, if one is needed.
    pub fn last(&self, estimator: &Estimator) -> Option<ScanRequest> {
        let shared = estimator.shared();
        let may_leave_any = shared.wants_scan() || shared.scanned.bytes.max > 0;
        (may_leave_any && !estimator.has_cgroup() && !self.is_busy())
            .then(ScanRequest::of_shared_memory)
    }

    /// Whether the level is in a doubt that a later scan or sample may settle.
    pub fn has_more_to_learn(&self, estimator: &Estimator) -> bool {
        let level = estimator.level();
        self.due_ns.is_some()
            || level.early_peak.is_some()
            || level.unchecked_bytes > tolerance(level.total.best)
            || narrowing_scan(estimator, 1, true).is_some()
    }

    /// While the step `is_forking` by the dozen, a scan would be out of date before it ended.
    pub fn wanted(
        &mut self,
        now_ns: u64,
        estimator: &Estimator,
        status: LimitStatus,
        pace: &Pace,
        is_forking: bool,
    ) -> Option<ScanRequest> {
        self.due_ns = None;
        self.forking_since_ns = is_forking.then(|| self.forking_since_ns.unwrap_or(now_ns));
        let is_forking =
            (self.forking_since_ns).is_some_and(|it| now_ns < it + LONGEST_FORKING_WAIT_NS);
        if self.is_busy() {
            return None;
        }
        let (peak, level) = (estimator.peak(), estimator.level().total);
        let allowance = status.allowance_bytes.unwrap_or(u64::MAX);
        let is_near_limit = status.headroom_bytes.is_some()
            && level.max > allowance
            && level.best > allowance / 10 * 9;
        let budget_bytes = if is_near_limit {
            u64::MAX
        } else {
            pace.scan_allowance_bytes()
        };
        let matters_above = (peak.min + tolerance(peak.min)).min(allowance);
        let urgent = level.max > allowance;
        let is_resting = !urgent
            && (is_forking || self.backoff.is_costly() && now_ns < self.backoff.due_ns(level));
        let may_begin = level.max > matters_above && pace.may_begin_scan(now_ns) && !is_resting;
        let is_affordable = budget_bytes > 0 && now_ns >= self.rested_ns;
        let routine =
            (is_affordable.then(|| narrowing_scan(estimator, budget_bytes, may_begin))).flatten();
        if routine.as_ref().is_some_and(|it| !it.groups.is_empty()) && !urgent {
            self.backoff.note_routine_order(now_ns, level);
        }
        let forced_ns = if urgent {
            self.reserve.over_limit_ns
        } else if !is_forking && Bounds::new(peak.best, peak.best, level.max).is_wide() {
            self.reserve.wide_ns.max(self.backoff.due_ns(level))
        } else {
            return routine;
        };
        if routine.as_ref().is_some_and(|it| !it.pages.is_empty()) && !urgent {
            return routine;
        }
        if now_ns < forced_ns {
            self.due_ns = Some(forced_ns).filter(|_| routine.is_none());
            return routine;
        }
        let request = narrowing_scan(estimator, u64::MAX, true)?;
        self.is_forced = true;
        self.backoff.note_order(now_ns, level);
        Some(ScanRequest { urgent, ..request })
    }
}

/// The slow reads that could narrow the level, if any. They walk about `budget_bytes` of pages.
/// `may_begin` permits new page-table scans.
pub fn narrowing_scan(
    estimator: &Estimator,
    mut budget_bytes: u64,
    may_begin: bool,
) -> Option<ScanRequest> {
    let beginning = if may_begin {
        doubtful_groups(estimator)
    } else {
        BTreeSet::new()
    };
    let mut pages = Vec::new();
    for (exec_id, group) in estimator.groups() {
        let begins = beginning.contains(exec_id);
        let members = group.lower.members();
        let all = begins.then(|| members.keys()).into_iter().flatten();
        let unread = all.chain(group.unread().into_iter().flatten());
        for member in unread.filter_map(|who| members.get(who)) {
            if budget_bytes == 0 {
                break;
            }
            let cost_bytes = member.footprint.rss_bytes() + PROCESS_OVERHEAD_BYTES;
            budget_bytes = budget_bytes.saturating_sub(cost_bytes);
            pages.push(member.id);
        }
    }
    // A cgroup counts shared memory by itself, but for huge pages.
    let has_hugetlb = estimator.level().breakdown.hugetlb_bytes > 0;
    let request = ScanRequest {
        groups: beginning.into_iter().collect(),
        pages,
        shared_memory: (!estimator.has_cgroup() || has_hugetlb) && estimator.shared().wants_scan(),
        urgent: false,
    };
    (request != ScanRequest::default()).then_some(request)
}

/// The most doubtful groups, until the others' doubt is not worth the CPU time.
fn doubtful_groups(estimator: &Estimator) -> BTreeSet<ExecId> {
    let (total, reused_bytes) = (estimator.level().total, estimator.level().reused_bytes);
    let is_long_walk = estimator.level().rss_sum.bytes > LONG_WALK_BYTES.max(16 * total.best);
    let acceptable_bytes = tolerance(total.best) * if is_long_walk { 2 } else { 1 };
    if total.width() <= acceptable_bytes {
        return BTreeSet::new();
    }
    let doubt = |group: &ForkGroup| {
        let proven = group.lower.proven();
        // A cgroup counts shared pages once by itself.
        let sharing = if estimator.has_cgroup() {
            0
        } else {
            group.anon().width()
        };
        let lazy = proven.lazy_bytes + proven.lazy_doubt_bytes;
        sharing + group.hugetlb.width() + lazy + reused_bytes.min(proven.in_use_bytes())
    };
    let worth = estimator
        .groups()
        .filter(|(_, it)| it.is_disturbed && it.unread().is_none());
    let mut doubts: Vec<_> = worth.map(|(exec_id, it)| (doubt(it), *exec_id)).collect();
    doubts.sort_unstable();
    let mut sum = 0;
    doubts.retain(|(doubt, _)| {
        sum += doubt;
        sum > acceptable_bytes
    });
    doubts.into_iter().map(|(_, exec_id)| exec_id).collect()
}

#[cfg(test)]
mod tests {
    use steptally_core::units::MILLISECOND_NS;

    use super::*;

    /// Scans as often as the reserve allows for an hour. Returns the longest wait and the CPU time.
    fn hour_of_scans(cost_ns: u64, next_ns: fn(&Reserve) -> u64) -> (u64, u64) {
        let (mut reserve, mut now_ns) = (Reserve::default(), 0);
        let (mut longest_ns, mut spent_ns) = (0, 0);
        while now_ns < 3600 * SECOND_NS {
            reserve.pay(now_ns, cost_ns);
            longest_ns = longest_ns.max(next_ns(&reserve) - now_ns);
            (now_ns, spent_ns) = (next_ns(&reserve) + cost_ns, spent_ns + cost_ns);
        }
        (longest_ns, spent_ns)
    }

    #[test]
    fn an_upper_bound_over_the_limit_is_scanned_in_time_also_when_the_reserve_is_spent() {
        let wait_ns = |cost_ms| hour_of_scans(cost_ms * MILLISECOND_NS, |it| it.over_limit_ns).0;
        assert!(wait_ns(10) <= 2 * SECOND_NS);
        assert_eq!(
            [wait_ns(200), wait_ns(1000)],
            [10 * SECOND_NS, 30 * SECOND_NS]
        );
    }

    #[test]
    fn wide_bounds_are_scanned_again_and_again_within_the_reserves_share() {
        for cost_ns in [1, 50, 1000].map(|it| it * MILLISECOND_NS) {
            let (longest_ns, spent_ns) = hour_of_scans(cost_ns, |it| it.wide_ns);
            assert!(longest_ns <= 400 * cost_ns, "{longest_ns}");
            assert!(spent_ns <= 18 * SECOND_NS + RESERVE_BURST_NS, "{spent_ns}");
        }
    }
}
