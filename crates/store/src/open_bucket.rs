//! Reads the jobs of one bucket, or only tells whether they have changed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use rustix::fs::{FileType, Stat};
use steptally_core::report::Detail;

use crate::archive::Owner;
use crate::error::StoreError;
use crate::folder::{Folder, changed_ms};
use crate::found::Found;
use crate::layout::ARRAY_INDEX;
use crate::limits::{JOB_FILES, Limits};
use crate::reader::JobReader;

#[derive(Debug)]
pub struct OpenBucket {
    folder: Folder,
    uid: u32,
    /// Whose rights to read with, if not the caller's.
    owner: Option<Owner>,
}

/// The state of a folder, as far as it shows without opening a file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stamp {
    /// It differs after a change.
    pub digest: i64,
    /// Unix time of the last write, which the owner can set at will.
    pub written_ms: u64,
    /// The time by which [`OpenBucket::read`] passes over a job, if its folder alone can tell.
    pub untouched_since_ms: Option<u64>,
}

impl Stamp {
    /// The order in which entries are added does not matter.
    fn add(&mut self, name: &str, stat: &Stat) {
        let mut hasher = DefaultHasher::new();
        (name, stat.st_ino, stat.st_size, stat.st_nlink).hash(&mut hasher);
        (stat.st_ctime, stat.st_ctime_nsec, stat.st_mtime).hash(&mut hasher);
        self.digest = self.digest.wrapping_add(hasher.finish() as i64);
        self.written_ms = self.written_ms.max(changed_ms(stat));
    }

    fn add_entries(
        &mut self,
        folder: &Folder,
        is_top: bool,
        room: &mut usize,
    ) -> Result<(), StoreError> {
        for name in folder.entries()?.take(*room) {
            let name = name?;
            *room = room.saturating_sub(1);
            // A draft can go at any moment, and no reader opens one.
            if name.starts_with('.') || name == ARRAY_INDEX {
                continue;
            }
            let stat = folder.stat_of(&name)?;
            self.add(&name, &stat);
            if is_top && FileType::from_raw_mode(stat.st_mode) == FileType::Directory {
                self.add_entries(&folder.child(&name)?, false, room)?;
            }
        }
        Ok(())
    }
}

impl OpenBucket {
    pub(super) fn new(folder: Folder, uid: u32, owner: Option<Owner>) -> Self {
        Self { folder, uid, owner }
    }

    pub fn path(&self) -> &Path {
        &self.folder.path
    }

    /// It changes when a job's folder comes or goes, but not with what is in one.
    pub fn stamp(&self) -> Result<Stamp, StoreError> {
        let mut stamp = Stamp::default();
        stamp.add("", &self.with_rights(|| self.folder.stat())?);
        Ok(stamp)
    }

    /// The names of its jobs' folders.
    pub fn jobs(&self) -> Result<Vec<String>, StoreError> {
        self.with_rights(|| self.folder.numbered())
    }

    /// It changes with each of the job's files.
    pub fn job_stamp(&self, job: &str) -> Result<Stamp, StoreError> {
        self.with_rights(|| {
            let (mut stamp, mut room) = (Stamp::default(), JOB_FILES + 1);
            let folder = self.folder.child(job)?;
            let stat = folder.stat()?;
            stamp.add("", &stat);
            stamp.untouched_since_ms = untouched_since_ms(&stat);
            stamp.add_entries(&folder, true, &mut room)?;
            Ok(stamp)
        })
    }

    /// What `then` makes of a job's records, unless it was last written before `since_ms`. A large
    /// job's files are read only while `then` runs, so that has the rights of the reader.
    pub fn read<T>(
        &self,
        job: &str,
        detail: Detail,
        since_ms: Option<u64>,
        then: impl FnOnce(Found) -> T,
    ) -> Result<Option<T>, StoreError> {
        self.with_rights(|| {
            let folder = self.folder.child(job)?;
            let untouched_ms = since_ms.and_then(|_| untouched_since_ms(&folder.stat().ok()?));
            let is_older = untouched_ms.is_some() && untouched_ms < since_ms;
            let Some(job_id) = job.parse().ok().filter(|_| !is_older) else {
                return Ok(None);
            };
            let reader = JobReader {
                uid: self.uid,
                job_id,
                detail,
                // Rights are those of one thread.
                threads: 1,
                limits: Limits::COMMAND,
            };
            let mut found = Found::default();
            found.add_job(reader, folder);
            Ok(Some(then(found)))
        })
    }

    fn with_rights<T>(
        &self,
        action: impl FnOnce() -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        match self.owner {
            Some(owner) => owner.act(&self.folder, action),
            None => action(),
        }
    }
}

/// A write in a subfolder does not show in the job's folder, so only one with none can tell.
fn untouched_since_ms(job: &Stat) -> Option<u64> {
    (job.st_nlink == 2).then(|| changed_ms(job))
}
