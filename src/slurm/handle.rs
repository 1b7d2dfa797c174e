//! A safe face for the `spank_t` that a hook is given. It lives only as long as the hook.

use std::ffi::{CStr, CString, c_int};
use std::marker::PhantomData;

use steptally_accounting::observation::Exit;
use steptally_core::limit::Limits;
use steptally_core::units::MIB;
use steptally_slurm::environment::Environment;

use super::bindings::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Context {
    Slurmstepd,
    Slurmd,
    Srun,
    /// sbatch or salloc.
    Allocator,
    Other,
}

impl Context {
    pub fn current() -> Self {
        // SAFETY: it takes nothing, and Slurm allows it in any hook.
        match unsafe { spank_context() } {
            S_CTX_REMOTE => Self::Slurmstepd,
            S_CTX_SLURMD => Self::Slurmd,
            S_CTX_LOCAL => Self::Srun,
            S_CTX_ALLOCATOR => Self::Allocator,
            _ => Self::Other,
        }
    }
}

pub struct Spank<'hook> {
    raw: spank_t,
    _hook: PhantomData<&'hook ()>,
}

/// Defines a getter for an item, with the type that spank.h gives for it.
macro_rules! items {
    ($($name:ident: $type:ty = $item:ident;)*) => {$(
        pub fn $name(&self) -> Option<$type> {
            let mut value: $type = 0;
            // SAFETY: the handle is live, and the item writes one value of this type.
            (unsafe { spank_get_item(self.raw, $item, &raw mut value) } == 0).then_some(value)
        }
    )*};
}

impl Spank<'_> {
    /// # Safety
    /// `raw` must be the handle of the hook that is running.
    pub unsafe fn new(raw: spank_t) -> Self {
        Self {
            raw,
            _hook: PhantomData,
        }
    }

    items! {
        uid: u32 = S_JOB_UID;
        gid: u32 = S_JOB_GID;
        job_id: u32 = S_JOB_ID;
        step_id: u32 = S_JOB_STEPID;
        node_count: u32 = S_JOB_NNODES;
        node_index: u32 = S_JOB_NODEID;
        local_task_count: u32 = S_JOB_LOCAL_TASK_COUNT;
        cpus_per_task: u32 = S_STEP_CPUS_PER_TASK;
        cpus: u16 = S_JOB_NCPUS;
        job_mib: u64 = S_JOB_ALLOC_MEM;
        step_mib: u64 = S_STEP_ALLOC_MEM;
        task_rank: u32 = S_TASK_GLOBAL_ID;
        task_pid: i32 = S_TASK_PID;
        task_status: c_int = S_TASK_EXIT_STATUS;
    }

    pub fn groups(&self) -> Vec<u32> {
        let (mut groups, mut count) = (std::ptr::null::<u32>(), 0 as c_int);
        // SAFETY: the handle is live, and the item gives an array of Slurm's and its length.
        unsafe {
            let result = spank_get_item(
                self.raw,
                S_JOB_SUPPLEMENTARY_GIDS,
                &raw mut groups,
                &raw mut count,
            );
            if result != 0 || groups.is_null() {
                return Vec::new();
            }
            std::slice::from_raw_parts(groups, count.max(0) as usize).to_vec()
        }
    }

    pub fn limits(&self) -> Limits {
        limits_from_mib(self.step_mib().unwrap_or(0), self.job_mib().unwrap_or(0))
    }

    pub fn task_exit(&self) -> Option<Exit> {
        self.task_status().map(Exit::from_wait_status)
    }

    pub fn set_env(&self, name: &CStr, value: &CStr) {
        // SAFETY: the handle is live, and Slurm copies both strings.
        unsafe { spank_setenv(self.raw, name.as_ptr(), value.as_ptr(), 1) };
    }

    /// Offers users an option that takes an argument.
    pub fn register(&self, [name, argument, usage]: [&'static CStr; 3], callback: spank_opt_cb_f) {
        let mut option = spank_option {
            name: name.as_ptr().cast_mut(),
            arginfo: argument.as_ptr().cast_mut(),
            usage: usage.as_ptr().cast_mut(),
            has_arg: 1,
            val: 0,
            cb: callback,
        };
        // SAFETY: the handle is live, and Slurm copies the option without writing to it.
        unsafe { spank_option_register(self.raw, &mut option) };
    }
}

impl Environment for Spank<'_> {
    fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        let name = CString::new(name).ok()?;
        let mut buffer = vec![0_u8; 16 << 10];
        // SAFETY: the handle is live, and Slurm writes at most the length that it is told.
        let result = unsafe {
            spank_getenv(
                self.raw,
                name.as_ptr(),
                buffer.as_mut_ptr().cast(),
                buffer.len() as c_int,
            )
        };
        CStr::from_bytes_until_nul(&buffer)
            .ok()
            .filter(|_| result == 0)
            .map(|it| it.to_bytes().to_vec())
    }
}

/// Converts Slurm's limits, which are in MiB with 0 for no limit.
pub fn limits_from_mib(step_mib: u64, job_mib: u64) -> Limits {
    let bytes = |mib: u64| mib.checked_mul(MIB).filter(|bytes| *bytes > 0);
    Limits {
        step_bytes: bytes(step_mib),
        job_bytes: bytes(job_mib),
    }
}
