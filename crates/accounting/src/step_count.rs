//! Holds a cgroup's counts, which are of the whole step, against those of its tasks.

use steptally_core::units::MILLISECOND_NS;

use crate::cpu::{Ledger, Unseen};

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
        let without_early = gain.saturating_sub(known - self.early);
        let most_early = LAGGING_FAULTS + sample_ns * FAULTS_A_MILLISECOND / MILLISECOND_NS;
        self.early = known.saturating_sub(gain).min(most_early);
        Unseen {
            faults: unseen.faults + gain.saturating_sub(known),
            has_unknown_parent: unseen.has_unknown_parent || gain > known,
            possible_faults: without_early - gain.saturating_sub(known),
            ..unseen
        }
    }
}

/// Gives CPU time that no task has shown to those whose processes end with nobody waiting for them.
/// If none is known, it goes to those whose processes end at all, or else to all alike.
pub fn share_out<'a>(mut rest_ns: u64, ledgers: impl Iterator<Item = &'a mut Ledger>) {
    let ledgers: Vec<_> = ledgers.collect();
    let measures: [fn(&Ledger) -> u64; 2] = [Ledger::unwaited_faults, |it| it.departures];
    let measure = (measures.into_iter()).find(|measure| ledgers.iter().any(|it| measure(it) > 0));
    let weight_of = |it: &Ledger| u128::from(measure.map_or(1, |measure| measure(it)));
    let mut weights: u128 = ledgers.iter().map(|it| weight_of(it)).sum();
    for ledger in ledgers.into_iter().filter(|it| weight_of(it) > 0) {
        let part_ns = (u128::from(rest_ns) * weight_of(ledger) / weights) as u64;
        (rest_ns, weights) = (rest_ns - part_ns, weights - weight_of(ledger));
        ledger.add_unclaimed(part_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::usage::Usage;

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
    fn unclaimed_cpu_time_goes_whole_to_the_tasks_whose_processes_end() {
        let parts = |departures: [u64; 3]| {
            let mut ledgers = departures.map(|count| {
                let mut ledger = Ledger::default();
                ledger.departures = count;
                ledger
            });
            share_out(1000, ledgers.iter_mut());
            ledgers.map(|it| it.total().cpu_ns)
        };
        assert_eq!(
            [parts([0, 1, 3]), parts([0; 3])],
            [[0, 250, 750], [333, 333, 334]]
        );
    }

    #[test]
    fn a_task_that_waits_for_its_children_gets_none_beside_one_that_does_not() {
        let child = Usage {
            faults: 30,
            ..Usage::default()
        };
        let mut ledgers = [Usage::default(), child].map(|reaped| {
            let mut ledger = Ledger::default();
            ledger.add_departed(child, Usage::default());
            ledger.add_reaped(Usage::default(), reaped);
            ledger.settle(0, 0, false);
            ledger
        });
        share_out(1000, ledgers.iter_mut());
        assert_eq!(ledgers.map(|it| it.total().cpu_ns), [1000, 0]);
    }

    #[test]
    fn faults_that_are_put_down_to_the_lag_stay_possible() {
        let mut faults = StepFaults::default();
        let [.., last] = [(0, 0), (0, 400), (150, 400)]
            .map(|(counted, watched)| faults.settle(counted, watched, Unseen::default(), 0));
        assert_eq!((last.faults, last.possible_faults), (0, 150));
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
