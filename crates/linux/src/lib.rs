//! The Linux half of steptally, shared by the plugin and `steptally run`.
//!
//! [`sampler`] is the engine: a thread that sweeps the step's processes, feeds the core and
//! acts on its rulings. [`store`] keeps the records. `unsafe` lives in [`sys`] alone.

#![deny(unsafe_code)]

pub mod cgroup;
pub mod clock;
pub mod constraints;
pub mod counter;
pub mod gauges;
pub mod inspect;
pub mod kmsg;
pub mod mark;
pub mod procfs;
pub mod reaper;
pub mod siblings;
pub mod signal;
pub mod sweep;
#[allow(unsafe_code)]
pub mod sys;
pub mod worker;
