//! How far a run that we did not kill went over a memory limit.

use crate::limit::Margin;
use crate::record::{Enforcer, EventKind, Origin, Outcome, Record};
use crate::report::Report;

/// All is 0 or empty for a run that kept to its limits.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Overage {
    /// `enforce=warn` had proof, and said that `kill` would have acted.
    pub would_kill: bool,
    /// The limit that it passed by the largest share, which may be a step's, and the peak under it.
    pub node: String,
    pub limit_bytes: u64,
    pub peak_bytes: u64,
    /// The most by which it passed any limit.
    pub most_bytes: u64,
}

impl Overage {
    pub(super) fn of(report: &Report) -> Self {
        let mut overage = Self::default();
        // Nobody knows how far a job would have gone that was killed.
        if report.outcome == Outcome::OverLimit {
            return overage;
        }
        for record in report.records().filter(|it| it.origin == Origin::Plugin) {
            let warnings = Vec::from_iter(warnings(record));
            overage.would_kill |= !warnings.is_empty();
            let is_ours_to_kill =
                !warnings.is_empty() || !record.enforcers.contains(&Enforcer::Kernel);
            let peaks = [record.memory, record.job_memory].into_iter();
            let peaks = peaks.filter_map(|it| Some((it.peak_bytes, it.limit_bytes?)));
            for (peak_bytes, limit_bytes) in peaks.chain(warnings).filter(|_| is_ours_to_kill) {
                overage.add(&record.node, peak_bytes, limit_bytes);
            }
        }
        overage
    }

    /// Whether its peak was over a limit by more than this.
    pub fn passes(&self, margin: Margin) -> bool {
        match margin {
            Margin::Bytes(bytes) => self.most_bytes > bytes,
            Margin::Share(_) => self.peak_bytes > margin.above(self.limit_bytes),
        }
    }

    /// 0.5 for a peak of one and a half times the limit.
    pub fn share(&self) -> f64 {
        share(self.peak_bytes, self.limit_bytes)
    }

    fn add(&mut self, node: &str, peak_bytes: u64, limit_bytes: u64) {
        // A limit of 0 is no limit.
        if limit_bytes == 0 || peak_bytes <= limit_bytes {
            return;
        }
        self.most_bytes = self.most_bytes.max(peak_bytes - limit_bytes);
        if share(peak_bytes, limit_bytes) > self.share() {
            (self.node, self.peak_bytes, self.limit_bytes) = (node.into(), peak_bytes, limit_bytes);
        }
    }
}

fn share(peak_bytes: u64, limit_bytes: u64) -> f64 {
    peak_bytes.saturating_sub(limit_bytes) as f64 / limit_bytes.max(1) as f64
}

/// What was proven to be in use, and the limit, for each warning.
fn warnings(record: &Record) -> impl Iterator<Item = (u64, u64)> {
    record.events.iter().filter_map(|it| match it.what {
        EventKind::OverLimit {
            used_bytes,
            limit_bytes,
            killed: false,
            ..
        } => Some((used_bytes, limit_bytes)),
        _ => None,
    })
}
