//! What held a job up, where it was enough to matter.

use super::layout::Layout;
use super::nodes::by_node;
use super::series::series_on;
use crate::record::Record;
use crate::report::Report;
use crate::units::MIB;

/// A program's start is all waiting, for its files and behind Slurm's own processes.
const SHORTEST_WAIT_SECONDS: f64 = 1.0;
const STARVED_SHARE: f64 = 0.4;
const BLOCKED_SHARE: f64 = 0.35;
/// So many runnable threads for each CPU are too many, if it lasts for two tenths of the run.
const CROWDED: f64 = 1.5;

#[derive(Debug, Clone, Copy, Default)]
pub struct Waits {
    /// The share of their runnable time in which threads had no CPU.
    pub starved_share: Option<f64>,
    pub crowd: Option<Crowd>,
    /// For how long some step waited for I/O, and how long it ran.
    pub blocked_seconds: Option<(f64, f64)>,
    pub thrashing: Option<Thrashing>,
    /// The most in swap, and that step's major faults.
    pub swapping: Option<(u64, u64)>,
}

/// More runnable threads on a node than the job has CPUs there, for this share of the run.
#[derive(Debug, Clone, Copy)]
pub struct Crowd {
    pub threads: f64,
    pub cpus: u32,
    pub share: f64,
}

#[derive(Debug, Clone, Copy)]
pub struct Thrashing {
    pub refault_bytes: u64,
    /// The most that the files which it came back to can take, where they were seen.
    pub files_bytes: Option<u64>,
    /// The step had filled its limit. Otherwise it was the node that lacked memory.
    pub is_at_limit: bool,
}

impl Waits {
    pub fn of(report: &Report, layout: &Layout) -> Self {
        let nodes = by_node(report);
        // A step that was a small part of the job did not make it slow.
        let main =
            || (report.records()).filter(|it| it.elapsed_seconds >= report.working_seconds() / 5.0);
        let crowds = nodes.values().filter_map(|it| crowd(it, report, layout));
        let starved = nodes.values().filter_map(|it| starved_share(it, report));
        Self {
            starved_share: starved.reduce(f64::max),
            crowd: crowds.max_by(|a, b| a.threads.total_cmp(&b.threads)),
            blocked_seconds: main()
                .filter_map(blocked)
                .max_by(|a, b| a.0.total_cmp(&b.0)),
            thrashing: report
                .records()
                .filter_map(thrashing)
                .max_by_key(|it| it.refault_bytes),
            swapping: report.records().filter_map(swapping).max(),
        }
    }
}

/// What the job read from storage, and wrote to it.
pub fn storage_bytes(report: &Report) -> Option<(u64, u64)> {
    let parts =
        (report.waiting()).filter_map(|it| it.storage_read_bytes.zip(it.storage_write_bytes));
    parts.reduce(|a, b| (a.0.saturating_add(b.0), a.1.saturating_add(b.1)))
}

fn starved_share(records: &[&Record], report: &Report) -> Option<f64> {
    let (mut waited, mut ran) = (0.0, 0.0);
    for record in records {
        waited += record.waiting.cpu_wait_seconds.unwrap_or(0.0);
        ran += record.parallelism.map_or(0.0, |it| it.seen_cpu_seconds);
    }
    let is_long = waited >= SHORTEST_WAIT_SECONDS.max(report.working_seconds() / 5.0);
    Some(waited / (waited + ran)).filter(|it| is_long && *it >= STARVED_SHARE)
}

fn crowd(records: &[&Record], report: &Report, layout: &Layout) -> Option<Crowd> {
    let columns = series_on(records.iter().copied(), report, 10).into_iter();
    let cpus = layout.cpus_on(records);
    let runnable = columns.map(|it| it.busy_cpus + it.waiting_threads);
    let crowded: Vec<f64> = runnable
        .filter(|it| *it >= CROWDED * f64::from(cpus))
        .collect();
    let share = crowded.len() as f64 / 10.0;
    let is_long =
        crowded.len() >= 2 && share * report.working_seconds() >= 2.0 * SHORTEST_WAIT_SECONDS;
    is_long.then(|| Crowd {
        threads: crowded.iter().sum::<f64>() / crowded.len() as f64,
        cpus,
        share,
    })
}

fn blocked(record: &Record) -> Option<(f64, f64)> {
    let seconds = record.waiting.blocked_seconds?.min(record.elapsed_seconds);
    let is_long = seconds >= SHORTEST_WAIT_SECONDS.max(BLOCKED_SHARE * record.elapsed_seconds);
    is_long.then_some((seconds, record.elapsed_seconds))
}

/// The kernel also counts a refault for a page that an earlier job lost. So the step must have read
/// more from storage than its files hold, or have waited for pages one by one.
fn thrashing(record: &Record) -> Option<Thrashing> {
    const MANY_MAJOR_FAULTS: u64 = 10_000;
    let (files, waiting) = (record.files?, record.waiting);
    let (charged_bytes, read_bytes) = (files.charged_peak_bytes?, waiting.storage_read_bytes?);
    let major_faults = waiting.major_faults.unwrap_or(0);
    let seen_bytes = files
        .revisited_size_bytes
        .saturating_add(files.streamed_size_bytes);
    // Reading back what it wrote is streaming too.
    let once_bytes = seen_bytes.saturating_add(waiting.storage_write_bytes.unwrap_or(0));
    let excess_bytes = read_bytes.saturating_sub(once_bytes);
    let revisits = files.revisited_size_bytes >= charged_bytes / 4;
    // Older kernels count no refaults in a v1 cgroup.
    let refault_bytes = (waiting.refault_bytes).or(revisits.then_some(excess_bytes))?;
    let least_bytes = charged_bytes
        .saturating_add(charged_bytes / 2)
        .max(32 * MIB);
    let read_first = read_bytes.saturating_sub(refault_bytes) >= charged_bytes / 2;
    let is_own = excess_bytes >= least_bytes.max(seen_bytes / 4) && (revisits || read_first)
        || revisits && major_faults >= MANY_MAJOR_FAULTS;
    let lost_seconds = waiting
        .blocked_seconds
        .map(|it| it + record.cpu.system_seconds);
    let is_slowed = lost_seconds.is_none_or(|it| it >= record.elapsed_seconds / 10.0);
    let limits = record
        .constraints
        .iter()
        .map(|it| it.bytes)
        .chain(record.memory.limit_bytes);
    let shares_limit = record.job_memory.peak_bytes > record.memory.peak_bytes.saturating_mul(2);
    (refault_bytes >= least_bytes && is_own && is_slowed).then(|| Thrashing {
        refault_bytes,
        files_bytes: revisits.then_some(files.revisited_size_bytes.min(read_bytes)),
        is_at_limit: limits
            .min()
            .is_some_and(|it| shares_limit || charged_bytes >= it / 4),
    })
}

/// Pages that went to swap and stayed there cost nothing.
fn swapping(record: &Record) -> Option<(u64, u64)> {
    let swap_bytes = record.timeline.iter().map(|it| it.swap_bytes).max()?;
    let major_faults = record.waiting.major_faults.filter(|it| *it >= 1000)?;
    (swap_bytes >= (record.memory.peak_bytes / 20).max(16 * MIB))
        .then_some((swap_bytes, major_faults))
}
