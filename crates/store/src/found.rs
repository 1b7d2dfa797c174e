//! The result of a search for records.

use std::cmp::Reverse;
use std::sync::Arc;

use steptally_core::name::printable;
use steptally_core::record::Record;
use steptally_core::report::{Detail, Report};

use crate::error::StoreError;
use crate::folder::Folder;
use crate::guard::Room;
use crate::large_job::LargeJob;
use crate::reader::{JobFiles, JobReader};

/// What a search found, and what it could not read.
#[derive(Debug, Default)]
pub struct Found {
    /// Of a large job these are only a few, which say what job it is. [`Found::reports`] reads the rest.
    pub records: Vec<Record>,
    pub problems: Vec<StoreError>,
    /// The files of large jobs, each with its cluster.
    unread: Vec<(String, Arc<JobFiles>)>,
}

impl Found {
    /// A report for each run of the job that `records` are of. They are those of one cluster and one
    /// user, taken from here, and any others of that job. Each report names the files that it lacks.
    pub fn reports(&self, records: Vec<Record>) -> Result<Vec<Report>, StoreError> {
        let (reports, problems) = self.reports_and_problems(records)?;
        // The caller has seen the other problems, but these have only just come to light.
        (problems.first()).inspect(|it| log::warn!("skipping {}", printable(&it.to_string())));
        Ok(reports)
    }

    /// Like [`Found::reports`], with the files of a large job that could not be read.
    pub fn reports_and_problems(
        &self,
        records: Vec<Record>,
    ) -> Result<(Vec<Report>, Vec<StoreError>), StoreError> {
        let refusal = self.problems.iter().find(|it| it.refuses_job());
        if let Some((path, refusal)) = refusal.and_then(|it| Some((&it.path, it.refusal()?))) {
            return Err(StoreError::refused(path.clone(), refusal));
        }
        let is_its = |cluster: &str| records.iter().any(|it| it.job.cluster == cluster);
        let unread = self.unread.iter().filter(|it| is_its(&it.0));
        let (mut reports, problems) = match Vec::from_iter(unread.map(|it| it.1.clone())) {
            none if none.is_empty() => (Report::of_runs(records), Vec::new()),
            folders => LargeJob::reports(folders, records)?,
        };
        let files = self.problems.iter().filter(|it| it.is_of_one_file());
        let mut lacking = files.chain(&problems).map(StoreError::to_string);
        if let Some(first) = lacking.next() {
            let others = match lacking.count() {
                0 => String::new(),
                count => format!(" (and {count} more)"),
            };
            let note = format!("the figures may lack part of the job: {first}{others}");
            (reports.iter_mut()).for_each(|it| it.notes.push(printable(&note)));
        }
        Ok((reports, problems))
    }

    /// Adds what a job's folder holds.
    pub(super) fn add_job(&mut self, reader: JobReader, folder: Folder) {
        match reader.list(folder, &mut self.problems) {
            Ok(job)
                if job.files.iter().map(|it| it.bytes).sum::<u64>()
                    > reader.limits.small_job_bytes =>
            {
                self.add_large(job)
            }
            Ok(job) => self.add_small(&job),
            Err(error) => self.problems.push(error),
        }
    }

    fn add_small(&mut self, job: &JobFiles) {
        let room = Room::new(job.reader.limits.memory_bytes);
        let parts = job.reader.in_threads(&job.files, |file| {
            let mut records = Vec::new();
            let problem = job.read(file, Detail::Whole, &room, &mut records).err();
            records.shrink_to_fit();
            (records, problem)
        });
        if room.is_overrun() {
            return self.problems.push(room.refusal(job.path().into()));
        }
        for (records, problem) in parts {
            self.records.extend(records);
            self.problems.extend(problem);
        }
    }

    fn add_large(&mut self, job: JobFiles) {
        const SAMPLE: usize = 8;
        // A small file may hold only the extern step, which knows little of its job.
        let mut files = Vec::from_iter(&job.files);
        files.sort_by_key(|it| Reverse(it.bytes));
        let mut problems = Vec::new();
        let mut samples = files.into_iter().map(|it| job.first_records(it, SAMPLE));
        match samples.find_map(|it| it.map_err(|it| problems.push(it)).ok()) {
            Some(sample) => {
                let cluster = sample[0].job.cluster.clone();
                self.records.extend(sample);
                self.unread.push((cluster, Arc::new(job)));
            }
            None => self.problems.extend(problems),
        }
    }
}
