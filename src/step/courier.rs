//! Carries the step's news to the outside: records to the spool and dir=, kills to slurmctld.
//!
//! dir= is a shared file system whose operations are scarce and may hang, so a worker delivers,
//! rarely, and short steps leave their records for the job's batch or extern step to carry.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use once_cell::sync::OnceCell;
use steptally_core::record::{Event, Happening, Outcome, Record};
use steptally_core::view;
use steptally_probe::sampler::{DEADLINE, Host};
use steptally_probe::store::{Archive, JobFolder, Spool, StoreError, mark_interrupted};
use steptally_probe::sys::prepare_writing_thread;
use steptally_probe::worker::Worker;

use super::identity::Identity;
use crate::options::Options;
use crate::slurm::controller::Controller;
use crate::slurm::logging::tell_user;

/// A running step delivers after this long, then at doubling gaps up to the longest.
const FIRST_DELIVERY_SECONDS: f64 = 15.0;
const LONGEST_GAP_SECONDS: f64 = 600.0;
/// A job's first steps deliver at their ends however short they are.
const PROMPT_STEPS: u32 = 4;
const CONTROLLER_DEADLINE: Duration = Duration::from_secs(1);

#[derive(Debug)]
struct Shared {
    identity: Identity,
    archive: Archive,
    spool: Spool,
    folder: OnceCell<JobFolder>,
    is_delivering: AtomicBool,
    has_seen_kill: AtomicBool,
}

#[derive(Debug, Clone)]
pub struct Courier {
    shared: Arc<Shared>,
    files: Worker<()>,
    controller: Worker<Option<Controller>>,
    tells_user: bool,
    next_delivery_seconds: f64,
}

/// The job's records as far as they could be read, and why delivery failed, if it did.
pub type Receipt = (Vec<Record>, Option<String>);

impl Courier {
    pub fn start(
        options: &Options,
        identity: Identity,
        record: &Record,
        tells_user: bool,
    ) -> io::Result<Self> {
        Ok(Self {
            shared: Arc::new(Shared {
                identity,
                archive: Archive {
                    root: options.dir.clone(),
                },
                spool: Spool::new(&options.state, &record.job.cluster, &record.node),
                folder: OnceCell::new(),
                is_delivering: AtomicBool::new(false),
                has_seen_kill: AtomicBool::new(false),
            }),
            files: Worker::start_steady("tally-deliver", || prepare_writing_thread(0o022))?,
            controller: Worker::start("tally-control", Controller::get)?,
            tells_user,
            next_delivery_seconds: FIRST_DELIVERY_SECONDS,
        })
    }

    pub fn record_path(&self, record: &Record) -> PathBuf {
        self.shared.archive.path_of(record)
    }

    pub fn has_seen_kill(&self) -> bool {
        self.shared.has_seen_kill.load(Ordering::Relaxed)
    }

    /// `None` if slurmctld cannot be asked, or does not answer in time.
    pub fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(Controller) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        self.controller
            .call(CONTROLLER_DEADLINE, |controller| {
                controller.and_then(question)
            })
            .flatten()
    }

    /// Gives a request to kill the step's other nodes time to leave before slurmstepd exits.
    pub fn finish_killing(&self) {
        if self.has_seen_kill() {
            self.ask(|_| Some(()));
        }
    }

    /// Stores a final record. With `read_back`, the receipt holds the whole job's records.
    pub fn hand_in(&self, record: &Record, read_back: bool) -> Receipt {
        let shared = self.shared.clone();
        let is_spooled = shared
            .folder
            .get()
            .is_some_and(|it| it.checkpoint(record).is_ok());
        let is_minor = shared.identity.step_id >= PROMPT_STEPS
            && record.elapsed_seconds < FIRST_DELIVERY_SECONDS
            && record.outcome == Outcome::Completed;
        if is_spooled && is_minor && !read_back && shared.can_leave_to_carrier() {
            return (Vec::new(), None);
        }
        let own = record.clone();
        let delivered = self.files.call(DEADLINE, move |()| {
            shared.deliver(&own, is_spooled)?;
            let everyones = read_back
                .then(|| shared.archive.read_as(shared.identity.owner, &own.job))
                .transpose()?;
            Ok::<_, StoreError>(everyones.map(|it| it.records).unwrap_or_default())
        });
        let (mut records, cause) = match delivered {
            Some(Ok(records)) => (records, None),
            Some(Err(error)) => (Vec::new(), Some(error.to_string())),
            None => (
                Vec::new(),
                Some(format!("no answer within {} s", DEADLINE.as_secs())),
            ),
        };
        if read_back {
            records.extend(
                self.shared
                    .folder
                    .get()
                    .map(JobFolder::records)
                    .unwrap_or_default(),
            );
            records.push(record.clone());
            mark_interrupted(&mut records);
        }
        (
            records,
            cause.map(|cause| self.shared.undelivered(&cause, is_spooled)),
        )
    }

    pub fn leave(&self) {
        self.shared.folder.get().inspect(|folder| folder.leave());
    }
}

impl Shared {
    fn can_leave_to_carrier(&self) -> bool {
        !self.identity.is_carrier() && self.folder.get().is_some_and(JobFolder::has_carrier)
    }

    fn deliver(&self, record: &Record, is_spooled: bool) -> Result<(), StoreError> {
        match self.folder.get().filter(|_| is_spooled) {
            Some(folder) => folder.deliver(&self.archive, Some(self.identity.owner.gid)),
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
            "cannot write to dir={} ({cause}), so this job's record {fate}. An admin should make that a \
             folder that root can write to, or give it mode 1777 if root is squashed",
            self.archive.root.display()
        )
    }
}

impl Host for Courier {
    fn meeting_place(&mut self) -> Result<Option<PathBuf>, String> {
        let shared = self.shared.clone();
        let job_id = shared.identity.job_id.into();
        let folder = shared.folder.get_or_try_init(|| shared.spool.enter(job_id));
        folder.map_err(|error| format!("cannot use the state= folder {error}"))?;
        let path = shared.spool.job_path(job_id);
        if shared.identity.is_carrier() || shared.identity.step_id == 0 {
            self.files
                .submit(move |()| shared.spool.drain(&shared.archive));
        }
        Ok(Some(path))
    }

    fn checkpoint(&mut self, record: &Record) {
        let shared = self.shared.clone();
        let is_spooled = shared
            .folder
            .get()
            .is_some_and(|it| it.checkpoint(record).is_ok());
        if record.elapsed_seconds < self.next_delivery_seconds {
            return;
        }
        self.next_delivery_seconds =
            record.elapsed_seconds + record.elapsed_seconds.min(LONGEST_GAP_SECONDS);
        let is_carried = is_spooled && shared.can_leave_to_carrier();
        if !is_carried && !shared.is_delivering.swap(true, Ordering::Relaxed) {
            let record = record.clone();
            self.files.submit(move |()| {
                // The step's end reports a failure that lasts.
                let _ = shared.deliver(&record, is_spooled);
                shared.is_delivering.store(false, Ordering::Relaxed);
            });
        }
    }

    fn announce(&mut self, record: &Record, event: &Event) {
        if matches!(event.what, Happening::OverLimit { killed: true, .. }) {
            self.shared.has_seen_kill.store(true, Ordering::Relaxed);
        }
        for line in view::verdict(record, event)
            .iter()
            .flat_map(|it| it.lines())
        {
            if self.tells_user {
                tell_user(line)
            } else {
                log::info!("{line}")
            }
        }
        let Identity {
            job_id,
            step_id,
            node_count,
            ..
        } = self.shared.identity;
        if self.has_seen_kill() && node_count > 1 && !self.shared.identity.is_carrier() {
            self.controller.submit(move |controller| {
                if controller
                    .and_then(|it| it.kill_step(job_id, step_id))
                    .is_none()
                {
                    log::warn!("could not have step {job_id}.{step_id} killed on its other nodes");
                }
            });
        }
    }
}
