//! Keeps the command's record in the user's own folder, so that it outlives a SIGKILL.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use steptally_core::record::{Event, Record};
use steptally_core::view;
use steptally_linux::worker::Worker;
use steptally_sampler::Host;
use steptally_store::{Archive, JobFolder, Owner, Spool, mark_interrupted};

use super::setting::Setting;
use crate::places::own_scratch;
use crate::stderr::tell;

/// A home folder is often NFS, which may hang.
const DEADLINE: Duration = Duration::from_secs(10);

struct RecordWriter {
    archive: Option<Archive>,
    owner: Owner,
    has_complained: bool,
}

impl RecordWriter {
    fn put(&mut self, record: &Record) {
        let failure = self
            .archive
            .as_ref()
            .and_then(|it| it.put(self.owner, record).err());
        if let Some(error) = failure.filter(|_| !std::mem::replace(&mut self.has_complained, true))
        {
            log::warn!("cannot keep the record in {error}; name another folder with --dir");
        }
    }
}

#[derive(Clone)]
pub struct RunHost {
    writer: Worker<RecordWriter>,
    /// The newest checkpoint that is not written yet. A slow disk skips the older ones.
    waiting: Arc<Mutex<Option<Record>>>,
    /// Where the ranks of a job on this node meet.
    spool: Option<(Spool, u64)>,
    folder: Arc<OnceLock<JobFolder>>,
}

impl RunHost {
    pub fn start(setting: &Setting) -> io::Result<Self> {
        let writer = RecordWriter {
            archive: setting.archive.clone(),
            owner: setting.owner,
            has_complained: false,
        };
        let record = &setting.config.record;
        let scratch = setting.is_in_job.then(own_scratch).and_then(Result::ok);
        Ok(Self {
            writer: Worker::start("tally-keep", || writer)?,
            waiting: Arc::default(),
            spool: scratch.map(|it| {
                (
                    Spool::new(&it.join("live"), &record.job.cluster, &record.node),
                    record.job.job_id,
                )
            }),
            folder: Arc::default(),
        })
    }

    /// Writes the final record, and returns those of the job that are there already.
    pub fn store_final(&self, record: &Record) -> Vec<Record> {
        self.folder.get().inspect(|folder| folder.leave());
        let (record, has_ranks) = (record.clone(), self.spool.is_some());
        let everyones = self.writer.call(DEADLINE, move |writer| {
            writer.put(&record);
            let is_reader = has_ranks && record.tasks.iter().any(|it| it.task == 0);
            let archive = writer.archive.as_ref().filter(|_| is_reader);
            archive
                .map(|it| it.read_as(writer.owner, &record.job))
                .and_then(|found| {
                    let warn = |it: &_| log::warn!("the summary covers only this rank: {it}");
                    found.inspect_err(warn).ok()
                })
                .unwrap_or_default()
                .records
        });
        let mut records = everyones.unwrap_or_else(|| {
            log::warn!(
                "the folder for records did not answer within {} s",
                DEADLINE.as_secs()
            );
            Vec::new()
        });
        mark_interrupted(&mut records);
        records
    }
}

impl Host for RunHost {
    fn job_state_dir(&mut self) -> Result<Option<PathBuf>, String> {
        let Some((spool, job_id)) = &self.spool else {
            return Ok(None);
        };
        let _ = self.folder.set(
            spool
                .enter(*job_id)
                .map_err(|error| format!("cannot use {error}"))?,
        );
        Ok(Some(spool.job_path(*job_id)))
    }

    fn checkpoint(&mut self, record: &Record) {
        if self
            .waiting
            .lock()
            .is_ok_and(|mut it| it.replace(record.clone()).is_none())
        {
            let waiting = self.waiting.clone();
            self.writer.submit(move |writer| {
                let newest = waiting.lock().ok().and_then(|mut it| it.take());
                newest.inspect(|record| writer.put(record));
            });
        }
    }

    fn announce(&mut self, record: &Record, event: &Event) {
        view::verdict(record, event)
            .iter()
            .flat_map(|it| it.lines())
            .for_each(|line| tell(line));
    }
}
