//! The options of the commands that show, list and prune jobs, and those that commands share.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, ArgGroup, Args};
use steptally_core::advice::Settings;
use steptally_core::limit::Margin;
use steptally_linux::signal::WarningSignal;
use steptally_slurm::options::{parse_auto_or_off, parse_margin};

use crate::age::Age;
use crate::choices::{ByRule, GroupBy, ProfileFormat, SortBy, Units};
use crate::clusters::Clusters;
use crate::fields::{BRIEF, Column, USUAL};
use crate::job_spec::{JobList, JobSpec};
use crate::names::Names;
use crate::rules::Pattern;
use crate::states::StateWord;
use crate::words::{self, List};
use crate::{moment, values};

#[derive(Debug, Args)]
pub struct RunOptions {
    /// Write the result to FILE as JSON
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Kill the command if it really uses more than SIZE, such as 2G; 0 is no limit
    #[arg(long, value_name = "SIZE", value_parser = values::size, allow_hyphen_values = true)]
    pub mem: Option<u64>,
    /// Send SIG when memory reaches SHARE of the limit, as in USR1@90%
    #[arg(long, value_name = "SIG[@SHARE]", value_parser = values::signal)]
    pub signal: Option<(WarningSignal, Option<String>)>,
    /// The longest gap between looks at the command [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = values::interval)]
    pub interval: Option<Duration>,
    /// auto: have the kernel count, in a cgroup that is the command's alone; off: read only /proc
    #[arg(long, value_name = "auto|off", value_parser = parse_auto_or_off)]
    #[arg(default_value = "auto", action = ArgAction::Set)]
    pub cgroup: bool,
    /// auto: measure the GPUs that the command uses, or that its job has; off: touch no GPU
    #[arg(long, value_name = "auto|off", value_parser = parse_auto_or_off)]
    #[arg(default_value = "auto", action = ArgAction::Set)]
    pub gpus: bool,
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
    /// Show a run of a workflow, rule by rule [default: your last run]
    #[arg(
        long,
        short,
        value_name = "KEY",
        ignore_case = true,
        conflicts_with = "run"
    )]
    group_by: Option<ByRule>,
    /// Show the jobs of this name, or of a pattern such as 'nf-RNASEQ*', rule by rule
    #[arg(long, short = 'J', alias = "job-name", value_parser = Names::parse)]
    #[arg(conflicts_with_all = ["ids", "jobs", "run"])]
    pub name: Option<Names>,
    #[command(flatten)]
    pub rules: RuleOptions,
}

impl ReportOptions {
    pub fn is_by_rule(&self) -> bool {
        self.group_by.is_some() || self.name.is_some() || !self.rules.workflow.is_empty()
    }
}

/// How jobs are told to be a workflow's.
#[derive(Debug, Args)]
pub struct RuleOptions {
    /// Only the jobs of this run of a workflow: its id or the start of it, one of its jobs, last or all
    #[arg(long, value_name = "RUN", value_parser = words::labels)]
    pub workflow: Vec<List<String>>,
    /// Find the rule in a job's name or comment with this regular expression, such as '^wf-(?<rule>[^.]+)'
    #[arg(long, value_name = "REGEX", value_parser = Pattern::parse, env = "STEPTALLY_RULE_PATTERN")]
    pub pattern: Vec<Pattern>,
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("recent").args(["name", "group_by", "format", "workflow"]).multiple(true))]
#[command(group = ArgGroup::new("by_rule").args(["group_by", "format", "workflow"]).multiple(true))]
pub struct AdviseOptions {
    #[command(flatten)]
    pub choice: JobChoice,
    /// Use all your recent jobs of this name, or of a pattern such as 'align*'
    #[arg(long, short = 'J', visible_alias = "job-name", value_parser = Names::parse)]
    #[arg(conflicts_with_all = ["ids", "jobs"])]
    pub name: Option<Names>,
    /// How far back --name and --group-by look [default: now-30days; with --workflow, all]
    #[arg(long, short = 'S', value_name = "TIME", value_parser = moment::parse)]
    #[arg(requires = "recent")]
    starttime: Option<u64>,
    /// One piece of advice for each rule or process of your workflows
    #[arg(long, short, value_name = "KEY", ignore_case = true)]
    group_by: Option<ByRule>,
    /// Print each rule's advice as a Snakemake profile or a Nextflow config
    #[arg(long, ignore_case = true, conflicts_with = "json")]
    pub format: Option<ProfileFormat>,
    #[command(flatten)]
    pub rules: RuleOptions,
    /// Size a first attempt and N retries for the least waste; your workflow manager does the retrying
    #[arg(long, value_name = "N", default_value = "0", value_parser = values::retries, allow_hyphen_values = true)]
    pub retries: u32,
    /// The largest share of the jobs that may need a retry, such as 5% [default: 50%]
    #[arg(long, value_name = "PERCENT", value_parser = values::share, requires = "retries", allow_hyphen_values = true)]
    pub retry_share: Option<f64>,
    /// Give a rule no figures until it has N finished runs
    #[arg(long, value_name = "N", default_value = "2", value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(requires = "by_rule")]
    pub min_runs: u32,
    /// Print this batch script with its resource options changed as advised; - is stdin
    #[arg(long, value_name = "FILE", conflicts_with_all = ["json", "group_by", "format", "workflow"])]
    pub script: Option<PathBuf>,
    /// What to add to the memory that the job needed [default: the site's, or 10%]
    #[arg(long, value_name = "PERCENT", value_parser = parse_margin, allow_hyphen_values = true)]
    // Its shortest form, which --min-runs would make ambiguous.
    #[arg(alias = "m")]
    pub mem_margin: Option<f64>,
    /// What to add to the time that it took [default: the site's, or 25%]
    #[arg(long, value_name = "PERCENT", value_parser = parse_margin, allow_hyphen_values = true)]
    pub time_margin: Option<f64>,
    #[command(flatten)]
    pub reading: ReadOptions,
}

impl AdviseOptions {
    pub fn is_by_rule(&self) -> bool {
        self.group_by.is_some() || self.format.is_some() || !self.rules.workflow.is_empty()
    }

    pub fn since_ms(&self) -> Option<u64> {
        let usual = || moment::parse("now-30days").ok();
        self.starttime
            .or(self.rules.workflow.is_empty().then(usual).flatten())
    }

    pub fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        (settings.margins.memory, settings.margins.time) = (self.mem_margin, self.time_margin);
        (settings.retries, settings.max_retry_share) = (self.retries, self.retry_share);
        settings.min_runs = self.min_runs as usize;
        settings
    }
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
#[command(mut_arg("ids", |it| it.help("Only these jobs, arrays or heterogeneous jobs")))]
#[command(mut_arg("cluster", |it| it.help("Only jobs of these clusters [default: all]")))]
pub struct ListOptions {
    #[command(flatten)]
    pub choice: JobChoice,
    /// Only these users' jobs [default: yours; for root, everyone's]
    #[arg(long, short, aliases = ["users", "uid"], value_parser = values::users)]
    pub user: Vec<List<u32>>,
    /// The jobs of all users whose records you may read
    #[arg(long, short, conflicts_with = "user")]
    pub allusers: bool,
    /// Only your own jobs, also if you are root
    // The alias is its shortest form, which --margin would make ambiguous.
    #[arg(long, alias = "m", conflicts_with_all = ["user", "allusers"])]
    pub me: bool,
    /// Only jobs of these accounts
    #[arg(long, short = 'A', alias = "accounts", value_parser = words::labels)]
    pub account: Vec<List<String>>,
    /// Only jobs in these partitions
    #[arg(long, short = 'r', alias = "partitions", value_parser = words::labels)]
    pub partition: Vec<List<String>>,
    /// Only jobs with these QOS
    #[arg(long, short, value_parser = words::labels)]
    pub qos: Vec<List<String>>,
    /// Only jobs of these names, or of patterns such as 'align*'
    #[arg(long, short = 'J', alias = "job-name", value_parser = Names::parse)]
    pub name: Vec<Names>,
    /// Only jobs that ran on one of these nodes, such as node[1-4,7]
    #[arg(long, short = 'N', short_alias = 'w', value_name = "NODES", value_parser = values::hosts)]
    pub nodelist: Vec<List<String>>,
    /// Only jobs with this many nodes
    #[arg(long, short = 'i', value_name = "MIN[-MAX]", value_parser = values::counts)]
    pub nnodes: Option<RangeInclusive<u32>>,
    /// Only jobs with this many CPUs
    #[arg(long, short = 'I', value_name = "MIN[-MAX]", value_parser = values::counts)]
    pub ncpus: Option<RangeInclusive<u32>>,
    /// Only these states of Slurm's, such as PD, FAILED, TO or OOM; or over_limit, would_kill, kernel_oom, interrupted
    #[arg(
        long,
        short,
        visible_alias = "outcome",
        alias = "states",
        short_alias = 't'
    )]
    #[arg(value_parser = values::states)]
    pub state: Vec<List<StateWord>>,
    /// Only jobs whose peak passed a limit by more than this margin=, such as 0, 200M or 5%
    #[arg(long, value_name = "SIZE|SHARE", value_parser = values::margin, allow_hyphen_values = true)]
    pub margin: Option<Margin>,
    /// Only jobs that ran after TIME, such as 2026-03-01, 14:30 or now-7days
    #[arg(long, short = 'S', value_name = "TIME", value_parser = moment::parse)]
    pub starttime: Option<u64>,
    /// Only jobs that started before TIME
    #[arg(long, short = 'E', value_name = "TIME", value_parser = moment::parse)]
    pub endtime: Option<u64>,
    /// With -o, -p or -P: each run of a requeued job, as the other forms show them anyway
    #[arg(long, short = 'D')]
    pub duplicates: bool,
    /// Taken as sacct takes it; a list never shows steps
    #[arg(long, short = 'X')]
    allocations: bool,
    #[command(flatten)]
    pub rules: RuleOptions,
    /// One row for each group, in place of each job
    #[arg(long, short, value_name = "KEY", ignore_case = true, conflicts_with_all = ["format", "brief"])]
    pub group_by: Option<GroupBy>,
    /// The oldest, largest or least efficient first [default: start; with -o, -p or -P, job; for groups but workflows, wasted-mem]
    #[arg(long, value_name = "KEY", ignore_case = true)]
    pub sort: Option<SortBy>,
    /// Turn the order round
    #[arg(long)]
    pub reverse: bool,
    /// Only the first N rows
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub layout: Layout,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
    #[command(flatten)]
    pub index: IndexChoice,
    #[command(flatten)]
    pub reading: ReadOptions,
}

/// sacct's options for the form of its output.
#[derive(Debug, Args)]
pub struct Layout {
    /// These columns, with sacct's names and widths, such as JobID,JobName%30,State,MaxRSS
    #[arg(long, short = 'o', alias = "fields", value_name = "FIELDS", value_parser = values::columns)]
    #[arg(conflicts_with_all = ["json", "csv"])]
    format: Vec<List<Vec<Column>>>,
    /// The same as -o JobID,State,ExitCode
    #[arg(long, short, conflicts_with_all = ["json", "csv"])]
    brief: bool,
    /// Print the fields that -o takes
    #[arg(long, short = 'e', alias = "help-fields")]
    pub helpformat: bool,
    /// Print no titles
    #[arg(long, short)]
    pub noheader: bool,
    /// Put a | after each cell
    #[arg(long, short, overrides_with = "parsable2", conflicts_with_all = ["json", "csv"])]
    pub parsable: bool,
    /// Put a | between the cells
    #[arg(long, short = 'P', conflicts_with_all = ["json", "csv"])]
    parsable2: bool,
    /// Put this between the cells, in place of |
    #[arg(long, value_name = "TEXT", value_parser = values::delimiter, allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["json", "csv"])]
    delimiter: Option<String>,
    /// The unit of MaxRSS and ReqMem
    #[arg(long, ignore_case = true)]
    pub units: Option<Units>,
}

impl Layout {
    pub fn delimiter(&self) -> Option<&str> {
        let usual = (self.parsable || self.parsable2).then_some("|");
        self.delimiter.as_deref().or(usual)
    }

    /// `None` for our own table.
    pub fn columns(&self) -> Option<Vec<Column>> {
        let brief = BRIEF.into_iter().filter(|_| self.brief).map(Column::of);
        let named: Vec<Column> = brief
            .chain(words::items(&self.format).flatten().copied())
            .collect();
        match named.is_empty() {
            true => self.delimiter().map(|_| USUAL.map(Column::of).to_vec()),
            false => Some(named),
        }
    }
}

#[derive(Debug, Args)]
pub struct DoctorOptions {
    /// Check this slurm.conf and the files beside it, and reach no host. If they are for another
    /// release than this machine has, name it, as in STEPTALLY_SLURM_RELEASE=24.11
    #[arg(long, value_name = "FILE")]
    pub conf: Option<PathBuf>,
    #[command(flatten)]
    pub reading: ReadOptions,
}

#[derive(Debug, Args)]
#[command(mut_arg("index", |it| it.help("Take the jobs out of this index too [default: yours, if you have one]")))]
#[command(mut_arg("no_index", |it| it.help("Leave the index as it is")))]
pub struct PruneOptions {
    /// Remove the jobs of which nothing was written for this long, such as 90d, 3months or 1y, or since a date
    #[arg(long, value_name = "AGE", value_parser = Age::parse)]
    pub older_than: Age,
    /// Do not ask before removing jobs that are younger than a day
    #[arg(long, short)]
    pub yes: bool,
    /// Say what would be removed, and remove nothing
    #[arg(long, short = 'n')]
    pub dry_run: bool,
    /// Only these users' jobs [default: yours; for root, everyone's]
    #[arg(long, short, aliases = ["users", "uid"], value_parser = values::users)]
    pub user: Vec<List<u32>>,
    #[command(flatten)]
    pub index: IndexChoice,
    #[command(flatten)]
    pub reading: ReadOptions,
}

/// Which index a query uses.
#[derive(Debug, Args)]
pub struct IndexChoice {
    /// Use this index [default: that of `steptally index`, if you have made one]
    #[arg(long, value_name = "FILE", env = "STEPTALLY_INDEX")]
    pub index: Option<OsString>,
    /// Read the records themselves
    #[arg(long)]
    pub no_index: bool,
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
