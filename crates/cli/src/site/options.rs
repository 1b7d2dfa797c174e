//! The options of `steptally site`.

use std::path::PathBuf;

use steptally_core::limit::Margin;

use crate::arguments::{IndexChoice, ReadOptions};
use crate::rules::Pattern;
use crate::words::{self, List};
use crate::{moment, values};

#[derive(Debug, clap::Args)]
#[command(mut_arg("dir", |it| it.help("Read records from this folder [default: the site's dir=]")))]
pub struct Options {
    /// The start of the period, such as 2026-03-01 or now-30days [default: 7 days before its end]
    #[arg(long, short = 'S', value_name = "TIME", value_parser = moment::parse)]
    pub starttime: Option<u64>,
    /// The end of the period [default: now]
    #[arg(long, short = 'E', value_name = "TIME", value_parser = moment::parse)]
    pub endtime: Option<u64>,
    /// Only jobs of these clusters, or all [default: this cluster; with --dir, all]
    #[arg(long, short = 'M', value_name = "NAME", visible_alias = "clusters")]
    #[arg(value_parser = words::labels, allow_negative_numbers = true)]
    pub cluster: Vec<List<String>>,
    /// Only these users' jobs
    #[arg(long, short, aliases = ["users", "uid"], value_parser = values::users)]
    pub user: Vec<List<u32>>,
    /// Taken as list takes it; the report has all users anyway
    #[arg(long, short, conflicts_with = "user")]
    allusers: bool,
    /// Only jobs of these accounts
    #[arg(long, short = 'A', alias = "accounts", value_parser = words::labels)]
    pub account: Vec<List<String>>,
    /// Only jobs in these partitions
    #[arg(long, short = 'r', alias = "partitions", value_parser = words::labels)]
    pub partition: Vec<List<String>>,
    /// Count the jobs that these values of margin= would kill, such as 200M,5% [default: 0,5%,10%,25%,50%,100%]
    #[arg(long, value_name = "SIZE|SHARE", allow_hyphen_values = true)]
    #[arg(value_parser = |text: &str| words::list(text, values::margin))]
    pub margin: Vec<List<Margin>>,
    /// Find the rule in a job's name or comment with this regular expression
    #[arg(long, value_name = "REGEX", value_parser = Pattern::parse, env = "STEPTALLY_RULE_PATTERN")]
    pub pattern: Vec<Pattern>,
    /// The most rows in a ranking or a list; JSON has all
    #[arg(long, value_name = "N", default_value = "10")]
    pub limit: usize,
    /// Write one self-contained page to FILE
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    pub html: Option<PathBuf>,
    #[command(flatten)]
    pub index: IndexChoice,
    #[command(flatten)]
    pub reading: ReadOptions,
}
