//! Records the allocations of a heterogeneous job's later components, which have no script of their own.

use std::io;

use steptally_core::record::{Job, MemoryUnit, Outcome, Record, SlurmView, State};
use steptally_linux::sys::{set_own_umask, shed_privileges};
use steptally_linux::worker::Worker;
use steptally_sampler::DEADLINE;
use steptally_slurm::environment::Environment;
use steptally_slurm::options::Options;
use steptally_slurm::request::{self, Inherited};
use steptally_store::{Archive, Owner};

use super::schedule::went_well;
use crate::allocation_record::allocation_record;

pub struct LaterComponents {
    worker: Worker<Archive>,
    owner: Owner,
    /// Each with the memory of all its nodes. They come from the script's environment, and so can
    /// only label the user's own records.
    jobs: Vec<(Job, Option<u64>)>,
    record_after_seconds: f64,
}

impl LaterComponents {
    /// `None` unless `first` is the first component of a heterogeneous job.
    pub fn of(
        first: &Job,
        environment: &impl Environment,
        options: &Options,
    ) -> io::Result<Option<Self>> {
        let with_memory = |job: Job| {
            let memory =
                request::find(environment, job.job_id, Inherited::Script).and_then(|it| it.memory);
            let bytes = memory.and_then(|it| {
                let times = match it.per {
                    MemoryUnit::Node => job.node_count,
                    MemoryUnit::Cpu => job.cpus,
                    MemoryUnit::Gpu => None,
                };
                it.bytes.checked_mul(times?.into()).filter(|it| *it > 0)
            });
            (job, bytes)
        };
        let jobs = Vec::from_iter(
            environment
                .later_components(first)
                .into_iter()
                .map(with_memory),
        );
        if jobs.is_empty() {
            return Ok(None);
        }
        let root = options.dir.clone();
        let worker = Worker::start_steady("tally-parts", || {
            set_own_umask(0o022);
            Archive { root }
        })?;
        Ok(Some(Self {
            worker,
            owner: Owner::of(first),
            jobs,
            record_after_seconds: options.record_after.as_secs_f64(),
        }))
    }

    /// `script` is the batch step's final record. All components end with it, and as it does.
    pub fn record(&self, script: &Record) {
        if script.elapsed_seconds < self.record_after_seconds && went_well(script) {
            return;
        }
        let first = script.slurm.clone().unwrap_or_default();
        let state = Some(first.state).filter(|it| it.has_ended());
        let task = script
            .tasks
            .first()
            .filter(|_| script.outcome != Outcome::Completed);
        let records = Vec::from_iter(self.jobs.iter().map(|(job, allocated_bytes)| {
            let view = SlurmView {
                state: state.unwrap_or(State::after(script.outcome)),
                allocated_bytes: *allocated_bytes,
                exit_code: task.and_then(|it| it.exit_code),
                signal: task.and_then(|it| it.signal),
                ..first.clone()
            };
            Record {
                started_ms: script.started_ms,
                elapsed_seconds: script.elapsed_seconds,
                suspension: script.suspension,
                ..allocation_record(job.clone(), view)
            }
        }));
        let owner = self.owner;
        let written = self.worker.call(DEADLINE, move |archive| {
            shed_privileges(&[]);
            records.iter().try_for_each(|it| archive.put(owner, it))
        });
        if !matches!(written, Some(Ok(()))) {
            log::warn!("could not record the allocations of the job's other components");
        }
    }
}
