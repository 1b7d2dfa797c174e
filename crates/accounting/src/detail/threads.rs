//! For how long a step's threads waited for a CPU or a disk.

use std::collections::BTreeMap;

use steptally_core::name::Name;
use steptally_core::record::Parallelism;
use steptally_core::units::seconds;

use super::scan::DetailScan;
use crate::observation::ProcessId;
use crate::table::Table;

#[derive(Debug, Default)]
pub struct Threads {
    /// Each thread's time on a CPU and in the queue, as last read.
    seen: BTreeMap<ProcessId, BTreeMap<u32, (u64, u64)>>,
    run_ns: u64,
    /// `None` until the kernel has shown some thread's times.
    pub wait_ns: Option<u64>,
    pub blocked_ns: u64,
    /// For how long the busiest thread of each interval was runnable, the second busiest, and so on.
    runnable_ns: Vec<u64>,
    most_workers: u32,
}

impl Threads {
    pub fn take_scan(&mut self, scan: &DetailScan, table: &Table) {
        let (mut loads_ns, mut runnable, mut blocked) = (Vec::new(), 0, 0);
        for process in scan.processes.iter().filter(|it| !it.threads.is_empty()) {
            let times = process.threads.iter();
            let times = times.map(|it| (it.tid, (it.run_ns, it.wait_ns))).collect();
            let before = self.seen.insert(process.id, times).unwrap_or_default();
            for thread in &process.threads {
                let (ran_ns, waited_ns) = before.get(&thread.tid).copied().unwrap_or_default();
                let run_ns = thread.run_ns.saturating_sub(ran_ns);
                let wait_ns = thread.wait_ns.saturating_sub(waited_ns);
                self.run_ns = self.run_ns.saturating_add(run_ns);
                self.wait_ns = Some(self.wait_ns.unwrap_or(0).saturating_add(wait_ns));
                loads_ns.push(run_ns.saturating_add(wait_ns));
                runnable += u64::from(thread.is_runnable);
                blocked += u64::from(thread.is_blocked);
            }
        }
        self.seen.retain(|id, _| table.get(*id).is_some());
        self.blocked_ns += scan.span_ns / (runnable + blocked).max(1) * blocked;
        loads_ns.sort_unstable_by_key(|it| std::cmp::Reverse(*it));
        (self.runnable_ns).resize(self.runnable_ns.len().max(loads_ns.len()), 0);
        for (total_ns, load_ns) in self.runnable_ns.iter_mut().zip(loads_ns) {
            *total_ns = total_ns.saturating_add(load_ns);
        }
        self.most_workers = self.most_workers.max(workers(table));
    }

    pub fn parallelism(&self, elapsed_seconds: f64) -> Option<Parallelism> {
        self.wait_ns.map(|_| Parallelism {
            seen_cpu_seconds: seconds(self.run_ns),
            needed_cpus: self.needed_cpus(elapsed_seconds),
            workers: self.most_workers,
        })
    }

    /// At worst all threads want a CPU at the same moments. `n` CPUs then delay the step by the time
    /// of all threads but the `n` busiest, divided by `n`.
    fn needed_cpus(&self, elapsed_seconds: f64) -> u32 {
        let tolerated_seconds = Parallelism::TOLERATED_SLOWDOWN * elapsed_seconds;
        let mut rest_seconds = 0.0;
        let is_too_few = |(cpus, total_ns): &(usize, &u64)| {
            rest_seconds += seconds(**total_ns);
            rest_seconds > tolerated_seconds * (*cpus).max(1) as f64
        };
        let too_few = self.runnable_ns.iter().enumerate().rev().find(is_too_few);
        too_few.map_or(0, |(cpus, _)| cpus as u32 + 1)
    }
}

fn workers(table: &Table) -> u32 {
    let mut counts: BTreeMap<(u32, Name), u32> = BTreeMap::new();
    // The tasks of a step are siblings too, but Slurm chose their number.
    let has_parent = |pid| table.find_pid(pid).is_some();
    let live = table
        .iter()
        .filter(|it| it.is_live() && it.name.as_bytes() != b"srun");
    for prec in live.filter(|it| has_parent(it.parent_pid)) {
        *counts.entry((prec.parent_pid, prec.name)).or_default() += 1;
    }
    counts.into_values().max().unwrap_or(0)
}
