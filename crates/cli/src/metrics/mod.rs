//! `steptally metrics`: Prometheus text for the jobs that run on this host, and for our own health.
//!
//! It reads only state=, which is on the node. It never touches dir=, which may hang.

mod command;
mod exposition;
mod health;
mod host;
mod info;
mod job;
mod job_series;
mod textfile;

pub use self::command::{Options, print};
