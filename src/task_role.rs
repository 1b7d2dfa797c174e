//! `TaskPlugin=task/steptally`: makes a step that we killed show as OUT_OF_MEMORY.
//!
//! It exports the `task_p_*` names of all releases together, and reads none of Slurm's structures.

use std::ffi::{c_int, c_void};

use crate::boundary::contain;
use crate::slurm::limits_from_mib;
use crate::step;

/// Exports calls that only succeed. In C a function may ignore its caller's arguments.
macro_rules! nothing_to_do {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name() -> c_int {
            0
        }
    )*};
}

nothing_to_do!(
    task_p_slurmd_batch_request,
    task_p_slurmd_launch_request,
    task_p_slurmd_suspend_job,
    task_p_slurmd_resume_job,
    task_p_pre_set_affinity,
    task_p_set_affinity,
    task_p_post_set_affinity,
    task_p_pre_launch_priv,
    task_p_pre_launch,
    task_p_post_step,
    task_p_add_pid
);

/// slurmstepd calls it once, before it forks the tasks.
#[unsafe(no_mangle)]
pub extern "C" fn task_p_pre_setuid() -> c_int {
    step::note_task_role();
    0
}

/// Slurm calls it after each task's `task_exit`. ENOMEM makes the step OUT_OF_MEMORY.
#[unsafe(no_mangle)]
pub extern "C" fn task_p_post_term() -> c_int {
    if step::current().is_some_and(step::Step::was_killed) {
        libc::ENOMEM
    } else {
        0
    }
}

/// From 26.05, a running job's memory can be lowered.
#[unsafe(no_mangle)]
pub extern "C" fn task_p_update_mem_limit(
    _step: *mut c_void,
    job_mib: u64,
    step_mib: u64,
) -> c_int {
    contain("task_p_update_mem_limit", (), || {
        step::set_limits(limits_from_mib(step_mib, job_mib));
    });
    0
}
