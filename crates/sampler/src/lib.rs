//! One thread that samples a step: it collects, steps the accounting, and carries out its actions.
//!
//! It decides nothing about figures or limits, and knows nothing of Slurm. The plugin and
//! `steptally run` each drive it through a [`Sampler`], and serve it as its [`Host`].
//!
//! The crate is internal to steptally and unpublished: its types may change in any release.

#![forbid(unsafe_code)]

mod cgroups;
mod collector;
mod config;
mod counts;
mod details;
mod engine;
mod gpu_helper;
mod handle;
mod recording;
mod scans;
mod schedule;
mod signals;
mod thread;
mod trace_writer;

pub use self::config::{Config, Host, OpenTrace, Role};
pub use self::gpu_helper::GpuHelper;
pub use self::handle::{DEADLINE, Sampler};
