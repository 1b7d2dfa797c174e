//! Calls to slurmctld. They block while it is down, and their signatures change by release.
//!
//! `slurm-headers/check.c` asserts each signature and offset here against the real headers.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use steptally_core::name::escape;
use steptally_core::record::Outcome;
use steptally_slurm::rollout::Membership;

use super::allocation::Allocation;
use super::bindings::{
    JOB_CANCELLED, JOB_DEADLINE, JOB_PENDING, JOB_PREEMPTED, JOB_STATE_BASE, JOB_TIMEOUT, NO_VAL,
};
use super::release::{Release, Support};
use super::step_id::StepId;
use super::symbol::host_symbol;

/// The exit code that slurmctld takes to mean OUT_OF_MEMORY.
const SIG_OOM: u32 = 253;
/// Slurm's flag of this name, which later headers spell with a macro that bindgen cannot evaluate.
const SHOW_LOCAL: u16 = 0x10;

/// `job_info_msg_t`.
#[repr(C)]
struct JobInfoMessage {
    times: [libc::time_t; 2],
    record_count: u32,
    job_array: *const u8,
}

#[derive(Debug)]
pub struct JobInfo {
    state: u32,
    pub membership: Membership,
}

impl JobInfo {
    /// Whether the job was cancelled or ran out of time.
    pub fn ending(&self) -> Option<Outcome> {
        match self.state & JOB_STATE_BASE {
            // A job that is pending while its step ends has been requeued.
            JOB_CANCELLED | JOB_PREEMPTED | JOB_PENDING => Some(Outcome::Cancelled),
            JOB_TIMEOUT | JOB_DEADLINE => Some(Outcome::Timeout),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Controller {
    release: Release,
}

impl Controller {
    /// The controller's calls, or `None` on a release whose signatures we cannot vouch for.
    pub fn get() -> Option<Self> {
        let release = Release::running();
        (release.support() == Support::Full).then_some(Self { release })
    }

    pub fn load_job(self, job_id: u32) -> Option<JobInfo> {
        type ByNumber = unsafe extern "C" fn(*mut *mut JobInfoMessage, u32, u16) -> c_int;
        type ByStepId = unsafe extern "C" fn(*mut *mut JobInfoMessage, StepId, u16) -> c_int;
        const ACCOUNT_OFFSET: usize = 0;
        let (id_offset, state_offset, partition_offset) = match self.release {
            release if release >= Release::new(26, 5) => (784, 440, 592),
            release if release >= Release::new(25, 11) => (768, 432, 576),
            release if release >= Release::new(25, 5) => (412, 432, 576),
            release if release >= Release::new(24, 11) => (412, 432, 568),
            release if release >= Release::new(23, 2) => (412, 432, 560),
            _ => (388, 400, 528),
        };
        let mut message = null_mut();
        // SAFETY: the types and offsets are this release's, a message that was returned holds
        // `record_count` jobs, and it is freed once, after its last use.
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
            let jobs = message.as_ref().filter(|_| result == 0)?;
            let field = |offset: usize| jobs.job_array.add(offset).cast::<u32>().read();
            let text = |offset: usize| {
                let text = jobs.job_array.add(offset).cast::<*const c_char>().read();
                (!text.is_null()).then(|| escape(CStr::from_ptr(text).to_bytes()))
            };
            // An array's own id brings all its tasks, and the one that has that id comes first.
            let job = (jobs.record_count > 0 && field(id_offset) == job_id).then(|| JobInfo {
                state: field(state_offset),
                membership: Membership {
                    partition: text(partition_offset),
                    account: text(ACCOUNT_OFFSET),
                },
            });
            free(message.cast());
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

    /// Ends the whole job as OUT_OF_MEMORY. `None` if that failed.
    pub fn end_job_out_of_memory(self, job_id: u32) -> Option<()> {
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
