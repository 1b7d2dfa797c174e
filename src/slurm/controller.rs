//! Calls to slurmctld. They block while it is down, and their signatures change by release.
//!
//! `slurm-headers/check.c` asserts each signature here against the real headers.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

use steptally_slurm::release::Service;

use super::allocation::Allocation;
use super::bindings::NO_VAL;
use super::job_info;
pub use super::job_info::JobInfo;
use super::release::Release;
use super::step_id::StepId;
use super::step_output;
use super::symbol::host_symbol;

/// How long the end of a job or a step waits for an answer.
pub const DEADLINE: std::time::Duration = std::time::Duration::from_secs(1);
/// The exit code that slurmctld takes to mean OUT_OF_MEMORY.
const SIG_OOM: u32 = 253;
/// Slurm's flag of this name, which later headers spell with a macro that bindgen cannot evaluate.
const SHOW_LOCAL: u16 = 0x10;

#[derive(Debug, Clone, Copy)]
pub struct Controller {
    release: Release,
}

impl Controller {
    /// The controller's calls, or `None` on a release whose signatures we cannot vouch for.
    pub fn get() -> Option<Self> {
        let release = Release::running();
        (release.service() == Service::Full).then_some(Self { release })
    }

    pub fn load_job(self, job_id: u32) -> Option<JobInfo> {
        type ByNumber = unsafe extern "C" fn(*mut *mut c_void, u32, u16) -> c_int;
        type ByStepId = unsafe extern "C" fn(*mut *mut c_void, StepId, u16) -> c_int;
        let mut message = null_mut();
        // SAFETY: the types are this release's, and a message that was returned is freed once,
        // after its last use.
        unsafe {
            let free =
                host_symbol::<unsafe extern "C" fn(*mut c_void)>(c"slurm_free_job_info_msg")?;
            let result = if self.release >= Release::new(26, 5) {
                host_symbol::<ByStepId>(c"slurm_load_job")?(
                    &mut message,
                    StepId::new(job_id, NO_VAL),
                    SHOW_LOCAL,
                )
            } else {
                host_symbol::<ByNumber>(c"slurm_load_job")?(&mut message, job_id, SHOW_LOCAL)
            };
            if result != 0 || message.is_null() {
                return None;
            }
            let job = job_info::read(self.release, message as usize, job_id);
            free(message);
            if job.is_none() {
                log::warn!(
                    "slurmctld's answer on job {job_id} has not the layout of Slurm {}",
                    self.release
                );
            }
            job
        }
    }

    pub fn allocation(self, job_id: u32, node: &CStr) -> Option<Allocation> {
        Allocation::look_up(self.release, job_id, node)
    }

    /// Kills the step on all its nodes. `None` if that failed.
    pub fn kill_step(self, job_id: u32, step_id: u32) -> Option<()> {
        let (name, signal) = (c"slurm_kill_job_step", libc::SIGKILL as u16);
        // SAFETY: the types are this release's.
        let result = unsafe {
            if self.release >= Release::new(25, 11) {
                host_symbol::<unsafe extern "C" fn(*mut StepId, u16, u16) -> c_int>(name)?(
                    &mut StepId::new(job_id, step_id),
                    signal,
                    0,
                )
            } else if self.release >= Release::new(23, 11) {
                host_symbol::<unsafe extern "C" fn(u32, u32, u16, u16) -> c_int>(name)?(
                    job_id, step_id, signal, 0,
                )
            } else {
                host_symbol::<unsafe extern "C" fn(u32, u32, u16) -> c_int>(name)?(
                    job_id, step_id, signal,
                )
            }
        };
        (result == 0).then_some(())
    }

    /// Ends the whole job as OUT_OF_MEMORY. `None` if that failed, or could have drained the node.
    pub fn end_job_out_of_memory(self, job_id: u32) -> Option<()> {
        if step_output::is_held_up() {
            log::info!(
                "srun is not taking this step's output, so job {job_id} is left for srun to end"
            );
            return None;
        }
        let name = c"slurm_complete_job";
        // SAFETY: the types are this release's.
        let result = unsafe {
            if self.release >= Release::new(25, 11) {
                host_symbol::<unsafe extern "C" fn(*mut StepId, u32) -> c_int>(name)?(
                    &mut StepId::new(job_id, NO_VAL),
                    SIG_OOM,
                )
            } else {
                host_symbol::<unsafe extern "C" fn(u32, u32) -> c_int>(name)?(job_id, SIG_OOM)
            }
        };
        (result == 0).then_some(())
    }
}
