//! The rows of a period that the index has, and what must be read from the records beside them.

use std::collections::HashSet;

use anyhow::Result;
use steptally_store::Archive;

use super::changes::{self, Reach};
use super::file::Index;
use super::schema::{self, COLUMNS};
use crate::runs::reader::Unread;
use crate::runs::row::RunRow;

/// A job starts, and so gets its folder, up to this long after the others of its bucket.
const LONGEST_WAIT_MS: u64 = 30 * 86_400_000;
/// The records of a job that has ended reach dir= within this, unless a node has a fault.
const LATEST_DELIVERY_MS: u64 = 3_600_000;

/// In Unix time. An end that is absent is open.
#[derive(Debug, Clone, Copy)]
pub struct Period {
    pub since_ms: Option<u64>,
    pub until_ms: Option<u64>,
}

/// Passes on each row that still holds, with the id of its folder. It gives only rows of buckets that
/// the caller has just found in the archive.
pub fn rows(
    index: &Index,
    archive: &Archive,
    uids: &[u32],
    period: Period,
    take: impl Fn(i64, RunRow),
) -> Result<Vec<Unread>> {
    let since_ms = period.since_ms.unwrap_or(0);
    let reach = Reach {
        buckets_since_ms: since_ms
            .min(index.updated_ms)
            .saturating_sub(LONGEST_WAIT_MS),
        jobs_since_ms: index.updated_ms.saturating_sub(LATEST_DELIVERY_MS),
        listed_since_ms: 0,
        needs_rows: true,
    };
    let (mut kept, mut stale, mut unread) =
        (HashSet::<i64>::new(), HashSet::<i64>::new(), Vec::new());
    for uid in uids {
        let changes = changes::of_user(index, archive, *uid, reach)?;
        kept.extend(changes.kept);
        for changed in changes.changed {
            stale.extend(changed.stale);
            unread.push(changed.unread);
        }
    }
    // CROSS JOIN fixes which table is searched first: by user for one user, and else by time.
    let tables = match uids {
        [uid] => format!("folders CROSS JOIN jobs ON folder = id AND folders.uid = {uid}"),
        _ => "jobs CROSS JOIN folders ON folder = id".into(),
    };
    let columns = Vec::from_iter(COLUMNS.iter().map(|it| format!("jobs.\"{it}\""))).join(", ");
    let connection = index.connection();
    let mut select = connection.prepare(&format!(
        "SELECT {columns}, folder, bucket FROM {tables} WHERE ended_ms >= ? AND started_ms <= ?"
    ))?;
    let mut found =
        select.query([since_ms, period.until_ms.unwrap_or(u64::MAX)].map(schema::time))?;
    while let Some(row) = found.next()? {
        let (folder, bucket) = (row.get(COLUMNS.len())?, row.get(COLUMNS.len() + 1)?);
        if kept.contains(&bucket) && !stale.contains(&folder) {
            take(folder, schema::load(row)?);
        }
    }
    Ok(unread)
}
