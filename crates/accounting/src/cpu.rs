//! Counts one task's CPU time and I/O exactly once.
//!
//! A process's usage reaches us twice: while we watch it, and again when its parent waits for
//! it. So what we saw of a departed process becomes a debt, which the parents' counters pay
//! first. Only what they bring beyond it is new: children, and last moments, that no sample saw.

use steptally_core::units::MILLISECOND_NS;

use crate::observation::Counted;
use crate::usage::Usage;

/// A debt still open after this long belongs to a process that nobody in the task waited for.
const DEBT_LIFE_NS: u64 = 100 * MILLISECOND_NS;
/// A parent's user and system counters each round down to a 10 ms tick.
const ROUNDING_NS: u64 = 20 * MILLISECOND_NS;

/// Faults that we saw and the kernel's count lacks may be a system call's, which it never gets.
/// So only this many may explain its later rise, and hide memory.
const MOST_EARLY_FAULTS: u64 = 256;
/// Up to one for each of these in the sample may explain that it is no sign of a fork.
const FAULT_NS: u64 = 10_000;

/// What a sample learnt of processes that it did not see.
#[derive(Debug, Clone, Copy, Default)]
pub struct Unseen {
    pub faults: u64,
    /// Some were waited for by no process that we follow.
    pub has_unknown_parent: bool,
    /// This many more may be theirs, though a count that lags is the likelier cause.
    pub possible_faults: u64,
    /// Some were waited for by one that we do.
    pub is_waited_for: bool,
}

#[derive(Debug, Default)]
pub struct Ledger {
    watched: Usage,
    unwatched: Usage,
    incoming: Usage,
    new_debt: Usage,
    old_debt: Usage,
    old_debt_since_ns: u64,
    /// Live processes that have waited for a child.
    reapers: u64,
    counted: Counted,
    /// A cgroup's count, which has no faults, and no time that was stolen.
    cgroup_ns: u64,
    /// The total when the task was last given a part of the step's count.
    least_ns: u64,
    /// The kernel's count and ours at the last settlement.
    settled: (Counted, Usage),
    saw_departure: bool,
    pub departures: u64,
    /// The faults of departed processes that no parent's counters ever showed.
    unwaited_faults: u64,
    /// What the kernel's count gained on ours while we saw every process. It is time on a CPU,
    /// which includes what interrupts and a hypervisor took.
    stolen_ns: u64,
    /// Watched in the last sample, but taken after the kernel's count was read.
    early_faults: u64,
    reported: Usage,
}

impl Ledger {
    pub fn add_watched(&mut self, usage: Usage) {
        self.watched += usage;
    }

    /// A parent's counter of its children rose from `before` to `after`.
    pub fn add_reaped(&mut self, before: Usage, after: Usage) {
        self.incoming += after.minus(before);
        self.reapers += u64::from(before == Usage::default() && after != before);
    }

    /// A process ceased to exist, and all that we saw of it may arrive again.
    pub fn add_departed(&mut self, own: Usage, reaped: Usage) {
        self.saw_departure = true;
        self.departures += 1;
        self.new_debt += own + reaped;
        self.reapers -= u64::from(reaped != Usage::default()).min(self.reapers);
    }

    /// A task can have two counts: perf's, and a cgroup's, which is the one without faults.
    pub fn set_counted(&mut self, counted: Counted) {
        if counted.faults == 0 {
            self.cgroup_ns = counted.cpu_ns;
        }
        // perf's count has no faults either, until the task takes its first.
        if counted.faults > 0 || self.counted.faults == 0 {
            self.counted = counted;
        }
    }

    /// The step's cgroup has counted this much that no task's processes showed.
    pub fn add_unclaimed(&mut self, cpu_ns: u64) {
        self.least_ns = self.reported.cpu_ns + cpu_ns;
        self.report();
    }

    /// Of departed processes that no parent has been seen to wait for.
    pub fn unwaited_faults(&self) -> u64 {
        self.unwaited_faults + self.old_debt.faults + self.new_debt.faults
    }

    pub fn watched_faults(&self) -> u64 {
        self.watched.faults
    }

    /// Ends a sample. While a payment is known to be on its way, `hold_debts` keeps debts open.
    pub fn settle(&mut self, now_ns: u64, sample_ns: u64, hold_debts: bool) -> Unseen {
        let saw_departure = std::mem::take(&mut self.saw_departure);
        let mut found = std::mem::take(&mut self.incoming);
        for debt in [&mut self.old_debt, &mut self.new_debt] {
            (found, *debt) = (found.minus(*debt), debt.minus(found));
        }
        self.unwatched += found;
        if !hold_debts && now_ns >= self.old_debt_since_ns + DEBT_LIFE_NS {
            let rounding_ns = ROUNDING_NS * self.reapers.max(1);
            let still_due = self.old_debt.lower(Usage {
                cpu_ns: rounding_ns,
                system_ns: rounding_ns,
                ..Usage::default()
            });
            self.unwaited_faults += self.old_debt.faults;
            self.old_debt = still_due + std::mem::take(&mut self.new_debt);
            self.old_debt_since_ns = now_ns;
        }

        // Interval by interval, as the kernel's count misses faults that system calls take.
        let (counted, watched) = std::mem::replace(&mut self.settled, (self.counted, self.watched));
        let watched = self.watched.minus(watched);
        let counted_faults = self.counted.faults.saturating_sub(counted.faults);
        let early = watched
            .faults
            .saturating_sub(counted_faults)
            .min(MOST_EARLY_FAULTS + sample_ns / FAULT_NS);
        let early = std::mem::replace(&mut self.early_faults, early);
        let beyond = |early: u64| counted_faults.saturating_sub(watched.faults + early);
        if self.counted.faults > 0 && beyond(early) == 0 && !saw_departure {
            let counted_ns = self.counted.cpu_ns.saturating_sub(counted.cpu_ns);
            self.stolen_ns = (self.stolen_ns + counted_ns).saturating_sub(watched.cpu_ns);
        }
        self.report();
        Unseen {
            faults: found.faults.max(beyond(early.min(MOST_EARLY_FAULTS))),
            has_unknown_parent: beyond(early) > found.faults,
            possible_faults: 0,
            is_waited_for: found.faults > 0,
        }
    }

    /// Never falls, and neither does its user or its system part.
    pub fn total(&self) -> Usage {
        self.reported
    }

    fn report(&mut self) {
        let known = self.watched + self.unwatched;
        let counted_ns = (self.counted.cpu_ns.saturating_sub(self.stolen_ns)).max(self.cgroup_ns);
        let mut total = (known.with_cpu_of(counted_ns.max(self.least_ns))).higher(self.reported);
        let user_so_far_ns = self.reported.cpu_ns - self.reported.system_ns;
        total.system_ns = total.system_ns.min(total.cpu_ns - user_so_far_ns);
        self.reported = total;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use steptally_core::units::SECOND_NS;

    fn cpu(seconds: u64) -> Usage {
        Usage {
            cpu_ns: seconds * SECOND_NS,
            ..Usage::default()
        }
    }

    #[test]
    fn a_waited_child_counts_once_even_when_its_parent_is_read_a_sweep_later() {
        let mut ledger = Ledger::default();
        ledger.add_watched(cpu(4));
        ledger.add_departed(cpu(4), cpu(0));
        ledger.settle(SECOND_NS, 0, false);
        ledger.add_reaped(cpu(0), cpu(5));
        ledger.settle(2 * SECOND_NS, 0, false);
        assert_eq!(ledger.total(), cpu(5));
    }

    #[test]
    fn an_unwaited_child_does_not_hide_later_ones() {
        let mut ledger = Ledger::default();
        ledger.add_watched(cpu(4));
        ledger.add_departed(cpu(4), cpu(0));
        ledger.settle(SECOND_NS, 0, false);
        ledger.settle(2 * SECOND_NS, 0, false);
        ledger.add_reaped(cpu(0), cpu(3));
        ledger.settle(3 * SECOND_NS, 0, false);
        assert_eq!(ledger.total().cpu_ns, 7 * SECOND_NS - ROUNDING_NS);
    }

    #[test]
    fn time_that_a_hypervisor_stole_is_not_the_jobs() {
        let mut ledger = Ledger::default();
        ledger.add_watched(Usage {
            faults: 9,
            ..cpu(2)
        });
        ledger.set_counted(Counted {
            cpu_ns: 3 * SECOND_NS,
            faults: 9,
        });
        ledger.settle(SECOND_NS, 0, false);
        assert_eq!(ledger.total().cpu_ns, 2 * SECOND_NS);
    }

    fn count(ledger: &mut Ledger, seconds: u64, faults: u64) {
        let cpu_ns = seconds * SECOND_NS;
        ledger.set_counted(Counted { cpu_ns, faults });
    }

    #[test]
    fn a_cgroup_gives_the_time_that_perf_lost_and_perf_still_gives_the_faults() {
        let mut ledger = Ledger::default();
        count(&mut ledger, 1, 500);
        count(&mut ledger, 5, 0);
        assert_eq!(ledger.settle(SECOND_NS, 0, false).faults, 500);
        assert_eq!(ledger.total().cpu_ns, 5 * SECOND_NS);
    }

    #[test]
    fn faults_during_a_long_sweep_are_no_sign_of_a_fork() {
        let mut ledger = Ledger::default();
        ledger.add_watched(Usage {
            faults: 1000,
            ..cpu(1)
        });
        ledger.settle(SECOND_NS, 20 * MILLISECOND_NS, false);
        ledger.set_counted(Counted {
            cpu_ns: SECOND_NS,
            faults: 1000,
        });
        let unseen = ledger.settle(2 * SECOND_NS, 0, false);
        assert_eq!(
            (unseen.has_unknown_parent, unseen.faults),
            (false, 1000 - MOST_EARLY_FAULTS)
        );
    }

    #[test]
    fn the_kernels_count_fills_in_what_nobody_waited_for() {
        let mut ledger = Ledger::default();
        ledger.add_watched(Usage {
            system_ns: SECOND_NS,
            ..cpu(2)
        });
        ledger.set_counted(Counted {
            cpu_ns: 6 * SECOND_NS,
            faults: 0,
        });
        ledger.settle(SECOND_NS, 0, false);
        assert_eq!(ledger.total().cpu_ns, 6 * SECOND_NS);
        assert_eq!(ledger.total().system_ns, 3 * SECOND_NS);
    }
}
