//! The Linux half of steptally, shared by the plugin and `steptally run`.
//!
//! [`sampler`] is the engine: a thread that sweeps the step's processes, feeds the core and
//! acts on its rulings. [`store`] keeps the records. `unsafe` lives in [`sys`] alone.

#![deny(unsafe_code)]

mod board;
mod cgroup;
pub mod clock;
mod constraints;
mod counter;
mod inspect;
pub mod mark;
mod oom;
pub mod procfs;
pub mod reaper;
pub mod sampler;
pub mod signal;
pub mod slurm;
pub mod store;
mod sweep;
#[allow(unsafe_code)]
pub mod sys;
pub mod worker;

#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use crate::cgroup::{Cgroups, CpuFile, MemoryCgroup, Version, processes_under};
    pub use crate::oom::parse_kill;
}
