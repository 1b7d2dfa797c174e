//! `steptally index`: one SQLite file with a row for each run of each job.

mod changes;
pub mod file;
pub mod query;
mod refresh;
mod schema;
mod value;
mod writer;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::name::printable;
use steptally_core::record::FORMAT;
use steptally_core::view::counted;

use self::file::{Index, is_damage};
use self::refresh::{Counts, refresh};
use crate::arguments::{IndexChoice, ReadOptions};
use crate::places::Places;
use crate::print::{print_json, print_lines};

#[derive(Debug, clap::Args)]
#[command(mut_arg("dir", |it| it.help("Index the records in this folder [default: the site's dir=]")))]
pub struct Options {
    /// Keep it in this file, on a local disk [default: index.sqlite in /var/cache/steptally for root,
    /// and in /var/tmp/steptally-UID for others]
    #[arg(long, value_name = "FILE", env = "STEPTALLY_INDEX")]
    index: Option<OsString>,
    /// Check every job for changes, as is otherwise done once a week
    #[arg(long)]
    full: bool,
    /// Throw it away, and read all records again
    #[arg(long)]
    rebuild: bool,
    #[command(flatten)]
    reading: ReadOptions,
}

/// What `index --json` prints.
#[derive(Serialize, JsonSchema)]
pub struct Update {
    format: u32,
    index: String,
    #[serde(flatten)]
    counts: Counts,
}

pub fn update(options: &Options) -> Result<ExitCode> {
    let places = Places::find(options.reading.dir.as_deref());
    // An index of a folder that is not there would be an empty one.
    places.archives[0].users()?;
    let path = file::path(options.index.as_deref());
    let counts = update_file(&path, &places, options.rebuild, options.full)?;
    let index = printable(&path.to_string_lossy());
    if options.reading.json {
        print_json(&Update {
            format: FORMAT,
            index,
            counts,
        })?;
    } else {
        let jobs = |count| counted(count, "job", "jobs");
        let unindexed = (counts.unindexed_jobs > 0).then(|| {
            format!("Each query reads {} itself, for records that are damaged or past the index's limits.", jobs(counts.unindexed_jobs))
        });
        let total = format!(
            "Read {}; {index} now has {}.",
            jobs(counts.read_jobs),
            jobs(counts.jobs)
        );
        print_lines([total].into_iter().chain(unindexed))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Takes what `prune` has removed out of the caller's index, if they have one.
pub fn follow_prune(places: &Places, choice: &IndexChoice) {
    if Index::for_query(choice, &places.archives[0]).is_some()
        && let Err(error) = update_file(&file::path(choice.index.as_deref()), places, false, false)
    {
        log::warn!("{}", printable(&format!("{error:#}")));
    }
}

fn update_file(
    path: &Path,
    places: &Places,
    should_rebuild: bool,
    is_full: bool,
) -> Result<Counts> {
    let attempt = |should_rebuild| {
        refresh(
            &Index::for_update(path, &places.archives[0], should_rebuild)?,
            places,
            is_full,
        )
    };
    let result = match attempt(should_rebuild) {
        Err(error) if !should_rebuild && error.downcast_ref().is_some_and(is_damage) => {
            log::warn!("rebuilding the index, which is damaged");
            attempt(true)
        }
        result => result,
    };
    result.with_context(|| format!("cannot update the index {}", path.display()))
}
