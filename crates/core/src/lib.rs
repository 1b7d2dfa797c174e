//! The pure half of steptally: observations in, figures and decisions out.
//!
//! Nothing here does I/O or reads a clock, so tests drive it with simulated histories.
//! Data flows from [`observation`] through [`table`] and [`memory`] into an [`account`],
//! which fills a [`record`]; [`report`] merges records and [`view`] words them.

#![forbid(unsafe_code)]

pub mod account;
pub mod advice;
pub mod bounds;
pub mod cpu;
pub mod limit;
pub mod memory;
pub mod name;
pub mod observation;
pub mod overlap;
pub mod pace;
pub mod record;
pub mod report;
pub mod rollout;
pub mod steady;
pub mod table;
pub mod timeline;
pub mod totals;
pub mod units;
pub mod usage;
pub mod view;
