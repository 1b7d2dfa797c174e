//! The rows that the index has for a query, and what must be read from the records beside them.

use anyhow::Result;
use steptally_store::Archive;

use super::changes::{self, CheckLimits};
use super::file::Index;
use super::schema::{self, COLUMNS, IS_OVER, time};
use crate::runs::reader::Unread;
use crate::runs::row::RunRow;
use crate::scan::written_since_ms;
use crate::span::DAY_MS;

/// A job starts, and so gets its folder, up to this long after the others of its bucket.
const LONGEST_WAIT_MS: u64 = 30 * DAY_MS;
/// The records of a job that has ended reach dir= within this, unless a node has a fault.
const LATEST_DELIVERY_MS: u64 = 3_600_000;
/// The jobs of up to so many users are found by user, and those of more by time.
const FEW_USERS: usize = 8;

/// The runs that a caller can have use for. It may be given others too.
#[derive(Debug, Clone, Copy, Default)]
pub struct Wanted<'a> {
    pub uids: &'a [u32],
    /// In Unix time.
    pub since_ms: Option<u64>,
    pub until_ms: Option<u64>,
    /// The ids of jobs, arrays or heterogeneous jobs.
    pub ids: Option<&'a [u64]>,
    pub only_over_limits: bool,
}

/// Passes on each row that still holds, with the id of its folder. It gives only rows of buckets that
/// the caller has just found in the archive.
pub fn rows(
    index: &Index,
    archive: &Archive,
    wanted: Wanted<'_>,
    take: impl Fn(i64, RunRow),
) -> Result<Vec<Unread>> {
    let earliest_ms = wanted.since_ms.unwrap_or(0).min(index.updated_ms);
    let limits = CheckLimits {
        buckets_since_ms: earliest_ms.saturating_sub(LONGEST_WAIT_MS),
        jobs_since_ms: index.updated_ms.saturating_sub(LATEST_DELIVERY_MS),
        listed_since_ms: 0,
        needs_rows: true,
    };
    let changes = changes::find(index, archive, wanted.uids.iter().copied(), limits)?;
    let connection = index.connection();
    let mut select = connection.prepare(&select(wanted))?;
    let mut found = select.query([])?;
    while let Some(row) = found.next()? {
        let (folder, bucket) = (row.get(COLUMNS.len())?, row.get(COLUMNS.len() + 1)?);
        if changes.kept_buckets.contains(&bucket) && !changes.stale_folders.contains(&folder) {
            take(folder, schema::load(row)?);
        }
    }
    Ok(changes.unread)
}

/// Only numbers go into it. CROSS JOIN has SQLite search the first table first.
fn select(wanted: Wanted<'_>) -> String {
    fn list(numbers: impl Iterator<Item = i64>) -> String {
        Vec::from_iter(numbers.map(|it| it.to_string())).join(",")
    }
    let mut tables = "jobs CROSS JOIN folders";
    let mut conditions = vec!["folder = folders.id".to_owned()];
    if let Some(ids) = wanted.ids {
        let ids = list(ids.iter().filter_map(|it| (*it).try_into().ok()));
        conditions.push(format!("job_id IN ({ids}) OR group_job_id IN ({ids})"));
    } else if wanted.only_over_limits {
        conditions.push(IS_OVER.into());
    } else if wanted.uids.len() <= FEW_USERS {
        tables = "folders CROSS JOIN jobs";
        conditions.push(format!(
            "folders.uid IN ({})",
            list(wanted.uids.iter().map(|it| (*it).into()))
        ));
    }
    if let Some(since_ms) = wanted.since_ms {
        // Without an index, such a folder is not even opened.
        let written_ms = time(written_since_ms(since_ms));
        conditions.push(format!(
            "untouched_since_ms IS NULL OR untouched_since_ms >= {written_ms}"
        ));
        // A running job ends at its last delivery.
        conditions.push(format!("ended_ms >= {written_ms}"));
    }
    conditions.extend(
        wanted
            .until_ms
            .map(|it| format!("started_ms <= {}", time(it))),
    );
    let columns = Vec::from_iter(COLUMNS.iter().map(|it| format!("jobs.\"{it}\""))).join(", ");
    format!(
        "SELECT {columns}, folder, bucket FROM {tables} WHERE ({})",
        conditions.join(") AND (")
    )
}
