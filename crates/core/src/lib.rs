//! What readers of steptally's records need: the [`record`], merging ([`report`]), [`advice`] and wording.
//!
//! It knows nothing of how anything was measured, does no I/O and reads no clock.
//! [`record`], [`report`], [`advice`], [`bounds`] and [`units`] keep working from release to
//! release. The other modules serve steptally's own crates, and may change.

#![forbid(unsafe_code)]

pub mod advice;
pub mod assessment;
pub mod bounds;
pub mod finding;
pub mod gpu_allocation;
pub mod gpu_timeline;
mod label;
pub mod limit;
pub mod name;
mod profile;
pub mod record;
pub mod report;
mod request;
pub mod runtime;
mod settle;
mod slurms_count;
pub mod snakemake;
pub mod units;
mod verdict;
pub mod view;
