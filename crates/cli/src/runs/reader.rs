//! Turns jobs' folders into rows. Slurm is asked about runs whose records leave their end open.

use std::collections::BTreeMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use rayon::prelude::*;
use steptally_core::record::{Outcome, State};
use steptally_core::report::{Detail, Report};
use steptally_linux::clock::unix_ms;
use steptally_linux::procfs::node;
use steptally_linux::root::Root;
use steptally_store::{JobIdBucket, OpenBucket, Stamp, StoreError};

use super::row::RunRow;
use crate::history::{self, History};
use crate::places::Places;
use crate::progress::Progress;
use crate::scan::reports;
use crate::slurm_command::MOST_IDS;

/// When to ask again after sacct has failed.
const RETRY_MS: u64 = 3_600_000;

/// A bucket, and the jobs to read in it. `None` is all of them.
#[derive(Debug)]
pub struct Unread {
    pub bucket: JobIdBucket,
    pub jobs: Option<Vec<String>>,
}

/// What came of one job's folder.
#[derive(Debug, Default)]
pub struct JobRows {
    pub rows: Vec<RunRow>,
    /// From before it was read, if stamps are wanted and it could be had.
    pub stamp: Option<Stamp>,
    pub has_problems: bool,
    /// More records are to be expected.
    pub may_go_on: bool,
    /// Unix time from which the same files may give other rows, as when a checkpoint expires.
    pub expires_ms: Option<u64>,
}

pub struct Reader<'a> {
    pub places: &'a Places,
    pub detail: Detail,
    /// Jobs that were last written before this are passed over.
    pub since_ms: Option<u64>,
    pub takes_stamps: bool,
    pub progress: &'a Progress,
}

/// A folder that is read again once Slurm has been asked about many such together.
struct InDoubt {
    bucket: usize,
    name: String,
    job_id: u64,
}

impl Reader<'_> {
    /// Passes on each job with the index of its bucket and its folder's name. It returns the indexes
    /// of the buckets that could not be listed.
    pub fn read(
        &self,
        buckets: &[Unread],
        take: impl Fn(usize, &str, JobRows) + Sync,
    ) -> Vec<usize> {
        let in_doubt = Mutex::new(BTreeMap::<String, Vec<InDoubt>>::new());
        let read_bucket = |bucket: usize| {
            let open = buckets[bucket].bucket.open()?;
            for name in buckets[bucket]
                .jobs
                .clone()
                .map_or_else(|| open.jobs(), Ok)?
            {
                match self.job(&open, &name, None) {
                    Ok(rows) => take(bucket, &name, rows),
                    Err((cluster, job_id)) => {
                        let mut all = in_doubt.lock().unwrap_or_else(|it| it.into_inner());
                        all.entry(cluster).or_default().push(InDoubt {
                            bucket,
                            name,
                            job_id,
                        });
                    }
                }
            }
            Ok::<_, StoreError>(())
        };
        let fails = |result: Result<(), StoreError>| {
            result.inspect_err(|it| self.progress.skip(it)).is_err()
        };
        let mut unlisted: Vec<usize> = (0..buckets.len())
            .into_par_iter()
            .inspect(|_| self.progress.advance())
            .filter(|it| fails(read_bucket(*it)))
            .collect();
        for (cluster, jobs) in in_doubt.into_inner().unwrap_or_else(|it| it.into_inner()) {
            for jobs in jobs.chunks(MOST_IDS) {
                let history = History::of(self.places, &cluster, jobs.iter().map(|it| it.job_id));
                let read_again = |job: &InDoubt| {
                    let rows = self.job(
                        &buckets[job.bucket].bucket.open()?,
                        &job.name,
                        Some(&history),
                    );
                    take(job.bucket, &job.name, rows.unwrap_or_default());
                    Ok(())
                };
                unlisted.par_extend(
                    jobs.par_iter()
                        .filter(|it| fails(read_again(it)))
                        .map(|it| it.bucket),
                );
            }
        }
        unlisted
    }

    /// With no `history`, a job that needs one gives its cluster and its id instead.
    fn job(
        &self,
        bucket: &OpenBucket,
        name: &str,
        history: Option<&History>,
    ) -> Result<JobRows, (String, u64)> {
        let mut job = JobRows {
            stamp: self
                .takes_stamps
                .then(|| bucket.job_stamp(name).ok())
                .flatten(),
            ..JobRows::default()
        };
        let mut problems = Vec::new();
        let mut read = |detail| {
            problems.clear();
            let read = bucket.read(name, detail, self.since_ms, |found| {
                let reports = reports(found, &mut problems);
                if detail == Detail::Outline && reports.iter().any(needs_commands) {
                    return None;
                }
                if let Some(report) = reports
                    .iter()
                    .find(|it| history.is_none() && history::is_in_doubt(it))
                {
                    return Some(Err((report.job.cluster.clone(), report.job.job_id)));
                }
                let add = || (reports.into_iter()).for_each(|it| job.add(it, history, self.detail));
                // One user's record must not end a report on everyone's.
                if catch_unwind(AssertUnwindSafe(add)).is_err() {
                    let source = io::Error::other("its figures cannot be worked out");
                    problems.push(StoreError {
                        path: bucket.path().join(name),
                        source,
                    });
                    job.rows.clear();
                }
                Some(Ok(()))
            });
            read.map_err(|it| problems.push(it))
                .ok()
                .flatten()
                .unwrap_or(Some(Ok(())))
        };
        read(self.detail)
            .or_else(|| read(Detail::Whole))
            .transpose()?;
        problems.iter().for_each(|it| self.progress.skip(it));
        // An array makes the folder of the job whose id it has, which may start last.
        job.may_go_on |= job.rows.is_empty();
        job.has_problems = !problems.is_empty();
        Ok(job)
    }
}

impl JobRows {
    fn add(&mut self, mut report: Report, history: Option<&History>, detail: Detail) {
        let mut expiries = Vec::from_iter(checkpoint_expiry_ms(&report));
        if let Some(history) = history.filter(|_| history::is_in_doubt(&report)) {
            expiries.extend(history.goes_on(&report).then_some(0));
            expiries.extend(history.has_failed().then(|| unix_ms() + RETRY_MS));
            history.settle(&mut report);
        }
        self.expires_ms = expiries.into_iter().chain(self.expires_ms).min();
        let (heard, due) = report.nodes_heard();
        self.may_go_on = heard < due
            || !report.state.has_ended()
            || matches!(
                report.state,
                State::Requeued | State::Preempted | State::NodeFail
            );
        self.rows.push(RunRow::of(report, detail));
    }
}

/// Only a job's commands tell whether a GPU that no step was given lay idle.
fn needs_commands(report: &Report) -> bool {
    report.gpus.iter().any(|it| it.node.is_empty())
}

/// A writer on this machine is known to have died at once, and any other when its checkpoint expires.
fn checkpoint_expiry_ms(report: &Report) -> Option<u64> {
    let running = report.records().filter(|it| it.outcome == Outcome::Running);
    let mut writers = running.filter_map(|it| it.writer.as_ref()).peekable();
    let here = writers.peek().map(|_| node::pid_space(&Root::SYSTEM))?;
    writers
        .map(|it| {
            if it.pid_space == here {
                0
            } else {
                it.expires_ms
            }
        })
        .min()
}
