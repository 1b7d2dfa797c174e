//! Completes a report with what Slurm's own commands say of its job.

use crate::record::{Job, Outcome, State};
use crate::report::Report;
use crate::report::notes::ONLY_STEPS;
use crate::report::timing::agreeing;

impl Report {
    pub fn take_end(&mut self, state: State, elapsed_seconds: u64) {
        self.state = state;
        self.elapsed_seconds = agreeing(self.elapsed_seconds, elapsed_seconds);
    }

    /// For a report that [`lacks_allocation`](Self::lacks_allocation).
    pub fn take_allocation(
        &mut self,
        job: &Job,
        state: State,
        started_seconds: u64,
        elapsed_seconds: u64,
    ) {
        self.take_end(state, elapsed_seconds);
        self.started_ms = started_seconds.saturating_mul(1000);
        if !matches!(
            self.outcome,
            Outcome::OverLimit | Outcome::KernelOom | Outcome::Interrupted
        ) {
            self.outcome = state.outcome().unwrap_or(Outcome::Running);
        }
        let own = &mut self.job;
        own.name = job.name.clone().or(own.name.take());
        own.node_list = job.node_list.clone().or(own.node_list.take());
        (own.node_count, own.cpus) = (job.node_count.or(own.node_count), job.cpus.or(own.cpus));
        self.notes.retain(|it| it != ONLY_STEPS);
        self.lacks_allocation = false;
    }
}
