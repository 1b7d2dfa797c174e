//! Goes through many jobs' totals, in parallel and with a progress bar.

use std::collections::HashSet;

use rayon::prelude::*;
use steptally_core::report::Report;
use steptally_store::{Found, JobIdBucket, StoreError, mark_interrupted};

use crate::job_records;
use crate::places::Places;
use crate::progress::Progress;

/// A running job writes to dir= more often than this, and a file server's clock may be off.
pub const WRITE_SLACK_MS: u64 = 3_600_000;

/// What `pick` makes of each run of these users' jobs. It may not see those over by `since_ms`.
pub fn jobs<T: Send>(
    places: &Places,
    uids: &[u32],
    since_ms: Option<u64>,
    pick: impl Fn(Report) -> Option<T> + Sync,
) -> Vec<T> {
    let of_job = |reports: Vec<Report>| {
        let job = (reports.first()).map(|it| (it.job.cluster.clone(), it.job.uid, it.job.job_id));
        let mut picked = Vec::from_iter(reports.into_iter().filter_map(&pick));
        picked.shrink_to_fit();
        job.filter(|_| !picked.is_empty()).map(|job| (job, picked))
    };
    let running = on_node(places, uids).filter_map(of_job);

    let archives = places.archives.iter();
    let buckets: Vec<JobIdBucket> = archives
        .flat_map(|archive| uids.iter().flat_map(|uid| archive.buckets(*uid)))
        .collect();
    let progress = Progress::new(buckets.len());
    let read = |bucket: &JobIdBucket| {
        let mut jobs = Vec::new();
        let result = bucket.read_outlines(since_ms.map(written_since_ms), |found| {
            let mut problems = Vec::new();
            jobs.extend(of_job(reports(found, &mut problems)));
            problems.iter().for_each(|it| progress.skip(it));
        });
        result.unwrap_or_else(|it| progress.skip(&it));
        progress.advance();
        jobs
    };
    let stored: Vec<Vec<_>> = buckets.par_iter().map(read).collect();

    // The node knows more than dir=, and dir= more than the user's own folder.
    let mut seen = HashSet::new();
    let all = running.chain(stored.into_iter().flatten());
    all.filter_map(|(job, picked)| seen.insert(job).then_some(picked))
        .flatten()
        .collect()
}

/// A job that went on until `since_ms` has written to dir= since this.
pub fn written_since_ms(since_ms: u64) -> u64 {
    since_ms.saturating_sub(WRITE_SLACK_MS)
}

/// The runs of each of these users' jobs that this node holds.
pub fn on_node<'a>(places: &'a Places, uids: &'a [u32]) -> impl Iterator<Item = Vec<Report>> + 'a {
    let jobs = places.reads_site.then(|| places.running_jobs());
    let jobs = jobs.into_iter().flatten().filter(|it| uids.contains(&it.0));
    jobs.filter_map(|(uid, job_id)| {
        let mut found = job_records::find(places, uid, job_id);
        let runs = job_records::whole(&mut found).and_then(|it| Ok(found.reports(it)?));
        runs.inspect_err(|it| job_records::warn_once(format!("skipping {it}")))
            .ok()
    })
}

/// The runs in one job's folder. A job that is refused has none.
pub fn reports(mut found: Found, problems: &mut Vec<StoreError>) -> Vec<Report> {
    mark_interrupted(&mut found.records);
    let records = std::mem::take(&mut found.records);
    let read = match found.problems.iter().any(StoreError::refuses_job) {
        true => Ok(Default::default()),
        false => found.reports_and_problems(records),
    };
    problems.append(&mut found.problems);
    let (reports, later) = read.unwrap_or_else(|error| (Vec::new(), vec![error]));
    // One line is enough for the many files that a large job may have lost.
    problems.extend(later.into_iter().take(1));
    reports
}
