//! Starts the GPU helper for a step that has GPUs, and tells a job of idle ones.

use std::fs::File;
use std::path::Path;

use steptally_accounting::gpu::{GpuOrder, HelperLocks};
use steptally_core::record::Record;
use steptally_sampler::GpuHelper;
use steptally_slurm::conf::SlurmConf;
use steptally_slurm::gres;
use steptally_slurm::options::Options;
use steptally_store::Spool;

use crate::slurm::Spank;
use crate::slurm::logging::tell_user;
use crate::slurm::symbol::own_file;

/// In `state=`.
const HELPERS_LOCK: &str = "gpu-helpers.lock";
/// In the job's folder there, once the job has been told.
const IDLE_MARK: &str = "told-of-idle-gpus";

pub fn start_helper(
    spank: &Spank<'_>,
    options: &Options,
    conf: &SlurmConf,
    record: &Record,
) -> Option<GpuHelper> {
    // A quiet step is to be disturbed only on the ticks that all nodes share.
    if !options.reads_gpus || options.is_quiet || !gres::has_gpus(conf) {
        return None;
    }
    let order = GpuOrder {
        allocation: Some(gres::allocation(conf, spank, record)?),
        job_id: Some(record.job.job_id),
        uid: record.job.uid,
        locks: Some(HelperLocks {
            node_file: options.state.join(HELPERS_LOCK),
            job_folder: Spool::new(&options.state, &record.job.cluster, &record.node)
                .job_path(record.job.job_id),
        }),
    };
    let programs = options.gpu_helpers(&own_file().unwrap_or_default());
    Some(GpuHelper::start(&programs, order, true))
}

/// Says nothing if another of the job's steps on the node has.
pub fn tell_once(line: &str, job_folder: Option<&Path>, tells_user: bool) {
    let mark = job_folder.map(|it| File::create_new(it.join(IDLE_MARK)));
    match mark {
        Some(Err(error)) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
        _ if tells_user => tell_user(line),
        _ => log::info!("{line}"),
    }
}
