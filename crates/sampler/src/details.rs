//! Orders the scans of threads and files, seldom, from a worker of their own.
//!
//! Nothing waits for one. If the worker gets stuck, the step has no more of them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, TryRecvError};

use steptally_accounting::detail::DetailScan;
use steptally_accounting::observation::{CROWD, ExecId, ProcessId};
use steptally_core::runtime::Runtime;
use steptally_core::units::{MIB, MILLISECOND_NS, SECOND_NS};
use steptally_linux::clock::thread_cpu_ns;
use steptally_linux::detail::{DetailTarget, scan};
use steptally_linux::processes::TrackedProcess;
use steptally_linux::procfs::Reader;
use steptally_linux::worker::Worker;

/// Between these, the gap is a twentieth of the step's age.
const SHORTEST_GAP_NS: u64 = 200 * MILLISECOND_NS;
const LONGEST_GAP_NS: u64 = 10 * SECOND_NS;
/// Scans may cost this, and these parts of the step's age and of its CPU time, up to two cores'.
const FREE_SPENDING_NS: u64 = 10 * MILLISECOND_NS;
const AGE_DIVISOR: u64 = 10_000;
const CPU_TIME_DIVISOR: u64 = 2000;
/// Of a crowd, the busiest are scanned if they have used slight CPU time since they last were, and
/// the rest only for notable time.
const BUSIEST_SCANNED: usize = 16;
const SLIGHT_CPU_NS: u64 = 2 * MILLISECOND_NS;
const NOTABLE_CPU_NS: u64 = 20 * MILLISECOND_NS;
/// A process that has not run for this long is idle, frozen or stuck, and not waiting for I/O.
const IDLE_NS: u64 = 10 * SECOND_NS;
/// Less than this of reads, or of mapped pages, changes no advice.
const NOTABLE_READ_BYTES: u64 = 2 * MIB;
const NOTABLE_MAPPED_BYTES: u64 = 16 * MIB;
const NOTABLE_MAJOR_FAULTS: u64 = 64;

/// A process's figures when each of its parts was last asked for.
#[derive(Debug, Clone, Copy, Default)]
struct Asked {
    cpu_ns: u64,
    /// The scan found a thread of it waiting for a CPU or a disk.
    was_waiting: bool,
    read_bytes: u64,
    file_bytes: u64,
    major_faults: u64,
    heap_of: Option<ExecId>,
}

pub struct DetailScans {
    /// The folder of the step's pressure files.
    pub cgroup: Option<PathBuf>,
    /// A step that ends at once never needs one.
    worker: Option<Worker<Reader>>,
    pending: Option<Receiver<(DetailScan, u64)>>,
    asked: HashMap<ProcessId, Asked>,
    started_ns: u64,
    ordered_ns: u64,
    spent_ns: u64,
    /// The step's CPU time when the last scan was due, and whether that found a thread waiting.
    job_cpu_ns: u64,
    has_waiting: bool,
}

impl DetailScans {
    pub fn new(started_ns: u64) -> Self {
        Self {
            cgroup: None,
            worker: None,
            pending: None,
            asked: HashMap::new(),
            started_ns,
            ordered_ns: started_ns,
            spent_ns: 0,
            job_cpu_ns: 0,
            has_waiting: false,
        }
    }

    /// A finished scan, and what it cost.
    pub fn collect(&mut self) -> Option<(DetailScan, u64)> {
        let result = self.pending.as_ref()?.try_recv();
        self.pending
            .take_if(|_| !matches!(result, Err(TryRecvError::Empty)));
        let (found, cpu_ns) = result.ok()?;
        self.spent_ns += cpu_ns;
        for process in &found.processes {
            if let Some(asked) = self.asked.get_mut(&process.id) {
                asked.was_waiting =
                    (process.threads.iter()).any(|it| it.is_runnable || it.is_blocked);
                self.has_waiting |= asked.was_waiting;
            }
        }
        Some((found, cpu_ns))
    }

    /// Leaves the time until now out of the next scan. On cgroup v1, frozen threads look blocked.
    pub fn skip(&mut self, now_ns: u64) {
        self.ordered_ns = now_ns;
    }

    /// `has_readings` says whether the look has read any process.
    pub fn order_if_due(
        &mut self,
        now_ns: u64,
        processes: &[TrackedProcess],
        has_readings: bool,
        job_cpu_ns: u64,
    ) {
        let age_ns = now_ns.saturating_sub(self.started_ns);
        let earned_ns = age_ns / AGE_DIVISOR + job_cpu_ns.min(2 * age_ns) / CPU_TIME_DIVISOR;
        let is_at_rest = job_cpu_ns == self.job_cpu_ns && !self.has_waiting;
        if self.pending.is_some() || is_at_rest || self.spent_ns > FREE_SPENDING_NS + earned_ns {
            return;
        }
        let gap_ns = (age_ns / 20).clamp(SHORTEST_GAP_NS, LONGEST_GAP_NS);
        // A runtime may not last until the next scan.
        let has_runtime =
            || has_readings && processes.iter().any(|it| self.new_runtime(it).is_some());
        if now_ns < self.ordered_ns + gap_ns && !has_runtime() {
            return;
        }
        (self.job_cpu_ns, self.has_waiting) = (job_cpu_ns, false);
        let span_ns = now_ns.saturating_sub(std::mem::replace(&mut self.ordered_ns, now_ns));
        let [since_ns, idle_ns] =
            [span_ns, span_ns.max(IDLE_NS)].map(|it| now_ns.saturating_sub(it));
        let live = || processes.iter().filter(|it| it.space().is_some());
        let chosen = self.busiest(live(), [since_ns, idle_ns], processes.len() >= CROWD);
        if chosen.is_empty() {
            return;
        }
        let targets: Vec<_> = chosen
            .into_iter()
            .filter_map(|it| self.target(it))
            .collect();
        self.asked = live()
            .filter_map(|it| self.asked.remove_entry(&it.id))
            .collect();
        let thread_count = live().map(|it| it.threads).sum();
        self.submit(targets, thread_count, span_ns);
    }

    fn busiest<'a>(
        &self,
        processes: impl Iterator<Item = &'a TrackedProcess>,
        [since_ns, idle_ns]: [u64; 2],
        is_crowd: bool,
    ) -> Vec<&'a TrackedProcess> {
        // One that slept at its last scan and has not run since has nothing new to show.
        let with_gain = |it: &'a TrackedProcess| {
            let asked = self.asked.get(&it.id).copied().unwrap_or_default();
            let gain_ns = it.cpu_ns().saturating_sub(asked.cpu_ns);
            let has_run = it.ran_ns >= since_ns && gain_ns > 0;
            (has_run || asked.was_waiting && it.ran_ns >= idle_ns).then_some((gain_ns, it))
        };
        let mut ranked: Vec<_> = processes.filter_map(with_gain).collect();
        ranked.sort_unstable_by_key(|(gain_ns, _)| std::cmp::Reverse(*gain_ns));
        let is_chosen = |(rank, (gain_ns, it)): &(usize, (u64, &TrackedProcess))| {
            let least_ns = match (is_crowd, *rank < BUSIEST_SCANNED) {
                (false, _) => 0,
                (true, true) => SLIGHT_CPU_NS,
                (true, false) => NOTABLE_CPU_NS,
            };
            *gain_ns >= least_ns || self.new_runtime(it).is_some()
        };
        let chosen = ranked.into_iter().enumerate().filter(is_chosen);
        chosen.map(|(_, (_, it))| it).collect()
    }

    fn submit(&mut self, targets: Vec<DetailTarget>, thread_count: u64, span_ns: u64) {
        if self.worker.is_none() {
            self.worker = Worker::start("tally-detail", Reader::default).ok();
        }
        let Some(worker) = &self.worker else { return };
        let (answer, pending) = mpsc::channel();
        self.pending = Some(pending);
        let cgroup = self.cgroup.clone();
        worker.submit(move |reader| {
            let began_ns = thread_cpu_ns();
            let found = DetailScan {
                span_ns,
                thread_count,
                ..scan(&targets, cgroup.as_deref(), reader)
            };
            let _ = answer.send((found, thread_cpu_ns() - began_ns));
        });
    }

    fn new_runtime(&self, process: &TrackedProcess) -> Option<&'static Runtime> {
        let runtime = Runtime::named(process.reading.as_ref()?.name.as_bytes())?;
        let space = process.space().filter(|it| !it.forked)?;
        let known = self.asked.get(&process.id).and_then(|it| it.heap_of);
        (known != Some(space.exec_id)).then_some(runtime)
    }

    fn target(&mut self, process: &TrackedProcess) -> Option<DetailTarget> {
        let (own, space) = (process.reading?.own, process.space()?);
        let runtime = self.new_runtime(process);
        let asked = self.asked.entry(process.id).or_default();
        let file_bytes = space.footprint.file_bytes;
        let target = DetailTarget {
            id: process.id,
            has_more_threads: process.threads > 1,
            wants_open_files: own.read_bytes >= asked.read_bytes + NOTABLE_READ_BYTES,
            wants_mapped_files: file_bytes.abs_diff(asked.file_bytes)
                >= NOTABLE_MAPPED_BYTES.max(asked.file_bytes / 4)
                || own.major_faults >= 2 * asked.major_faults + NOTABLE_MAJOR_FAULTS,
            runtime,
        };
        asked.cpu_ns = process.cpu_ns();
        if target.wants_open_files {
            asked.read_bytes = own.read_bytes;
        }
        if target.wants_mapped_files {
            (asked.file_bytes, asked.major_faults) = (file_bytes, own.major_faults);
        }
        asked.heap_of = runtime.map(|_| space.exec_id).or(asked.heap_of);
        Some(target)
    }
}
