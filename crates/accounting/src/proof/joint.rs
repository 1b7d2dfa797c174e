//! Proof of what several steps held together.
//!
//! Their proofs are of different instants, and steps can take turns. So each is dated back to the
//! earliest: what a step held later, less all that it can have brought in since, it held then too.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::single::Proof;

const SAMPLES_KEPT: usize = 32;

/// For the latest samples: when each ended, and the most that the step had ever brought in by then.
#[derive(Debug, Default)]
pub struct Inflow(VecDeque<(u64, u64)>);

impl Inflow {
    /// `None` for a sample that could not read every process, and so bounds nothing.
    pub fn note(&mut self, at_ns: u64, total_bytes: Option<u64>) {
        let Some(total_bytes) = total_bytes else {
            return self.0.clear();
        };
        // Of a run of samples between which nothing came, the first serves for all.
        if self.0.front().is_none_or(|it| it.1 != total_bytes) {
            self.0.push_front((at_ns, total_bytes));
            self.0.truncate(SAMPLES_KEPT);
        }
    }

    /// The latest sample must have begun after the proof was complete.
    pub fn date(&self, proof: Proof) -> DatedProof {
        let steady_bytes = proof.bytes().saturating_sub(proof.reused_bytes);
        let latest_bytes = self.0.front().map_or(0, |it| it.1);
        let held = |&(at_ns, total): &(u64, u64)| {
            (at_ns, steady_bytes.saturating_sub(latest_bytes - total))
        };
        DatedProof {
            began_ns: proof.began_ns(),
            bytes: proof.bytes(),
            held_since: self.0.iter().map(held).collect(),
        }
    }
}

/// A proof as a step publishes it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatedProof {
    began_ns: u64,
    bytes: u64,
    /// What the step held at every instant from a time up to `began_ns`. Latest first.
    held_since: Vec<(u64, u64)>,
}

impl DatedProof {
    pub fn began_ns(&self) -> u64 {
        self.began_ns
    }

    fn held_at(&self, at_ns: u64) -> u64 {
        let since = self
            .held_since
            .iter()
            .find(|(since_ns, _)| *since_ns <= at_ns);
        since.map_or(0, |it| it.1)
    }
}

/// The job's steps held at least this much at one instant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct JointProof {
    bytes: u64,
    at_ns: u64,
    we_are_largest: bool,
}

impl JointProof {
    /// Each proof comes with its step's name, which settles a tie.
    pub fn of(own: (&DatedProof, &str), others: &[(&DatedProof, &str)]) -> Self {
        let all = || others.iter().chain([&own]).map(|it| it.0);
        let at_ns = all().map(|it| it.began_ns).min().unwrap_or_default();
        Self {
            bytes: all()
                .map(|it| it.held_at(at_ns))
                .fold(0, u64::saturating_add),
            at_ns,
            we_are_largest: (others.iter()).all(|it| (own.0.bytes, own.1) > (it.0.bytes, it.1)),
        }
    }

    pub fn bytes(self) -> u64 {
        self.bytes
    }

    pub fn at_ns(self) -> u64 {
        self.at_ns
    }

    pub fn we_are_largest(self) -> bool {
        self.we_are_largest
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::count::Count;

    fn dated(bytes: u64, began_ns: u64, samples: &[(u64, Option<u64>)]) -> DatedProof {
        let mut inflow = Inflow::default();
        samples.iter().for_each(|it| inflow.note(it.0, it.1));
        let count = Count {
            private_bytes: bytes,
            ..Count::default()
        };
        inflow.date(Proof::from_count(count, None, 0, began_ns))
    }

    fn together(later: &[(u64, Option<u64>)]) -> u64 {
        let first = dated(300, 10, &[(5, Some(300)), (15, Some(300))]);
        JointProof::of((&first, "0"), &[(&dated(200, 20, later), "1")]).bytes()
    }

    #[test]
    fn what_came_after_the_earliest_proof_is_not_added_to_it() {
        assert_eq!(together(&[(8, Some(200)), (25, Some(200))]), 500);
        assert_eq!(together(&[(8, Some(50)), (25, Some(200))]), 350);
    }

    #[test]
    fn a_step_whose_past_is_in_doubt_adds_nothing() {
        assert_eq!(together(&[(12, Some(200)), (25, Some(200))]), 300);
        assert_eq!(
            together(&[(8, Some(200)), (12, None), (25, Some(200))]),
            300
        );
    }
}
