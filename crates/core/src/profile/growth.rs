//! Whether a job's memory was still rising at its end, and how fast.

use super::series::series;
use crate::record::Outcome;
use crate::report::Report;
use crate::units::MIB;

/// Any program fills its memory for a while as it starts.
const SHORTEST_RUN_SECONDS: f64 = 5.0;
const COLUMNS: usize = 20;
/// A rise must show in each of this many equal parts of the time looked at.
const PARTS: usize = 3;
const LEAST_RISE_BYTES: f64 = (24 * MIB) as f64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Growth {
    pub from_bytes: u64,
    pub to_bytes: u64,
    pub seconds: f64,
}

impl Growth {
    /// Over the last 60% of the run on its heaviest node. For one that has not completed, the last
    /// 30% will do, and give the rate if they can.
    pub fn of(report: &Report) -> Option<Self> {
        if report.timeline_seconds < SHORTEST_RUN_SECONDS {
            return None;
        }
        let highs = series(report, COLUMNS)
            .into_iter()
            .scan(0.0_f64, |high, it| {
                *high = high.max(it.memory_bytes);
                Some(*high)
            });
        let highs: Vec<f64> = highs.collect();
        let over_last = |columns: usize| {
            let window = highs.get(highs.len().checked_sub(columns + 1)?..)?;
            let marks: Vec<f64> = window.iter().step_by(columns / PARTS).copied().collect();
            let (from, to) = (marks[0], marks[PARTS]);
            let is_steady = (marks.windows(2)).all(|it| it[1] - it[0] >= (to - from) / 10.0);
            let is_notable = to - from >= LEAST_RISE_BYTES.max(to * columns as f64 / 120.0);
            (is_steady && is_notable).then(|| Self {
                from_bytes: from as u64,
                to_bytes: to as u64,
                seconds: report.timeline_seconds * columns as f64 / COLUMNS as f64,
            })
        };
        let lately = over_last(2 * PARTS).filter(|_| report.outcome != Outcome::Completed);
        let all = [over_last(4 * PARTS), lately].into_iter().flatten();
        all.max_by(|a, b| a.bytes_per_second().total_cmp(&b.bytes_per_second()))
    }

    pub fn bytes_per_second(&self) -> f64 {
        self.to_bytes.saturating_sub(self.from_bytes) as f64 / self.seconds
    }

    /// How long it takes, at this rate, to reach a limit that it is still under.
    pub fn seconds_until(&self, limit_bytes: u64) -> Option<f64> {
        Some(limit_bytes.checked_sub(self.to_bytes)? as f64 / self.bytes_per_second())
    }
}
