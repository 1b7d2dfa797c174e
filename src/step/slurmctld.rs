//! The step's requests to slurmctld, which may be down: a worker calls it, with a deadline.

use std::io;

use steptally_core::record::{Outcome, Record};
use steptally_linux::worker::Worker;
use steptally_slurm::rollout::Membership;

use super::identity::Identity;
use crate::slurm::controller::{Controller, DEADLINE};
use crate::slurm::job_view::Asker;

#[derive(Debug, Clone)]
pub struct SlurmctldClient {
    worker: Worker<Option<Controller>>,
    job_id: u32,
    step_id: u32,
}

impl SlurmctldClient {
    pub fn start(identity: Identity) -> io::Result<Self> {
        Ok(Self {
            worker: Worker::start("tally-control", Controller::get)?,
            job_id: identity.job_id,
            step_id: identity.step_id,
        })
    }

    /// Adds to a step's final record how slurmctld sees the job.
    pub fn complete(&self, record: &mut Record) {
        let job_id = self.job_id;
        if let Some(job) = self.ask("how the job ended", move |it| it.load_job(job_id)) {
            let view = job.view(Asker::of(&record.job, record.started_ms));
            record.outcome = record
                .outcome
                .max(view.state.outcome().unwrap_or(Outcome::Completed));
            record.job.sluid = job.sluid_text(&view);
            record.slurm = Some(view);
        }
    }

    pub fn membership(&self) -> Option<Membership> {
        let job_id = self.job_id;
        let job = self.ask("for the job's partition and account", move |it| {
            it.load_job(job_id)
        });
        Some(job?.membership)
    }

    pub fn end_job_out_of_memory(&self) {
        let job_id = self.job_id;
        self.ask("to end the job as OUT_OF_MEMORY", move |it| {
            it.end_job_out_of_memory(job_id)
        });
    }

    /// Asks slurmctld to kill the step on its other nodes, and does not wait for the answer.
    pub fn kill_on_other_nodes(&self) {
        let (job_id, step_id) = (self.job_id, self.step_id);
        self.worker.submit(move |controller| {
            if controller
                .and_then(|it| it.kill_step(job_id, step_id))
                .is_none()
            {
                log::warn!("could not have step {job_id}.{step_id} killed on its other nodes");
            }
        });
    }

    /// Gives a request time to leave before slurmstepd exits.
    pub fn flush(&self) {
        self.ask("to kill the step on its other nodes", |_| Some(()));
    }

    fn ask<T: Send + 'static>(
        &self,
        what: &str,
        question: impl FnOnce(Controller) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let answer = self
            .worker
            .call(DEADLINE, |controller| controller.and_then(question));
        if answer.is_none() {
            log::warn!(
                "slurmctld did not answer within {} s when asked {what}",
                DEADLINE.as_secs()
            );
        }
        answer.flatten()
    }
}
