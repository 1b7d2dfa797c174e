//! Made-up jobs. Sizes are MiB.

use steptally_core::advice::{Advice, Run};
use steptally_core::bounds::Bounds;
use steptally_core::record::{
    Command, Cpu, FileUse, Job, Memory, MemoryRequest, MemoryUnit, Outcome, Parallelism,
    PartitionRules, Point, Record, Request, Site, Task, Waiting,
};
use steptally_core::report::Report;
use steptally_core::units::MIB;

pub const SECONDS: f64 = 600.0;

/// The script's record comes first.
#[derive(Clone)]
pub struct Shape(pub Vec<Record>);

pub fn per(unit: MemoryUnit, mib: u64) -> Request {
    Request {
        is_as_made: true,
        memory: Some(MemoryRequest {
            per: unit,
            bytes: mib * MIB,
        }),
        time_seconds: Some(840),
        ..Request::default()
    }
}

pub fn mem(mib: u64) -> Request {
    per(MemoryUnit::Node, mib)
}

/// Tasks that each hold some memory and keep some CPUs busy, throughout.
fn step(name: &str, node: &str, tasks: &[(u64, f64)], limit: u64) -> Record {
    let cpu = |busy: f64| Cpu {
        user_seconds: busy * SECONDS,
        system_seconds: 0.0,
    };
    let bytes = tasks.iter().map(|it| it.0 * MIB).sum();
    let busy: f64 = tasks.iter().map(|it| it.1).sum();
    let point = |index: u32| Point {
        seconds: f64::from(index) * 10.0,
        memory_bytes: bytes,
        cpu_seconds: busy * f64::from(index) * 10.0,
        ..Point::default()
    };
    let task = |&(mib, busy): &(u64, f64)| Task {
        cpu: cpu(busy),
        peak_share_bytes: mib * MIB,
        ..Task::default()
    };
    let memory = Memory::new(Bounds::exact(bytes), Some(limit * MIB), bytes);
    Record {
        step: name.into(),
        node: node.into(),
        node_count: 1,
        outcome: Outcome::Completed,
        elapsed_seconds: SECONDS,
        memory,
        job_memory: memory,
        with_kernel_peak_bytes: bytes,
        cpu: cpu(busy),
        tasks: tasks.iter().map(task).collect(),
        timeline: (1..=60).map(point).collect(),
        ..Record::default()
    }
}

impl Shape {
    /// A script that holds `mib` and keeps `busy` CPUs busy, on nodes with these numbers of CPUs.
    pub fn new(request: Request, cpus: &[u32], (mib, busy): (u64, f64)) -> Self {
        let memory = request.memory.unwrap_or(MemoryRequest {
            per: MemoryUnit::Cpu,
            bytes: 500 * MIB,
        });
        let units = match memory.per {
            MemoryUnit::Node => 1,
            MemoryUnit::Cpu => cpus[0].into(),
            MemoryUnit::Gpu => 2,
        };
        Self(vec![Record {
            job: Job {
                node_count: Some(cpus.len() as u32),
                cpus: Some(cpus.iter().sum()),
                ..Job::default()
            },
            cpus: Some(cpus[0]),
            request: Some(request),
            site: Some(Site {
                memory: Some(memory),
                ..Site::default()
            }),
            ..step("batch", "n1", &[(mib, busy)], memory.bytes / MIB * units)
        }])
    }

    /// Adds a step's part on one node. All steps run at the same time.
    pub fn srun(mut self, name: &str, node: &str, tasks: &[(u64, f64)], limit: u64) -> Self {
        let job_limit = self.0[0].job_memory.limit_bytes;
        self.0.push(step(name, node, tasks, limit));
        let on_node = self.0.iter().filter(|it| it.node == node);
        let bytes = on_node.map(|it| it.memory.peak_bytes).sum();
        for record in self.0.iter_mut().filter(|it| it.node == node) {
            record.job_memory = Memory::new(Bounds::exact(bytes), job_limit, bytes);
        }
        self
    }

    /// Changes the last record.
    pub fn with(mut self, change: impl FnOnce(&mut Record)) -> Self {
        change(self.0.last_mut().unwrap());
        self
    }

    pub fn at_site(mut self, change: impl FnOnce(&mut Site)) -> Self {
        change(self.0[0].site.as_mut().unwrap());
        self
    }

    pub fn in_partition(self, rules: PartitionRules) -> Self {
        self.at_site(|it| it.partition = Some(rules))
    }

    pub fn running(self, name: &str, largest_mib: u64) -> Self {
        let command = Command {
            name: name.into(),
            count: 1,
            largest_bytes: largest_mib * MIB,
            ..Command::default()
        };
        self.with(|it| it.commands.push(command))
    }

    pub fn with_files(self, files: FileUse, waiting: Waiting) -> Self {
        self.with(|it| (it.files, it.waiting) = (Some(files), waiting))
    }

    /// So many threads are ready to run, and those that have no CPU wait.
    pub fn with_runnable(self, threads: u32) -> Self {
        self.with(|record| {
            let seen_cpu_seconds = record.cpu.total_seconds();
            let waiting = f64::from(threads) - seen_cpu_seconds / SECONDS;
            for point in &mut record.timeline {
                point.waiting.cpu_wait_seconds = Some(waiting * point.seconds);
            }
            record.waiting.cpu_wait_seconds = Some(waiting * SECONDS);
            record.parallelism = Some(Parallelism {
                seen_cpu_seconds,
                needed_cpus: threads,
                workers: 0,
            });
        })
    }

    /// Its memory rises evenly to its peak, which it reaches at this share of the run.
    pub fn growing_until(self, share: f64) -> Self {
        self.with(|record| {
            for point in &mut record.timeline {
                let part = (point.seconds / SECONDS / share).min(1.0);
                point.memory_bytes = (point.memory_bytes as f64 * part) as u64;
            }
        })
    }

    pub fn ending(self, outcome: Outcome) -> Self {
        self.with(|it| it.outcome = outcome)
    }

    pub fn report(&self) -> Report {
        Report::of_runs(self.0.clone()).remove(0)
    }

    pub fn advice(&self) -> Advice {
        Advice::of(&[Run::of(&self.report())]).unwrap()
    }

    /// The options to set, and then those to drop, each after `no`.
    pub fn change(&self) -> String {
        let advice = self.advice();
        let dropped = advice.remove.iter().map(|it| format!("no{it}"));
        Vec::from_iter(advice.options.into_iter().chain(dropped)).join(" ")
    }
}
