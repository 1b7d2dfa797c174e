//! Runs scans on a worker thread, and replaces a worker that is stuck.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::Duration;

use steptally_accounting::memory::Activity;
use steptally_accounting::observation::{CLOCK_LAG_NS, CROWD, ScanResult};
use steptally_core::record::Caveat;
use steptally_core::units::GIB;

use super::own_objects::OwnObjects;
use super::page_tables;
use super::progress::ProgressWatch;
use super::shared_memory::{ScanHistory, SharedMemoryScanner};
use super::target::ScanTarget;
use crate::clock::thread_cpu_ns;
use crate::procfs::Reader;
use crate::root::Root;
use crate::siblings::Claims;
use crate::worker::Worker;

/// A running process larger than this would stall for over 15 ms under `smaps_rollup`.
const LARGEST_STALLED_BYTES: u64 = 3 * GIB / 2;
/// Each abandoned worker is a thread that may never end.
const MOST_ABANDONED: usize = 8;

#[derive(Debug, Default)]
pub struct ScanJob {
    /// The processes whose page tables are to be scanned.
    pub pages: Vec<ScanTarget>,
    /// All live processes, if shared memory is to be scanned.
    pub shared_memory: Option<(Vec<ScanTarget>, Activity)>,
}

#[derive(Debug, Default)]
pub struct ScanOutcome {
    pub result: ScanResult,
    pub cpu_ns: u64,
    pub was_denied: bool,
    pub caveats: Vec<Caveat>,
    /// The process that blocked the worker, if that is why the outcome is empty.
    pub stuck_on: Option<u32>,
}

#[derive(Debug, Clone)]
pub struct ScanConfig {
    pub root: Root,
    /// The job's user.
    pub uid: u32,
    /// The Unix time at which the step started.
    pub started_ms: u64,
    pub claims: Option<Claims>,
}

#[derive(Debug)]
pub struct BackgroundScanner {
    config: ScanConfig,
    history: ScanHistory,
    worker: Option<Worker<SharedMemoryScanner>>,
    pending: Option<Receiver<ScanOutcome>>,
    arrived: Option<ScanOutcome>,
    /// The process that the worker is reading.
    reading: Arc<AtomicU32>,
    progress: ProgressWatch,
    blockers: HashSet<u32>,
    abandoned: usize,
}

impl BackgroundScanner {
    pub fn start(config: ScanConfig) -> Self {
        let history = ScanHistory::default();
        Self {
            worker: start_worker(config.clone(), history.clone()),
            config,
            history,
            pending: None,
            arrived: None,
            reading: Arc::default(),
            progress: ProgressWatch::default(),
            blockers: HashSet::new(),
            abandoned: 0,
        }
    }

    pub fn own_objects(&self) -> OwnObjects {
        self.history.own_objects.clone()
    }

    pub fn is_busy(&self) -> bool {
        self.pending.is_some()
    }

    /// `done` is called from the worker when the outcome can be collected.
    pub fn submit(&mut self, job: ScanJob, now_ns: u64, done: impl FnOnce() + Send + 'static) {
        let (answer, pending) = mpsc::channel();
        self.pending = Some(pending);
        self.progress.begin(now_ns);
        let thread = self.progress.thread();
        let (reading, blockers) = (self.reading.clone(), self.blockers.clone());
        if let Some(worker) = &self.worker {
            worker.submit(move |scanner| {
                thread.enter();
                let enter = |target: &ScanTarget| {
                    reading.store(target.id.pid, Ordering::Relaxed);
                    !blockers.contains(&target.id.pid)
                };
                let outcome = run(&job, scanner, enter);
                // Once their clocks have caught up, the next sample need read only those that ran.
                if outcome.result.pages.len() >= CROWD {
                    std::thread::sleep(Duration::from_nanos(CLOCK_LAG_NS));
                }
                let _ = answer.send(outcome);
                done();
            });
        }
    }

    /// Returns whether the outcome came in time. It is still to be collected.
    pub fn wait(&mut self, deadline: Duration) -> bool {
        self.arrived = self
            .arrived
            .take()
            .or_else(|| self.pending.as_ref()?.recv_timeout(deadline).ok());
        self.arrived.is_some()
    }

    /// Every job gets exactly one outcome, though it may be empty.
    pub fn collect(&mut self, now_ns: u64) -> Option<ScanOutcome> {
        let pending = self.pending.as_ref()?;
        let outcome = match self.arrived.take().map_or_else(|| pending.try_recv(), Ok) {
            Ok(outcome) => outcome,
            Err(TryRecvError::Disconnected) => ScanOutcome::default(),
            Err(TryRecvError::Empty) => self.abandon_if_stuck(now_ns)?,
        };
        self.pending = None;
        Some(outcome)
    }

    fn abandon_if_stuck(&mut self, now_ns: u64) -> Option<ScanOutcome> {
        if !self.progress.is_stuck(now_ns) {
            return None;
        }
        let pid = self.reading.load(Ordering::Relaxed);
        self.blockers.insert(pid);
        self.abandoned += 1;
        (self.reading, self.progress) = Default::default();
        self.worker = (self.abandoned < MOST_ABANDONED)
            .then(|| start_worker(self.config.clone(), self.history.clone()))
            .flatten();
        Some(ScanOutcome {
            stuck_on: Some(pid),
            ..ScanOutcome::default()
        })
    }
}

fn start_worker(config: ScanConfig, history: ScanHistory) -> Option<Worker<SharedMemoryScanner>> {
    Worker::start("tally-inspect", move || {
        SharedMemoryScanner::new(
            config.root,
            config.uid,
            config.started_ms,
            config.claims,
            history,
        )
    })
    .ok()
}

fn run(
    job: &ScanJob,
    scanner: &mut SharedMemoryScanner,
    enter: impl Fn(&ScanTarget) -> bool,
) -> ScanOutcome {
    let began_ns = thread_cpu_ns();
    let mut outcome = ScanOutcome::default();
    let mut reader = Reader::new(scanner.root().clone());
    for target in job.pages.iter().filter(|it| enter(it)) {
        let detail = if target.may_stall || target.footprint.rss_bytes() <= LARGEST_STALLED_BYTES {
            page_tables::by_rollup(target.thread, &mut reader)
        } else if target.has_relatives {
            page_tables::by_pagemap(reader.root(), target.thread, target.footprint.anon_bytes)
        } else {
            Ok(None)
        };
        outcome.was_denied |= detail
            .as_ref()
            .is_err_and(|it| it.kind() == io::ErrorKind::PermissionDenied);
        outcome
            .result
            .pages
            .push((target.id, detail.ok().flatten()));
    }
    if let Some((targets, activity)) = &job.shared_memory {
        outcome.result.shared_memory = Some(scanner.scan(targets, *activity, &enter));
        outcome.caveats = std::mem::take(&mut scanner.caveats);
    }
    outcome.cpu_ns = thread_cpu_ns() - began_ns;
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scan::STUCK_NS;

    #[test]
    fn stuck_workers_are_replaced_only_so_often() {
        let mut scanner = BackgroundScanner::start(ScanConfig {
            root: Root::SYSTEM,
            uid: 0,
            started_ms: 0,
            claims: None,
        });
        let mut releases = Vec::new();
        for _ in 0..MOST_ABANDONED {
            let (release, held) = mpsc::channel::<()>();
            releases.push(release);
            scanner.submit(ScanJob::default(), 0, move || assert!(held.recv().is_err()));
            assert!(scanner.wait(Duration::MAX) && scanner.collect(0).is_some());
            scanner.submit(ScanJob::default(), 0, || ());
            assert!(scanner.collect(STUCK_NS - 1).is_none());
            let outcome = (1..).find_map(|it| scanner.collect(it * STUCK_NS));
            assert!(outcome.unwrap().stuck_on.is_some());
        }
        scanner.submit(ScanJob::default(), 0, || ());
        assert!(!scanner.wait(Duration::MAX), "yet another worker answered");
        assert!(scanner.collect(0).is_some() && !scanner.is_busy());
    }
}
