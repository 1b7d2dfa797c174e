//! How many CPUs one run needed: the fewest that would hardly have slowed it.

use super::layout::Layout;
use super::nodes::{by_node, is_launched, is_used, most_at_once};
use super::series::series_on;
use crate::record::{Origin, Parallelism, Record};
use crate::report::Report;
use crate::snakemake;

/// Over less than this, clock ticks and the moments of samples distort a rate.
const SHORTEST_SPAN_SECONDS: f64 = 0.5;
const MOST_SPANS: usize = 600;
/// Helper threads and counting error keep a serial program a little above one CPU.
const NOISE_CPUS: f64 = 0.1;
const BUSY_CPUS: f64 = 0.7;
const MOST_CPUS: u32 = 4096;

/// A stretch of time, and how many CPUs were busy during it.
#[derive(Debug, Clone, Copy)]
struct Span {
    seconds: f64,
    busy: f64,
}

#[derive(Debug, Clone, Default)]
pub struct CpuNeed {
    /// On the neediest node: by its CPU time alone, and by what its threads were ready to do.
    pub used_on_node: u32,
    pub wanted_on_node: u32,
    /// The most that any node, or any task that srun started, wanted for each task.
    pub wanted_per_task: u32,
    /// The sum over the nodes of what they wanted.
    pub wanted_in_all: u32,
    /// The most workers of one pool: processes or, in a job that mostly waits, threads.
    pub workers: [u32; 2],
    /// The share of the time in which the neediest node used one CPU at most.
    pub serial_share: f64,
}

impl CpuNeed {
    pub fn of(report: &Report, layout: &Layout) -> Self {
        let elapsed = report.working_seconds().max(SHORTEST_SPAN_SECONDS);
        let mut need = Self::default();
        for records in by_node(report).values().filter(|it| is_used(it)) {
            let spans = spans(records, report);
            let used = fewest_cpus(&spans, elapsed);
            // Once Snakemake has started its step, its script only waits.
            let has_step = layout.is_snakemake_job && records.iter().any(|it| is_launched(it));
            let by_threads = |it: &Record| match it.parallelism {
                Some(threads) if is_launched(it) || !has_step => threads.needed_cpus.into(),
                _ => 0,
            };
            let wanted = used.max(most_at_once(records, by_threads).min(MOST_CPUS.into()) as u32);
            let wanted = wanted.max(mean_runnable(records, elapsed));
            if used >= need.used_on_node {
                let parallel = spans.iter().filter(|it| it.busy > 1.0 + 2.0 * NOISE_CPUS);
                need.serial_share = 1.0 - parallel.map(|it| it.seconds).sum::<f64>() / elapsed;
                need.used_on_node = used;
            }
            need.wanted_on_node = need.wanted_on_node.max(wanted);
            need.wanted_in_all = need.wanted_in_all.saturating_add(wanted);
            let steps = records.iter().filter(|it| is_launched(it));
            let of_tasks = steps.map(|it| wanted_by_task(it).min(layout.cpus_per_task));
            need.wanted_per_task = (of_tasks.max().unwrap_or(1))
                .max(wanted.div_ceil(layout.tasks_on(records)))
                .max(need.wanted_per_task);
        }
        let most = |count: &dyn Fn(&Record) -> Option<u32>| {
            report.records().filter_map(count).max().unwrap_or(0)
        };
        // Beside a busy thread, idle ones are a library's, and hold nothing up.
        let mostly_waits = report.cpu.total_seconds() < BUSY_CPUS * elapsed;
        need.workers = [
            most(&|it| Some(it.parallelism?.workers)),
            if mostly_waits {
                most(&|it| worker_threads(it, layout))
            } else {
                0
            },
        ];
        need
    }
}

/// All but the main one, of the process that had most. Slurm's programs and Snakemake have no pool.
fn worker_threads(record: &Record, layout: &Layout) -> Option<u32> {
    let own = record
        .commands
        .iter()
        .filter(|it| !["srun", "slurmstepd"].contains(&it.name.as_str()))
        .filter(|it| !(layout.is_snakemake_job && snakemake::may_be_itself(it)));
    let threads = own.filter_map(|it| it.gauges.get("threads")).max()?;
    u32::try_from(threads.saturating_sub(1)).ok()
}

fn fewest_cpus(spans: &[Span], elapsed_seconds: f64) -> u32 {
    let is_too_few = |cpus: u32| {
        let excess = |it: &Span| ((it.busy - NOISE_CPUS) / f64::from(cpus) - 1.0).max(0.0);
        let delay: f64 = spans.iter().map(|it| it.seconds * excess(it)).sum();
        delay > Parallelism::TOLERATED_SLOWDOWN * elapsed_seconds
    };
    (1..MOST_CPUS)
        .find(|it| !is_too_few(*it))
        .unwrap_or(MOST_CPUS)
}

/// Scans miss short-lived processes, which are taken to wait as much as those that were seen.
fn mean_runnable(records: &[&Record], elapsed_seconds: f64) -> u32 {
    let runnable_seconds = |it: &&Record| {
        let seen_seconds = it
            .parallelism
            .map(|it| it.seen_cpu_seconds)
            .filter(|it| *it >= SHORTEST_SPAN_SECONDS);
        let wait_ratio = seen_seconds
            .zip(it.waiting.cpu_wait_seconds)
            .map(|(ran, waited)| waited / ran);
        it.cpu.total_seconds() * (1.0 + wait_ratio.unwrap_or(0.0))
    };
    let seconds: f64 = records.iter().map(runnable_seconds).sum();
    ((seconds / elapsed_seconds).round() as u32).min(MOST_CPUS)
}

/// A node's timeline hides a task that is far busier than the others.
fn wanted_by_task(record: &Record) -> u32 {
    let seconds = (record.elapsed_seconds - record.suspended_seconds()).max(SHORTEST_SPAN_SECONDS);
    let busiest = record.tasks.iter().map(|it| it.cpu.total_seconds());
    let busy = busiest.fold(0.0, f64::max) / seconds;
    let by_threads = record.parallelism.map_or(0, |it| it.needed_cpus);
    let sharers = (record.tasks.len() as u32).max(1);
    fewest_cpus(&[Span { seconds, busy }], seconds).max(by_threads.div_ceil(sharers))
}

fn spans(records: &[&Record], report: &Report) -> Vec<Span> {
    let elapsed = report.timeline_seconds.max(SHORTEST_SPAN_SECONDS);
    let count = ((elapsed / SHORTEST_SPAN_SECONDS) as usize).clamp(1, MOST_SPANS);
    let columns = series_on(records.iter().copied(), report, count);
    let cpu_seconds: f64 = records.iter().map(|it| it.cpu.total_seconds()).sum();
    // Under `steptally run` the timeline is that of one rank.
    let has_ranks = (records.iter()).any(|it| it.origin == Origin::Run && it.tasks.len() > 1);
    let shown_seconds = columns.iter().map(|it| it.busy_cpus).sum::<f64>() * elapsed / count as f64;
    let scale = if has_ranks {
        cpu_seconds / shown_seconds
    } else {
        1.0
    };
    if count == 1 || shown_seconds <= 0.0 {
        let busy = cpu_seconds / elapsed;
        return vec![Span {
            seconds: elapsed,
            busy,
        }];
    }
    let span = |busy: f64| Span {
        seconds: elapsed / count as f64,
        busy: busy * scale,
    };
    columns.iter().map(|it| span(it.busy_cpus)).collect()
}
