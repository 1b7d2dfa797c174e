//! When the sampler's thread next looks at the step, and how other threads wake it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::{EventfdFlags, eventfd};
use steptally_accounting::pace::Wait;
use steptally_linux::clock::{monotonic_ns, unix_ns};

/// Wakes the sampler's thread.
#[derive(Debug, Clone)]
pub struct Waker(Arc<OwnedFd>);

impl Waker {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(eventfd(
            0,
            EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK,
        )?)))
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    pub fn clear(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }

    pub fn wake(&self) {
        let _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }
}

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
