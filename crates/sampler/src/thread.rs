//! The sampler's loop: sleep until an order, an alarm or the next sample is due.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, TryRecvError};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use steptally_accounting::input::Input;
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};
use steptally_linux::clock::monotonic_ns;
use steptally_linux::sys::with_steady_identity;
use steptally_linux::waker::Waker;
use steptally_linux::worker::Job;

use crate::engine::Engine;
use crate::schedule::Schedule;

/// For a shorter sleep the alarm gains nothing, and costs the job interrupts.
const SHORTEST_ARMED_NS: u64 = 3 * MILLISECOND_NS;
/// The GPU helper's messages wait for the next look, unless so many could come that they fill the socket.
const LONGEST_DEAF_NS: u64 = 5 * SECOND_NS;

pub fn run(orders: &Receiver<Job<Engine>>, waker: &Waker, make_engine: impl FnOnce() -> Engine) {
    // While slurmstepd launches tasks, all its threads have the user's identity: stay idle.
    let Ok(first) = orders.recv() else {
        return;
    };
    let mut engine = make_engine();
    guarded(&mut engine, first);
    loop {
        guarded(&mut engine, Engine::collect_count);
        match orders.try_recv() {
            Ok(order) => with_steady_identity(|| guarded(&mut engine, order)),
            Err(TryRecvError::Disconnected) => return,
            Err(TryRecvError::Empty) if monotonic_ns() >= engine.check_ns => {
                guarded(&mut engine, Engine::check_limit)
            }
            Err(TryRecvError::Empty) if monotonic_ns() >= engine.schedule.latest_ns => {
                guarded(&mut engine, Engine::look)
            }
            Err(TryRecvError::Empty) => guarded(&mut engine, |engine| sleep(engine, waker)),
        }
    }
}

fn guarded(engine: &mut Engine, action: impl FnOnce(&mut Engine)) {
    if catch_unwind(AssertUnwindSafe(|| action(engine))).is_err() {
        let _ = catch_unwind(AssertUnwindSafe(|| engine.recover()));
    }
}

fn sleep(engine: &mut Engine, waker: &Waker) {
    let now_ns = monotonic_ns();
    let Schedule {
        earliest_ns,
        latest_ns,
    } = engine.schedule;
    let has_alarm = engine.collector.counters.alarm().is_some()
        && latest_ns > earliest_ns.saturating_add(SHORTEST_ARMED_NS);
    let listens = has_alarm && now_ns >= earliest_ns;
    engine.collector.counters.arm(listens);
    let sleep_ns = if has_alarm && !listens {
        earliest_ns
    } else {
        latest_ns
    }
    .min(engine.check_ns)
    .saturating_sub(now_ns);
    let timeout = Timespec {
        tv_sec: (sleep_ns / SECOND_NS) as i64,
        tv_nsec: (sleep_ns % SECOND_NS) as i64,
    };

    let sources = [
        Some(waker.fd()),
        engine.collector.counters.alarm().filter(|_| listens),
        engine.sibling_questions(),
        (engine.collector.cgroups.alarm.as_ref()).and_then(|it| it.fd()),
        (engine.gpus.as_ref()).and_then(|it| it.fd().filter(|_| sleep_ns > LONGEST_DEAF_NS)),
    ];
    let mut polled: Vec<PollFd<'_>> = sources
        .iter()
        .flatten()
        .map(|it| PollFd::new(it, PollFlags::IN))
        .collect();
    let _ = poll(&mut polled, Some(&timeout));
    let mut is_ready = polled.iter().map(|it| !it.revents().is_empty());
    let [was_woken, alarmed, was_asked, has_moved, has_gpu_news] =
        sources.map(|it| it.is_some() && is_ready.next() == Some(true));

    if was_woken {
        waker.clear();
        engine.schedule.hurry();
    }
    if alarmed {
        engine.collector.counters.clear_alarm();
        engine.step(Input::Alarm);
        engine.schedule.hurry();
    }
    if was_asked {
        engine.answer_sibling(now_ns);
    }
    if has_moved {
        engine.heed_usage_alarm();
    }
    if has_gpu_news {
        engine.collect_gpus();
    }
}
