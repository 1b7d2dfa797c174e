//! A job's GPUs, from the records of its steps.

mod node;
mod notes;
mod usage;

pub(super) use self::node::{NodeGpus, as_steps_own};
pub(super) use self::notes::notes;
pub(super) use self::usage::JobTime;
pub use self::usage::{GpuUse, IdleStretch};
