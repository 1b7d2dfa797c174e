//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use steptally_core::units::parse_size;
use steptally_probe::sampler::parse_interval;
use steptally_probe::signal::WarningSignal;

use crate::job_spec::JobSpec;

/// What a Slurm job really used, and why it died
#[derive(Debug, Parser)]
#[command(name = "steptally", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run a command and measure it, with no root and no plugin
    Run(RunOptions),
    /// Show the memory and CPU that a job really used
    Report(Query),
    /// Say why a job ran out of memory, or why Slurm's figure differs
    Explain(Query),
}

#[derive(Debug, Args)]
pub struct RunOptions {
    /// Write the result to FILE as JSON
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Kill the command if it really uses more than SIZE, such as 2G; 0 is no limit
    #[arg(long, value_name = "SIZE", value_parser = parse_size, allow_hyphen_values = true)]
    pub mem: Option<u64>,
    /// Send SIG when memory reaches SHARE of the limit, as in USR1@90%
    #[arg(long, value_name = "SIG[@SHARE]")]
    pub signal: Option<WarningSignal>,
    /// The longest gap between samples [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = parse_interval)]
    pub interval: Option<Duration>,
    /// Keep the record here [default: ~/.local/state/steptally]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// Print problems, but no summary
    #[arg(long, short)]
    pub quiet: bool,
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Debug, Args)]
pub struct Query {
    /// Such as 123, 123.batch or 123_4 [default: your last job]
    pub job: Option<JobSpec>,
    /// Which run of a requeued job, from 1 [default: the last]
    #[arg(long, value_name = "N")]
    pub run: Option<usize>,
    /// Which cluster's job, where several share a folder [default: this cluster]
    #[arg(long, short = 'M', value_name = "NAME")]
    pub cluster: Option<String>,
    #[command(flatten)]
    pub source: Source,
}

/// What every command that reads records takes.
#[derive(Debug, Args)]
pub struct Source {
    /// Read records from this folder [default: the site's dir= and your own folder]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}
