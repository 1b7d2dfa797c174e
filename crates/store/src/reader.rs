//! Reads the records in one job's folder, and only those that belong there.

use std::thread;

use steptally_core::record::{Record, RecordError};

use crate::error::{Refusal, StoreError};
use crate::folder::Folder;
use crate::found::Found;
use crate::guard::Room;
use crate::layout::ARRAY_INDEX;
use crate::limits::{FILE_BYTES, JOB_FILES, Limits};
use crate::record_file::RecordFile;

/// Fewer files than this are not worth a thread.
const LEAST_SHARE: usize = 32;

#[derive(Debug, Clone, Copy)]
pub(super) struct JobReader {
    pub uid: u32,
    pub job_id: u64,
    pub parse: fn(&[u8]) -> Result<Record, RecordError>,
    /// How many threads may share the files of a wide job.
    pub threads: usize,
    pub limits: Limits,
}

#[derive(Debug, Clone)]
pub(super) struct ListedFile {
    subfolder: Option<String>,
    name: String,
    #[allow(dead_code)]
    pub bytes: u64,
}

impl JobReader {
    pub fn read(&self, folder: Folder, found: &mut Found) {
        let files = match self.list(&folder, &mut found.problems) {
            Ok(files) => files,
            Err(error) => return found.problems.push(error),
        };
        let room = Room::new(self.limits.memory_bytes);
        let parts = self.in_threads(&files, |file| self.read_file(&folder, file, &room));
        if room.is_overrun() {
            return found.problems.push(room.refusal(folder.path));
        }
        for part in parts {
            found.records.extend(part.records);
            found.problems.extend(part.problems);
        }
    }

    /// The job's files. Sizes alone decide on a refusal, so that it is quick.
    fn list(
        &self,
        folder: &Folder,
        problems: &mut Vec<StoreError>,
    ) -> Result<Vec<ListedFile>, StoreError> {
        let refused = |refusal| Err(StoreError::refused(folder.path.clone(), refusal));
        let (mut files, mut entries, mut total_bytes) = (Vec::new(), 0, 0);
        let mut subfolders = vec![None];
        while let Some(subfolder) = subfolders.pop() {
            let inner = subfolder.as_deref().map(|it| folder.child(it));
            let here = match &inner {
                None => folder,
                Some(Ok(inner)) => inner,
                Some(Err(_)) => continue,
            };
            let names = here.entries().map_err(|it| problems.push(it));
            for name in names.into_iter().flatten() {
                entries += 1;
                if entries > JOB_FILES {
                    return refused(Refusal::ManyFiles);
                } else if name.starts_with('.') || name == ARRAY_INDEX {
                    continue;
                } else if !name.ends_with(".jsonl") {
                    subfolders.extend(subfolder.is_none().then_some(Some(name)));
                    continue;
                }
                // Opening it will say what is wrong.
                let bytes = here.stat_of(&name).map_or(0, |it| it.st_size as u64);
                if bytes > FILE_BYTES {
                    let path = here.path.join(name);
                    problems.push(StoreError::refused(path, Refusal::LargeFile { bytes }));
                    continue;
                }
                total_bytes += bytes;
                if total_bytes > self.limits.job_bytes {
                    let limit_bytes = self.limits.job_bytes;
                    return refused(Refusal::LargeJob { limit_bytes });
                }
                files.push(ListedFile {
                    subfolder: subfolder.clone(),
                    name,
                    bytes,
                });
            }
        }
        Ok(files)
    }

    /// The file's records, until they overrun `room`.
    pub fn read_file(&self, folder: &Folder, file: &ListedFile, room: &Room) -> Found {
        let parse = |line: &[u8]| match (self.parse)(line) {
            Ok(it) if (it.job.uid, it.job.job_id) == (self.uid, self.job_id) => Ok(it),
            // A user can write anything in their own folder, but cannot speak for another there.
            Ok(Record { job, .. }) => Err(format!(
                "it is about job {} of uid {}, which does not belong here",
                job.job_id, job.uid
            )),
            Err(error) => Err(error.to_string()),
        };
        let mut found = Found::default();
        let inner = file.subfolder.as_deref().map(|it| folder.child(it));
        match inner.transpose() {
            _ if room.is_overrun() => {}
            Ok(inner) => {
                let place = (inner.as_ref().unwrap_or(folder), &file.name[..]);
                RecordFile::read_into(place, parse, &mut found, room);
                found.records.shrink_to_fit();
            }
            Err(error) => found.problems.push(error),
        }
        found
    }

    /// What `work` makes of each item, in order.
    pub fn in_threads<T: Sync, R: Send>(
        &self,
        items: &[T],
        work: impl Fn(&T) -> R + Sync,
    ) -> Vec<R> {
        let work_on = |share: &[T]| Vec::from_iter(share.iter().map(&work));
        let mut shares = items.chunks(items.len().div_ceil(self.threads).max(LEAST_SHARE));
        let own = shares.next().unwrap_or_default();
        thread::scope(|scope| {
            let start = |share| thread::Builder::new().spawn_scoped(scope, move || work_on(share));
            let helpers: Vec<_> = shares.map(|share| (share, start(share))).collect();
            let mut results = work_on(own);
            for (share, helper) in helpers {
                let part = helper.ok().and_then(|it| it.join().ok());
                results.extend(part.unwrap_or_else(|| work_on(share)));
            }
            results
        })
    }
}
