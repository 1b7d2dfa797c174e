//! Brings the index up to date. A bucket's new stamp is committed together with its jobs, so after a
//! kill the next update goes on from where this one stopped.

use std::collections::{BTreeSet, HashSet};
use std::sync::Mutex;

use anyhow::Result;
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};
use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::report::Detail;
use steptally_linux::clock::unix_ms;

use super::changes::{self, Changed, Reach};
use super::file::Index;
use super::schema::{self, COLUMNS, time};
use crate::places::Places;
use crate::progress::Progress;
use crate::runs::reader::{JobRows, Reader};

const DAY_MS: u64 = 86_400_000;
/// A job that has ended may still be requeued, or get a record that waited on its node.
const ENDED_WATCH_MS: u64 = 2 * DAY_MS;
/// How much longer a job is watched if more records are to be expected of it.
const OPEN_WATCH_MS: u64 = 30 * DAY_MS;
/// Every job is checked this often.
const FULL_CHECK_MS: u64 = 7 * DAY_MS;
/// A folder's times are coarse and by the file server's clock, so a second change may not show in
/// those of one that has just changed.
const SETTLING_MS: u64 = 60_000;
const BUCKETS_A_COMMIT: usize = 128;
/// A job whose rows have more than this stays out of the index.
const MOST_JOB_BYTES: usize = 2 << 20;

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
    let reach = Reach {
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
    // It fails if the table was changed by hand, also when there is nothing to add.
    index.connection().prepare_cached(&insert_row())?;
    let mut uids = BTreeSet::from_iter(archive.users()?);
    for uid in (index
        .connection()
        .prepare("SELECT DISTINCT uid FROM buckets")?)
    .query_map([], |it| it.get(0))?
    {
        uids.insert(uid?);
    }
    let mut changed = Vec::new();
    for uid in uids {
        let changes = changes::of_user(index, archive, uid, reach)?;
        changed.extend(changes.changed);
        let mut connection = index.connection();
        let transaction = connection.transaction()?;
        (changes.gone.iter()).try_for_each(|id| delete(&transaction, "buckets", *id))?;
        transaction.commit()?;
    }
    let reader = Reader {
        places,
        detail: Detail::Whole,
        since_ms: None,
        takes_stamps: true,
        progress: &Progress::new(changed.len()),
    };
    let (mut read_jobs, mut changed) = (0, changed.into_iter());
    while changed.len() > 0 {
        read_jobs += take_in(
            index,
            &reader,
            changed.by_ref().take(BUCKETS_A_COMMIT),
            began_ms,
        )?;
    }
    let connection = index.connection();
    connection.execute("UPDATE about SET updated_ms = ?", [began_ms])?;
    let count = |condition| {
        connection.query_row(
            &format!("SELECT count(*) FROM folders {condition}"),
            [],
            |it| it.get(0),
        )
    };
    Ok(Counts {
        read_jobs,
        jobs: count("")?,
        unindexed_jobs: count("WHERE NOT has_rows")?,
    })
}

/// One transaction. It returns how many jobs it read.
fn take_in(
    index: &Index,
    reader: &Reader<'_>,
    changed: impl Iterator<Item = Changed>,
    began_ms: u64,
) -> Result<u64> {
    let (mut buckets, mut ids, mut stamps) = (Vec::new(), Vec::<i64>::new(), Vec::new());
    let connection = index.connection();
    connection.execute_batch("BEGIN IMMEDIATE")?;
    for Changed {
        unread,
        stale,
        listed,
    } in changed
    {
        (stale.iter()).try_for_each(|id| delete(&connection, "folders", *id))?;
        let mut find = connection.prepare_cached(
            "INSERT INTO buckets (uid, name) VALUES (?, ?) ON CONFLICT DO UPDATE SET uid = uid RETURNING id",
        )?;
        ids.push(find.query_row((unread.bucket.uid(), unread.bucket.name()), |it| it.get(0))?);
        buckets.push(unread);
        stamps.push(listed);
    }
    drop(connection);

    let outcome = Mutex::new(anyhow::Ok(0));
    let unlisted = HashSet::<_>::from_iter(reader.read(&buckets, |bucket, name, job| {
        let rows = stored_rows(&job);
        let place = (ids[bucket], name, buckets[bucket].bucket.uid());
        let outcome = &mut *outcome.lock().unwrap_or_else(|it| it.into_inner());
        if let Ok(count) = *outcome {
            *outcome = insert(&index.connection(), place, &job, rows).map(|()| count + 1);
        }
    }));
    let read_jobs = outcome.into_inner().unwrap_or_else(|it| it.into_inner())?;

    let connection = index.connection();
    for (place, (id, stamp)) in ids.into_iter().zip(stamps).enumerate() {
        if unlisted.contains(&place) {
            delete(&connection, "buckets", id)?;
        } else if let Some(stamp) = stamp {
            let is_settled = stamp.written_ms < began_ms.saturating_sub(SETTLING_MS);
            let mut note = connection.prepare_cached(
                "UPDATE buckets SET digest = ?, written_ms = ?, listed_ms = ? WHERE id = ?",
            )?;
            note.execute((
                is_settled.then_some(stamp.digest),
                time(stamp.written_ms),
                began_ms,
                id,
            ))?;
        }
    }
    connection.execute_batch("COMMIT")?;
    Ok(read_jobs)
}

/// The values of each row, or `None` if the index could not stand in for the job's records.
fn stored_rows(job: &JobRows) -> Option<Vec<Vec<Value>>> {
    job.stamp.filter(|_| !job.has_problems)?;
    let mut room = MOST_JOB_BYTES;
    let bytes = |value: &Value| match value {
        Value::Text(text) => text.len(),
        _ => size_of::<i64>(),
    };
    let rows = job.rows.iter().map(|row| {
        let mut values = schema::store(row)?;
        values.push(time(row.job.ended_ms()).into());
        room = room.checked_sub(values.iter().map(bytes).sum())?;
        Some(values)
    });
    rows.collect()
}

fn insert(
    connection: &Connection,
    (bucket, name, uid): (i64, &str, u32),
    job: &JobRows,
    rows: Option<Vec<Vec<Value>>>,
) -> Result<()> {
    // What could not be read may only have been out of reach.
    let expires_ms = if rows.is_some() {
        job.expires_ms
    } else {
        Some(unix_ms() + DAY_MS)
    };
    let watched_until_ms = match (job.stamp, expires_ms) {
        (Some(stamp), None) if job.may_go_on => stamp.written_ms.saturating_add(OPEN_WATCH_MS),
        (Some(stamp), None) => stamp.written_ms,
        _ => u64::MAX,
    };
    let mut add = connection
        .prepare_cached("INSERT OR REPLACE INTO folders VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)")?;
    let digest = job.stamp.map(|it| it.digest);
    let folder = add.insert((
        bucket,
        name,
        uid,
        digest,
        rows.is_some(),
        expires_ms.map(time),
        time(watched_until_ms),
    ))?;
    let mut add = connection.prepare_cached(&insert_row())?;
    for values in rows.into_iter().flatten() {
        add.execute(params_from_iter(values.into_iter().chain([folder.into()])))?;
    }
    Ok(())
}

fn insert_row() -> String {
    format!(
        "INSERT INTO jobs VALUES ({} ?, ?)",
        "?,".repeat(COLUMNS.len())
    )
}

/// The rows that depend on it go too.
fn delete(connection: &Connection, table: &str, id: i64) -> rusqlite::Result<()> {
    let mut delete = connection.prepare_cached(&format!("DELETE FROM {table} WHERE id = ?"))?;
    delete.execute([id]).map(drop)
}
