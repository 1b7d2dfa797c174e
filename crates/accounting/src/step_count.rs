//! Holds a cgroup's count of page faults, which is of the whole step, against the processes' own.

use steptally_core::units::MILLISECOND_NS;

use crate::cpu::Unseen;

/// The count can be this far behind: it is batched for each CPU, and lacks a task's first moments.
const LAGGING_FAULTS: u64 = 512;
/// It is also read before the processes, which can take this many in each millisecond of a sample.
const FAULTS_A_MILLISECOND: u64 = 1000;

#[derive(Debug, Default)]
pub struct StepFaults {
    /// The cgroup's count and the processes' at the last sample.
    settled: Option<(u64, u64)>,
    /// Faults that the processes have shown and the count has yet to.
    early: u64,
}

impl StepFaults {
    /// `watched` is of all processes that samples have read, and `unseen` what their parents have
    /// shown of others in this sample. Returns that with what only the cgroup's count shows.
    pub fn settle(&mut self, counted: u64, watched: u64, unseen: Unseen, sample_ns: u64) -> Unseen {
        let before = self.settled.replace((counted, watched));
        let (counted_before, watched_before) = before.unwrap_or((counted, watched));
        let gain = counted.saturating_sub(counted_before);
        let known = self.early + watched.saturating_sub(watched_before) + unseen.faults;
        let most_early = LAGGING_FAULTS + sample_ns * FAULTS_A_MILLISECOND / MILLISECOND_NS;
        self.early = known.saturating_sub(gain).min(most_early);
        Unseen {
            faults: unseen.faults + gain.saturating_sub(known),
            has_unknown_parent: unseen.has_unknown_parent || gain > known,
            ..unseen
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sample is the cgroup's count, the processes' own, and what parents showed of others.
    fn unseen_in(samples: &[(u64, u64, u64)]) -> Vec<(u64, bool)> {
        let mut faults = StepFaults::default();
        let settle = |&(counted, watched, faults_of_children): &(u64, u64, u64)| {
            let of_parents = Unseen {
                faults: faults_of_children,
                ..Unseen::default()
            };
            let unseen = faults.settle(counted, watched, of_parents, 0);
            (unseen.faults, unseen.has_unknown_parent)
        };
        samples.iter().map(settle).skip(1).collect()
    }

    #[test]
    fn a_count_that_lags_is_no_sign_of_an_unseen_process() {
        let samples = [(70, 0, 0), (70, 300, 0), (370, 300, 0)];
        assert_eq!(unseen_in(&samples), [(0, false); 2]);
    }

    #[test]
    fn a_waited_childs_faults_count_once_and_an_unwaited_ones_at_all() {
        let samples = [(0, 0, 0), (9000, 0, 9200), (9200, 0, 0), (14_200, 0, 0)];
        assert_eq!(
            unseen_in(&samples),
            [(9200, false), (0, false), (5000, true)]
        );
    }

    #[test]
    fn faults_that_the_count_never_gets_hide_few_later_ones() {
        let samples = [(0, 0, 0), (0, 90_000, 0), (50_000, 90_000, 0)];
        assert_eq!(unseen_in(&samples)[1], (50_000 - LAGGING_FAULTS, true));
    }
}
