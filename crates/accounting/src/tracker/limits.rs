//! The tracker's dealings with limits: evidence for the enforcer, and its decisions as actions.

use std::collections::BTreeSet;

use steptally_core::bounds::Bounds;
use steptally_core::limit::Enforce;
use steptally_core::record::{Event, EventKind};

use super::state::{Look, Tracker};
use crate::action::Action;
use crate::enforcer::{self, Breach, CountOutcome, Decision, Evidence, Hold};
use crate::input::CountResult;
use crate::scan_policy::LimitStatus;
use crate::siblings::PublishedProof;
use crate::warning::Warning;

/// If more processes than this are growing, all are held: others may only be waiting for a CPU.
const FEW_GROWERS: usize = 8;

impl Tracker {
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

    pub(super) fn kill_allowance_bytes(&self) -> Option<u64> {
        let allowance_bytes = self
            .enforcer
            .allowance_bytes(self.siblings.totals.best_bytes);
        allowance_bytes.filter(|_| self.setup.policy.enforce == Enforce::Kill)
    }

    /// A step that has stopped enforcing may have doubtful figures, and a killed one is losing its memory.
    pub(super) fn can_publish_proof(&self) -> bool {
        !self.has_stopped && !self.has_killed()
    }

    pub(super) fn evidence(&self, at_ns: u64) -> Evidence {
        let level = self.account.memory().level();
        let (min, Bounds { best, max, .. }) = (level.lower.bytes(), level.total);
        // What one sample leaves out of its lower bound, the next confirms.
        let best = best - (level.total.min - min);
        let unlisted = level.unproven_bytes.saturating_sub(self.proofs.error_bytes);
        Evidence {
            at_ns,
            estimate: Bounds::new(min, best + unlisted, max),
            estimated_ns: self.account.sampled_ns(),
            siblings_bytes: self.siblings.totals.best_bytes,
            has_live_processes: self.live().next().is_some(),
            ..Evidence::default()
        }
    }

    /// A count that is under way serves instead.
    fn order_count(&mut self, whom: Hold) -> Option<Action> {
        let growing: Vec<_> = self.account.growers(true).collect();
        let hold = match whom {
            Hold::Nobody => Vec::new(),
            Hold::Growing if growing.len() <= FEW_GROWERS => growing,
            Hold::Growing | Hold::All => {
                // The hold may not reach all of them.
                let growers: BTreeSet<_> = self.account.growers(false).collect();
                let mut all: Vec<_> = self.live().map(|it| it.id).collect();
                all.sort_by_key(|it| !growers.contains(it));
                all
            }
        };
        if self.proofs.is_counting() {
            return (!hold.is_empty()).then_some(Action::Hold(hold));
        }
        let inflow_bytes = self.account.memory().inflow_bytes();
        self.proofs.count_inflow_bytes = Some(inflow_bytes.saturating_add(self.checks.rise_bytes));
        Some(Action::Count { hold })
    }

    /// Asks for a sample by then. During a look, `end_sample` schedules it instead.
    pub(super) fn sample_by(&mut self, by_ns: u64) -> Option<Action> {
        self.due_ns = Some(self.due_ns.map_or(by_ns, |it| it.min(by_ns)));
        self.need_sample();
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
