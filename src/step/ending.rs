//! The end of a step: its outcome, its record, and what the user is told.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use steptally_core::record::{Outcome, Record};
use steptally_core::report::Report;
use steptally_core::view;
use steptally_sampler::Sampler;
use steptally_slurm::options::Summary;

use super::components::LaterComponents;
use super::copier::Copier;
use super::delivery::{DeliveryResult, RecordDelivery, Subject};
use super::identity::Identity;
use super::slurmctld::SlurmctldClient;
use crate::sacct_sum;
use crate::slurm::logging::{self, tell_user};
use crate::slurm::release::Release;

/// srun stops reading once it hears that a signal has ended the tasks, and in 22.05 after any
/// scancel. It hears that when the hook returns, so our last lines need a head start.
const LINGER: Duration = Duration::from_millis(200);

/// A flood of shorter jobs that go well costs slurmctld nothing.
const SHORTEST_ASKING_SECONDS: f64 = 1.0;
const MOST_ARRAY_TASKS: u32 = 1000;

/// Whether the site has `TaskPlugin=task/steptally`, through which Slurm learns of our kills.
static HAS_TASK_ROLE: AtomicBool = AtomicBool::new(false);

pub fn note_task_role() {
    HAS_TASK_ROLE.store(true, Ordering::Relaxed);
}

pub struct Ending {
    pub identity: Identity,
    pub delivery: RecordDelivery,
    pub slurmctld: SlurmctldClient,
    pub copier: Option<Copier>,
    pub components: Option<LaterComponents>,
    pub summary: Summary,
    /// What is wrong with the plugstack line.
    pub problems: Vec<String>,
    pub has_killed: Arc<AtomicBool>,
    /// The record as it stood when the last task ended.
    pub ended: Mutex<Option<Record>>,
}

impl Ending {
    pub fn was_killed(&self) -> bool {
        self.has_killed.load(Ordering::Relaxed)
    }

    /// Stores the record and tells the user, once the last task has ended.
    pub fn finish(&self, sampler: &Sampler) {
        let identity = self.identity;
        let Some(mut record) = sampler.conclude() else {
            log::warn!(
                "the sampler did not answer; the step's last checkpoint stands as its record"
            );
            return;
        };
        sacct_sum::correct(sampler);
        if self.asks_how_it_ended(&record) {
            self.slurmctld.complete(&mut record);
        }
        let leads = identity.leads && !identity.is_later_component;
        let speaks_for_job = leads && identity.is_first_node;
        let summarises = match self.summary {
            Summary::Job => speaks_for_job,
            Summary::Step => identity.is_first_node,
            Summary::Problems | Summary::Off => false,
        };
        let subject = match self.summary == Summary::Step && !leads {
            true => Subject::Step,
            false => Subject::Job,
        };
        let DeliveryResult { report, problem } =
            (self.delivery).store_final(&record, summarises.then_some(subject));

        self.components.as_ref().inspect(|it| it.record(&record));

        let mut lines: Vec<String> = view::slurm_kill(&record)
            .iter()
            .flat_map(|it| it.lines())
            .cloned()
            .collect();
        if summarises {
            lines.extend(report.iter().flat_map(|it| self.summarise(it, subject)));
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

        if record.outcome == Outcome::OverLimit
            && identity.is_whole_job
            && !HAS_TASK_ROLE.load(Ordering::Relaxed)
        {
            self.slurmctld.end_job_out_of_memory();
        } else if self.was_killed() {
            self.slurmctld.flush();
        }
        *self.ended.lock() = Some(record);
    }

    /// A task can answer a cancel with exit code 0, so a job's end is asked about even if it went well.
    fn asks_how_it_ended(&self, record: &Record) -> bool {
        let job = &record.job;
        // The id of an array's last task brings all its tasks.
        let is_dear = job.array.is_some_and(|it| it.job_id == job.job_id)
            && job.array_tasks > Some(MOST_ARRAY_TASKS);
        let is_worth_it = record.elapsed_seconds >= SHORTEST_ASKING_SECONDS && !is_dear;
        let ends_job = self.identity.is_whole_job && is_worth_it && !self.was_killed();
        // One node asks, so that a large job does not flood slurmctld.
        self.identity.is_first_node && (record.outcome == Outcome::Failed || ends_job)
    }

    /// Counts the last moments of processes that outlived the tasks. The extern step ends here.
    pub fn finish_leftovers(&self, sampler: &Sampler, running_tasks: u32) {
        let ended = self.ended.lock().take();
        let had_leftovers = ended
            .as_ref()
            .is_none_or(|it| it.now.as_ref().is_some_and(|now| now.live_processes > 0));
        if had_leftovers && let Some(record) = sampler.conclude() {
            sacct_sum::correct(sampler);
            let lacks_exits = !self.identity.is_extern() && running_tasks > 0;
            let (job, slurm) = match &ended {
                Some(ended) => (ended.job.clone(), ended.slurm.clone()),
                None => (record.job.clone(), None),
            };
            let outcome = match ended {
                Some(ended) => ended.outcome,
                None if lacks_exits && !record.complete => Outcome::Interrupted,
                // The launch failed.
                None if lacks_exits && record.outcome == Outcome::Completed => Outcome::Failed,
                None => record.outcome,
            };
            let result = self.delivery.store_final(
                &Record {
                    job,
                    outcome,
                    slurm,
                    ..record
                },
                None,
            );
            result.problem.inspect(|it| log::warn!("{it}"));
        }
    }

    fn summarise(&self, report: &Report, subject: Subject) -> Vec<String> {
        match subject {
            Subject::Step => view::step_summary(report),
            Subject::Job => view::summary(report),
        }
    }

    fn tell(&self, lines: &[String], record: &Record) {
        if self.summary == Summary::Off {
            lines.iter().for_each(|line| log::info!("{line}"));
            return;
        }
        lines.iter().for_each(|line| tell_user(line));
        logging::flush();
        let has_spoken = !lines.is_empty() || !record.events.is_empty();
        if has_spoken && !self.identity.is_job_long() && is_cut_off_by_srun(record) {
            std::thread::sleep(LINGER);
        }
    }
}

fn is_cut_off_by_srun(record: &Record) -> bool {
    let was_ended = matches!(record.outcome, Outcome::Cancelled | Outcome::Timeout);
    record.tasks.iter().any(|it| it.signal.is_some())
        || was_ended && Release::running() < Release::new(23, 2)
}
