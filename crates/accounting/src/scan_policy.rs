//! When the slow reads of page tables and shared memory are worth their cost.

use std::collections::BTreeSet;

use steptally_core::bounds::tolerance;
use steptally_core::record::Doubt;
use steptally_core::units::{MIB, SECOND_NS};

use crate::memory::{Estimator, ForkGroup};
use crate::observation::{ExecId, ScanRequest, ScanResult};
use crate::pace::Pace;

/// The rest after a scan that ignored the budget: over a hundred times as long as it took.
const FORCED_REST_NS_PER_BYTE: u64 = 1;

/// Even a tiny process costs a scan as much as walking this.
const PROCESS_OVERHEAD_BYTES: u64 = 8 * MIB;

/// How the step stands against its limits.
#[derive(Debug, Clone, Copy, Default)]
pub struct LimitStatus {
    /// The most that the step may hold, under `warn` too.
    pub allowance_bytes: Option<u64>,
    /// The room until a signal or a kill is due.
    pub headroom_bytes: Option<u64>,
    pub is_confirming: bool,
}

#[derive(Debug, Default)]
pub struct ScanPolicy {
    /// When the scan under way was ordered.
    ordered_ns: Option<u64>,
    /// When the last finished scan of shared memory was ordered.
    pub scanned_ns: u64,
    rested_ns: u64,
    next_forced_ns: u64,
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

    pub fn wanted(
        &mut self,
        now_ns: u64,
        estimator: &Estimator,
        status: LimitStatus,
        pace: &Pace,
    ) -> Option<ScanRequest> {
        if self.is_busy() {
            return None;
        }
        let (peak, level) = (estimator.peak(), estimator.level().total);
        let allowance = status.allowance_bytes.unwrap_or(u64::MAX);
        // Only page tables can prove some breaches. They get a look now and then, whatever the
        // budget, under `warn` too, and when `MADV_FREE` pages may be in use again.
        let may_be_over = level.best > allowance
            || level.max > allowance && estimator.level().doubt == Doubt::LazilyFreed;
        let is_forced = may_be_over && now_ns >= self.next_forced_ns;
        if is_forced {
            self.next_forced_ns = now_ns + SECOND_NS + level.max * FORCED_REST_NS_PER_BYTE;
        }
        if status.is_confirming && estimator.level().lower.scanned_bytes() > 0 {
            return Some(ScanRequest::of_shared_memory());
        }
        let is_near_limit = status.headroom_bytes.is_some()
            && level.max > allowance
            && level.best > allowance / 10 * 9;
        let budget_bytes = if is_forced || is_near_limit {
            u64::MAX
        } else {
            pace.scan_allowance_bytes()
        };
        if !is_forced && (budget_bytes == 0 || now_ns < self.rested_ns) {
            return None;
        }
        let urgent = is_forced || is_near_limit && level.best > allowance;
        let matters_above = (peak.min + tolerance(peak.min)).min(allowance);
        let may_begin = level.max > matters_above && (urgent || pace.may_begin_scan(now_ns));
        let request = narrowing_scan(estimator, budget_bytes, may_begin)?;
        Some(ScanRequest { urgent, ..request })
    }
}

/// The slow reads that could narrow the level, if any. They walk about `allowance_bytes` of pages.
/// `may_begin` permits new page-table scans.
pub fn narrowing_scan(
    estimator: &Estimator,
    mut allowance_bytes: u64,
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
            if allowance_bytes == 0 {
                break;
            }
            let cost_bytes = member.footprint.rss_bytes() + PROCESS_OVERHEAD_BYTES;
            allowance_bytes = allowance_bytes.saturating_sub(cost_bytes);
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
    let total = estimator.level().total;
    let acceptable_bytes = tolerance(total.best);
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
        sharing + group.hugetlb.width() + proven.lazy_bytes + proven.lazy_doubt_bytes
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
