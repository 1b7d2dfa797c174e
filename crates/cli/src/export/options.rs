//! The arguments of `steptally export`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use steptally_core::units::parse_time;

use crate::job_spec::{JobSpec, Target};

#[derive(Debug, Args)]
pub struct Options {
    #[command(subcommand)]
    pub format: Format,
}

#[derive(Debug, Subcommand)]
pub enum Format {
    /// The JS1: value that jobstats, reportseff and Job Defense Shield read from AdminComment
    Jobstats(JobstatsOptions),
    /// Set an AdminComment through the library of Slurm 22.05, for --store
    #[command(hide = true)]
    LibslurmHelper {
        cluster: String,
        job: String,
        comment: String,
    },
}

#[derive(Debug, Args)]
pub struct JobstatsOptions {
    /// Such as 123, 123_4 or 123+1. With --store, also all of an array or a heterogeneous job
    #[arg(value_parser = whole_job)]
    pub job: JobSpec,
    /// Which cluster's job [default: this cluster]
    #[arg(long, short = 'M', value_name = "NAME")]
    cluster: Option<String>,
    /// Which run of a requeued job, from 1 [default: the last]
    #[arg(long, value_name = "N", conflicts_with = "store")]
    pub run: Option<usize>,
    /// Read records from this folder [default: the site's dir=]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// Put it in slurmdbd, unless the job has a comment that is not steptally's; for Slurm's operators
    #[arg(long)]
    pub store: bool,
    /// Store it only if the job is this user's
    #[arg(long, requires = "store")]
    pub uid: Option<u32>,
    /// The job has only just ended: wait up to TIME for slurmdbd, and as long again for its records
    #[arg(long, value_name = "TIME", value_parser = parse_time, requires = "store")]
    pub wait: Option<Duration>,
}

impl JobstatsOptions {
    /// An id that names its own cluster overrides the option.
    pub fn cluster(&self) -> Option<&String> {
        self.job.cluster.as_ref().or(self.cluster.as_ref())
    }
}

fn whole_job(text: &str) -> Result<JobSpec, String> {
    let spec = text.parse::<JobSpec>().map_err(|it| it.to_string())?;
    match (&spec.target, &spec.step) {
        (_, Some(_)) => Err("a JS1 value is about a whole job, and not a step".into()),
        (Target::Tasks(..), _) => Err("name one task, or with --store the whole array".into()),
        _ => Ok(spec),
    }
}
