//! Turns jobs' folders into rows. Slurm is asked about runs whose records leave their end open.

use std::collections::BTreeMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;
use parking_lot::Mutex;
use rayon::prelude::*;
use steptally_core::record::{Outcome, State};
use steptally_core::report::{Detail, GpuUse, Report};
use steptally_linux::procfs::node;
use steptally_linux::root::Root;
use steptally_store::{Found, JobIdBucket, OpenBucket, Stamp, StoreError};

use super::row::RunRow;
use crate::history::{self, Histories, History};
use crate::places::Places;
use crate::progress::Progress;
use crate::scan::reports;
use crate::slurm_command::MOST_IDS;

/// A bucket, and the jobs to read in it.
#[derive(Debug)]
pub struct Unread {
    pub bucket: JobIdBucket,
    /// `None` is all of them.
    pub jobs: Option<Vec<String>>,
    /// The bucket's stamp before it was listed, if that was for the index.
    pub listed: Option<Stamp>,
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

enum Attempt {
    Done(JobRows),
    NeedsHistory { cluster: String, job_id: u64 },
}

impl Reader<'_> {
    /// Passes on each job with the index of its bucket and its folder's name, until `take` fails. It
    /// returns the indexes of the buckets that could not be listed.
    pub fn read(
        &self,
        buckets: &[Unread],
        take: impl Fn(usize, &str, JobRows) -> Result<()> + Sync,
    ) -> Result<Vec<usize>> {
        let in_doubt = Mutex::new(BTreeMap::<String, Vec<InDoubt>>::new());
        let unlisted = Mutex::new(Vec::new());
        let read = |bucket: usize, jobs: Option<Vec<String>>, history: Option<&History>| {
            let opened = buckets[bucket]
                .bucket
                .open()
                .and_then(|it| Ok((jobs.map_or_else(|| it.jobs(), Ok)?, it)));
            let Ok((names, open)) = opened.inspect_err(|it| self.progress.skip(it)) else {
                unlisted.lock().push(bucket);
                return Ok(());
            };
            for name in names {
                match self.attempt(&open, &name, self.detail, history) {
                    Attempt::Done(rows) => take(bucket, &name, rows)?,
                    Attempt::NeedsHistory { cluster, job_id } => {
                        (in_doubt.lock().entry(cluster).or_default()).push(InDoubt {
                            bucket,
                            name,
                            job_id,
                        })
                    }
                }
            }
            anyhow::Ok(())
        };
        buckets
            .par_iter()
            .enumerate()
            .try_for_each(|(bucket, it)| {
                read(bucket, it.jobs.clone(), None).inspect(|()| self.progress.advance())
            })?;
        let (histories, by_cluster) = (
            Histories::new(self.places),
            std::mem::take(&mut *in_doubt.lock()),
        );
        for (cluster, jobs) in by_cluster {
            for jobs in jobs.chunks(MOST_IDS) {
                let history = histories.of(&cluster, jobs.iter().map(|it| it.job_id));
                (jobs.par_iter()).try_for_each(|it| {
                    read(it.bucket, Some(vec![it.name.clone()]), Some(&history))
                })?;
            }
        }
        Ok(unlisted.into_inner())
    }

    fn attempt(
        &self,
        bucket: &OpenBucket,
        name: &str,
        detail: Detail,
        history: Option<&History>,
    ) -> Attempt {
        let stamp = self.takes_stamps.then(|| bucket.job_stamp(name).ok());
        let mut problems = Vec::new();
        let read = bucket.read(name, detail, self.since_ms, |found| {
            // One user's record must not end a report on everyone's.
            let work = AssertUnwindSafe(|| self.rows(found, detail, history, &mut problems));
            catch_unwind(work).map_err(|_| StoreError {
                path: bucket.path().join(name),
                source: io::Error::other("its figures cannot be worked out"),
            })
        });
        let too_old = Ok(Some(Attempt::Done(JobRows::default())));
        let mut job = match read.and_then(|it| it.unwrap_or(too_old)) {
            Ok(Some(Attempt::Done(job))) => job,
            Ok(Some(needs_history)) => return needs_history,
            Ok(None) => return self.attempt(bucket, name, Detail::Whole, history),
            Err(problem) => {
                problems.push(problem);
                JobRows::default()
            }
        };
        problems.iter().for_each(|it| self.progress.skip(it));
        // An array makes the folder of the job whose id it has, which may start last.
        job.may_go_on |= job.rows.is_empty();
        (job.stamp, job.has_problems) = (stamp.flatten(), !problems.is_empty());
        Attempt::Done(job)
    }

    /// `None` if outlines will not do.
    fn rows(
        &self,
        found: Found,
        detail: Detail,
        history: Option<&History>,
        problems: &mut Vec<StoreError>,
    ) -> Option<Attempt> {
        let reports = reports(found, problems);
        if detail == Detail::Outline && reports.iter().any(needs_commands) {
            return None;
        }
        if let (None, Some(report)) = (history, reports.iter().find(|it| history::is_in_doubt(it)))
        {
            let (cluster, job_id) = (report.job.cluster.clone(), report.job.job_id);
            return Some(Attempt::NeedsHistory { cluster, job_id });
        }
        let mut job = JobRows::default();
        (reports.into_iter()).for_each(|it| job.add(it, history, self.detail));
        Some(Attempt::Done(job))
    }
}

impl JobRows {
    fn add(&mut self, mut report: Report, history: Option<&History>, detail: Detail) {
        let mut expiries = Vec::from_iter(checkpoint_expiry_ms(&report));
        if let Some(history) = history.filter(|_| history::is_in_doubt(&report)) {
            expiries.extend(history.may_change(&report).then_some(0));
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
    report.gpus.iter().any(GpuUse::is_unassigned)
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
