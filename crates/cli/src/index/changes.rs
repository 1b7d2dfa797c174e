//! What has changed in one user's folders since the index read them. It opens no record.

use std::collections::HashMap;

use anyhow::Result;
use rayon::prelude::*;
use rusqlite::Params;
use steptally_linux::clock::unix_ms;
use steptally_store::{Archive, JobIdBucket, OpenBucket, Stamp};

use super::file::Index;
use crate::runs::reader::Unread;

/// How far to look. What lies further back is taken to be as it was.
#[derive(Debug, Clone, Copy)]
pub struct Reach {
    /// Buckets that have gained or lost a job since then are checked for more.
    pub buckets_since_ms: u64,
    /// Jobs that were watched until then or later are checked for new records.
    pub jobs_since_ms: u64,
    /// A bucket that was last listed before then has all its jobs checked.
    pub listed_since_ms: u64,
    /// Jobs for which the index holds no rows count as changed.
    pub needs_rows: bool,
}

#[derive(Debug, Default)]
pub struct Changes {
    /// The ids of the buckets whose rows hold, but for those of stale folders.
    pub kept: Vec<i64>,
    /// The ids of the buckets that have gone, or that cannot be read.
    pub gone: Vec<i64>,
    pub changed: Vec<Changed>,
}

#[derive(Debug)]
pub struct Changed {
    pub unread: Unread,
    /// The ids of its folders that have changed or gone.
    pub stale: Vec<i64>,
    /// Its stamp before it was listed, if it was.
    pub listed: Option<Stamp>,
}

struct KnownBucket {
    id: i64,
    digest: Option<i64>,
    written_ms: u64,
    listed_ms: u64,
    watched: Vec<KnownFolder>,
}

struct KnownFolder {
    id: i64,
    bucket: i64,
    name: String,
    digest: Option<i64>,
    has_rows: bool,
    expires_ms: Option<u64>,
}

pub fn of_user(index: &Index, archive: &Archive, uid: u32, reach: Reach) -> Result<Changes> {
    let mut known = known_buckets(index, uid, reach)?;
    let paired = |bucket: JobIdBucket| (known.remove(&bucket.name()), bucket);
    let buckets = Vec::from_iter(archive.buckets(uid).into_iter().map(paired));
    let compare = |(known, bucket): (Option<KnownBucket>, _)| {
        let id = known.as_ref().map(|it| it.id);
        Ok((id, compare(index, bucket, known, reach)?))
    };
    let compared: Vec<_> = buckets
        .into_par_iter()
        .map(compare)
        .collect::<Result<_>>()?;
    let mut changes = Changes::default();
    changes.gone.extend(known.values().map(|it| it.id));
    for (id, changed) in compared {
        match changed.as_ref().is_some_and(|it| it.unread.jobs.is_none()) {
            true => changes.gone.extend(id),
            false => changes.kept.extend(id),
        }
        changes.changed.extend(changed);
    }
    Ok(changes)
}

fn compare(
    index: &Index,
    bucket: JobIdBucket,
    known: Option<KnownBucket>,
    reach: Reach,
) -> Result<Option<Changed>> {
    let is_quiet = |it: &KnownBucket| {
        it.digest.is_some() && it.written_ms < reach.buckets_since_ms && it.watched.is_empty()
    };
    if known.as_ref().is_some_and(is_quiet) {
        return Ok(None);
    }
    let opened = bucket.open().and_then(|it| Ok((it.stamp()?, it))).ok();
    let changed = |jobs, stale, listed| {
        let unread = Unread { bucket, jobs };
        Ok(Some(Changed {
            unread,
            stale,
            listed,
        }))
    };
    // Where it cannot be opened, reading it will say why.
    let (Some((stamp, open)), Some(known)) = (&opened, known) else {
        return changed(None, Vec::new(), opened.map(|it| it.0));
    };
    if known.digest == Some(stamp.digest) && known.listed_ms >= reach.listed_since_ms {
        let stale = known
            .watched
            .into_iter()
            .filter(|it| it.is_stale(open, reach));
        let (jobs, stale): (Vec<_>, _) = stale.map(|it| (it.name, it.id)).unzip();
        return if jobs.is_empty() {
            Ok(None)
        } else {
            changed(Some(jobs), stale, None)
        };
    }
    let Ok(mut jobs) = open.jobs() else {
        return changed(None, Vec::new(), None);
    };
    let folders = known_folders(index, "bucket = ?", [known.id])?;
    let mut stale = HashMap::<_, _>::from_iter(folders.iter().map(|it| (it.name.as_str(), it)));
    jobs.retain(|name| {
        let is_same = stale
            .get(name.as_str())
            .is_some_and(|it| !it.is_stale(open, reach));
        !is_same || stale.remove(name.as_str()).is_none()
    });
    changed(
        Some(jobs),
        stale.values().map(|it| it.id).collect(),
        Some(*stamp),
    )
}

impl KnownFolder {
    fn is_stale(&self, bucket: &OpenBucket, reach: Reach) -> bool {
        reach.needs_rows && !self.has_rows
            || self.expires_ms.is_some_and(|it| it <= unix_ms())
            || self.digest != bucket.job_stamp(&self.name).ok().map(|it| it.digest)
    }
}

fn known_buckets(index: &Index, uid: u32, reach: Reach) -> Result<HashMap<String, KnownBucket>> {
    let mut watched = HashMap::<i64, Vec<KnownFolder>>::new();
    let values = (uid, reach.jobs_since_ms);
    for folder in known_folders(index, "uid = ? AND watched_until_ms >= ?", values)? {
        watched.entry(folder.bucket).or_default().push(folder);
    }
    let connection = index.connection();
    let mut select = connection.prepare_cached(
        "SELECT name, id, digest, written_ms, listed_ms FROM buckets WHERE uid = ?",
    )?;
    let buckets = select.query_map([uid], |row| {
        let id = row.get(1)?;
        let bucket = KnownBucket {
            id,
            digest: row.get(2)?,
            written_ms: row.get(3)?,
            listed_ms: row.get(4)?,
            watched: watched.remove(&id).unwrap_or_default(),
        };
        Ok((row.get(0)?, bucket))
    })?;
    Ok(buckets.collect::<Result<_, _>>()?)
}

fn known_folders(index: &Index, condition: &str, values: impl Params) -> Result<Vec<KnownFolder>> {
    let connection = index.connection();
    let mut select = connection.prepare_cached(&format!(
        "SELECT id, bucket, name, digest, has_rows, expires_ms FROM folders WHERE {condition}"
    ))?;
    let folders = select.query_map(values, |row| {
        Ok(KnownFolder {
            id: row.get(0)?,
            bucket: row.get(1)?,
            name: row.get(2)?,
            digest: row.get(3)?,
            has_rows: row.get(4)?,
            expires_ms: row.get(5)?,
        })
    })?;
    Ok(folders.collect::<Result<_, _>>()?)
}
