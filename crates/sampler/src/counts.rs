//! Runs counts of pages on a worker of their own, so that no scan delays a verdict.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use steptally_accounting::count::count;
use steptally_accounting::input::CountResult;
use steptally_accounting::observation::{CgroupMemory, PageSizes, ProcessId};
use steptally_linux::clock::{monotonic_ns, thread_cpu_ns};
use steptally_linux::pages::ProcPages;
use steptally_linux::root::Root;
use steptally_linux::scan::{OwnObjects, ProgressWatch};
use steptally_linux::waker::Waker;
use steptally_linux::worker::Worker;

/// Each abandoned worker is a thread that may never end.
const MOST_ABANDONED: usize = 8;

/// The count under way.
#[derive(Debug, Clone, Copy, Default)]
pub struct OpenCount {
    pub ordered_ns: u64,
    pub cgroup_before: Option<CgroupMemory>,
    pub held_ns: u64,
}

pub struct Counts {
    waker: Arc<Waker>,
    /// Most steps never need one.
    worker: Option<Worker<()>>,
    pending: Option<Receiver<CountResult>>,
    progress: ProgressWatch,
    /// The pid that the worker is reading, and those that have blocked one.
    reading: Arc<AtomicU32>,
    blockers: HashSet<u32>,
    abandoned: usize,
}

impl Counts {
    pub fn new(waker: Arc<Waker>) -> Self {
        Self {
            waker,
            worker: None,
            pending: None,
            progress: ProgressWatch::default(),
            reading: Arc::default(),
            blockers: HashSet::new(),
            abandoned: 0,
        }
    }

    /// Each process comes with a thread of it that has not exited. The sampler is woken at the end.
    pub fn start(
        &mut self,
        mut processes: Vec<(ProcessId, u32)>,
        objects: OwnObjects,
        pages: PageSizes,
    ) {
        let (answer, pending) = mpsc::channel();
        self.pending = Some(pending);
        self.progress.begin(monotonic_ns());
        if self.worker.is_none() && self.abandoned < MOST_ABANDONED {
            self.worker = Worker::start("tally-count", || ()).ok();
        }
        let ids: Vec<ProcessId> = processes.iter().map(|it| it.0).collect();
        processes.retain(|it| !self.blockers.contains(&it.0.pid));
        let (thread, reading, waker) = (
            self.progress.thread(),
            self.reading.clone(),
            self.waker.clone(),
        );
        let Some(worker) = &self.worker else { return };
        worker.submit(move |()| {
            thread.enter();
            let cpu_ns = thread_cpu_ns();
            let mut source = ProcPages::new(
                Root::SYSTEM,
                processes.into_iter().collect(),
                objects,
                reading,
            );
            let _ = answer.send(CountResult {
                count: count(&mut source, &ids, pages),
                cpu_ns: thread_cpu_ns() - cpu_ns,
                ..CountResult::default()
            });
            waker.wake();
        });
    }

    /// Every count gets one result, which is empty if the count failed. With it comes the pid that
    /// blocked the worker, if that is why.
    pub fn collect(&mut self, deadline: Duration) -> Option<(CountResult, Option<u32>)> {
        let outcome = match self.pending.as_ref()?.recv_timeout(deadline) {
            Ok(result) => (result, None),
            Err(RecvTimeoutError::Disconnected) => (failed(), None),
            Err(RecvTimeoutError::Timeout) if self.progress.is_stuck(monotonic_ns()) => {
                let pid = std::mem::take(&mut self.reading).load(Ordering::Relaxed);
                self.blockers.insert(pid);
                (self.worker, self.progress) = Default::default();
                self.abandoned += 1;
                (failed(), Some(pid))
            }
            Err(RecvTimeoutError::Timeout) => return None,
        };
        self.pending = None;
        Some(outcome)
    }
}

fn failed() -> CountResult {
    let mut result = CountResult::default();
    result.count.is_partial = true;
    result
}
