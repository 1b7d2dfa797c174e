//! The plugin inside srun, sbatch and salloc: it only settles who prints the job's one summary.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};

use steptally_core::report::Report;
use steptally_core::view;
use steptally_linux::worker::Worker;
use steptally_sampler::DEADLINE;
use steptally_slurm::conf::SlurmConf;
use steptally_slurm::options::{Options, Summary};
use steptally_store::{Archive, Found, mark_interrupted};

use crate::slurm::{Context, logging};
use crate::user_options;

/// Says what stands for the job: `srun`, `salloc`, or the job's id once a step has taken it on.
/// srun passes on `SLURM_` variables even under `--export=NONE`.
pub const LEAD: &CStr = c"SLURM_STEPTALLY_LEAD";

static IS_SALLOC: AtomicBool = AtomicBool::new(false);

pub fn is_root() -> bool {
    // SAFETY: it takes nothing and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

pub fn claim_summary(context: Context) {
    let is_salloc = || std::env::current_exe().is_ok_and(|it| it.ends_with("salloc"));
    let lead = match context {
        Context::Srun if std::env::var_os("SLURM_JOB_ID").is_none() && !names_a_job() => c"srun",
        Context::Allocator if is_salloc() => c"salloc",
        _ => return,
    };
    IS_SALLOC.store(lead == c"salloc", Ordering::Relaxed);
    // SAFETY: the commands read their options before they start any thread.
    unsafe { libc::setenv(LEAD.as_ptr(), lead.as_ptr(), 1) };
}

/// `srun --jobid` runs a step in an allocation that is not its own.
fn names_a_job() -> bool {
    let command_line = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    command_line
        .split(|byte| *byte == 0)
        .any(|it| it.starts_with(b"--jobi"))
        || std::env::var_os("SLURM_JOBID").is_some()
}

/// An allocation has no step that sees its end, so salloc prints what has reached dir=.
pub fn print_summary(options: &dyn Fn() -> Options) {
    let job_id = std::env::var("SLURM_JOB_ID")
        .ok()
        .and_then(|it| it.parse().ok());
    let Some(job_id) = job_id.filter(|_| IS_SALLOC.load(Ordering::Relaxed)) else {
        return;
    };
    let Options {
        dir,
        summary,
        problems,
        ..
    } = options();
    let summary = user_options::chosen().summary.unwrap_or(summary);
    let mut lines = if summary == Summary::Off {
        Vec::new()
    } else {
        problems
    };
    if summary == Summary::Job
        && let Ok(reader) = Worker::start("tally-read", || Archive { root: dir })
    {
        lines.extend(
            reader
                .call(DEADLINE, move |archive| summarise(archive, job_id))
                .flatten()
                .unwrap_or_default(),
        );
    }
    lines.iter().for_each(|line| logging::tell_user(line));
}

fn summarise(archive: &Archive, job_id: u64) -> Option<Vec<String>> {
    let mut found = Found::default();
    // SAFETY: it takes nothing and cannot fail.
    archive.find(unsafe { libc::getuid() }, job_id, &mut found);
    let cluster = SlurmConf::find()?.cluster()?;
    found.records.retain(|it| it.job.cluster == cluster);
    mark_interrupted(&mut found.records);
    Report::of_runs(found.records).last().map(view::summary)
}
