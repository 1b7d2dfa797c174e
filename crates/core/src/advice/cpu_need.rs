//! How many CPUs a task of one run needed: the fewest that would hardly have slowed it.

use crate::record::{Origin, Record};
use crate::report::Report;

/// The share of its time that a job may lose to having fewer CPUs.
const TOLERATED_SLOWDOWN: f64 = 0.05;
/// Over less than this, clock ticks and the moments of samples distort a rate.
const SHORTEST_SPAN_SECONDS: f64 = 0.5;
/// Helper threads and counting error keep a serial program a little above one CPU.
const NOISE_CPUS: f64 = 0.1;
const MOST_CPUS: u32 = 4096;

/// A stretch of time, and how many CPUs one task kept busy during it.
#[derive(Debug, Clone, Copy)]
struct Span {
    seconds: f64,
    busy: f64,
}

#[derive(Debug, Clone)]
pub(super) struct CpuNeed {
    pub per_task: u32,
    pub allocated_per_task: Option<u32>,
    pub tasks: usize,
    pub mean_busy: f64,
    /// The share of the time in which a task used one CPU at most.
    pub serial_share: f64,
}

impl CpuNeed {
    pub fn of(report: &Report) -> Self {
        let by_cpu = |a: &&Record, b: &&Record| cpu_per_task(a).total_cmp(&cpu_per_task(b));
        let busiest = || (report.steps.iter()).filter_map(|it| it.nodes.iter().max_by(by_cpu));
        let spans: Vec<Span> = busiest().flat_map(spans).collect();
        let elapsed = report.elapsed_seconds.max(SHORTEST_SPAN_SECONDS);
        let delay = |cpus: u32| -> f64 {
            let excess = |it: &Span| ((it.busy - NOISE_CPUS) / f64::from(cpus) - 1.0).max(0.0);
            spans.iter().map(|it| it.seconds * excess(it)).sum()
        };
        let choices: Vec<u32> = (1..MOST_CPUS).collect();
        let too_few = choices.partition_point(|it| delay(*it) > TOLERATED_SLOWDOWN * elapsed);
        let parallel = spans.iter().filter(|it| it.busy > 1.0 + 2.0 * NOISE_CPUS);
        let main = busiest().max_by(by_cpu);
        let main_step = main.and_then(|main| report.steps.iter().find(|it| it.step == main.step));
        let per_task = too_few as u32 + 1;
        let mean_busy = spans.iter().map(|it| it.seconds * it.busy).sum::<f64>() / elapsed;
        // Steps that ran side by side each had only their own CPUs; one at a time, the job's.
        let allocated = |main: &Record| {
            let on_node = report.records().filter(|it| it.node == main.node);
            let ran_alone = mean_busy <= f64::from(per_task) + NOISE_CPUS;
            if ran_alone {
                on_node.filter_map(|it| it.cpus).max()
            } else {
                main.cpus
            }
        };
        Self {
            per_task,
            allocated_per_task: main
                .and_then(|it| allocated(it)?.checked_div(it.tasks.len() as u32)),
            tasks: main_step.map_or(1, |it| it.nodes.iter().map(|it| it.tasks.len()).sum()),
            mean_busy,
            serial_share: 1.0 - parallel.map(|it| it.seconds).sum::<f64>() / elapsed,
        }
    }
}

/// The CPU seconds of the record's busiest task.
fn cpu_per_task(record: &Record) -> f64 {
    let tasks = record.tasks.iter().map(|it| it.cpu.total_seconds());
    tasks.reduce(f64::max).unwrap_or(record.cpu.total_seconds())
}

fn spans(record: &Record) -> Vec<Span> {
    // Under `steptally run` each rank has a timeline of its own.
    let sharers = match record.origin {
        Origin::Plugin => record.tasks.len().max(1) as f64,
        Origin::Run => 1.0,
    };
    let whole_seconds = record.elapsed_seconds.max(SHORTEST_SPAN_SECONDS);
    let whole = Span {
        seconds: whole_seconds,
        busy: cpu_per_task(record) / whole_seconds,
    };
    let mut spans = Vec::new();
    let (mut from_seconds, mut from_cpu) = (0.0, 0.0);
    for point in &record.timeline {
        let seconds = point.seconds - from_seconds;
        if seconds >= SHORTEST_SPAN_SECONDS {
            let busy = (point.cpu_seconds - from_cpu) / seconds / sharers;
            spans.push(Span { seconds, busy });
            (from_seconds, from_cpu) = (point.seconds, point.cpu_seconds);
        }
    }
    // The timeline is the node's, and hides a task that is far busier than the others.
    let hides_a_task = spans.iter().all(|it| it.busy < whole.busy);
    if hides_a_task { vec![whole] } else { spans }
}
