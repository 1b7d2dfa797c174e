//! The tracker's part in [following a step by its cgroups](crate::by_cgroup).

use steptally_core::bounds::tolerance;
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};

use super::state::{Look, Tracker};
use crate::action::Action;
use crate::by_cgroup::{CgroupChange, PresenceCheckTerms};
use crate::limit_check::LimitCheck;
use crate::memory::Interval;
use crate::observation::PresenceCheck;
use crate::pace::{WATCHFUL_GAP_NS, Wait, time_to_fill_ns};
use crate::siblings::retention_ns;

/// A young step that runs is sampled at gaps of its age divided by this.
const AGE_PER_GAP: u64 = 8;
/// The shortest of those gaps.
const YOUNG_GAP_NS: u64 = 2 * WATCHFUL_GAP_NS;
/// No alarm is set at first: removing a cgroup waits for one that is being set, which a brief step would feel.
const STARTING_NS: u64 = 100 * MILLISECOND_NS;

impl Tracker {
    /// `None` unless a presence check may stand in for the next sample.
    pub fn presence_check_terms(&self, now_ns: u64) -> Option<PresenceCheckTerms> {
        let is_pending = self.scans.is_busy() || self.has_stopped || self.has_killed();
        self.by_cgroup
            .presence_check_terms(now_ns)
            .filter(|_| !is_pending)
    }

    pub(super) fn take_presence_check(&mut self, check: &PresenceCheck) -> Option<Action> {
        self.account.take_presence_check(check);
        let would_notice_rise = self.by_cgroup.would_notice_rise(check.cpu_ns);
        self.look = (self.by_cgroup.take_presence_check(check))
            .then_some(Look::PresenceCheck { at_ns: check.at_ns });
        self.look.as_ref()?;
        self.checks.sampled_ns = check.at_ns;
        let proof = self.proofs.take_cgroup(Some(check.cgroup), check.at_ns)?;
        self.account.note_proven(proof.bytes());
        self.account
            .note_totals(check.at_ns, check.cgroup, check.cpu_ns);
        let level = self.account.memory().level();
        let mut interval = Interval::flat(level.total, self.by_cgroup.noise_bytes());
        if !would_notice_rise {
            interval.reached.max = (interval.reached.max).max(check.cgroup.peak_bytes.unwrap_or(0));
        }
        self.siblings.note_sample(
            check.at_ns,
            &interval,
            level
                .lower
                .bytes()
                .saturating_sub(self.by_cgroup.noise_bytes()),
            level.rss_sum.bytes,
            retention_ns(self.setup.interval_ns),
        );
        self.is_exchange_due().then(|| self.publish()).flatten()
    }

    pub(super) fn end_presence_check(
        &mut self,
        at_ns: u64,
        cost_ns: u64,
        has_alarm: bool,
    ) -> Vec<Action> {
        let level = self.account.memory().level().total;
        let wanted_ns = self.cgroup_gap_ns(at_ns, false).unwrap_or(u64::MAX);
        let gap_ns = self.pace.after_presence_check(at_ns, cost_ns, wanted_ns);
        let wait = Wait {
            at_least_ns: gap_ns,
            at_most_ns: gap_ns,
        };
        let mut actions = vec![Action::Schedule { wait, due_ns: None }];
        actions.extend(self.set_alarm(at_ns, gap_ns, has_alarm));
        actions.extend(self.next_check(at_ns, level.best));
        // Siblings may have used up the room, and only a sample is held against the limits.
        if self.is_at_a_limit() {
            self.by_cgroup.end_presence_checks();
            actions.push(Action::Sample { by_ns: at_ns });
        }
        actions
    }

    /// Whether the step, give or take the noise that a presence check allows, may be due a verdict or a signal.
    pub(super) fn is_at_a_limit(&self) -> bool {
        let (status, level) = (self.limit_status(), self.account.memory().level().total);
        let noise_bytes = self.by_cgroup.noise_bytes();
        status
            .allowance_bytes
            .is_some_and(|it| level.max + noise_bytes > it)
            || status.headroom_bytes.is_some_and(|it| it <= noise_bytes)
    }

    /// Asks for a sample if the cgroup has moved: for a new peak soon, and else as the routine
    /// allows. A crowd's fall, and a change in kernel memory, wait for the next look.
    pub(super) fn take_cgroup_check(&mut self, check: &LimitCheck) -> Option<Action> {
        let (cgroup, cpu_ns) = (check.cgroup.zip(check.cpu_ns)).filter(|_| !self.has_concluded)?;
        self.account.note_cache(cgroup);
        let peak_bytes = self.account.memory().peak().best;
        let change = self.by_cgroup.take(check.at_ns, cgroup, cpu_ns, peak_bytes);
        if change == CgroupChange::None || check.is_alarm && !self.by_cgroup.is_climbing() {
            self.account.note_pause(check.at_ns);
        }
        if check.is_alarm {
            self.by_cgroup.note_alarm();
        }
        let has_fallen = self.by_cgroup.has_fallen();
        let is_worth_a_sample = match change {
            CgroupChange::NewPeak => true,
            CgroupChange::BelowPeak => !has_fallen || !self.by_cgroup.has_read_crowd(),
            CgroupChange::KernelMemory => false,
            // The alarm can come before the breakdown has moved as far as the usage.
            CgroupChange::None => check.is_alarm,
        };
        if !is_worth_a_sample {
            return None;
        }
        // In a climb that the pace has measured, this is no news of its speed.
        let is_expected = self.by_cgroup.is_climbing()
            && self.by_cgroup.peak_follows_memory(check.at_ns, peak_bytes);
        if !is_expected {
            self.pace.alarm();
        }
        let may_pass_peak =
            !has_fallen && cgroup.charged_bytes() + self.by_cgroup.noise_bytes() > peak_bytes;
        let by_ns = self
            .pace
            .affordable_ns(change == CgroupChange::NewPeak || may_pass_peak);
        Some(Action::Sample { by_ns })
    }

    pub(super) fn next_cgroup_check_ns(&self, now_ns: u64) -> Option<u64> {
        let memory = self.account.memory();
        let room_bytes = (memory.peak().best).saturating_sub(memory.level().total.best);
        let safe_ns = time_to_fill_ns(room_bytes + tolerance(memory.peak().best), self.setup.cpus);
        (self
            .by_cgroup
            .next_check_ns(now_ns, safe_ns, self.is_starting(now_ns)))
        .filter(|_| self.can_publish_proof())
    }

    /// The longest gap to the next look, if the cgroup is followed meanwhile.
    pub(super) fn cgroup_gap_ns(&self, now_ns: u64, job_ran: bool) -> Option<u64> {
        let age_ns = now_ns.saturating_sub(self.setup.started_ns);
        let gap_ns = if self.by_cgroup.needs_close_samples(now_ns) {
            WATCHFUL_GAP_NS
        } else if job_ran && !self.by_cgroup.has_read_crowd() {
            YOUNG_GAP_NS.max(age_ns / AGE_PER_GAP)
        } else {
            self.setup.interval_ns
        };
        // No alarm tells of processes that work without moving memory.
        self.by_cgroup.is_on().then_some(gap_ns.min(SECOND_NS))
    }

    fn is_starting(&self, now_ns: u64) -> bool {
        now_ns < self.setup.started_ns + STARTING_NS
    }

    pub(super) fn set_alarm(
        &mut self,
        now_ns: u64,
        gap_ns: u64,
        has_alarm: bool,
    ) -> Option<Action> {
        let is_worth_it = !self.is_starting(now_ns) && !self.has_stopped;
        let before = self.by_cgroup.band();
        self.by_cgroup
            .end_look(now_ns, now_ns + gap_ns, has_alarm && is_worth_it);
        (self.by_cgroup.band() != before).then_some(Action::SetAlarm(self.by_cgroup.band()))
    }
}
