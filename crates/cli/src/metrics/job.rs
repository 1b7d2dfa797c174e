//! One job's folder on one node: its running steps, and totals that include the ended ones.

use std::collections::BTreeMap;

use steptally_core::record::{JOB_LONG_STEPS, Record};

use super::exposition::Labels;

/// The checkpoint of a step whose writer is alive.
#[derive(Debug)]
pub struct RunningStep {
    pub record: Record,
    /// Unix time.
    pub written_ms: u64,
}

/// The file of a step that is over, and has yet to reach dir=.
#[derive(Debug, Clone, Copy)]
pub struct WaitingRecord {
    pub bytes: u64,
    /// Unix time.
    pub written_ms: u64,
    /// It is the last checkpoint of a writer that died.
    pub is_interrupted: bool,
}

/// Times are whole milliseconds: a sum of floats can fall by a rounding, which reads as a reset.
#[derive(Debug, Clone, Copy, Default)]
pub struct Totals {
    pub user_ms: u64,
    pub system_ms: u64,
    pub sampler_ms: u64,
    pub peak_bytes: u64,
}

impl Totals {
    fn of(record: &Record) -> Self {
        let ms = |seconds: f64| (seconds * 1000.0).round() as u64;
        Self {
            user_ms: ms(record.cpu.user_seconds),
            system_ms: ms(record.cpu.system_seconds),
            sampler_ms: ms(record.effort.cpu_seconds),
            peak_bytes: record.memory.peak_bytes.max(record.job_memory.peak_bytes),
        }
    }

    /// Peaks are from different moments, so the higher one stays whatever `combine_times` does.
    fn combined(self, other: Self, combine_times: fn(u64, u64) -> u64) -> Self {
        Self {
            user_ms: combine_times(self.user_ms, other.user_ms),
            system_ms: combine_times(self.system_ms, other.system_ms),
            sampler_ms: combine_times(self.sampler_ms, other.sampler_ms),
            peak_bytes: self.peak_bytes.max(other.peak_bytes),
        }
    }
}

#[derive(Debug)]
pub struct NodeJob {
    /// The cluster, the node and the job's id.
    pub labels: Labels,
    pub running: Vec<RunningStep>,
    pub waiting: Vec<WaitingRecord>,
    /// A file could not be read, so any sum may be short.
    pub lacks_a_file: bool,
    /// By each step's start and name.
    totals: BTreeMap<(u64, String), Totals>,
}

impl NodeJob {
    pub fn new(labels: Labels) -> Self {
        Self {
            labels,
            running: Vec::new(),
            waiting: Vec::new(),
            lacks_a_file: false,
            totals: BTreeMap::new(),
        }
    }

    pub fn is_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn running_records(&self) -> impl Iterator<Item = &Record> + Clone {
        self.running.iter().map(|it| &it.record)
    }

    /// A step counts once, with its latest figures, however often it is given.
    pub fn count(&mut self, record: &Record) {
        let key = (record.started_ms, record.step.clone());
        let totals = self.totals.entry(key).or_default();
        *totals = totals.combined(Totals::of(record), u64::max);
    }

    /// A requeued job has its folder again, so steps from before its job-long ones are left out.
    pub fn totals(&self) -> Totals {
        let job_long = self.running_records().filter(|it| is_job_long(it));
        let started_ms = job_long.map(|it| it.started_ms).min().unwrap_or(0);
        let steps = self.totals.range((started_ms, String::new())..);
        steps.fold(Totals::default(), |sum, (_, step)| {
            sum.combined(*step, u64::saturating_add)
        })
    }
}

pub fn is_job_long(record: &Record) -> bool {
    JOB_LONG_STEPS.contains(&record.step.as_str())
}

/// 0 if the clock has been set back since.
pub fn age_seconds(written_ms: u64, now_ms: u64) -> f64 {
    now_ms.saturating_sub(written_ms) as f64 / 1000.0
}
