//! Brings the index up to date.

use std::collections::BTreeSet;

use anyhow::Result;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::report::Detail;
use steptally_linux::clock::unix_ms;
use steptally_store::Archive;

use super::changes::{self, Changes, CheckLimits};
use super::file::Index;
use super::writer::Writer;
use crate::places::Places;
use crate::progress::Progress;
use crate::runs::reader::Reader;
use crate::slurm_command;
use crate::span::DAY_MS;

/// A job that has ended may still be requeued, or get a record that waited on its node.
const ENDED_WATCH_MS: u64 = 2 * DAY_MS;
/// Every job is checked this often.
const FULL_CHECK_MS: u64 = 7 * DAY_MS;

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Counts {
    /// The jobs whose records were read, as they were new or had changed.
    pub read_jobs: u64,
    /// The jobs that the index now knows.
    pub jobs: u64,
    /// Those of them whose records are damaged or past its limits, and which each query reads itself.
    pub unindexed_jobs: u64,
}

/// With `is_full` it checks every job for changes, and otherwise those that are likely to have any.
pub fn refresh(index: &Index, places: &Places, is_full: bool) -> Result<Counts> {
    let (archive, began_ms) = (&places.archives[0], unix_ms());
    let limits = CheckLimits {
        buckets_since_ms: 0,
        jobs_since_ms: index
            .updated_ms
            .min(began_ms)
            .saturating_sub(ENDED_WATCH_MS),
        listed_since_ms: if is_full {
            u64::MAX
        } else {
            began_ms.saturating_sub(FULL_CHECK_MS)
        },
        needs_rows: false,
    };
    if is_full || index.updated_ms / DAY_MS != began_ms / DAY_MS {
        index.check_pages()?;
    }
    let changes = changes::find(index, archive, users(index, archive)?, limits)?;
    let read_jobs = apply(index, places, changes, began_ms)?;
    let count = |condition| {
        let sql = format!("SELECT count(*) FROM folders {condition}");
        index.connection().query_row(&sql, [], |it| it.get(0))
    };
    Ok(Counts {
        read_jobs,
        jobs: count("")?,
        unindexed_jobs: count("WHERE NOT has_rows")?,
    })
}

/// Those whom the archive has, and those whom only the index still has.
fn users(index: &Index, archive: &Archive) -> Result<BTreeSet<u32>> {
    let connection = index.connection();
    let mut select = connection.prepare("SELECT DISTINCT uid FROM buckets")?;
    let known = select.query_map([], |it| it.get(0))?;
    Ok(known
        .chain(archive.users()?.into_iter().map(Ok))
        .collect::<Result<_, _>>()?)
}

/// A job that has ended can run again while it is in the queue, as under `RequeueExit` or scrontab.
fn queued_jobs(places: &Places) -> BTreeSet<u32> {
    if !places.has_site_folder_first || places.cluster.is_none() {
        return BTreeSet::new();
    }
    let arguments = ["--noheader", "--all", "--states=all", "--format=%A"].map(String::from);
    let output = slurm_command::output("squeue", arguments, None);
    let output = output.inspect_err(|why| {
        log::warn!("a new run of an old job may show only within a week: {why}")
    });
    output
        .iter()
        .flat_map(|it| it.lines())
        .filter_map(|it| it.parse().ok())
        .collect()
}

/// Returns how many jobs it read.
fn apply(index: &Index, places: &Places, changes: Changes, began_ms: u64) -> Result<u64> {
    let queued = queued_jobs(places);
    let mut connection = index.connection();
    let writer = Writer::begin(&mut connection)?;
    (changes.gone_buckets.iter()).try_for_each(|id| writer.delete("buckets", *id))?;
    let rows = changes
        .unread
        .iter()
        .map(|it| writer.find_or_add(&it.bucket));
    let rows: Vec<_> = rows.collect::<Result<_, _>>()?;
    let reader = Reader {
        places,
        detail: Detail::Whole,
        since_ms: None,
        takes_stamps: true,
        progress: &Progress::new(changes.unread.len()),
    };
    let writer = Mutex::new(writer);
    let unlisted = reader.read(&changes.unread, |bucket, name, job| {
        let mut writer = writer.lock();
        Ok(writer.put_job(rows[bucket], name, &job)?)
    })?;
    let writer = writer.into_inner();
    (changes.stale_folders.iter()).try_for_each(|id| writer.delete("folders", *id))?;
    for (row, unread) in rows.iter().zip(&changes.unread) {
        (unread.listed.iter()).try_for_each(|stamp| writer.mark_listed(*row, *stamp, began_ms))?;
    }
    (unlisted.iter()).try_for_each(|bucket| writer.delete("buckets", rows[*bucket].id))?;
    (queued.iter()).try_for_each(|job_id| writer.watch(*job_id, began_ms))?;
    let read_jobs = writer.written_jobs;
    writer.finish(began_ms)?;
    Ok(read_jobs)
}
