//! Records the allocations of a heterogeneous job's later components, which have no script of their own.

use std::io;

use steptally_core::record::{Job, Record, SlurmView, State};
use steptally_linux::sys::{set_own_umask, shed_privileges};
use steptally_linux::worker::Worker;
use steptally_sampler::DEADLINE;
use steptally_slurm::environment::Environment;
use steptally_store::{Archive, Owner};

use super::slurmctld::SlurmctldClient;
use crate::allocation_record::allocation_record;
use crate::slurm::job_view::Asker;

pub struct LaterComponents {
    worker: Worker<Archive>,
    owner: Owner,
    jobs: Vec<Job>,
}

impl LaterComponents {
    /// `None` unless `first` is the first component of a heterogeneous job.
    pub fn of(
        first: &Job,
        environment: &impl Environment,
        archive: Archive,
    ) -> io::Result<Option<Self>> {
        let jobs = environment.later_components(first);
        if jobs.is_empty() {
            return Ok(None);
        }
        let worker = Worker::start_steady("tally-parts", || {
            set_own_umask(0o022);
            archive
        })?;
        let owner = Owner::of(first);
        Ok(Some(Self {
            worker,
            owner,
            jobs,
        }))
    }

    /// `script` is the batch step's final record. All components end with it, and as it does.
    pub fn record(&self, script: &Record, slurmctld: &SlurmctldClient) {
        let Some(first) = &script.slurm else { return };
        let state = Some(first.state).filter(|it| it.has_ended());
        let state = state.unwrap_or(State::after(script.outcome));
        let infos = slurmctld.jobs(self.jobs.iter().map(|it| it.job_id as u32).collect());
        let records = self.jobs.iter().zip(infos).filter_map(|(job, info)| {
            // The script's environment names the components, and the user controls that.
            let info = info.filter(|it| u64::from(it.het_job_id) == script.job.job_id)?;
            let view = SlurmView {
                state,
                allocated_bytes: info.view(Asker::of(job, 0)).allocated_bytes,
                ..first.clone()
            };
            let record = allocation_record(job.clone(), &info, view);
            Some(Record {
                started_ms: script.started_ms,
                elapsed_seconds: script.elapsed_seconds,
                suspension: script.suspension,
                ..record
            })
        });
        let (owner, records) = (self.owner, Vec::from_iter(records));
        let written = self.worker.call(DEADLINE, move |archive| {
            shed_privileges(&[]);
            records.iter().try_for_each(|it| archive.put(owner, it))
        });
        if !matches!(written, Some(Ok(()))) {
            log::warn!("could not record the allocations of the job's other components");
        }
    }
}
