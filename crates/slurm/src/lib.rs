//! What Slurm tells any program on the node: its configuration files and a job's environment.

#![forbid(unsafe_code)]

pub mod conf;
pub mod environment;
pub mod options;
pub mod plugstack;
pub mod rollout;
