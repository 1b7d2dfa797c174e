//! Sets an AdminComment on Slurm 22.05, whose sacctmgr turns it to lower case, quoted or not. This
//! makes the same public call as sacctmgr. Slurm's library may block or exit, so it gets a process.

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_void};
use std::process::Command;
use std::{env, io, ptr};

use anyhow::{Context, Result, bail, ensure};
use libloading::os::unix::Library;
use steptally_slurm::release::YearAndMonth;

use crate::slurm_command::{answer, command};

/// The one release whose structures are laid out below.
pub const RELEASE: YearAndMonth = (22, 5);
/// What `slurm_api_version` gives there, in its third byte.
const API: c_long = 38;
const SLURMDB_JOB_FLAG_NOTSET: u32 = 1;
const JOBCOND_FLAG_NO_DEFAULT_USAGE: u32 = 1 << 7;

type Pointer = *mut c_void;

/// `slurmdb_job_cond_t`. What is zero selects nothing.
#[repr(C)]
#[derive(Default)]
struct JobCondition {
    lists_before_cluster: [usize; 2],
    cluster_list: usize,
    constraint_list: usize,
    cpu_range: [u32; 2],
    db_flags: u32,
    exit_code: i32,
    flags: u32,
    lists_before_nodes: [usize; 3],
    node_range: [u32; 2],
    lists_before_steps: [usize; 6],
    step_list: usize,
    time_limit_range: [u32; 2],
    usage_range: [libc::time_t; 2],
    last_pointers: [usize; 3],
}

/// The start of `slurmdb_job_rec_t`.
#[repr(C)]
struct JobChange {
    account: *const c_char,
    admin_comment: *const c_char,
}

pub fn set_comment(cluster: &str, job: &str, comment: &str) -> Result<()> {
    let mut helper = Command::new(env::current_exe()?);
    helper.args(["export", "libslurm-helper", "--", cluster, job, comment]);
    // Slurm logs through its own `error`, which must come before the C library's.
    helper.env("LD_PRELOAD", library_of_sacctmgr()?);
    answer("Slurm's library", helper)?;
    Ok(())
}

fn library_of_sacctmgr() -> Result<String> {
    let mut list = command("sacctmgr", ["--version".into()], None);
    list.env("LD_TRACE_LOADED_OBJECTS", "1");
    let list = answer("sacctmgr", list)?;
    let linked = (list.split_once("libslurmfull.so => ")).and_then(|it| it.1.split_once(" ("));
    // Slurm can be built to link its commands statically.
    Ok(linked.map_or(format!("libslurm.so.{API}"), |it| it.0.into()))
}

/// The helper's side of [`set_comment`]. It frees nothing, as it exits next.
#[allow(unsafe_code)]
pub fn serve(cluster: &str, job: &str, comment: &str) -> Result<()> {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "+/=:_-.".contains(it);
    ensure!(
        [cluster, job, comment].concat().chars().all(is_plain),
        "slurmdbd would take some of this text for SQL"
    );
    let (cluster, job) = (CString::new(cluster)?, CString::new(job)?);
    let comment = CString::new(comment)?;
    let library = Library::this();
    // SAFETY: the signatures and layouts are those of 22.05, and nothing else is called until the
    // library has said that it is that release. The strings outlive the calls.
    unsafe {
        macro_rules! call {
            ($name:ident($($value:expr => $kind:ty),*) -> $result:ty) => {
                (library.get::<unsafe extern "C" fn($($kind),*) -> $result>(stringify!($name).as_bytes()))
                    .context("it could not be loaded; a static steptally cannot load it")?($($value),*)
            };
        }
        ensure!(
            call!(slurm_api_version() -> c_long) >> 16 == API,
            "it is not that of 22.05"
        );
        call!(slurm_init(ptr::null() => *const c_char) -> ());
        let clusters = call!(slurm_list_create(ptr::null_mut() => Pointer) -> Pointer);
        call!(slurm_list_append(clusters => Pointer, cluster.as_ptr() => *const c_char) -> ());
        let jobs = call!(slurm_list_create(ptr::null_mut() => Pointer) -> Pointer);
        call!(slurm_addto_step_list(jobs => Pointer, job.into_raw() => *mut c_char) -> c_int);
        // An empty list would select every job.
        ensure!(
            call!(slurm_list_count(jobs => Pointer) -> c_int) == 1,
            "that is not one job id"
        );
        let condition = JobCondition {
            cluster_list: clusters as usize,
            db_flags: SLURMDB_JOB_FLAG_NOTSET,
            flags: JOBCOND_FLAG_NO_DEFAULT_USAGE,
            step_list: jobs as usize,
            ..JobCondition::default()
        };
        let change = call!(slurmdb_create_job_rec() -> *mut JobChange);
        (*change).admin_comment = comment.as_ptr();

        let slurmdbd = call!(slurmdb_connection_get(ptr::null_mut() => *mut u16) -> Pointer);
        let changed = call!(slurmdb_job_modify(
            slurmdbd => Pointer, &condition => *const JobCondition, change => *mut JobChange
        ) -> Pointer);
        if changed.is_null() {
            let code = io::Error::last_os_error().raw_os_error().unwrap_or(0);
            let reason = call!(slurm_strerror(code => c_int) -> *const c_char);
            bail!("{}", CStr::from_ptr(reason).to_string_lossy());
        }
        let count = call!(slurm_list_count(changed => Pointer) -> c_int);
        let status =
            call!(slurmdb_connection_commit(slurmdbd => Pointer, count == 1 => bool) -> c_int);
        ensure!(
            count == 1,
            "that id means {count} jobs, so none was changed"
        );
        ensure!(status == 0, "slurmdbd did not commit the change");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::*;

    /// The figures are what a C compiler makes of 22.05's slurmdb.h.
    #[test]
    #[cfg(target_pointer_width = "64")]
    fn the_condition_is_laid_out_as_slurms() {
        let offsets = [
            offset_of!(JobCondition, cluster_list),
            offset_of!(JobCondition, db_flags),
            offset_of!(JobCondition, flags),
            offset_of!(JobCondition, step_list),
            size_of::<JobCondition>(),
        ];
        assert_eq!(offsets, [16, 40, 48, 136, 192]);
    }
}
