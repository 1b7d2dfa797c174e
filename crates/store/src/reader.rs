//! Reads the records in one job's folder, and only those that belong there.

use std::thread;

use steptally_core::record::{Record, RecordError};

use crate::folder::Folder;
use crate::found::Found;
use crate::layout::ARRAY_INDEX;

pub(super) struct JobReader {
    pub uid: u32,
    pub job_id: u64,
    pub parse: fn(&[u8]) -> Result<Record, RecordError>,
    /// How many threads may share the subfolders of a large job.
    pub threads: usize,
    /// No further file is opened once the records take this much memory.
    pub most_bytes: u64,
}

impl JobReader {
    pub fn read(&self, folder: &Folder, found: &mut Found) {
        let subfolders = self.read_files(folder, found);
        let read_some = |names: &[String]| {
            let mut found = Found::default();
            for subfolder in names.iter().filter_map(|it| folder.child(it).ok()) {
                self.read_files(&subfolder, &mut found);
            }
            found
        };
        let mut shares = subfolders.chunks(subfolders.len().div_ceil(self.threads).max(1));
        let Some(own) = shares.next() else { return };
        thread::scope(|scope| {
            let start =
                |names| thread::Builder::new().spawn_scoped(scope, move || read_some(names));
            let helpers: Vec<_> = shares.map(|names| (names, start(names))).collect();
            let helped = helpers.into_iter().map(|(names, helper)| {
                let part = helper.ok().and_then(|it| it.join().ok());
                part.unwrap_or_else(|| read_some(names))
            });
            for part in [read_some(own)].into_iter().chain(helped) {
                found.records.extend(part.records);
                found.problems.extend(part.problems);
            }
        });
    }

    /// Reads the folder's own files, and returns the names that may be subfolders of records.
    fn read_files(&self, folder: &Folder, found: &mut Found) -> Vec<String> {
        let names = folder.names().map_err(|it| found.problems.push(it));
        let (files, mut others): (Vec<_>, Vec<_>) =
            (names.unwrap_or_default().into_iter()).partition(|it| it.ends_with(".jsonl"));
        for name in files {
            if found.weight_bytes > self.most_bytes {
                break;
            }
            folder.read_with(&name, found, |line| match (self.parse)(line) {
                Ok(it) if (it.job.uid, it.job.job_id) == (self.uid, self.job_id) => Ok(it),
                // A user can write anything in their own folder, but cannot speak for another there.
                Ok(Record { job, .. }) => Err(format!(
                    "it is about job {} of uid {}, which does not belong here",
                    job.job_id, job.uid
                )),
                Err(error) => Err(error.to_string()),
            });
        }
        others.retain(|it| it != ARRAY_INDEX);
        others
    }
}
