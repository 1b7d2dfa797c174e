//! Going through a whole archive, a thousand job ids at a time: to list jobs, or to remove them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use steptally_core::report::Detail;

use crate::archive::{Archive, Owner};
use crate::error::StoreError;
use crate::folder::{Folder, changed_ms};
use crate::found::Found;
use crate::open_bucket::OpenBucket;

/// A job's folder holds files, and subfolders of files.
const DEEPEST: u32 = 2;
/// In place of a name that could not be listed. No entry has it.
const UNLISTED: &str = "";

/// One folder `UID/CLUSTER/THOUSAND`. It holds no descriptor, as there may be very many.
#[derive(Debug, Clone)]
pub struct JobIdBucket {
    root: Arc<Path>,
    uid: u32,
    cluster: String,
    thousand: String,
    is_read_as_owner: bool,
}

/// A job's folder that was removed, or would be.
#[derive(Debug)]
pub struct Pruned {
    pub path: PathBuf,
    pub bytes: u64,
}

impl Archive {
    /// A folder above them that cannot be listed stands as one bucket, every use of which says why.
    /// Where root is squashed, its buckets are read with their owner's rights.
    pub fn buckets(&self, uid: u32) -> Vec<JobIdBucket> {
        let own = self.list_buckets(uid, false);
        let is_unlisted = |all: &[JobIdBucket]| all.iter().any(|it| it.cluster == UNLISTED);
        let may_be_squashed = is_unlisted(&own) && rustix::process::geteuid().is_root();
        let owners = may_be_squashed.then(|| self.buckets_as_owner(uid).ok());
        owners
            .flatten()
            .filter(|it| !is_unlisted(it))
            .unwrap_or(own)
    }

    /// The buckets as their owner sees them, which works where root is squashed.
    pub fn buckets_as_owner(&self, uid: u32) -> Result<Vec<JobIdBucket>, StoreError> {
        Owner::without_group(uid).act(&Folder::open(&self.root)?, || {
            Ok(self.list_buckets(uid, true))
        })
    }

    fn list_buckets(&self, uid: u32, is_read_as_owner: bool) -> Vec<JobIdBucket> {
        let root = Arc::<Path>::from(&*self.root);
        let bucket = |cluster: &str, thousand: &str| JobIdBucket {
            root: root.clone(),
            uid,
            cluster: cluster.into(),
            thousand: thousand.into(),
            is_read_as_owner,
        };
        let mut buckets = Vec::new();
        for cluster in self.clusters_or_problems(uid) {
            let Ok(cluster) = cluster else {
                return vec![bucket(UNLISTED, UNLISTED)];
            };
            let name = cluster.path.file_name().unwrap_or_default();
            let name = name.to_string_lossy();
            match cluster.numbered() {
                Ok(all) => buckets.extend(all.iter().map(|it| bucket(&name, it))),
                Err(_) => buckets.push(bucket(&name, UNLISTED)),
            }
        }
        buckets
    }
}

impl JobIdBucket {
    pub fn uid(&self) -> u32 {
        self.uid
    }

    /// `CLUSTER/THOUSAND`
    pub fn name(&self) -> String {
        format!("{}/{}", self.cluster, self.thousand)
    }

    pub fn open(&self) -> Result<OpenBucket, StoreError> {
        let open = || self.open_cluster()?.child(&self.thousand);
        let owner = (self.is_read_as_owner).then_some(Owner::without_group(self.uid));
        let folder = match owner {
            Some(owner) => owner.act(&Folder::open(&self.root)?, open),
            None => open(),
        };
        Ok(OpenBucket::new(folder?, self.uid, owner))
    }

    /// Passes on the outlines of each job's records, unless it was last written before `since_ms`.
    pub fn read_outlines(
        &self,
        since_ms: Option<u64>,
        mut each: impl FnMut(Found),
    ) -> Result<(), StoreError> {
        let bucket = self.open()?;
        for job in bucket.jobs()? {
            if let Err(error) = bucket.read(&job, Detail::Outline, since_ms, &mut each) {
                let mut found = Found::default();
                found.problems.push(error);
                each(found);
            }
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
            for name in bucket.numbered()? {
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
