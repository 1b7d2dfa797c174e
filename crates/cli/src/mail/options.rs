//! What the MailProg passes on of slurmctld's environment.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use steptally_core::units::parse_time;

#[derive(Debug, Args)]
pub struct Options {
    /// The job's own id, or with --array the array's
    pub job_id: u64,
    /// The job's owner; nobody else's records are read
    #[arg(long)]
    pub uid: u32,
    /// The job's cluster
    #[arg(long, value_name = "NAME")]
    pub cluster: String,
    /// The mail is about all tasks of an array
    #[arg(long)]
    pub array: bool,
    /// The mail is about all components of a heterogeneous job
    #[arg(long, conflicts_with = "array")]
    pub heterogeneous: bool,
    /// How often the job had been requeued
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub restarts: u32,
    /// The job's state, as Slurm spells it
    #[arg(long, default_value = "")]
    pub state: String,
    /// Wait up to TIME for the records
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value = "0")]
    pub wait: Duration,
    /// Read records from this folder [default: the site's dir=]
    #[arg(long)]
    pub dir: Option<PathBuf>,
}
