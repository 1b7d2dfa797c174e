//! The readers against folders that are laid out like /proc, /sys and /dev.

mod cgroups;
mod crowds;
mod fake;
mod finding;
mod gauges;
mod node;
mod reading;
mod scans;
