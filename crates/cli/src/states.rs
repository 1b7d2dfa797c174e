//! What `-s` takes: Slurm's states, and our outcomes.

use steptally_core::record::{Outcome, State};
use steptally_core::view::outcome_label;

use crate::words::bare;

/// A word that names an outcome and a state means both.
const OUTCOMES: [(&[&str], &[Outcome]); 9] = [
    (&["RUNNING"], &[Outcome::Running]),
    (&["COMPLETED"], &[Outcome::Completed]),
    (&["FAILED"], &[Outcome::Failed]),
    (&["CANCELLED"], &[Outcome::Cancelled]),
    (&["TIMEOUT"], &[Outcome::Timeout]),
    (
        &["OUT_OF_MEMORY"],
        &[Outcome::OverLimit, Outcome::KernelOom],
    ),
    (&["over_limit"], &[Outcome::OverLimit]),
    (&["kernel_oom"], &[Outcome::KernelOom]),
    (&["interrupted", "NODE_FAIL"], &[Outcome::Interrupted]),
];

/// The states that only squeue shows, with their codes.
const PASSING: [(&str, &str); 12] = [
    ("COMPLETING", "CG"),
    ("CONFIGURING", "CF"),
    ("EXPEDITING", "EXPEDITING"),
    ("REQUEUE_FED", "RF"),
    ("REQUEUE_HOLD", "RH"),
    ("RESIZING", "RS"),
    ("RESV_DEL_HOLD", "RD"),
    ("REVOKED", "RV"),
    ("SIGNALING", "SI"),
    ("SPECIAL_EXIT", "SE"),
    ("STAGE_OUT", "SO"),
    ("STOPPED", "ST"),
];

/// One word of `-s`, as Slurm or our JSON writes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StateWord(&'static str);

impl StateWord {
    pub const PENDING: Self = Self("PENDING");
    pub const OVER_LIMIT: Self = Self("over_limit");
    /// It is no state: a job in any may have been warned.
    pub const WOULD_KILL: Self = Self("would_kill");
    const ALL: &str = "all";

    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let slurms = State::ALL.into_iter().map(|it| (it.name(), it.code()));
        let ours = OUTCOMES
            .iter()
            .map(|it| (it.0[0], outcome_label(it.1[it.1.len() - 1])));
        let others = [
            (Self::ALL, Self::ALL),
            (Self::WOULD_KILL.0, "would be killed"),
            ("CANCELLED", "canceled"),
            ("NODE_FAIL", "node failure"),
            ("NODE_FAIL", "ended by a node's failure"),
        ];
        let mut words = slurms.chain(PASSING).chain(ours).chain(others);
        // sacct prints `CANCELLED by 1000`, and cuts a long word to `OUT_OF_ME+`.
        let by_whom = text
            .split_once(" by ")
            .filter(|it| it.1.trim_end_matches('+').parse::<u32>().is_ok());
        let typed = bare(by_whom.map_or(text, |it| it.0));
        let start = typed.strip_suffix('+').filter(|it| it.len() > 3);
        let found = words.find(|(name, other)| {
            [bare(name), bare(other)].contains(&typed)
                || start.is_some_and(|it| bare(name).starts_with(it))
        });
        found.map(|it| Self(it.0)).ok_or(
            "use a state of Slurm's, such as PENDING, RUNNING, COMPLETED, FAILED, CANCELLED, TIMEOUT, \
             OUT_OF_MEMORY, PREEMPTED or NODE_FAIL, or its code; or over_limit, would_kill, kernel_oom or interrupted",
        )
    }

    /// `queue_word` is what squeue calls the job now.
    pub fn matches(self, state: State, outcome: Option<Outcome>, queue_word: Option<&str>) -> bool {
        let outcomes = OUTCOMES.iter().filter(|it| it.0.contains(&self.0));
        [Self::ALL, state.name()].contains(&self.0)
            || queue_word == Some(self.0)
            || outcomes.flat_map(|it| it.1).any(|it| Some(*it) == outcome)
    }

    /// Whether jobs in this state may have no record yet, or one that is out of date.
    pub fn is_current(self) -> bool {
        self.needs_queue() || [State::Running.name(), State::Suspended.name()].contains(&self.0)
    }

    /// Whether no record can show all jobs in this state.
    pub fn needs_queue(self) -> bool {
        let unstarted = [State::Pending, State::BootFail, State::Deadline].map(State::name);
        self.0 == Self::ALL
            || unstarted.contains(&self.0)
            || PASSING.iter().any(|it| it.0 == self.0)
    }
}

/// A job's end in a table: our outcome, unless Slurm's state says more.
pub fn label(state: State, outcome: Option<Outcome>) -> String {
    let says_more = matches!(
        state,
        State::Suspended
            | State::Preempted
            | State::NodeFail
            | State::Requeued
            | State::BootFail
            | State::Deadline
    );
    match outcome.filter(|_| !says_more) {
        Some(Outcome::OverLimit) => "over limit".into(),
        Some(outcome) => outcome_label(outcome).into(),
        None => state.name().to_ascii_lowercase().replace('_', " "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_word_that_is_printed_finds_its_job() {
        let finds = |text: &str, state, outcome| {
            StateWord::parse(text)
                .unwrap()
                .matches(state, outcome, None)
        };
        for state in State::ALL {
            for text in [
                state.name(),
                state.code(),
                &state.code().to_lowercase(),
                &label(state, None),
            ] {
                assert!(finds(text, state, None), "{text}");
                assert!(
                    State::ALL
                        .iter()
                        .all(|it| *it == state || !finds(text, *it, None)),
                    "{text}"
                );
            }
        }
        for &outcome in OUTCOMES.iter().flat_map(|it| it.1) {
            let in_json = serde_json::json!(outcome);
            for text in [
                in_json.as_str().unwrap(),
                outcome_label(outcome),
                &label(State::Unknown, Some(outcome)),
            ] {
                assert!(finds(text, State::Unknown, Some(outcome)), "{text}");
            }
        }
        assert!(
            finds("CANCELLED by 1000", State::Cancelled, None)
                && finds("CANCELLED+", State::Cancelled, None)
        );
        assert!(finds("OUT_OF_ME+", State::OutOfMemory, None));
        assert!(finds("nf", State::Unknown, Some(Outcome::Interrupted)));
        assert!(!finds("PR", State::Cancelled, Some(Outcome::Cancelled)));
        assert!(
            ["", "+", "C", "done"]
                .iter()
                .all(|it| StateWord::parse(it).is_err())
        );
    }
}
