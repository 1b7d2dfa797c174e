//! Lists one job's folder, and reads in it only the records that belong there.

use std::path::Path;
use std::{io, thread};

use steptally_core::record::Record;
use steptally_core::report::Detail;

use crate::error::{Refusal, StoreError};
use crate::folder::Folder;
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
    /// The most that the caller needs.
    pub detail: Detail,
    /// How many threads may share the files of a wide job.
    pub threads: usize,
    pub limits: Limits,
}

#[derive(Debug, Clone)]
pub(super) struct ListedFile {
    subfolder: Option<String>,
    name: String,
    pub bytes: u64,
}

#[derive(Debug)]
pub(super) struct JobFiles {
    pub reader: JobReader,
    folder: Folder,
    pub files: Vec<ListedFile>,
}

impl JobReader {
    /// The job's files. Sizes alone decide on a refusal, so that it is quick.
    pub fn list(
        self,
        folder: Folder,
        problems: &mut Vec<StoreError>,
    ) -> Result<JobFiles, StoreError> {
        let refused = |refusal| Err(StoreError::refused(folder.path.clone(), refusal));
        let (mut files, mut entries, mut total_bytes) = (Vec::new(), 0, 0);
        let mut subfolders = vec![None];
        while let Some(subfolder) = subfolders.pop() {
            let inner = subfolder.as_deref().map(|it| folder.child(it));
            let here = match &inner {
                None => &folder,
                Some(Ok(inner)) => inner,
                Some(Err(_)) => continue,
            };
            let names = here.entries().map_err(|it| problems.push(it));
            for name in names.into_iter().flatten() {
                let Ok(name) = name.map_err(|it| problems.push(it)) else {
                    break;
                };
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
        Ok(JobFiles {
            reader: self,
            folder,
            files,
        })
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

impl JobFiles {
    pub fn path(&self) -> &Path {
        &self.folder.path
    }

    /// Adds a file's records to `records`, until they overrun `room`.
    pub fn read(
        &self,
        file: &ListedFile,
        detail: Detail,
        room: &Room,
        records: &mut Vec<Record>,
    ) -> Result<(), StoreError> {
        if room.is_overrun() {
            return Ok(());
        }
        self.read_while(file, detail, |record, bytes| {
            records.push(record);
            room.take(bytes)
        })
    }

    /// At least one record, and all of one node.
    pub fn first_records(&self, file: &ListedFile, most: usize) -> Result<Vec<Record>, StoreError> {
        let mut records: Vec<Record> = Vec::new();
        let room = Room::new(1 << 20);
        let read = self.read_while(file, Detail::Whole, |record, bytes| {
            let is_same_node = records.first().is_none_or(|it| it.node == record.node);
            records.extend(is_same_node.then_some(record));
            is_same_node && records.len() < most && room.take(bytes)
        });
        if records.is_empty() {
            read?;
            let (path, source) = (self.path().join(&file.name), io::ErrorKind::NotFound.into());
            return Err(StoreError { path, source });
        }
        Ok(records)
    }

    /// The node of a file's first record. A name cannot tell: a node's may have dots, or be cut short.
    pub fn node_of(&self, file: &ListedFile) -> String {
        const LONGEST: usize = 255;
        let mut node = String::new();
        // Reading it all will say what is wrong.
        let _ = self.read_while(file, Detail::Outline, |record, _| {
            node = record.node.chars().take(LONGEST).collect();
            false
        });
        node
    }

    fn read_while(
        &self,
        file: &ListedFile,
        detail: Detail,
        take: impl FnMut(Record, u64) -> bool,
    ) -> Result<(), StoreError> {
        let parse = match (detail, self.reader.detail) {
            (Detail::Whole, Detail::Whole) => Record::from_line,
            _ => Record::outline_from_line,
        };
        let own = (self.reader.uid, self.reader.job_id);
        let parse = |line: &[u8]| match parse(line) {
            Ok(it) if (it.job.uid, it.job.job_id) == own => Ok(it),
            // A user can write anything in their own folder, but cannot speak for another there.
            Ok(Record { job, .. }) => Err(format!(
                "it is about job {} of uid {}, which does not belong here",
                job.job_id, job.uid
            )),
            Err(error) => Err(error.to_string()),
        };
        let inner = file.subfolder.as_deref().map(|it| self.folder.child(it));
        let folder = inner.transpose()?;
        let opened = RecordFile::open(folder.as_ref().unwrap_or(&self.folder), &file.name)?;
        opened.map_or(Ok(()), |it| it.read(parse, take))
    }
}
