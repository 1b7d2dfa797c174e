//! What has changed in some users' folders since the index read them. It opens no record.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use rayon::prelude::*;
use rusqlite::Params;
use steptally_linux::clock::unix_ms;
use steptally_store::{Archive, JobIdBucket, OpenBucket, Stamp};

use super::file::Index;
use crate::runs::reader::Unread;

/// How far to look. What lies further back is taken to be as it was.
#[derive(Debug, Clone, Copy)]
pub struct CheckLimits {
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
    /// The buckets whose rows hold, but for those of stale folders.
    pub kept_buckets: HashSet<i64>,
    /// The buckets that have gone, or that cannot be read.
    pub gone_buckets: Vec<i64>,
    /// The folders that have changed or gone.
    pub stale_folders: HashSet<i64>,
    pub unread: Vec<Unread>,
}

enum Comparison {
    Same,
    /// The index has nothing of the bucket that can be used.
    Unknown(Option<Stamp>),
    Changed {
        jobs: Vec<String>,
        stale_folders: Vec<i64>,
        listed: Option<Stamp>,
    },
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

pub fn find(
    index: &Index,
    archive: &Archive,
    uids: impl IntoIterator<Item = u32>,
    limits: CheckLimits,
) -> Result<Changes> {
    let mut changes = Changes::default();
    for uid in uids {
        let (mut known, buckets) = (known_buckets(index, uid, limits)?, archive.buckets(uid));
        let compare = |it: &JobIdBucket| compare(index, it, known.get(&it.name()), limits);
        let comparisons: Vec<_> = buckets.par_iter().map(compare).collect::<Result<_>>()?;
        for (bucket, comparison) in buckets.into_iter().zip(comparisons) {
            if !matches!(comparison, Comparison::Unknown(_)) {
                (changes.kept_buckets).extend(known.remove(&bucket.name()).map(|it| it.id));
            }
            let (jobs, listed) = match comparison {
                Comparison::Same => continue,
                Comparison::Unknown(stamp) => (None, stamp),
                Comparison::Changed {
                    jobs,
                    stale_folders,
                    listed,
                } => {
                    changes.stale_folders.extend(stale_folders);
                    (Some(jobs), listed)
                }
            };
            changes.unread.push(Unread {
                bucket,
                jobs,
                listed,
            });
        }
        changes.gone_buckets.extend(known.values().map(|it| it.id));
    }
    Ok(changes)
}

fn compare(
    index: &Index,
    bucket: &JobIdBucket,
    known: Option<&KnownBucket>,
    limits: CheckLimits,
) -> Result<Comparison> {
    let is_too_old_to_check = |it: &KnownBucket| {
        it.digest.is_some() && it.written_ms < limits.buckets_since_ms && it.watched.is_empty()
    };
    if known.is_some_and(is_too_old_to_check) {
        return Ok(Comparison::Same);
    }
    // Where it cannot be opened or listed, reading it will say why.
    let Ok((stamp, open)) = bucket.open().and_then(|it| Ok((it.stamp()?, it))) else {
        return Ok(Comparison::Unknown(None));
    };
    let Some(known) = known else {
        return Ok(Comparison::Unknown(Some(stamp)));
    };
    if known.digest == Some(stamp.digest) && known.listed_ms >= limits.listed_since_ms {
        let stale = known.watched.iter().filter(|it| it.is_stale(&open, limits));
        let (jobs, stale_folders): (Vec<_>, _) = stale.map(|it| (it.name.clone(), it.id)).unzip();
        return Ok(match jobs.is_empty() {
            true => Comparison::Same,
            false => Comparison::Changed {
                jobs,
                stale_folders,
                listed: None,
            },
        });
    }
    let Ok(mut jobs) = open.jobs() else {
        return Ok(Comparison::Unknown(None));
    };
    let folders = known_folders(index, "bucket = ?", [known.id])?;
    let present = HashSet::<_>::from_iter(&jobs);
    let is_stale = |it: &&KnownFolder| !present.contains(&it.name) || it.is_stale(&open, limits);
    let (stale, same): (Vec<_>, Vec<_>) = folders.iter().partition(is_stale);
    let same = HashSet::<_>::from_iter(same.iter().map(|it| &it.name));
    jobs.retain(|name| !same.contains(name));
    Ok(Comparison::Changed {
        jobs,
        stale_folders: stale.iter().map(|it| it.id).collect(),
        listed: Some(stamp),
    })
}

impl KnownFolder {
    fn is_stale(&self, bucket: &OpenBucket, limits: CheckLimits) -> bool {
        limits.needs_rows && !self.has_rows
            || self.expires_ms.is_some_and(|it| it <= unix_ms())
            || self.digest != bucket.job_stamp(&self.name).ok().map(|it| it.digest)
    }
}

fn known_buckets(
    index: &Index,
    uid: u32,
    limits: CheckLimits,
) -> Result<HashMap<String, KnownBucket>> {
    let mut watched = HashMap::<i64, Vec<KnownFolder>>::new();
    let values = (uid, limits.jobs_since_ms);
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
