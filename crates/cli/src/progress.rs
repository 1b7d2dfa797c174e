//! A bar on standard error, if that is a terminal and the work takes a while.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use steptally_core::name::printable;
use steptally_probe::store::StoreError;

const QUIET_START: Duration = Duration::from_millis(500);

pub struct Progress {
    bar: ProgressBar,
    started: Instant,
}

impl Progress {
    pub fn new(steps: usize) -> Self {
        let bar = ProgressBar::with_draw_target(Some(steps as u64), ProgressDrawTarget::hidden());
        if let Ok(style) = ProgressStyle::with_template("Reading records {wide_bar} {percent}%") {
            bar.set_style(style);
        }
        Self {
            bar,
            started: Instant::now(),
        }
    }

    pub fn advance(&self) {
        if self.bar.is_hidden() && self.started.elapsed() > QUIET_START {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.inc(1);
    }

    pub fn skip(&self, problem: &StoreError) {
        self.bar
            .suspend(|| log::warn!("skipping {}", printable(&problem.to_string())));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
