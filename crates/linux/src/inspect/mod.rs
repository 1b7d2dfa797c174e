//! The slow reads: page tables and shared memory. They can block, so a worker does them.

mod holdings;
mod pages;
mod shared;
mod unheld;

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::Duration;

use steptally_accounting::observation::{Footprint, ProcessId, ScanResult};
use steptally_core::units::{GIB, SECOND_NS};

pub use self::shared::Activity;
use self::shared::Scanner;
use crate::clock::thread_cpu_ns;
use crate::procfs::Reader;
use crate::siblings::Claims;
use crate::worker::Worker;

/// A running process larger than this would stall for over 15 ms under `smaps_rollup`.
const LARGEST_STALLED_BYTES: u64 = 3 * GIB / 2;
/// A worker that spends this long on one process is abandoned.
const STUCK_NS: u64 = 5 * SECOND_NS;
/// Each abandoned worker is a thread that may never end.
const MOST_ABANDONED: usize = 8;

#[derive(Debug, Clone, Copy)]
pub struct Target {
    pub id: ProcessId,
    pub thread: u32,
    pub footprint: Footprint,
    /// It has been idle for a while, or a kill depends on the answer.
    pub may_stall: bool,
    pub has_relatives: bool,
    pub ran_since_scan: bool,
}

#[derive(Debug, Default)]
pub struct Order {
    pub pages: Vec<Target>,
    /// All live processes, if shared memory is to be scanned.
    pub shared_memory: Option<(Vec<Target>, Activity)>,
}

#[derive(Debug, Default)]
pub struct Finding {
    pub inspection: ScanResult,
    pub cpu_ns: u64,
    pub was_denied: bool,
    /// The process that blocked the worker, if that is why the finding is empty.
    pub stuck_on: Option<u32>,
}

#[derive(Debug, Clone)]
pub struct Setup {
    pub uid: u32,
    pub started_ms: u64,
    pub claims: Option<Claims>,
}

#[derive(Debug)]
pub struct Inspector {
    setup: Setup,
    worker: Option<Worker<Scanner>>,
    pending: Option<Receiver<Finding>>,
    arrived: Option<Finding>,
    /// The process that the worker is reading, and since when we have seen it there.
    reading: Arc<AtomicU32>,
    progress: (u32, u64),
    blockers: HashSet<u32>,
    abandoned: usize,
}

impl Inspector {
    pub fn start(setup: Setup) -> Self {
        Self {
            worker: start_worker(setup.clone()),
            setup,
            pending: None,
            arrived: None,
            reading: Arc::default(),
            progress: (0, 0),
            blockers: HashSet::new(),
            abandoned: 0,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.pending.is_some()
    }

    /// `done` is called from the worker when the finding can be collected.
    pub fn submit(&mut self, order: Order, now_ns: u64, done: impl FnOnce() + Send + 'static) {
        let (answer, pending) = mpsc::channel();
        (self.pending, self.progress) = (Some(pending), (0, now_ns));
        let (reading, blockers) = (self.reading.clone(), self.blockers.clone());
        if let Some(worker) = &self.worker {
            worker.submit(move |scanner| {
                let enter = |target: &Target| {
                    reading.store(target.id.pid, Ordering::Relaxed);
                    !blockers.contains(&target.id.pid)
                };
                let _ = answer.send(inspect(&order, scanner, enter));
                done();
            });
        }
    }

    /// Returns whether the finding came in time. It is still to be collected.
    pub fn wait(&mut self, deadline: Duration) -> bool {
        self.arrived = self
            .arrived
            .take()
            .or_else(|| self.pending.as_ref()?.recv_timeout(deadline).ok());
        self.arrived.is_some()
    }

    /// Every order gets exactly one finding, though it may be empty.
    pub fn collect(&mut self, now_ns: u64) -> Option<Finding> {
        let pending = self.pending.as_ref()?;
        let finding = match self.arrived.take().map_or_else(|| pending.try_recv(), Ok) {
            Ok(finding) => finding,
            Err(TryRecvError::Disconnected) => Finding::default(),
            Err(TryRecvError::Empty) => self.abandon_if_stuck(now_ns)?,
        };
        self.pending = None;
        Some(finding)
    }

    fn abandon_if_stuck(&mut self, now_ns: u64) -> Option<Finding> {
        let pid = self.reading.load(Ordering::Relaxed);
        if pid != self.progress.0 {
            self.progress = (pid, now_ns);
        }
        if now_ns < self.progress.1 + STUCK_NS {
            return None;
        }
        self.blockers.insert(pid);
        self.abandoned += 1;
        self.reading = Arc::default();
        self.worker = (self.abandoned < MOST_ABANDONED)
            .then(|| start_worker(self.setup.clone()))
            .flatten();
        Some(Finding {
            stuck_on: Some(pid),
            ..Finding::default()
        })
    }
}

fn start_worker(setup: Setup) -> Option<Worker<Scanner>> {
    Worker::start("tally-inspect", move || {
        Scanner::new(setup.uid, setup.started_ms, setup.claims)
    })
    .ok()
}

fn inspect(order: &Order, scanner: &mut Scanner, enter: impl Fn(&Target) -> bool) -> Finding {
    let began_ns = thread_cpu_ns();
    let mut finding = Finding::default();
    let mut reader = Reader::default();
    for target in order.pages.iter().filter(|it| enter(it)) {
        let detail = if target.may_stall || target.footprint.rss_bytes() <= LARGEST_STALLED_BYTES {
            pages::by_rollup(target.thread, &mut reader)
        } else if target.has_relatives {
            pages::by_pagemap(target.thread, target.footprint.anon_bytes)
        } else {
            Ok(None)
        };
        finding.was_denied |= detail
            .as_ref()
            .is_err_and(|it| it.kind() == io::ErrorKind::PermissionDenied);
        finding
            .inspection
            .pages
            .push((target.id, detail.ok().flatten()));
    }
    if let Some((targets, activity)) = &order.shared_memory {
        finding.inspection.shared_memory = Some(scanner.scan(targets, *activity, &enter));
    }
    finding.cpu_ns = thread_cpu_ns() - began_ns;
    finding
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stuck_workers_are_replaced_only_so_often() {
        let mut inspector = Inspector::start(Setup {
            uid: 0,
            started_ms: 0,
            claims: None,
        });
        let mut releases = Vec::new();
        for _ in 0..MOST_ABANDONED {
            let (release, held) = mpsc::channel::<()>();
            releases.push(release);
            inspector.submit(Order::default(), 0, move || assert!(held.recv().is_err()));
            assert!(inspector.wait(Duration::MAX) && inspector.collect(0).is_some());
            inspector.submit(Order::default(), 0, || ());
            assert!(inspector.collect(STUCK_NS - 1).is_none());
            assert!(inspector.collect(STUCK_NS).unwrap().stuck_on.is_some());
        }
        inspector.submit(Order::default(), 0, || ());
        assert!(
            !inspector.wait(Duration::MAX),
            "yet another worker answered"
        );
        assert!(inspector.collect(0).is_some() && !inspector.is_busy());
    }
}
