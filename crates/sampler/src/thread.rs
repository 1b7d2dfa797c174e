//! The sampler's loop: sleep until an order, an alarm or the next sample is due.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};
use steptally_linux::clock::monotonic_ns;
use steptally_linux::sys::with_steady_identity;
use steptally_linux::worker::Job;

use crate::engine::Engine;

/// For a shorter sleep the alarm gains nothing, and costs the job interrupts.
const SHORTEST_ARMED_NS: u64 = 3 * MILLISECOND_NS;

/// Wakes the sampler's thread.
#[derive(Debug, Clone)]
pub struct Bell(Arc<OwnedFd>);

impl Bell {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(eventfd(
            0,
            EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK,
        )?)))
    }

    pub fn ring(&self) {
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

    /// Samples as soon as the budget allows.
    pub fn hurry(&mut self) {
        self.latest_ns = self.earliest_ns;
    }

    /// Samples by then, whatever the budget.
    pub fn insist(&mut self, by_ns: u64) {
        self.latest_ns = self.latest_ns.min(by_ns);
        self.earliest_ns = self.earliest_ns.min(by_ns);
    }
}

pub fn run(orders: &Receiver<Job<Engine>>, bell: &Bell, make_engine: impl FnOnce() -> Engine) {
    // While slurmstepd launches tasks, all its threads have the user's identity: stay idle.
    let Ok(first) = orders.recv() else {
        return;
    };
    let mut engine = make_engine();
    guarded(&mut engine, first);
    loop {
        match orders.try_recv() {
            Ok(order) => with_steady_identity(|| guarded(&mut engine, order)),
            Err(TryRecvError::Disconnected) => return,
            Err(TryRecvError::Empty) if monotonic_ns() >= engine.schedule.latest_ns => {
                guarded(&mut engine, Engine::look)
            }
            Err(TryRecvError::Empty) => guarded(&mut engine, |engine| sleep(engine, bell)),
        }
    }
}

fn guarded(engine: &mut Engine, action: impl FnOnce(&mut Engine)) {
    if catch_unwind(AssertUnwindSafe(|| action(engine))).is_err() {
        let _ = catch_unwind(AssertUnwindSafe(|| engine.recover()));
    }
}

fn sleep(engine: &mut Engine, bell: &Bell) {
    let now_ns = monotonic_ns();
    let Schedule {
        earliest_ns,
        latest_ns,
    } = engine.schedule;
    let has_alarm = engine.counters.alarm().is_some()
        && latest_ns > earliest_ns.saturating_add(SHORTEST_ARMED_NS);
    let listens = has_alarm && now_ns >= earliest_ns;
    engine.counters.arm(listens);
    let sleep_ns = if has_alarm && !listens {
        earliest_ns
    } else {
        latest_ns
    }
    .saturating_sub(now_ns);
    let timeout = Timespec {
        tv_sec: (sleep_ns / SECOND_NS) as i64,
        tv_nsec: (sleep_ns % SECOND_NS) as i64,
    };

    let sources = [
        Some(bell.0.as_fd()),
        engine.counters.alarm().filter(|_| listens),
        engine.doorbell(),
    ];
    let mut polled: Vec<PollFd<'_>> = sources
        .iter()
        .flatten()
        .map(|it| PollFd::new(it, PollFlags::IN))
        .collect();
    let _ = poll(&mut polled, Some(&timeout));
    let mut is_ready = polled.iter().map(|it| !it.revents().is_empty());
    let [rang, alarmed, was_asked] =
        sources.map(|it| it.is_some() && is_ready.next() == Some(true));

    if rang {
        let _ = rustix::io::read(&bell.0, &mut [0; 8]);
        engine.schedule.hurry();
    }
    if alarmed {
        engine.counters.clear_alarm();
        engine.pace.alarm();
        engine.schedule.hurry();
    }
    if was_asked {
        engine.answer_sibling(now_ns);
    }
}
