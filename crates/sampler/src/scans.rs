//! Hands the slow reads of page tables and shared memory to their worker, and collects the results.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use steptally_accounting::observation::{ScanRequest, ScanResult};
use steptally_accounting::tracker::Tracker;
use steptally_core::record::Source;
use steptally_core::units::SECOND_NS;
use steptally_linux::processes::TrackedProcess;
use steptally_linux::scan::{BackgroundScanner, OwnObjects, ScanConfig, ScanJob, ScanTarget};
use steptally_linux::waker::Waker;

use crate::recording::Recording;

#[derive(Debug)]
pub struct Scans {
    worker: BackgroundScanner,
    waker: Arc<Waker>,
}

impl Scans {
    pub fn new(setup: ScanConfig, waker: Arc<Waker>) -> Self {
        Self {
            worker: BackgroundScanner::start(setup),
            waker,
        }
    }

    /// Wakes the sampler when the result can be collected.
    pub fn start(&mut self, order: ScanJob, now_ns: u64) {
        let waker = self.waker.clone();
        self.worker.submit(order, now_ns, move || waker.wake());
    }

    pub fn own_objects(&self) -> OwnObjects {
        self.worker.own_objects()
    }

    /// Returns whether a result came in time. It is still to be collected.
    pub fn wait(&mut self, deadline: Duration) -> bool {
        self.worker.wait(deadline)
    }

    /// With the fault to report, if the worker got stuck.
    pub fn collect(
        &mut self,
        now_ns: u64,
        recording: &mut Recording,
    ) -> Option<(ScanResult, Option<String>)> {
        let outcome = self.worker.collect(now_ns)?;
        let result = ScanResult {
            cpu_ns: outcome.cpu_ns,
            ..outcome.result
        };
        recording.count_scan(&result);
        recording.add_caveats(outcome.caveats);
        if !result.pages.is_empty() {
            let source = if outcome.was_denied {
                Source::SmapsDenied
            } else {
                Source::Smaps
            };
            recording.add_sources([source]);
        }
        let fault = outcome.stuck_on.map(|pid| {
            format!("reading the memory map of process {pid} blocks, so it is no longer read")
        });
        Some((result, fault))
    }
}

/// What the worker needs to know to carry out a request.
pub fn order_for(
    request: &ScanRequest,
    now_ns: u64,
    processes: &[TrackedProcess],
    tracker: &Tracker,
) -> ScanJob {
    let mut relatives = HashMap::new();
    for space in processes.iter().filter_map(|it| it.space()) {
        *relatives.entry(space.exec_id).or_insert(0) += 1;
    }
    let targets = processes.iter().filter_map(|it| {
        Some(ScanTarget {
            id: it.id,
            thread: it.live_thread,
            footprint: it.space()?.footprint,
            may_stall: request.urgent || now_ns > it.ran_ns + SECOND_NS,
            has_relatives: relatives[&it.space()?.exec_id] > 1,
            ran_since_scan: it.ran_ns + SECOND_NS / 10 >= tracker.scanned_ns(),
        })
    });
    let wanted: HashSet<_> = request.pages.iter().collect();
    let activity = tracker.account().memory().shared().activity();
    ScanJob {
        pages: (targets.clone().filter(|it| wanted.contains(&it.id))).collect(),
        shared_memory: (request.shared_memory).then(|| (targets.collect(), activity)),
    }
}
