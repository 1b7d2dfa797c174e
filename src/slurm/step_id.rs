//! How later releases name a job or a step in their calls.

use super::bindings::NO_VAL;

/// `slurm_step_id_t`, from 24.11.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct StepId {
    sluid: u64,
    job_id: u32,
    step_het_comp: u32,
    step_id: u32,
    /// So that a release in which the structure has grown reads zeros. Either size is passed in memory.
    room: [u64; 5],
}

impl StepId {
    pub fn new(job_id: u32, step_id: u32) -> Self {
        Self {
            sluid: 0,
            job_id,
            step_het_comp: NO_VAL,
            step_id,
            room: [0; 5],
        }
    }
}
