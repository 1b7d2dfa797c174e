//! The tracker's dealings with limits: evidence for the enforcer, and its decisions as actions.

use std::collections::BTreeSet;

use steptally_core::bounds::Bounds;
use steptally_core::limit::Enforce;
use steptally_core::record::{Event, EventKind};

use super::state::{Look, Tracker};
use crate::action::Action;
use crate::enforcer::{self, Breach, CountOutcome, Decision, Evidence, Hold};
use crate::input::CountResult;
use crate::limit_check::{LimitCheck, NextCheck};
use crate::observation::{CgroupMemory, ProcessId};
use crate::scan_policy::LimitStatus;
use crate::siblings::PublishedProof;
use crate::warning::Warning;

/// How many processes a check of the limit reads, where there is no cgroup.
const CHECKED_PROCESSES: usize = 8;

impl Tracker {
    /// The processes that the next check of the limit is to read.
    pub fn checked_processes(&self) -> Vec<ProcessId> {
        let count = if self.account.memory().has_cgroup() {
            0
        } else {
            CHECKED_PROCESSES
        };
        self.account.growers(false).take(count).collect()
    }

    /// Holds the sample in progress against the limits, once.
    pub(super) fn judge_sample(&mut self) -> Vec<Action> {
        let sample = match &mut self.look {
            Some(Look::Sample(sample)) if !sample.is_judged => {
                sample.is_judged = true;
                *sample
            }
            _ => return Vec::new(),
        };
        let asked_ns = self.enforcer.asked_ns();
        let evidence = Evidence {
            proof: sample.proof,
            joint_proof: asked_ns.and_then(|it| self.siblings.joint_proof(it)),
            ..self.evidence(sample.at_ns)
        };
        let mut actions = self.warn_if_due();
        actions.extend(self.enforce(enforcer::Event::Measured(evidence)));
        // A cgroup gives proof at every sample. Without one, a question takes a count.
        let asked_ns = self.enforcer.asked_ns().max(self.siblings.totals.asked_ns);
        if asked_ns > self.proofs.counted_ns && sample.proof.is_none() && self.can_publish_proof() {
            actions.extend(self.order_count(Hold::Nobody));
        }
        actions
    }

    pub(super) fn take_limit_check(&mut self, check: &LimitCheck) -> Vec<Action> {
        let proof = self.proofs.take_cgroup(check.cgroup, check.began_ns);
        let is_overdue = check.at_ns > self.checks.sampled_ns + self.setup.interval_ns;
        if let Some(proof) = proof.filter(|_| is_overdue) {
            self.account.note_proven(proof.bytes());
        }
        let Some(allowance_bytes) = self.kill_allowance_bytes() else {
            return Vec::from_iter(self.next_check(check.at_ns, 0));
        };
        let level = self.account.memory().level();
        let (then, now) = match level.cgroup.zip(check.cgroup) {
            Some((then, now)) => (in_use_or_unlisted(then), in_use_or_unlisted(now)),
            None => self.anon_then_and_now(check),
        };
        let moved = |bytes: u64| (bytes + now).saturating_sub(then);
        let Bounds { min, best, max } = level.total;
        let estimate = Bounds::new(moved(min), moved(best), moved(max));
        let mut evidence = Evidence {
            proof,
            ..self.evidence(check.at_ns)
        };
        let is_news = best <= allowance_bytes || self.proofs.is_counting();
        let has_passed = estimate.best > allowance_bytes && is_news;
        // A sample would tell better, but a runaway must not gain the time that a slow one takes.
        let skips_sample = check.cgroup.is_none() && self.checks.are_samples_slow();
        if skips_sample {
            evidence.estimate = estimate;
        }
        let mut actions = Vec::new();
        if has_passed
            || evidence
                .proof
                .is_some_and(|it| it.bytes() > allowance_bytes)
        {
            actions = self.enforce(enforcer::Event::Measured(evidence));
            if has_passed && !self.proofs.is_counting() {
                actions.extend(self.sample_by(check.at_ns));
            }
        }
        actions.extend(self.next_check(check.at_ns, estimate.best));
        actions
    }

    pub(super) fn take_count(&mut self, result: &CountResult) -> Vec<Action> {
        let proof = self.proofs.take_count(result);
        let ordered = self.proofs.count_inflow_bytes.take();
        if let Some((max_bytes, inflow_bytes)) = result.count.private_max_bytes.zip(ordered) {
            self.account.note_counted(max_bytes, inflow_bytes);
        }
        if self.has_concluded {
            return Vec::new();
        }
        self.account.note_proven(proof.bytes());
        self.siblings.publish_soon();
        let evidence = Evidence {
            proof: Some(proof),
            count: Some(CountOutcome {
                unsteady_bytes: result.count.unsteady_bytes,
                cost_ns: result.cpu_ns,
            }),
            ..self.evidence(result.at_ns)
        };
        let mut actions = self.enforce(enforcer::Event::Measured(evidence));
        actions.extend(self.sample_by(result.at_ns));
        actions
    }

    /// Steps the enforcer, and turns its decisions into actions.
    pub(super) fn enforce(&mut self, event: enforcer::Event) -> Vec<Action> {
        let mut actions = Vec::new();
        for decision in self.enforcer.step(event) {
            match decision {
                Decision::Sample { by_ns } => actions.extend(self.sample_by(by_ns)),
                Decision::Count(hold) => actions.extend(self.order_count(hold)),
                Decision::Acquit { estimated_bytes } => self
                    .proofs
                    .note_acquittal(self.account.elapsed_seconds(), estimated_bytes),
                Decision::AskSiblings => actions.push(Action::WakeSiblings),
                Decision::TakeJobLock => actions.push(Action::TakeJobLock),
                Decision::CheckExemption => actions.push(Action::CheckExemption),
                Decision::Kill => actions.push(Action::Kill(self.kill_targets())),
                Decision::Report { breach, killed } => actions.push(self.report(breach, killed)),
            }
        }
        actions
    }

    pub(super) fn published_proof(&self) -> PublishedProof {
        PublishedProof {
            proof: self
                .proofs
                .dated()
                .filter(|_| self.can_publish_proof())
                .cloned(),
            asked_ns: self.enforcer.asked_ns(),
            is_counting: self.proofs.is_counting(),
        }
    }

    pub(super) fn limit_status(&self) -> LimitStatus {
        let best_bytes = self.account.memory().level().total.best;
        let to_kill = self
            .kill_allowance_bytes()
            .map(|it| it.saturating_sub(best_bytes));
        let to_warning = self.warning_room().map(|(room_bytes, _)| room_bytes);
        LimitStatus {
            allowance_bytes: self
                .enforcer
                .allowance_bytes(self.siblings.totals.best_bytes),
            headroom_bytes: to_kill.into_iter().chain(to_warning).min(),
        }
    }

    pub(super) fn next_check(&mut self, now_ns: u64, best_bytes: u64) -> Option<Action> {
        // A cgroup is cheap to read, so the peak is followed also while samples wait for the budget.
        let overdue_ns = now_ns + self.setup.interval_ns + self.setup.interval_ns / 8;
        let has_cgroup = self.account.memory().has_cgroup();
        let Some(allowance_bytes) = self.kill_allowance_bytes() else {
            let next = NextCheck {
                at_ns: overdue_ns,
                postpones_sample: false,
            };
            return (has_cgroup && self.can_publish_proof()).then_some(Action::CheckLimit(next));
        };
        let headroom_bytes = allowance_bytes.saturating_sub(best_bytes);
        let mut next = self.checks.next(now_ns, headroom_bytes, self.setup.cpus);
        if has_cgroup {
            next.at_ns = next.at_ns.min(overdue_ns);
        }
        if self.proofs.is_counting() {
            next = self.checks.during_count(now_ns);
        }
        next.postpones_sample &= self.due_ns.is_none_or(|it| it > next.at_ns);
        let has_source = has_cgroup || self.account.growers(false).next().is_some();
        has_source.then_some(Action::CheckLimit(next))
    }

    fn kill_allowance_bytes(&self) -> Option<u64> {
        let allowance_bytes = self
            .enforcer
            .allowance_bytes(self.siblings.totals.best_bytes);
        allowance_bytes.filter(|_| self.setup.policy.enforce == Enforce::Kill)
    }

    /// A step that has stopped enforcing may have doubtful figures, and a killed one is losing its memory.
    fn can_publish_proof(&self) -> bool {
        !self.has_stopped && !self.has_killed()
    }

    fn evidence(&self, at_ns: u64) -> Evidence {
        let level = self.account.memory().level();
        let (min, Bounds { best, max, .. }) = (level.lower.bytes(), level.total);
        // What one sample leaves out of its lower bound, the next confirms.
        let best = best - (level.total.min - min);
        let unlisted = level.unproven_bytes.saturating_sub(self.proofs.error_bytes);
        Evidence {
            at_ns,
            estimate: Bounds::new(min, best + unlisted, max),
            siblings_bytes: self.siblings.totals.best_bytes,
            has_live_processes: self.live().next().is_some(),
            ..Evidence::default()
        }
    }

    fn anon_then_and_now(&self, check: &LimitCheck) -> (u64, u64) {
        let pair = |(id, now): &(ProcessId, u64)| {
            let then = self.account.table().get(*id)?.space()?.footprint;
            Some((then.anon_bytes.saturating_sub(then.swap_bytes), *now))
        };
        (check.anon_bytes.iter().filter_map(pair))
            .fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1))
    }

    /// A count that is under way serves instead.
    fn order_count(&mut self, whom: Hold) -> Option<Action> {
        let hold: Vec<_> = match whom {
            Hold::Nobody => Vec::new(),
            Hold::Growing => self.account.growers(true).collect(),
            Hold::All => {
                // The hold may not reach all of them.
                let (growers, mut all): (BTreeSet<_>, Vec<_>) = (
                    self.account.growers(false).collect(),
                    self.live().map(|it| it.id).collect(),
                );
                all.sort_by_key(|it| !growers.contains(it));
                all
            }
        };
        if self.proofs.is_counting() {
            return (!hold.is_empty()).then_some(Action::Hold(hold));
        }
        self.proofs.count_inflow_bytes = Some(self.account.memory().inflow_bytes());
        Some(Action::Count { hold })
    }

    /// Asks for a sample by then. During a look, `end_sample` schedules it instead.
    fn sample_by(&mut self, by_ns: u64) -> Option<Action> {
        self.due_ns = Some(self.due_ns.map_or(by_ns, |it| it.min(by_ns)));
        self.steady.end();
        self.look.is_none().then_some(Action::Sample { by_ns })
    }

    fn report(&mut self, breach: Breach, killed: bool) -> Action {
        self.warning = None;
        self.proofs.note_verdict();
        let mut scene = self.account.snapshot_now();
        // A reader takes a figure above the scene's for the sum over several steps.
        if breach.is_joint {
            scene.memory_bytes = scene.memory_bytes.min(breach.used_bytes - 1);
        } else {
            self.account.note_proven(breach.used_bytes);
            scene.breakdown.anonymous_bytes += breach.used_bytes.saturating_sub(scene.memory_bytes);
            scene.memory_bytes = scene.memory_bytes.max(breach.used_bytes);
        }
        Action::Announce(Event {
            seconds: self.account.elapsed_seconds(),
            what: EventKind::OverLimit {
                scope: breach.scope,
                limit_bytes: breach.limit_bytes,
                used_bytes: breach.used_bytes,
                killed,
                scene,
            },
        })
    }

    /// The room until the user's signal is due, and the memory that counts towards it.
    fn warning_room(&self) -> Option<(u64, u64)> {
        let own_bytes = self.account.memory().level().total.best;
        (self.warning?).room(self.limits(), own_bytes, self.siblings.totals.lower_bytes)
    }

    fn warn_if_due(&mut self) -> Vec<Action> {
        let (Some(Warning { signal, .. }), Some((0, used_bytes))) =
            (self.warning, self.warning_room())
        else {
            return Vec::new();
        };
        self.warning = None;
        // srun would pass the signal on, so that its tasks got it twice.
        let others = self.live().filter(|it| it.name.as_bytes() != b"srun");
        vec![
            Action::Warn {
                signal,
                processes: others.map(|it| it.id).collect(),
            },
            Action::Note(EventKind::Signalled { signal, used_bytes }),
        ]
    }
}

/// It rises with memory in use, also while the breakdown lags.
fn in_use_or_unlisted(cgroup: CgroupMemory) -> u64 {
    cgroup.listed_bytes() + cgroup.unlisted_bytes()
}
