//! The end of a step: its outcome, its record, and what the user is told.

use std::sync::atomic::Ordering;
use std::time::Duration;

use steptally_core::record::{Outcome, Record};
use steptally_core::report::Report;
use steptally_core::view;
use steptally_slurm::options::Summary;

use super::Step;
use super::courier::Receipt;
use crate::slurm::logging::tell_user;
use crate::slurm::release::Release;
use crate::{gather_role, task_role};

/// srun stops reading once it hears that a signal has ended the tasks, and in 22.05 after any
/// scancel. It hears that when the hook returns, so our last lines need a head start.
const LINGER: Duration = Duration::from_millis(200);

impl Step {
    /// The last task has ended.
    pub(super) fn finish(&self) {
        let identity = self.identity;
        let Some(mut record) = self.sampler.conclude() else {
            log::warn!(
                "the sampler did not answer; the step's last checkpoint stands as its record"
            );
            return;
        };
        gather_role::correct_sum(self);
        // One node asks, so that a large job that fails does not flood slurmctld.
        if record.outcome == Outcome::Failed && identity.is_first_node {
            record.outcome = self.liaison.ending().unwrap_or(record.outcome);
        }
        let speaks_for_job = identity.leads && identity.is_first_node;
        let summarises = match self.summary {
            Summary::Job => speaks_for_job,
            Summary::Step => identity.is_first_node,
            Summary::Problems | Summary::Off => false,
        };
        let Receipt { records, problem } = self.courier.hand_in(&record, summarises);

        let mut lines: Vec<String> = view::slurm_kill(&record)
            .iter()
            .flat_map(|it| it.lines())
            .cloned()
            .collect();
        if summarises {
            lines.extend(self.summarise(&record, records));
        } else if !record.complete {
            lines.extend(view::fault_note(&record));
        }
        let uncopied = self.copier.as_ref().and_then(|it| it.copy(&record));
        let problems = self.problems.iter().cloned().chain(problem).chain(uncopied);
        if speaks_for_job && self.summary != Summary::Off {
            lines.extend(problems);
        } else {
            problems.for_each(|it| log::warn!("{it}"));
        }
        self.tell(&lines, &record);

        if record.outcome == Outcome::OverLimit && identity.is_whole_job && !task_role::is_loaded()
        {
            self.liaison.end_job_out_of_memory();
        } else if self.was_killed() {
            self.liaison.flush();
        }
        *self.ended.lock() = Some(record);
    }

    /// Counts the last moments of processes that outlived the tasks. The extern step ends here.
    pub(super) fn finish_leftovers(&self) {
        let ended = self.ended.lock().take();
        let had_leftovers = ended
            .as_ref()
            .is_none_or(|it| it.now.as_ref().is_some_and(|now| now.live_processes > 0));
        if had_leftovers && let Some(record) = self.sampler.conclude() {
            gather_role::correct_sum(self);
            let lacks_exits =
                !self.identity.is_extern() && self.running_tasks.load(Ordering::Relaxed) > 0;
            let outcome = match ended {
                Some(ended) => ended.outcome,
                None if lacks_exits && !record.complete => Outcome::Interrupted,
                // The launch failed.
                None if lacks_exits && record.outcome == Outcome::Completed => Outcome::Failed,
                None => record.outcome,
            };
            let receipt = self.courier.hand_in(&Record { outcome, ..record }, false);
            receipt.problem.inspect(|it| log::warn!("{it}"));
        }
    }

    fn summarise(&self, own: &Record, records: Vec<Record>) -> Vec<String> {
        let mut reports = Report::of_runs(records).into_iter();
        let report = reports.rfind(|report| report.records().any(|it| it.key() == own.key()));
        let lines = if self.summary == Summary::Step && !self.identity.leads {
            report
                .and_then(|it| it.of_step(&own.step))
                .as_ref()
                .map(view::step_summary)
        } else {
            report.as_ref().map(view::summary)
        };
        lines.unwrap_or_default()
    }

    fn tell(&self, lines: &[String], record: &Record) {
        if self.summary == Summary::Off {
            lines.iter().for_each(|line| log::info!("{line}"));
            return;
        }
        lines.iter().for_each(|line| tell_user(line));
        let has_spoken = !lines.is_empty() || !record.events.is_empty();
        if has_spoken && !self.identity.is_carrier() && is_cut_off_by_srun(record) {
            std::thread::sleep(LINGER);
        }
    }
}

fn is_cut_off_by_srun(record: &Record) -> bool {
    let was_ended = matches!(record.outcome, Outcome::Cancelled | Outcome::Timeout);
    record.tasks.iter().any(|it| it.signal.is_some())
        || was_ended && Release::running() < Release::new(23, 2)
}
