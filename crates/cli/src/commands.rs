//! The commands.

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use clap_complete::Shell;

use crate::arguments::{
    AdviseOptions, DoctorOptions, ListOptions, PruneOptions, Query, ReportOptions, RunOptions,
    TopOptions,
};
use crate::choices::Document;
use crate::{export, index, mail, metrics, site};

/// What a Slurm job really used, and why it died
#[derive(Debug, Parser)]
#[command(name = "steptally", version)]
// As in Slurm's commands, a long option may be cut short, and the last of a repeated one counts.
#[command(infer_long_args = true, args_override_self = true)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run a command and measure it, with no root and no plugin
    Run(RunOptions),
    /// Show the memory, CPU and GPUs that a job really used
    Report(ReportOptions),
    /// Say why a job ended or was slow, or why Slurm's figure differs
    Explain(Query),
    /// Say what to change in a job's request, or rewrite its script
    Advise(AdviseOptions),
    /// Watch a running job's processes and its true memory
    Top(TopOptions),
    /// List jobs with their efficiency and what they left idle
    List(ListOptions),
    /// Check the site's configuration; exits with 1 if it finds a fault
    Doctor(DoctorOptions),
    /// Show what the site's jobs asked for, used and could give back, and which would be killed
    Site(site::options::Options),
    /// Bring up to date the index that makes list and site fast
    Index(index::Options),
    /// Print Prometheus text for the jobs that run on this node
    Metrics(metrics::Options),
    /// Print a job's figures in another tool's format
    Export(export::Options),
    /// Remove old records
    Prune(PruneOptions),
    /// Print the JSON Schema of a record, or of a command's --json
    Schema { document: Document },
    /// Print a shell's completion script
    Completions { shell: Shell },
    /// Write the man pages to a folder
    #[command(hide = true)]
    ManPages { folder: PathBuf },
    /// Print what the MailProg adds to Slurm's mail
    #[command(hide = true)]
    MailBody(mail::Options),
    /// Read GPUs for the plugin, or for another of these commands
    #[command(hide = true)]
    GpuHelper,
}
