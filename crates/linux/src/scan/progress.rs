//! Tells a worker that is stuck from one that is only slow.

use std::fs::File;
use std::sync::{Arc, OnceLock};

use steptally_core::units::SECOND_NS;

use crate::procfs::process::Stat;
use crate::procfs::{Reader, words};
use crate::root::Root;

/// A thread that neither runs nor waits for a CPU for this long is stuck.
pub const STUCK_NS: u64 = 5 * SECOND_NS;

/// Watches the CPU time of one worker thread.
#[derive(Debug, Default)]
pub struct ProgressWatch {
    thread: WatchedThread,
    cpu_ticks: Option<u64>,
    progressed_ns: u64,
    next_check_ns: u64,
}

/// The worker's end of a [`ProgressWatch`].
#[derive(Debug, Clone, Default)]
pub struct WatchedThread(Arc<OnceLock<File>>);

impl WatchedThread {
    /// Makes the calling thread the watched one. Until then, no progress is seen.
    pub fn enter(&self) {
        if self.0.get().is_none()
            && let Ok(stat) = File::open(Root::SYSTEM.proc("thread-self/stat"))
        {
            let _ = self.0.set(stat);
        }
    }

    /// Its CPU time, and whether it is running or waiting for a CPU.
    fn read(&self) -> Option<(u64, bool)> {
        let mut reader = Reader::default();
        let text = reader.reread(self.0.get()?).ok()?;
        let stat = Stat::parse(text)?;
        let state = words(text.rsplit(|byte| *byte == b')').next()?).next()?;
        Some((stat.user_ticks + stat.system_ticks, state == b"R"))
    }
}

impl ProgressWatch {
    pub fn thread(&self) -> WatchedThread {
        self.thread.clone()
    }

    /// The worker has been given a job.
    pub fn begin(&mut self, now_ns: u64) {
        (self.progressed_ns, self.next_check_ns) = (now_ns, now_ns + SECOND_NS);
        self.cpu_ticks = None;
    }

    /// Costs one read a second at most, and none in a job's first second.
    pub fn is_stuck(&mut self, now_ns: u64) -> bool {
        if now_ns < self.next_check_ns {
            return false;
        }
        self.next_check_ns = now_ns + SECOND_NS;
        if let Some((ticks, is_runnable)) = self.thread.read()
            && (self.cpu_ticks.replace(ticks) != Some(ticks) || is_runnable)
        {
            self.progressed_ns = now_ns;
        }
        now_ns >= self.progressed_ns + STUCK_NS
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, TryRecvError};

    use super::*;

    #[test]
    fn a_thread_is_stuck_once_it_blocks_however_long_it_has_worked() {
        let mut watch = ProgressWatch::default();
        let (thread, (orders, next_order)) = (watch.thread(), mpsc::channel());
        let (entered, has_entered) = mpsc::channel();
        let worker = std::thread::spawn(move || {
            thread.enter();
            entered.send(()).unwrap();
            while next_order.try_recv() == Err(TryRecvError::Empty) {}
            assert!(next_order.recv().is_err());
        });
        has_entered.recv().unwrap();
        watch.begin(0);
        let mut times = (1..).map(|it| it * SECOND_NS);
        for now_ns in times.by_ref().take(60) {
            // The thread may sleep for a moment on the lock of the test's address space.
            while !watch.thread.read().unwrap().1 {}
            assert!(!watch.is_stuck(now_ns));
        }
        orders.send(()).unwrap();
        while watch.thread.read().unwrap().1 {
            std::thread::yield_now();
        }
        assert!(times.take(100).any(|it| watch.is_stuck(it)));
        drop(orders);
        worker.join().unwrap();
    }
}
