//! Every run of some users' jobs: from the index where that is up to date, and else from the records.

pub mod reader;
pub mod row;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use parking_lot::Mutex;
use steptally_core::name::printable;
use steptally_core::report::Detail;
use steptally_store::Archive;

use self::reader::{Reader, Unread};
use self::row::RunRow;
use crate::arguments::IndexChoice;
use crate::index::file::Index;
use crate::index::query::{self, Wanted};
use crate::places::Places;
use crate::progress::Progress;
use crate::{history, scan};

pub struct Search<'a> {
    pub places: &'a Places,
    pub wanted: Wanted<'a>,
    /// The least that must be read of a record.
    pub detail: Detail,
    pub index: &'a IndexChoice,
}

impl Search<'_> {
    /// Adds each run to what `start` makes, in no order. If the index fails, it starts again without.
    pub fn fold<T: Send>(&self, start: impl Fn() -> T, add: impl Fn(&mut T, RunRow) + Sync) -> T {
        let attempt = |index: Option<&Index>| {
            let state = Mutex::new((start(), Seen::default()));
            self.each(index, |folder, row| {
                let (result, seen) = &mut *state.lock();
                if seen.is_first(folder, &row) {
                    add(result, row);
                }
            })?;
            anyhow::Ok(state.into_inner().0)
        };
        let mut index = Index::for_query(self.index, &self.places.archives[0]);
        loop {
            match attempt(index.take().as_ref()) {
                Ok(result) => return result,
                // Only the index can fail.
                Err(error) => log::warn!(
                    "reading the records, as the index failed: {}. steptally index --rebuild mends it",
                    printable(&format!("{error:#}"))
                ),
            }
        }
    }

    /// The node knows more than dir=, and dir= more than the user's own folder.
    fn each(
        &self,
        index: Option<&Index>,
        take: impl Fn(Folder, RunRow) + Sync,
    ) -> anyhow::Result<()> {
        for mut report in scan::on_node(self.places, self.wanted.uids).flatten() {
            history::settle(self.places, &mut report);
            take(Folder::OnNode, RunRow::of(report, self.detail));
        }
        for (place, archive) in self.places.archives.iter().enumerate() {
            let unread = match index.filter(|_| place == 0) {
                Some(index) => query::rows(index, archive, self.wanted, |folder, row| {
                    take(Folder::Indexed(folder), row)
                })?,
                None => self.all_buckets(archive),
            };
            let reader = Reader {
                places: self.places,
                detail: self.detail,
                since_ms: self.wanted.since_ms.map(scan::written_since_ms),
                takes_stamps: false,
                progress: &Progress::new(unread.len()),
            };
            reader.read(&unread, |bucket, name, job| {
                (job.rows.into_iter()).for_each(|it| take(Folder::Read(place, bucket, name), it));
                Ok(())
            })?;
        }
        Ok(())
    }

    fn all_buckets(&self, archive: &Archive) -> Vec<Unread> {
        let buckets = self
            .wanted
            .uids
            .iter()
            .flat_map(|uid| archive.buckets(*uid));
        buckets
            .map(|bucket| Unread {
                bucket,
                jobs: None,
                listed: None,
            })
            .collect()
    }
}

/// Where a row came from.
#[derive(Hash)]
enum Folder<'a> {
    OnNode,
    Indexed(i64),
    /// By the indexes of its archive and its bucket, and its name.
    Read(usize, usize, &'a str),
}

/// The first folder in which each job was found. Hashes stand for both, as there may be millions.
#[derive(Default)]
struct Seen {
    hasher: RandomState,
    folders: HashMap<u64, u64>,
}

impl Seen {
    fn is_first(&mut self, folder: Folder, row: &RunRow) -> bool {
        let (about, folder) = (&row.job.about, self.hasher.hash_one(folder));
        let job = self
            .hasher
            .hash_one((&about.cluster, about.uid, about.job_id));
        *self.folders.entry(job).or_insert(folder) == folder
    }
}
