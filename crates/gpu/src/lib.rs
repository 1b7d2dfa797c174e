//! `steptally gpu-helper`: the one process that calls GPU drivers. The plugin does not link it.
//!
//! It finds the devices behind a step's allocation, reads them at a pace of its own, and says whose
//! each process on them is. It keeps no totals. `unsafe` is in `nvidia/raw.rs` alone.
//!
//! The crate is internal to steptally and unpublished: its types may change in any release.

#![deny(unsafe_code)]

mod choice;
mod drm;
mod locks;
mod nvidia;
mod owners;
mod pace;
mod serve;
mod source;
mod watch;

pub use self::serve::{may_have_gpus, serve};
