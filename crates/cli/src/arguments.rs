//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, Parser, Subcommand};
use clap_complete::Shell;
use steptally_core::record::Outcome;
use steptally_core::units::parse_size;
use steptally_linux::signal::WarningSignal;
use steptally_slurm::options::{parse_cgroup, parse_interval, parse_margin};

use crate::choices::{Document, GroupBy, SortBy, parse_outcomes};
use crate::clusters::Clusters;
use crate::job_spec::{JobList, JobSpec};
use crate::names::Names;
use crate::words::{self, List};
use crate::{moment, people};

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
    /// Show the memory and CPU that a job really used
    Report(ReportOptions),
    /// Say why a job ran out of memory or was slow, or why Slurm's figure differs
    Explain(Query),
    /// Say what to change in a job's request, or rewrite its script
    Advise(AdviseOptions),
    /// Watch a running job's processes and its true memory
    Top(TopOptions),
    /// List jobs with their efficiency and what they left idle
    List(ListOptions),
    /// Check the site's configuration; exits with 1 if it finds a fault
    Doctor(DoctorOptions),
    /// Remove old records
    Prune(PruneOptions),
    /// Print the JSON Schema of a record, or of a command's --json
    Schema { document: Document },
    /// Print a shell's completion script
    Completions { shell: Shell },
    /// Write the man pages to a folder
    #[command(hide = true)]
    ManPages { folder: PathBuf },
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
    /// auto: have the kernel count, in a cgroup that is the command's alone; off: read only /proc
    #[arg(long, value_name = "auto|off", value_parser = parse_cgroup)]
    #[arg(default_value = "auto", action = ArgAction::Set)]
    pub cgroup: bool,
    /// Keep the record here [default: ~/.local/state/steptally]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// Write all that was measured to FILE, for a bug report; it holds no arguments or environment
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// Print problems, but no summary
    #[arg(long, short)]
    pub quiet: bool,
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

/// The jobs that a command is about.
#[derive(Debug, Args)]
pub struct JobChoice {
    /// Such as 123, 123.batch, 123_4, 123_[1-5], 123+1 or slurm-123.out, or a list [default: your last job]
    #[arg(value_name = "JOB")]
    ids: Vec<JobList>,
    /// The same as JOB
    #[arg(long, short, value_name = "JOB", aliases = ["job", "jobid"])]
    jobs: Vec<JobList>,
    /// Which clusters' jobs, where several share a folder, or all [default: this cluster]
    #[arg(long, short = 'M', value_name = "NAME", visible_alias = "clusters")]
    #[arg(value_parser = words::labels, allow_negative_numbers = true)]
    cluster: Vec<List<String>>,
    /// The same as -M all
    #[arg(long, short = 'L', conflicts_with = "cluster")]
    allclusters: bool,
}

impl JobChoice {
    pub fn jobs(&self) -> Vec<JobSpec> {
        JobList::merged(self.ids.iter().chain(&self.jobs))
    }

    pub fn clusters(&self) -> Clusters {
        match self.allclusters {
            true => Clusters::All,
            false => Clusters::of(words::items(&self.cluster)),
        }
    }
}

#[derive(Debug, Args)]
pub struct Query {
    #[command(flatten)]
    pub choice: JobChoice,
    /// Which run of a requeued job, from 1 [default: the last]
    #[arg(long, value_name = "N")]
    pub run: Option<usize>,
    #[command(flatten)]
    pub reading: ReadOptions,
}

#[derive(Debug, Args)]
pub struct ReportOptions {
    #[command(flatten)]
    pub query: Query,
    /// Write one self-contained page to FILE
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    pub html: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct AdviseOptions {
    #[command(flatten)]
    pub choice: JobChoice,
    /// Use all your recent jobs of this name, or of a pattern such as 'align*'
    #[arg(long, short = 'J', visible_alias = "job-name", value_parser = Names::parse)]
    #[arg(conflicts_with_all = ["ids", "jobs"])]
    pub name: Option<Names>,
    /// How far back --name looks
    #[arg(long, short = 'S', value_name = "TIME", value_parser = moment::parse)]
    #[arg(default_value = "now-30days", requires = "name")]
    pub starttime: u64,
    /// Print this batch script with its resource options changed as advised; - is stdin
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    pub script: Option<PathBuf>,
    /// What to add to the memory that the job needed [default: the site's, or 10%]
    #[arg(long, value_name = "PERCENT", value_parser = parse_margin, allow_hyphen_values = true)]
    pub mem_margin: Option<f64>,
    /// What to add to the time that it took [default: the site's, or 25%]
    #[arg(long, value_name = "PERCENT", value_parser = parse_margin, allow_hyphen_values = true)]
    pub time_margin: Option<f64>,
    #[command(flatten)]
    pub reading: ReadOptions,
}

#[derive(Debug, Args)]
#[command(mut_arg("ids", |it| it.help("Such as 123, 123.0 or 123_4 [default: your newest running job]")))]
pub struct TopOptions {
    #[command(flatten)]
    pub choice: JobChoice,
    /// Print plain text once, and exit
    #[arg(long)]
    pub once: bool,
    /// Look at this node of the job, through srun [default: this node, or else the job's first]
    #[arg(long, short = 'w', value_name = "NAME", alias = "nodelist")]
    pub node: Option<String>,
    /// Answer a `top` on another machine
    #[arg(long, hide = true, requires = "ids")]
    pub serve: bool,
    #[command(flatten)]
    pub reading: ReadOptions,
}

#[derive(Debug, Args)]
pub struct ListOptions {
    /// Only these users' jobs [default: yours; for root, everyone's]
    #[arg(long, short, value_delimiter = ',', value_parser = people::parse_user)]
    pub user: Vec<u32>,
    /// The jobs of all users whose records you may read
    #[arg(long, short, conflicts_with = "user")]
    pub allusers: bool,
    /// Only these jobs or arrays
    #[arg(long, short, value_name = "JOB", value_delimiter = ',')]
    pub jobs: Vec<JobSpec>,
    /// Only jobs of these accounts
    #[arg(long, short = 'A', alias = "accounts", value_delimiter = ',')]
    pub account: Vec<String>,
    /// Only jobs in these partitions
    #[arg(long, short = 'r', value_delimiter = ',')]
    pub partition: Vec<String>,
    /// Only jobs of these names
    #[arg(long, value_delimiter = ',')]
    pub name: Vec<String>,
    /// Only jobs of these clusters
    #[arg(long, short = 'M', value_name = "NAME", value_delimiter = ',')]
    pub cluster: Vec<String>,
    /// Only these outcomes: running, completed, failed, cancelled, timeout, oom, interrupted
    #[arg(long, short, visible_alias = "outcome", value_delimiter = ',')]
    #[arg(value_parser = parse_outcomes)]
    pub state: Vec<&'static [Outcome]>,
    /// Only jobs that ran after TIME, such as 2026-03-01, 14:30 or now-7days
    #[arg(long, short = 'S', value_name = "TIME", value_parser = moment::parse)]
    pub starttime: Option<u64>,
    /// Only jobs that started before TIME
    #[arg(long, short = 'E', value_name = "TIME", value_parser = moment::parse)]
    pub endtime: Option<u64>,
    /// One row for each group, in place of each job
    #[arg(long, short, value_name = "KEY")]
    pub group_by: Option<GroupBy>,
    /// The oldest, largest or least efficient first [default: start; for groups, wasted-mem]
    #[arg(long, value_name = "KEY")]
    pub sort: Option<SortBy>,
    /// Turn the order round
    #[arg(long)]
    pub reverse: bool,
    /// Only the first N rows
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
    #[command(flatten)]
    pub reading: ReadOptions,
}

#[derive(Debug, Args)]
pub struct DoctorOptions {
    /// Check this slurm.conf and the files beside it, and ask Slurm nothing
    #[arg(long, value_name = "FILE")]
    pub conf: Option<PathBuf>,
    #[command(flatten)]
    pub reading: ReadOptions,
}

#[derive(Debug, Args)]
pub struct PruneOptions {
    /// Remove the jobs of which nothing was written for this long, such as 90d
    #[arg(long, value_name = "AGE", value_parser = moment::parse_age)]
    pub older_than: u64,
    /// Say what would be removed, and remove nothing
    #[arg(long, short = 'n')]
    pub dry_run: bool,
    /// Only these users' jobs [default: yours; for root, everyone's]
    #[arg(long, short, value_delimiter = ',', value_parser = people::parse_user)]
    pub user: Vec<u32>,
    #[command(flatten)]
    pub reading: ReadOptions,
}

/// What every command that reads records takes.
#[derive(Debug, Args)]
pub struct ReadOptions {
    /// Read records from this folder [default: the site's dir= and your own folder]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}
