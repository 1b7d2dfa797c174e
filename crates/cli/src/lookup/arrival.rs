//! Records reach `dir=` some time after Slurm says that their job has ended.

use std::time::{Duration, Instant};
use std::{fmt, thread};

use steptally_core::name::printable;
use steptally_core::report::Report;

/// What has not arrived.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Gap {
    /// There is only a checkpoint of this step.
    Unfinished(String),
    /// At least one node has sent nothing of this step.
    Unheard(String),
}

impl Gap {
    /// The first that the records themselves show.
    pub fn of(report: &Report) -> Option<Self> {
        let unfinished = report.records().find(|it| !it.has_ended());
        let unheard = (report.steps.iter()).find(|it| it.nodes_heard() < it.node_count as usize);
        (unfinished.map(|it| Self::Unfinished(it.step.clone())))
            .or(unheard.map(|it| Self::Unheard(it.step.clone())))
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (step, what) = match self {
            Self::Unfinished(step) => (step, "has not sent its last record"),
            Self::Unheard(step) => (step, "lacks a node's record"),
        };
        write!(out, "step {} {what}", printable(step))
    }
}

/// The pauses between tries. They grow, as many jobs may end at once.
pub struct Backoff {
    started: Instant,
}

impl Backoff {
    const SHORTEST_PAUSE: Duration = Duration::from_millis(500);

    pub fn start() -> Self {
        Self {
            started: Instant::now(),
        }
    }

    /// Sleeps until the next try. Returns false at once if `limit` has passed since the start.
    pub fn pause(&self, limit: Duration) -> bool {
        let waited = self.started.elapsed();
        let left = limit.saturating_sub(waited);
        thread::sleep((waited / 2).max(Self::SHORTEST_PAUSE).min(left));
        !left.is_zero()
    }
}
