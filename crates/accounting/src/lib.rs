//! The pure centre of steptally: plain data in, figures and actions out.
//!
//! A [`tracker::Tracker`] takes each [`input::Input`] and answers with [`action::Action`]s for the
//! sampler to carry out. It keeps the process [`table`], counts [`cpu`] time, estimates [`memory`],
//! and has the [`enforcer`] judge each [`proof`]. Nothing here does I/O, reads a clock or
//! iterates in hash order, so a [`trace`] of the inputs replays to the same figures and actions.
//!
//! The crate is internal to steptally and unpublished: its types may change in any release.

#![forbid(unsafe_code)]

pub mod account;
pub mod action;
mod bucket;
pub mod by_cgroup;
pub mod count;
mod cpu;
pub mod detail;
pub mod enforceable;
pub mod enforcer;
pub mod gauge;
pub mod gpu;
pub mod input;
pub mod limit_check;
pub mod memory;
pub mod observation;
mod oom;
pub mod overlap;
pub mod pace;
pub mod proof;
mod scan_backoff;
pub mod scan_policy;
pub mod siblings;
mod steady;
mod step_count;
pub mod table;
mod timeline;
mod totals;
pub mod trace;
pub mod tracker;
pub mod usage;
pub mod warning;
