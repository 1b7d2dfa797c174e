//! When the sampler's thread next looks at the step.

use steptally_accounting::pace::Wait;
use steptally_linux::clock::{monotonic_ns, unix_ns};

/// When the next sample may be taken, and when it must be.
#[derive(Debug, Clone, Copy)]
pub struct Schedule {
    pub earliest_ns: u64,
    pub latest_ns: u64,
}

impl Schedule {
    pub const NEVER: Self = Self::at(u64::MAX);

    pub const fn at(time_ns: u64) -> Self {
        Self {
            earliest_ns: time_ns,
            latest_ns: time_ns,
        }
    }

    pub fn after(wait: Wait) -> Self {
        let now_ns = monotonic_ns();
        Self {
            earliest_ns: now_ns + wait.at_least_ns,
            latest_ns: now_ns + wait.at_most_ns,
        }
    }

    /// By the wall clock: noise that hits all of an MPI job's nodes at once costs it only once.
    pub fn at_next_tick(interval_ns: u64) -> Self {
        Self::at(monotonic_ns() + interval_ns - unix_ns() % interval_ns)
    }

    /// Samples as soon as the budget allows.
    pub fn hurry(&mut self) {
        self.latest_ns = self.earliest_ns;
    }

    /// Samples no sooner than then.
    pub fn postpone(&mut self, until_ns: u64) {
        self.latest_ns = self.latest_ns.max(until_ns);
        self.earliest_ns = self.earliest_ns.max(until_ns);
    }

    /// Samples by then, whatever the budget.
    pub fn insist(&mut self, by_ns: u64) {
        self.latest_ns = self.latest_ns.min(by_ns);
        self.earliest_ns = self.earliest_ns.min(by_ns);
    }
}
