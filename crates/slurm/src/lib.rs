//! Reads what Slurm tells any program on a node: its configuration files, our options in
//! plugstack.conf, and a job's environment. It calls none of Slurm's functions.
//!
//! This crate is internal to steptally and unpublished: its types may change in any release.

#![forbid(unsafe_code)]

pub mod command_line;
pub mod conf;
pub mod enforcement;
pub mod environment;
pub mod gres;
pub mod host_list;
pub mod options;
pub mod plugstack;
pub mod release;
pub mod request;
pub mod rollout;
pub mod site;
