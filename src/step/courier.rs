//! Carries the step's records to the node's spool, and from there to dir=, which may hang.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use once_cell::sync::OnceCell;
use steptally_core::record::Record;
use steptally_linux::sys::{set_own_umask, shed_privileges, with_steady_identity};
use steptally_linux::worker::{Worker, call_in_process};
use steptally_sampler::DEADLINE;
use steptally_slurm::options::Options;
use steptally_store::{Archive, JobFolder, Spool, StoreError, mark_interrupted};

use super::identity::Identity;
use super::timetable::{Plan, Situation, Timetable, went_well};

/// One step in this many checks the spool's size, which means listing it.
const TRIMMING_STEPS: u32 = 64;
const UMASK: u32 = 0o022;

#[derive(Debug)]
struct Shared {
    identity: Identity,
    archive: Archive,
    spool: Spool,
    folder: OnceCell<JobFolder>,
    is_delivering: AtomicBool,
}

#[derive(Debug, Clone)]
pub struct Courier {
    shared: Arc<Shared>,
    worker: Worker<()>,
    timetable: Timetable,
}

#[derive(Debug, Default)]
pub struct Receipt {
    /// The job's records, as far as they were wanted and could be read.
    pub records: Vec<Record>,
    /// What to tell the user if delivery failed.
    pub problem: Option<String>,
}

impl Courier {
    pub fn start(options: &Options, identity: Identity, record: &Record) -> io::Result<Self> {
        Ok(Self {
            shared: Arc::new(Shared {
                identity,
                archive: Archive {
                    root: options.dir.clone(),
                },
                spool: Spool::new(&options.state, &record.job.cluster, &record.node),
                folder: OnceCell::new(),
                is_delivering: AtomicBool::new(false),
            }),
            worker: Worker::start_steady("tally-deliver", || set_own_umask(UMASK))?,
            timetable: Timetable::new(options.record_after.as_secs_f64()),
        })
    }

    pub fn record_path(&self, record: &Record) -> PathBuf {
        self.shared.archive.path_of(record)
    }

    /// Enters the job's folder on the node, and sees to what other jobs have left in the spool.
    pub fn enter(&self) -> Result<PathBuf, StoreError> {
        let shared = self.shared.clone();
        let identity = shared.identity;
        shared
            .folder
            .get_or_try_init(|| shared.spool.enter(identity.job_id.into()))?;
        let path = shared.spool.job_path(identity.job_id.into());
        if !identity.is_extern()
            && (identity.is_carrier() || identity.step_id.is_multiple_of(TRIMMING_STEPS))
        {
            self.worker.submit(move |()| {
                shed_privileges(&[]);
                shared.spool.trim();
                shared.spool.drain(&shared.archive);
            });
        }
        Ok(path)
    }

    /// Stores a running step's record. It does not wait for dir=.
    pub fn checkpoint(&mut self, record: &Record) {
        let shared = self.shared.clone();
        let folder = shared.spool(record);
        if !self.timetable.is_due(record.elapsed_seconds) || shared.identity.is_extern() {
            return;
        }
        let is_carried = !shared.identity.is_carrier()
            && folder
                .and_then(JobFolder::carrier)
                .is_some_and(|it| !it.is_extern);
        if !is_carried && !shared.is_delivering.swap(true, Ordering::Relaxed) {
            let (record, is_spooled) = (record.clone(), folder.is_some());
            self.worker.submit(move |()| {
                // The step's end reports a failure that lasts.
                let _ = shared.deliver(&record, is_spooled);
                shared.is_delivering.store(false, Ordering::Relaxed);
            });
        }
    }

    /// Stores a final record. With `read_back`, the receipt holds the whole job's records.
    pub fn hand_in(&self, record: &Record, read_back: bool) -> Receipt {
        let folder = self.shared.spool(record);
        let on_node = || folder.map(JobFolder::records).unwrap_or_default();
        let plan = folder.map_or(Plan::Deliver, |folder| {
            let situation = Situation {
                carrier: folder.carrier(),
                spans_the_job: self.shared.identity.is_carrier()
                    || self.shared.identity.is_whole_job,
                seconds_since_delivery: folder.seconds_since_delivery(),
                needs_other_nodes: read_back && record.node_count > 1,
            };
            self.timetable.at_end(record, situation)
        });
        let mut receipt = Receipt::default();
        let discarded = (plan == Plan::Discard)
            .then(on_node)
            .filter(|records| records.iter().all(went_well));
        if let Some((folder, records)) = folder.zip(discarded.as_ref()) {
            folder.forget(records);
        } else if plan != Plan::Leave {
            match self.deliver(record, folder.is_some(), read_back) {
                Ok(records) => receipt.records = records,
                Err(cause) => {
                    receipt.problem = Some(self.shared.undelivered(&cause, folder.is_some()))
                }
            }
        }
        if read_back {
            receipt.records.extend(discarded.unwrap_or_else(on_node));
            receipt.records.push(record.clone());
            mark_interrupted(&mut receipt.records);
        }
        receipt
    }

    pub fn leave(&self) {
        self.shared.folder.get().inspect(|folder| folder.leave());
    }

    fn deliver(
        &self,
        record: &Record,
        is_spooled: bool,
        read_back: bool,
    ) -> Result<Vec<Record>, String> {
        let (shared, record) = (self.shared.clone(), record.clone());
        let deliver = move || {
            shared.deliver(&record, is_spooled)?;
            let everyones =
                read_back.then(|| shared.archive.read_as(shared.identity.owner, &record.job));
            Ok::<_, StoreError>(everyones.transpose()?.unwrap_or_default().records)
        };
        let no_answer = format!("no answer within {} s", DEADLINE.as_secs());
        if !self.shared.identity.is_extern() {
            let delivered = self.worker.call(DEADLINE, move |()| deliver());
            return delivered.ok_or(no_answer)?.map_err(|it| it.to_string());
        }
        // As the extern step ends, Slurm 24.11 changes its user, which waits for every thread.
        // One that hung on dir= would keep the job from ever ending.
        let failure = call_in_process(DEADLINE, || {
            set_own_umask(UMASK);
            with_steady_identity(deliver)
                .err()
                .map(|it| it.to_string())
                .unwrap_or_default()
        });
        match failure {
            Ok(cause) if cause.is_empty() => Ok(Vec::new()),
            Ok(cause) => Err(cause),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(no_answer),
            Err(error) => Err(error.to_string()),
        }
    }
}

impl Shared {
    /// The folder that now holds the record, if one does.
    fn spool(&self, record: &Record) -> Option<&JobFolder> {
        self.folder.get().filter(|it| it.checkpoint(record).is_ok())
    }

    fn deliver(&self, record: &Record, is_spooled: bool) -> Result<(), StoreError> {
        shed_privileges(&[]);
        match self.folder.get().filter(|_| is_spooled) {
            Some(folder) => folder.deliver(&self.archive),
            None => self
                .archive
                .merge(self.identity.owner, std::slice::from_ref(record)),
        }
    }

    fn undelivered(&self, cause: &str, is_spooled: bool) -> String {
        let fate = if is_spooled {
            "waits on this node"
        } else {
            "is lost"
        };
        format!(
            "cannot write to dir={} ({cause}), so this job's record {fate}. An admin should check \
             that it is mounted and has room, and that root can write to it or its mode is 1777",
            self.archive.root.display()
        )
    }
}
