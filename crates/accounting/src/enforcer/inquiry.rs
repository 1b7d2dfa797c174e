//! When an estimate calls for proof.

use steptally_core::units::{MIB, MILLISECOND_NS, SECOND_NS};

use super::events::{Decision, Evidence, Hold};
use super::rest::Rest;
use super::surge::Surge;

/// How soon to look again for the siblings' answers.
const RECHECK_NS: u64 = 5 * MILLISECOND_NS;
/// How long scans may try to bring an upper bound back under the limit before a count is taken.
const DOUBT_NS: u64 = 5 * SECOND_NS;
/// A count that only the upper bound called for is followed by a rest this many times as long.
const DOUBT_COST_FACTOR: u64 = 5;
/// A round of asking the siblings is taken to last this many times as long as their work in it.
const ROUND_PER_WORK: u64 = 4;
/// An estimate alone justifies so many holds in a row, and then one in each period.
const HOLDS_IN_A_ROW: u64 = 3;
const HOLD_PERIOD_NS: u64 = 600 * SECOND_NS;
/// A job that climbs to just under its limit can have an upper bound this far over it.
const NEAR_LIMIT_BYTES: u64 = 16 * MIB;

/// The most that the step may hold: by itself, and together with its siblings.
#[derive(Debug, Clone, Copy)]
pub struct Thresholds {
    pub own_bytes: u64,
    pub joint_bytes: u64,
}

#[derive(Debug, Clone, Copy)]
struct OrderedCount {
    /// The estimate that called for it, unless only the upper bound did.
    estimated_bytes: Option<u64>,
    has_held: bool,
}

#[derive(Debug, Default)]
pub struct Inquiry {
    count: Option<OrderedCount>,
    rest: Rest,
    /// When the siblings were asked, and how often since.
    round: Option<(u64, u32)>,
    joint_rest: Rest,
    /// Since when the upper bound has been over the limit.
    doubt_since_ns: Option<u64>,
    surge: Surge,
    /// When the step will have all of `HOLDS_IN_A_ROW` left again.
    holds_restored_ns: u64,
    /// The last count found too much, but the job moved too fast for it.
    was_outrun: bool,
}

impl Inquiry {
    /// Siblings' proofs must be no older than this. `None` unless they are being asked.
    pub fn asked_ns(&self) -> Option<u64> {
        self.round.map(|(since_ns, _)| since_ns)
    }

    /// Proof has come, or is no longer wanted.
    pub fn close(&mut self) {
        (self.count, self.round, self.was_outrun) = (None, None, false);
    }

    /// Takes in an answer that proves no breach. Returns whether there was one.
    pub fn take_answer(
        &mut self,
        it: &Evidence,
        most: Thresholds,
        decisions: &mut Vec<Decision>,
    ) -> bool {
        let best = it.estimate.best;
        if let Some(joint) = it.joint_proof {
            let cost_ns = self
                .round
                .take()
                .map_or(0, |(since_ns, _)| it.at_ns - since_ns)
                / ROUND_PER_WORK;
            let room_bytes = most.joint_bytes.saturating_sub(joint.bytes());
            self.joint_rest
                .begin(it.at_ns, cost_ns, best + it.siblings_bytes, room_bytes);
        }
        let Some((outcome, open)) = it.count.and_then(|it| Some((it, self.count.take()?))) else {
            return it.joint_proof.is_some();
        };
        let found_bytes = it.proof.map_or(0, |it| it.bytes()) + outcome.unsteady_bytes;
        self.was_outrun = found_bytes > most.own_bytes;
        let room_bytes = most.own_bytes.saturating_sub(found_bytes);
        // An upper bound can stay over the limit for weeks, as with `MADV_FREE` pages.
        let is_suspect = open.estimated_bytes.is_some() || self.was_outrun;
        let cost_ns = outcome.cost_ns * if is_suspect { 1 } else { DOUBT_COST_FACTOR };
        self.rest.begin(it.at_ns, cost_ns, best, room_bytes);
        self.doubt_since_ns = self.doubt_since_ns.filter(|_| self.was_outrun);
        decisions.extend(
            (open.estimated_bytes.filter(|_| !self.was_outrun))
                .map(|estimated_bytes| Decision::Acquit { estimated_bytes }),
        );
        !self.was_outrun
    }

    /// `kills` says whether a breach ends in a kill, as nothing less justifies a hold.
    pub fn seek(&mut self, it: &Evidence, most: Thresholds, kills: bool) -> Vec<Decision> {
        let (now_ns, estimate) = (it.at_ns, it.estimate);
        let is_likely = estimate.best > most.own_bytes;
        self.doubt_since_ns =
            (estimate.max > most.own_bytes).then(|| self.doubt_since_ns.unwrap_or(now_ns));
        self.was_outrun &= self.doubt_since_ns.is_some();
        let due_ns = (self.doubt_since_ns).map(|it| if is_likely { now_ns } else { it + DOUBT_NS });
        self.surge.note(it.estimated_ns, estimate.best);
        let has_held = self.count.is_some_and(|it| it.has_held);
        let may_be_far_over = estimate.max > most.own_bytes.saturating_add(NEAR_LIMIT_BYTES);
        let runs_away = is_likely && may_be_far_over && self.surge.is_on();
        let is_urgent = runs_away || estimate.min > most.own_bytes && !has_held;
        let has_holds_left =
            self.holds_restored_ns <= now_ns + (HOLDS_IN_A_ROW - 1) * HOLD_PERIOD_NS;
        let holds = kills && is_urgent && has_holds_left;
        let mut decisions = Vec::new();
        if self.count.is_some() {
            decisions.extend(holds.then(|| self.order(Hold::Growing, None, now_ns)));
        } else if let Some(due_ns) = due_ns {
            let by_ns = due_ns.max(self.rest.end_ns(now_ns, estimate.best).unwrap_or(0));
            let hold = match holds {
                _ if kills && self.was_outrun => Hold::All,
                true => Hold::Growing,
                false => Hold::Nobody,
            };
            decisions.push(if by_ns > now_ns {
                Decision::Sample { by_ns }
            } else {
                self.order(hold, is_likely.then_some(estimate.best), now_ns)
            });
        }
        let together_bytes = estimate.best + it.siblings_bytes;
        if it.siblings_bytes > 0 && together_bytes > most.joint_bytes {
            decisions.extend(self.ask_siblings(now_ns, together_bytes));
        } else {
            self.round = None;
        }
        decisions
    }

    /// Starts a count, or adds a hold to the one under way.
    fn order(&mut self, hold: Hold, estimated_bytes: Option<u64>, now_ns: u64) -> Decision {
        let count = self.count.get_or_insert(OrderedCount {
            estimated_bytes,
            has_held: false,
        });
        if hold != Hold::Nobody {
            count.has_held = true;
            self.surge.end();
        }
        if hold == Hold::Growing {
            self.holds_restored_ns = self.holds_restored_ns.max(now_ns) + HOLD_PERIOD_NS;
        }
        Decision::Count(hold)
    }

    fn ask_siblings(&mut self, now_ns: u64, together_bytes: u64) -> Vec<Decision> {
        if let Some(by_ns) = self.joint_rest.end_ns(now_ns, together_bytes) {
            return vec![Decision::Sample { by_ns }];
        }
        let (_, attempts) = self.round.get_or_insert((now_ns, 0));
        *attempts = attempts.saturating_add(1);
        // A sibling that is slow to answer slows the asking down.
        let by_ns = now_ns + (RECHECK_NS << (*attempts / 8).min(8));
        vec![Decision::AskSiblings, Decision::Sample { by_ns }]
    }
}
