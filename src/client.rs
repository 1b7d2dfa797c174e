//! The plugin inside srun, sbatch and salloc: it passes on what was asked for, and settles who prints
//! the job's one summary.

use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicBool, Ordering};

use steptally_core::report::Report;
use steptally_core::view;
use steptally_linux::worker::Worker;
use steptally_sampler::DEADLINE;
use steptally_slurm::command_line::Options as SrunOptions;
use steptally_slurm::conf::SlurmConf;
use steptally_slurm::options::{Options, Summary};
use steptally_slurm::request::{REQUEST_VARIABLE, SRUN_VARIABLE, encode};
use steptally_store::{Archive, Found, mark_interrupted};

use crate::slurm::client_options::ClientOptions;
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

/// Sets the variables that the job's steps inherit.
pub fn prepare_job(context: Context) {
    let is_salloc = || std::env::current_exe().is_ok_and(|it| it.ends_with("salloc"));
    match context {
        Context::Srun if std::env::var_os("SLURM_JOB_ID").is_some() || names_a_job() => {
            return note_srun_options();
        }
        Context::Srun => set_variable(LEAD.to_bytes(), b"srun"),
        Context::Allocator if is_salloc() => {
            IS_SALLOC.store(true, Ordering::Relaxed);
            set_variable(LEAD.to_bytes(), b"salloc");
        }
        Context::Allocator => {}
        _ => return,
    }
    note_request();
}

/// sbatch and salloc call this for each component of a heterogeneous job, the first one first. srun
/// calls it once, with the options of any.
fn note_request() {
    static IS_NOTED: AtomicBool = AtomicBool::new(false);
    if !IS_NOTED.swap(true, Ordering::Relaxed) {
        let is_mixed =
            Context::current() == Context::Srun && command_line().iter().any(|it| it == ":");
        let options = ClientOptions::get().filter(|_| !is_mixed);
        // An empty value replaces one that was inherited from another job.
        let request = options.map(|it| encode(|name| it.value(name)));
        set_variable(REQUEST_VARIABLE.as_bytes(), &request.unwrap_or_default());
        set_variable(SRUN_VARIABLE.as_bytes(), b"");
    }
}

/// Its options from the job's variables follow the job's request. Those given to it may not.
fn note_srun_options() {
    let words = command_line();
    let parts = Vec::from_iter(words.split(|it| it == ":").map(SrunOptions::among));
    let mut names = Vec::from_iter(parts.iter().flat_map(|it| &it.resources).map(|it| it.name));
    let mut others = parts.iter().flat_map(|it| &it.others);
    let sets_cpus = others.any(|(name, value)| name == "tres-per-task" && value.contains("cpu"));
    names.extend(sets_cpus.then_some("cpus-per-task"));
    names.extend(std::env::var_os("SRUN_CPUS_PER_TASK").map(|_| "cpus-per-task"));
    set_variable(SRUN_VARIABLE.as_bytes(), names.join(",").as_bytes());
}

fn set_variable(name: &[u8], value: &[u8]) {
    if let (Ok(name), Ok(value)) = (CString::new(name), CString::new(value)) {
        // SAFETY: the commands read their options before they start any thread.
        unsafe { libc::setenv(name.as_ptr(), value.as_ptr(), 1) };
    }
}

/// The command's arguments, without its name.
fn command_line() -> Vec<String> {
    let bytes = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    text.split('\0').skip(1).map(Into::into).collect()
}

/// `srun --jobid` runs a step in an allocation that is not its own.
fn names_a_job() -> bool {
    command_line().iter().any(|it| it.starts_with("--jobi"))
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
