//! Going through a whole archive, a thousand job ids at a time: to list jobs, or to remove them.

use std::path::PathBuf;

use steptally_core::report::Detail;

use crate::archive::{Archive, Owner};
use crate::error::StoreError;
use crate::folder::Folder;
use crate::found::Found;
use crate::limits::Limits;
use crate::reader::JobReader;

/// A job's folder holds files, and subfolders of files.
const DEEPEST: u32 = 2;
/// In place of a name that could not be listed. No entry has it.
const UNLISTED: &str = "";

/// One folder `UID/CLUSTER/THOUSAND`. It holds no descriptor, as there may be very many.
#[derive(Debug)]
pub struct JobIdBucket {
    root: PathBuf,
    uid: u32,
    cluster: String,
    thousand: String,
}

/// A job's folder that was removed, or would be.
#[derive(Debug)]
pub struct Pruned {
    pub path: PathBuf,
    pub bytes: u64,
}

impl Archive {
    /// A folder above them that cannot be listed stands as one bucket, every use of which says why.
    pub fn buckets(&self, uid: u32) -> Vec<JobIdBucket> {
        let bucket = |cluster: &str, thousand: &str| JobIdBucket {
            root: self.root.clone(),
            uid,
            cluster: cluster.into(),
            thousand: thousand.into(),
        };
        let mut buckets = Vec::new();
        for cluster in self.clusters_or_problems(uid) {
            let Ok(cluster) = cluster else {
                return vec![bucket(UNLISTED, UNLISTED)];
            };
            let name = cluster.path.file_name().unwrap_or_default();
            let name = name.to_string_lossy();
            match numbered(&cluster) {
                Ok(all) => buckets.extend(all.iter().map(|(_, it)| bucket(&name, it))),
                Err(_) => buckets.push(bucket(&name, UNLISTED)),
            }
        }
        buckets
    }

    /// The buckets as their owner sees them, which works where root is squashed.
    pub fn buckets_as_owner(&self, uid: u32) -> Result<Vec<JobIdBucket>, StoreError> {
        Owner::without_group(uid).act(&Folder::open(&self.root)?, || Ok(self.buckets(uid)))
    }
}

impl JobIdBucket {
    /// Passes on the outlines of each job's records, unless it was last written before `since_ms`.
    pub fn read_outlines(
        &self,
        since_ms: Option<u64>,
        mut each: impl FnMut(Found),
    ) -> Result<(), StoreError> {
        let bucket = self.open_cluster()?.child(&self.thousand)?;
        for (job_id, name) in numbered(&bucket)? {
            let mut found = Found::default();
            match bucket.child(&name) {
                Ok(job) if since_ms.is_some_and(|it| is_certainly_older(&job, it)) => continue,
                Ok(job) => {
                    let reader = JobReader {
                        uid: self.uid,
                        job_id,
                        detail: Detail::Outline,
                        threads: 1,
                        limits: Limits::COMMAND,
                    };
                    found.add_job(reader, job);
                }
                Err(error) => found.problems.push(error),
            }
            each(found);
        }
        Ok(())
    }

    /// Removes, with their owner's rights, the jobs of which nothing was written since `before_ms`.
    pub fn prune(
        &self,
        before_ms: u64,
        is_dry_run: bool,
        mut each: impl FnMut(Result<Pruned, StoreError>),
    ) -> Result<(), StoreError> {
        Owner::without_group(self.uid).act(&Folder::open(&self.root)?, || {
            let cluster = self.open_cluster()?;
            let bucket = cluster.child(&self.thousand)?;
            let is_idle = changed_ms(&bucket.stat()?) < before_ms;
            for (_, name) in numbered(&bucket)? {
                let (mut newest_ms, mut bytes) = (0, 0);
                let measured = walk(&bucket, &name, DEEPEST, &mut |folder, name| {
                    let stat = folder.stat_of(name)?;
                    newest_ms = changed_ms(&stat).max(newest_ms);
                    bytes += stat.st_blocks as u64 * 512;
                    Ok(())
                });
                let removed = match measured {
                    Ok(()) if newest_ms >= before_ms => continue,
                    Ok(()) if !is_dry_run => walk(&bucket, &name, DEEPEST, &mut Folder::unlink),
                    other => other,
                };
                let path = bucket.path.join(name);
                each(removed.map(|()| Pruned { path, bytes }));
            }
            if is_idle && !is_dry_run {
                // This fails, as it should, while jobs remain.
                let _ = cluster.unlink(&self.thousand);
            }
            Ok(())
        })
    }

    fn open_cluster(&self) -> Result<Folder, StoreError> {
        let open = |parent: Folder, name: &str| {
            if name == UNLISTED {
                parent.names()?;
            }
            Ok::<_, StoreError>(parent)
        };
        let home = Folder::open(&self.root)?.child(&self.uid.to_string())?;
        let home = open(home.require_owner(self.uid)?, &self.cluster)?;
        open(home.child(&self.cluster)?, &self.thousand)
    }
}

fn numbered(folder: &Folder) -> Result<Vec<(u64, String)>, StoreError> {
    let names = folder.names()?.into_iter();
    let mut entries: Vec<_> = names
        .filter_map(|it| Some((it.parse().ok()?, it)))
        .collect();
    entries.sort_unstable();
    Ok(entries)
}

fn changed_ms(stat: &rustix::fs::Stat) -> u64 {
    u64::try_from(stat.st_mtime).map_or(0, |seconds| seconds.saturating_mul(1000))
}

/// A write in a subfolder does not show in the job's folder, so only one with none can tell.
fn is_certainly_older(job: &Folder, since_ms: u64) -> bool {
    job.stat()
        .is_ok_and(|it| it.st_nlink == 2 && changed_ms(&it) < since_ms)
}

/// Visits an entry after all that is in it. It follows no link.
fn walk(
    parent: &Folder,
    name: &str,
    depth: u32,
    visit: &mut impl FnMut(&Folder, &str) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    if depth > 0
        && let Ok(folder) = parent.child(name)
    {
        for inner in folder.all_names()? {
            walk(&folder, &inner, depth - 1, visit)?;
        }
    }
    visit(parent, name)
}
