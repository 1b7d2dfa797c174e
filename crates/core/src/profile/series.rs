//! The job on one node over time, with its steps laid over each other.

use crate::record::Record;
use crate::report::Report;

/// One stretch of time: the fullest moment in it, and its mean use of CPUs.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Column {
    pub memory_bytes: f64,
    /// These three are parts of `memory_bytes`.
    pub shared_bytes: f64,
    pub hugetlb_bytes: f64,
    pub swap_bytes: f64,
    pub rss_sum_bytes: f64,
    pub busy_cpus: f64,
    /// Threads that could have run, but had no CPU.
    pub waiting_threads: f64,
}

impl Column {
    fn add(&mut self, other: &Self, sign: f64) {
        self.memory_bytes += sign * other.memory_bytes;
        self.shared_bytes += sign * other.shared_bytes;
        self.hugetlb_bytes += sign * other.hugetlb_bytes;
        self.swap_bytes += sign * other.swap_bytes;
        self.rss_sum_bytes += sign * other.rss_sum_bytes;
        self.busy_cpus += sign * other.busy_cpus;
        self.waiting_threads += sign * other.waiting_threads;
    }

    /// Takes in a level that lasted for `share` of this column.
    fn absorb(&mut self, level: &Self, share: f64) {
        let is_fuller = level.memory_bytes > self.memory_bytes;
        *self = Self {
            rss_sum_bytes: self.rss_sum_bytes.max(level.rss_sum_bytes),
            busy_cpus: self.busy_cpus + level.busy_cpus.max(0.0) * share,
            waiting_threads: self.waiting_threads + level.waiting_threads.max(0.0) * share,
            ..if is_fuller { *level } else { *self }
        };
    }
}

/// `count` equal stretches of the job's time on its heaviest node, or none if it has no timeline.
pub fn series(report: &Report, count: usize) -> Vec<Column> {
    series_on(report.on_peak_node(), report, count)
}

/// The same for the node that `records` are from.
pub fn series_on<'a>(
    records: impl Iterator<Item = &'a Record>,
    report: &Report,
    count: usize,
) -> Vec<Column> {
    let mut changes: Vec<LevelChange> = records.flat_map(|it| changes(it, report)).collect();
    if changes.is_empty() || report.timeline_seconds <= 0.0 {
        return Vec::new();
    }
    changes.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let place = |it: &LevelChange| it.seconds / report.timeline_seconds * count as f64;
    let mut columns = vec![Column::default(); count];
    let mut level = Column::default();
    for (change, next) in changes.iter().zip(&changes[1..]) {
        level.add(&change.level, change.sign);
        let (from, to) = (place(change), place(next));
        let touched = columns.iter_mut().enumerate().take(to.ceil() as usize);
        for (index, column) in touched.skip(from as usize).filter(|_| to > from) {
            column.absorb(&level, to.min(index as f64 + 1.0) - from.max(index as f64));
        }
    }
    // Two steps' maxima within one stretch need not have come at the same moment.
    for column in &mut columns {
        column.memory_bytes = column.memory_bytes.min(report.memory.peak_bytes as f64);
    }
    columns
}

/// The CPUs that the job has on its heaviest node.
pub fn node_cpus(report: &Report) -> Option<u32> {
    report.on_peak_node().filter_map(|it| it.cpus).max()
}

/// Where a point of a timeline begins (`sign` 1) or ceases (-1) to count.
struct LevelChange {
    seconds: f64,
    sign: f64,
    level: Column,
}

fn changes(record: &Record, report: &Report) -> Vec<LevelChange> {
    let offset = record.started_ms.saturating_sub(report.timeline_start_ms) as f64 / 1000.0;
    let (mut from_seconds, mut from_cpu, mut from_wait) = (0.0, 0.0, 0.0);
    let mut changes = Vec::new();
    for point in &record.timeline {
        if point.seconds <= from_seconds {
            continue;
        }
        let wait = point.waiting.cpu_wait_seconds.unwrap_or(0.0);
        let level = Column {
            memory_bytes: point.memory_bytes as f64,
            shared_bytes: point.shared_bytes as f64,
            hugetlb_bytes: point.hugetlb_bytes as f64,
            swap_bytes: point.swap_bytes as f64,
            rss_sum_bytes: point.rss_sum_bytes as f64,
            busy_cpus: (point.cpu_seconds - from_cpu) / (point.seconds - from_seconds),
            waiting_threads: (wait - from_wait) / (point.seconds - from_seconds),
        };
        changes.extend(
            [(from_seconds, 1.0), (point.seconds, -1.0)].map(|(seconds, sign)| LevelChange {
                seconds: offset + seconds,
                sign,
                level,
            }),
        );
        (from_seconds, from_cpu, from_wait) = (point.seconds, point.cpu_seconds, wait);
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bounds::Bounds;
    use crate::record::{Memory, Point};

    fn plot(second_start_ms: u64, count: usize) -> Vec<(f64, f64)> {
        let step = |name: &str, started_ms| Record {
            step: name.into(),
            started_ms,
            elapsed_seconds: 2.0,
            job_memory: Memory::new(Bounds::exact(600), None, 0),
            timeline: vec![Point {
                seconds: 2.0,
                memory_bytes: 300,
                cpu_seconds: 2.0,
                ..Point::default()
            }],
            ..Record::default()
        };
        let report = &Report::of_runs(vec![step("0", 0), step("1", second_start_ms)])[0];
        let columns = series(report, count).into_iter();
        columns.map(|it| (it.memory_bytes, it.busy_cpus)).collect()
    }

    #[test]
    fn steps_add_up_only_while_they_overlap() {
        assert_eq!(plot(2000, 1), [(300.0, 1.0)]);
        assert_eq!(plot(1000, 3), [(300.0, 1.0), (600.0, 2.0), (300.0, 1.0)]);
    }
}
