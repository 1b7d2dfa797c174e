//! The plugin inside srun, sbatch and salloc: it passes on what was asked for, and settles who prints
//! the job's one summary.

use std::ffi::{CStr, CString};
use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};

use once_cell::sync::OnceCell;
use steptally_core::record::Request;
use steptally_linux::procfs::Reader;
use steptally_linux::procfs::node::host_name;
use steptally_linux::procfs::process::caller;
use steptally_linux::root::Root;
use steptally_slurm::command_line::Options as SrunOptions;
use steptally_slurm::environment::{Environment, OwnEnvironment};
use steptally_slurm::options::{Options, Summary};
use steptally_slurm::request::{
    REQUEST_VARIABLE, SRUN_VARIABLE, SUBMITTER_VARIABLE, encode, has_own_gpu_variable,
};

use crate::salloc;
use crate::slurm::client_options::ClientOptions;
use crate::slurm::{Context, logging};
use crate::summary_choice::{CLIENTS_VARIABLE, QUIET_VARIABLE, TERMINAL_VARIABLE, USERS_VARIABLE};

/// Says what stands for the job: `srun`, `salloc`, or `other` for an srun inside any other job.
/// A step that takes the part on sets it to the job's id.
/// srun passes on `SLURM_` variables even under `--export=NONE`.
pub const LEAD: &CStr = c"SLURM_STEPTALLY_LEAD";

/// In salloc alone: the id of the job in which it was started, if any.
static SALLOC_OUTER_JOB: OnceCell<Option<u64>> = OnceCell::new();

pub fn is_root() -> bool {
    // SAFETY: it takes nothing and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

/// Sets the variables that the job's steps inherit.
pub fn prepare_job(context: Context) {
    let is_salloc = || std::env::current_exe().is_ok_and(|it| it.ends_with("salloc"));
    match context {
        Context::Srun if std::env::var_os("SLURM_JOB_ID").is_some() || names_a_job() => {
            // Said afresh, as a workflow manager may have cleared the job's variables.
            if OwnEnvironment.bytes(&LEAD.to_string_lossy()).as_deref() != Some(b"salloc") {
                set_variable(LEAD.to_bytes(), b"other");
            }
            // The request around it may be that of another job than the one that it names.
            let named = ClientOptions::get().and_then(|it| it.value("jobid"));
            if named.is_some() && named != OwnEnvironment.bytes("SLURM_JOB_ID") {
                set_variable(REQUEST_VARIABLE.as_bytes(), b"");
            }
            note_summary_wish(false);
            return note_srun_options();
        }
        Context::Srun => set_variable(LEAD.to_bytes(), b"srun"),
        Context::Allocator if is_salloc() => {
            SALLOC_OUTER_JOB.get_or_init(|| OwnEnvironment.number("SLURM_JOB_ID"));
            set_variable(LEAD.to_bytes(), b"salloc");
        }
        Context::Allocator => note_submitter(),
        _ => return,
    }
    note_summary_wish(context == Context::Allocator && !is_salloc());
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

fn note_submitter() {
    let caller = caller(
        std::os::unix::process::parent_id(),
        &mut Reader::new(Root::SYSTEM),
    );
    let name = caller.map(|it| format!("{}-{}-{}", host_name(), it.pid, it.start_ticks));
    set_variable(
        SUBMITTER_VARIABLE.as_bytes(),
        name.unwrap_or_default().as_bytes(),
    );
}

/// Its options from the job's variables follow the job's request. Those given to it may not.
fn note_srun_options() {
    let words = command_line();
    let parts = Vec::from_iter(words.split(|it| it == ":").map(SrunOptions::among));
    let mut names = Vec::from_iter(parts.iter().flat_map(|it| &it.resources).map(|it| it.name));
    let mut others = parts.iter().flat_map(|it| &it.others);
    let sets_cpus = others.any(|(name, value)| name == "tres-per-task" && value.contains("cpu"));
    names.extend(sets_cpus.then_some("cpus-per-task"));
    let mut others = parts.iter().flat_map(|it| &it.others);
    let sets_gpus = others.any(|(name, value)| {
        name == "ntasks-per-gpu"
            || Request::TIED_TO_GPUS.contains(&name.as_str())
            || name == "tres-per-task" && value.contains("gpu")
    });
    names.extend((sets_gpus || has_own_gpu_variable(&OwnEnvironment)).then_some("gpus"));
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

/// Each command speaks for itself: what it has inherited from the one above it is replaced.
fn note_summary_wish(is_sbatch: bool) {
    let is_quiet = !is_sbatch && ClientOptions::get().is_some_and(|it| it.value("quiet").is_some());
    let wish = OwnEnvironment.label(USERS_VARIABLE).unwrap_or_default();
    if let Some(Err(cause)) = (!wish.trim().is_empty()).then(|| wish.trim().parse::<Summary>()) {
        logging::error(&format!("{USERS_VARIABLE}={wish} is ignored: {cause}"));
    }
    set_variable(CLIENTS_VARIABLE.as_bytes(), wish.as_bytes());
    for (name, is_so) in [
        (QUIET_VARIABLE, is_quiet),
        (TERMINAL_VARIABLE, io::stderr().is_terminal()),
    ] {
        set_variable(name.as_bytes(), if is_so { b"1" } else { b"0" });
    }
}

/// The end of a client command.
pub fn finish(options: &dyn Fn() -> Options) {
    let job_id = OwnEnvironment.number("SLURM_JOB_ID");
    // An salloc that got no allocation still has the id of the job around it, if any.
    let is_own = SALLOC_OUTER_JOB.get().is_some_and(|outer| *outer != job_id);
    if let Some(job_id) = job_id.filter(|_| is_own) {
        salloc::finish(job_id, options());
    }
}
