//! Writes to the index. Each job's rows come with the digest of its files, and a bucket's digest comes
//! last. So whatever has been committed is true, and an update can stop at any point.

use rusqlite::types::Value;
use rusqlite::{Connection, Result, params_from_iter};
use steptally_linux::clock::unix_ms;
use steptally_store::{JobIdBucket, Stamp};

use super::schema::{self, COLUMNS, time};
use crate::runs::reader::JobRows;
use crate::span::DAY_MS;

const JOBS_A_COMMIT: u64 = 2000;
/// How much longer a job is watched if more records are to be expected of it.
const OPEN_WATCH_MS: u64 = 30 * DAY_MS;
/// A folder's times are coarse and by the file server's clock, so a second change may not show in
/// those of one that has just changed.
const SETTLING_MS: u64 = 60_000;
/// A job whose rows have more than this stays out of the index.
const MOST_JOB_BYTES: usize = 2 << 20;

/// What it has not committed is rolled back when the connection closes.
pub struct Writer<'a> {
    connection: &'a mut Connection,
    insert_row: String,
    pub written_jobs: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct BucketRow {
    pub id: i64,
    uid: u32,
}

impl<'a> Writer<'a> {
    pub fn begin(connection: &'a mut Connection) -> Result<Self> {
        let insert_row = format!(
            "INSERT INTO jobs VALUES ({} ?, ?)",
            "?,".repeat(COLUMNS.len())
        );
        // It fails if the table was changed by hand, also when there is nothing to add.
        connection.prepare_cached(&insert_row)?;
        connection.execute_batch("BEGIN IMMEDIATE")?;
        Ok(Self {
            connection,
            insert_row,
            written_jobs: 0,
        })
    }

    pub fn find_or_add(&self, bucket: &JobIdBucket) -> Result<BucketRow> {
        const SQL: &str = "INSERT INTO buckets (uid, name) VALUES (?, ?) ON CONFLICT DO UPDATE SET uid = uid RETURNING id";
        let uid = bucket.uid();
        let id = (self.connection.prepare_cached(SQL)?)
            .query_row((uid, bucket.name()), |it| it.get(0))?;
        Ok(BucketRow { id, uid })
    }

    /// It replaces what the index had of that folder.
    pub fn put_job(&mut self, bucket: BucketRow, name: &str, job: &JobRows) -> Result<()> {
        const SQL: &str = "INSERT OR REPLACE INTO folders VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)";
        let rows = stored_rows(job);
        // What could not be read may only have been out of reach.
        let expires_ms = rows
            .as_ref()
            .map_or(Some(unix_ms() + DAY_MS), |_| job.expires_ms);
        let watched_until_ms = match (job.stamp, expires_ms) {
            (Some(stamp), None) if job.may_go_on => stamp.written_ms.saturating_add(OPEN_WATCH_MS),
            (Some(stamp), None) => stamp.written_ms,
            _ => u64::MAX,
        };
        let folder = self.connection.prepare_cached(SQL)?.insert((
            bucket.id,
            name,
            bucket.uid,
            job.stamp.map(|it| it.digest),
            job.stamp.and_then(|it| it.untouched_since_ms).map(time),
            rows.is_some(),
            expires_ms.map(time),
            time(watched_until_ms),
        ))?;
        for values in rows.into_iter().flatten() {
            let values = params_from_iter(values.into_iter().chain([folder.into()]));
            self.connection
                .prepare_cached(&self.insert_row)?
                .execute(values)?;
        }
        self.written_jobs += 1;
        if self.written_jobs.is_multiple_of(JOBS_A_COMMIT) {
            self.connection.execute_batch("COMMIT; BEGIN IMMEDIATE")?;
        }
        Ok(())
    }

    /// Notes that the index has all jobs that the bucket had when it bore `stamp`.
    pub fn mark_listed(&self, bucket: BucketRow, stamp: Stamp, now_ms: u64) -> Result<()> {
        const SQL: &str =
            "UPDATE buckets SET digest = ?, written_ms = ?, listed_ms = ? WHERE id = ?";
        let digest =
            (stamp.written_ms < now_ms.saturating_sub(SETTLING_MS)).then_some(stamp.digest);
        let values = (digest, time(stamp.written_ms), now_ms, bucket.id);
        self.connection
            .prepare_cached(SQL)?
            .execute(values)
            .map(drop)
    }

    pub fn watch(&self, job_id: u32, until_ms: u64) -> Result<()> {
        const SQL: &str = "UPDATE folders SET watched_until_ms = max(watched_until_ms, ?)
            WHERE id IN (SELECT folder FROM jobs WHERE job_id = ?)";
        self.connection
            .prepare_cached(SQL)?
            .execute((until_ms, job_id))
            .map(drop)
    }

    /// The rows that depend on it go too.
    pub fn delete(&self, table: &str, id: i64) -> Result<()> {
        let mut delete =
            (self.connection).prepare_cached(&format!("DELETE FROM {table} WHERE id = ?"))?;
        delete.execute([id]).map(drop)
    }

    pub fn finish(self, began_ms: u64) -> Result<()> {
        (self.connection).execute("UPDATE about SET updated_ms = ?", [began_ms])?;
        self.connection.execute_batch("COMMIT")
    }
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
