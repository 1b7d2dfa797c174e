#![forbid(unsafe_code)]

pub mod account;
pub mod cpu;
pub mod gauge;
pub mod guard;
pub mod memory;
pub mod observation;
pub mod overlap;
pub mod pace;
pub mod steady;
pub mod table;
pub mod timeline;
pub mod totals;
pub mod usage;
