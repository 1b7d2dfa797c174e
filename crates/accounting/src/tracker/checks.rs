//! The tracker's [checks of the limit](crate::limit_check) between samples.

use steptally_core::bounds::Bounds;
use steptally_core::units::MIB;

use super::state::Tracker;
use crate::action::Action;
use crate::enforcer::{self, Evidence};
use crate::limit_check::{LimitCheck, NextCheck};
use crate::observation::{CgroupMemory, ProcessId};

/// How many processes a check of the limit reads, where there is no cgroup.
const CHECKED_PROCESSES: usize = 8;
/// A job that is held right at its limit may be acquitted by a few pages, and then runs on.
const COUNT_MARGIN_BYTES: u64 = 4 * MIB;

impl Tracker {
    /// The processes that the next check of the limit is to read.
    pub fn checked_processes(&self) -> Vec<ProcessId> {
        if self.account.memory().has_cgroup() {
            return Vec::new();
        }
        self.account
            .growers(false)
            .take(CHECKED_PROCESSES)
            .collect()
    }

    /// Whether the budget has put the next look off for more than an interval.
    pub fn is_look_overdue(&self, now_ns: u64) -> bool {
        now_ns > self.checks.sampled_ns + self.setup.interval_ns
    }

    pub(super) fn take_limit_check(&mut self, check: &LimitCheck) -> Vec<Action> {
        let mut actions = Vec::from_iter(self.take_cgroup_check(check));
        let proof = self.proofs.take_cgroup(check.cgroup, check.began_ns);
        let is_overdue = self.is_look_overdue(check.at_ns);
        if let Some(proof) = proof.filter(|_| is_overdue || self.by_cgroup.is_on()) {
            self.account.note_proven(proof.bytes());
        }
        if let Some((cgroup, cpu_ns)) = check.cgroup.zip(check.cpu_ns).filter(|_| is_overdue) {
            self.account.note_totals(check.at_ns, cgroup, cpu_ns);
        }
        let Some(allowance_bytes) = self.kill_allowance_bytes() else {
            actions.extend(self.next_check(check.at_ns, 0));
            return actions;
        };
        let level = self.account.memory().level();
        let (then, now) = match level.cgroup.zip(check.cgroup) {
            Some((then, now)) => (in_use_or_unlisted(then), in_use_or_unlisted(now)),
            None => self.anon_then_and_now(check),
        };
        if check.cgroup.is_none() {
            self.checks.rise_bytes = now.saturating_sub(then);
        }
        let moved = |bytes: u64| (bytes + now).saturating_sub(then);
        let Bounds { min, best, max } = level.total;
        let estimate = Bounds::new(moved(min), moved(best), moved(max));
        let mut evidence = Evidence {
            proof,
            ..self.evidence(check.at_ns)
        };
        // A sample would tell better, but a runaway must not gain the time that a slow one takes.
        let skips_sample = check.cgroup.is_none() && self.checks.are_samples_slow();
        let has_passed = if skips_sample {
            (evidence.estimate, evidence.estimated_ns) = (estimate, check.at_ns);
            estimate.best > allowance_bytes.saturating_add(COUNT_MARGIN_BYTES)
        } else {
            let is_news = best <= allowance_bytes || self.proofs.is_counting();
            estimate.best > allowance_bytes && is_news
        };
        if has_passed
            || evidence
                .proof
                .is_some_and(|it| it.bytes() > allowance_bytes)
        {
            actions.extend(self.enforce(enforcer::Event::Measured(evidence)));
            if has_passed && !skips_sample && !self.proofs.is_counting() {
                actions.extend(self.sample_by(check.at_ns));
            }
        }
        actions.extend(self.next_check(check.at_ns, estimate.best));
        actions
    }

    pub(super) fn next_check(&mut self, now_ns: u64, best_bytes: u64) -> Option<Action> {
        let has_cgroup = self.account.memory().has_cgroup();
        // A cgroup is cheap to read, so the peak is followed also while samples wait for the budget.
        let for_peak = (has_cgroup && self.can_publish_proof()).then_some(NextCheck {
            at_ns: (now_ns + self.setup.interval_ns + self.setup.interval_ns / 8)
                .min(self.next_cgroup_check_ns(now_ns).unwrap_or(u64::MAX)),
            postpones_sample: false,
        });
        let Some(allowance_bytes) = self.kill_allowance_bytes() else {
            return for_peak.map(Action::CheckLimit);
        };
        let headroom_bytes = allowance_bytes.saturating_sub(best_bytes);
        let mut next = self.checks.next(now_ns, headroom_bytes, self.setup.cpus);
        next.at_ns = next.at_ns.min(for_peak.map_or(u64::MAX, |it| it.at_ns));
        if self.proofs.is_counting() {
            next = self.checks.during_count(now_ns);
        }
        next.postpones_sample &= self.due_ns.is_none_or(|it| it > next.at_ns);
        let has_source = has_cgroup || self.account.growers(false).next().is_some();
        has_source.then_some(Action::CheckLimit(next))
    }

    fn anon_then_and_now(&self, check: &LimitCheck) -> (u64, u64) {
        let pair = |(id, now): &(ProcessId, u64)| {
            let then = self.account.table().get(*id)?.space()?.footprint;
            Some((then.anon_bytes.saturating_sub(then.swap_bytes), *now))
        };
        (check.anon_bytes.iter().filter_map(pair))
            .fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1))
    }
}

/// It rises with memory in use, also while the breakdown lags.
fn in_use_or_unlisted(cgroup: CgroupMemory) -> u64 {
    cgroup.listed_bytes() + cgroup.unlisted_bytes()
}
