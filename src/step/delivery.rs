//! Writes the step's records to the node's spool, and from there to dir=, which may hang.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use once_cell::sync::OnceCell;
use steptally_core::record::Record;
use steptally_core::report::Report;
use steptally_linux::sys::{set_own_umask, shed_privileges, with_steady_identity};
use steptally_linux::worker::{Worker, call_in_process};
use steptally_sampler::DEADLINE;
use steptally_slurm::options::Options;
use steptally_store::{Archive, Found, JobFolder, Spool, StoreError, mark_interrupted};

use super::identity::Identity;
use super::schedule::{DeliverySchedule, Disposition, Situation, went_well};

/// One step in this many checks the spool's size, which means listing it.
const TRIMMING_STEPS: u32 = 64;
const UMASK: u32 = 0o022;

#[derive(Debug)]
struct Destinations {
    identity: Identity,
    archive: Archive,
    spool: Spool,
    folder: OnceCell<JobFolder>,
    is_delivering: AtomicBool,
}

#[derive(Debug, Clone)]
pub struct RecordDelivery {
    destinations: Arc<Destinations>,
    worker: Worker<()>,
    schedule: DeliverySchedule,
}

/// What a step's summary is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Job,
    Step,
}

#[derive(Debug, Default)]
pub struct DeliveryResult {
    /// The report that was asked for, unless `problem` says why there is none.
    pub report: Option<Report>,
    /// What to tell the user if delivery or reading failed.
    pub problem: Option<String>,
}

impl RecordDelivery {
    pub fn start(options: &Options, identity: Identity, record: &Record) -> io::Result<Self> {
        Ok(Self {
            destinations: Arc::new(Destinations {
                identity,
                archive: Archive {
                    root: options.dir.clone(),
                },
                spool: Spool::new(&options.state, &record.job.cluster, &record.node),
                folder: OnceCell::new(),
                is_delivering: AtomicBool::new(false),
            }),
            worker: Worker::start_steady("tally-deliver", || set_own_umask(UMASK))?,
            schedule: DeliverySchedule::new(options.record_after.as_secs_f64()),
        })
    }

    pub fn record_path(&self, record: &Record) -> PathBuf {
        self.destinations.archive.path_of(record)
    }

    /// Enters the job's folder on the node, and sees to what other jobs have left in the spool.
    pub fn enter(&self) -> Result<PathBuf, StoreError> {
        let destinations = self.destinations.clone();
        let identity = destinations.identity;
        destinations
            .folder
            .get_or_try_init(|| destinations.spool.enter(identity.job_id.into()))?;
        let path = destinations.spool.job_path(identity.job_id.into());
        if !identity.is_extern()
            && (identity.is_job_long() || identity.step_id.is_multiple_of(TRIMMING_STEPS))
        {
            self.worker.submit(move |()| {
                shed_privileges(&[]);
                destinations.spool.trim();
                destinations.spool.drain(&destinations.archive);
            });
        }
        Ok(path)
    }

    /// Stores a running step's record. It does not wait for dir=.
    pub fn checkpoint(&mut self, record: &Record) {
        let destinations = self.destinations.clone();
        let folder = destinations.spool(record);
        if !self.schedule.is_due(record.elapsed_seconds) || destinations.identity.is_extern() {
            return;
        }
        let has_deliverer = !destinations.identity.is_job_long()
            && folder
                .and_then(JobFolder::job_long_step)
                .is_some_and(|it| !it.is_extern);
        if !has_deliverer && !destinations.is_delivering.swap(true, Ordering::Relaxed) {
            let (record, is_spooled) = (record.clone(), folder.is_some());
            self.worker.submit(move |()| {
                // The step's end reports a failure that lasts.
                let _ = destinations.deliver(&record, is_spooled);
                destinations.is_delivering.store(false, Ordering::Relaxed);
            });
        }
    }

    /// Stores a final record. With a `subject`, the result holds its report.
    pub fn store_final(&self, record: &Record, subject: Option<Subject>) -> DeliveryResult {
        let folder = self.destinations.spool(record);
        let on_node = || folder.map_or(Ok(Vec::new()), JobFolder::records);
        let seconds_since_delivery = folder.and_then(JobFolder::seconds_since_delivery);
        let disposition = folder.map_or(Disposition::Deliver, |folder| {
            let situation = Situation {
                job_long_step: folder.job_long_step(),
                spans_the_job: self.destinations.identity.is_job_long()
                    || self.destinations.identity.is_whole_job,
                seconds_since_delivery,
                needs_other_nodes: subject.is_some() && record.node_count > 1,
            };
            self.schedule.at_end(record, situation)
        });
        let mut result = DeliveryResult::default();
        let discarded = (disposition == Disposition::Discard)
            .then(|| on_node().ok())
            .flatten()
            .filter(|records| records.iter().all(went_well));
        let mut is_delivered = false;
        if let Some((folder, records)) = folder.zip(discarded.as_ref()) {
            folder.forget(records);
        } else if disposition != Disposition::Leave {
            let cause = self.deliver(record, folder.is_some()).err();
            is_delivered = cause.is_none();
            result.problem = cause.map(|it| self.destinations.undelivered(&it, folder.is_some()));
        }
        let Some(subject) = subject else {
            return result;
        };
        let report = discarded.map_or_else(on_node, Ok).and_then(|mut records| {
            records.push(record.clone());
            match is_delivered && !self.destinations.identity.is_extern() {
                true => self.read_back(record, records, subject),
                false => report_on(subject, record, records, Found::default()),
            }
        });
        let nodes = record.node_count.max(record.job.node_count.unwrap_or(0));
        let has_more = nodes > 1 || seconds_since_delivery.is_some();
        match report {
            Ok(mut report) => {
                if let Some(report) = report
                    .as_mut()
                    .filter(|_| has_more && result.problem.is_some())
                {
                    report
                        .notes
                        .push("the figures cover only the records that are on this node".into());
                }
                result.report = report;
            }
            Err(error) => {
                let said = result.problem.into_iter();
                let said = said.chain([error.instead_of_summary(&record.job)]);
                result.problem = Some(Vec::from_iter(said).join("; "));
            }
        }
        result
    }

    pub fn leave(&self) {
        self.destinations
            .folder
            .get()
            .inspect(|folder| folder.leave());
    }

    /// The report of what dir= holds, together with `on_node`.
    fn read_back(
        &self,
        own: &Record,
        on_node: Vec<Record>,
        subject: Subject,
    ) -> Result<Option<Report>, StoreError> {
        let (destinations, own) = (self.destinations.clone(), own.clone());
        let report = self.worker.call(DEADLINE, move |()| {
            let (archive, owner) = (&destinations.archive, destinations.identity.owner);
            archive.summarise_as(owner, &own.job, |it| report_on(subject, &own, on_node, it))
        });
        report.unwrap_or_else(|| {
            let cause = format!("reading the job took more than {} s", DEADLINE.as_secs());
            Err(StoreError {
                path: self.destinations.archive.root.clone(),
                source: io::Error::other(cause),
            })
        })
    }

    fn deliver(&self, record: &Record, is_spooled: bool) -> Result<(), String> {
        let (destinations, record) = (self.destinations.clone(), record.clone());
        let deliver = move || destinations.deliver(&record, is_spooled);
        let no_answer = format!("no answer within {} s", DEADLINE.as_secs());
        if !self.destinations.identity.is_extern() {
            let delivered = self.worker.call(DEADLINE, move |()| deliver());
            return delivered.ok_or(no_answer)?.map_err(|it| it.to_string());
        }
        // The job ends only with this step's process, which cannot exit while a thread of its
        // sleeps in the kernel for good, as one may on dir=.
        let failure = call_in_process(DEADLINE, || {
            set_own_umask(UMASK);
            with_steady_identity(deliver)
                .err()
                .map(|it| it.to_string())
                .unwrap_or_default()
        });
        match failure {
            Ok(cause) if cause.is_empty() => Ok(()),
            Ok(cause) => Err(cause),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(no_answer),
            Err(error) => Err(error.to_string()),
        }
    }
}

/// The report of `own`'s run or step. A large job's is read from its files here.
fn report_on(
    subject: Subject,
    own: &Record,
    mut records: Vec<Record>,
    mut found: Found,
) -> Result<Option<Report>, StoreError> {
    records.append(&mut found.records);
    mark_interrupted(&mut records);
    let mut runs = found.reports(records)?.into_iter();
    let run = runs.rfind(|it| !it.steps.is_empty() && it.timeline_start_ms <= own.started_ms);
    Ok(match subject {
        Subject::Job => run,
        Subject::Step => run.and_then(|it| it.of_step(&own.step)),
    })
}

impl Destinations {
    /// Writes the record to the spool, and returns the job's folder there if that worked.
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
