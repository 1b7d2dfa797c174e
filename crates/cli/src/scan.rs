//! Goes through many jobs' totals, in parallel and with a progress bar.

use std::collections::HashSet;

use rayon::prelude::*;
use steptally_core::record::Record;
use steptally_core::report::Report;
use steptally_store::{Found, JobIdBucket, StoreError, mark_interrupted};

use crate::job_records;
use crate::places::Places;
use crate::progress::Progress;

/// A running job writes to dir= more often than this, and a file server's clock may be off.
const WRITE_SLACK_MS: u64 = 3_600_000;

/// What `pick` makes of each run of these users' jobs. It may not see those over by `since_ms`.
pub fn jobs<T: Send>(
    places: &Places,
    uids: &[u32],
    since_ms: Option<u64>,
    pick: impl Fn(Report) -> Option<T> + Sync,
) -> Vec<T> {
    let of_job = |records: Vec<Record>, found: &Found| {
        let job = records
            .first()
            .map(|it| (it.job.cluster.clone(), it.job.uid, it.job.job_id));
        let mut picked = Vec::from_iter(found.reports(records)?.into_iter().filter_map(&pick));
        picked.shrink_to_fit();
        Ok::<_, StoreError>(job.filter(|_| !picked.is_empty()).map(|job| (job, picked)))
    };
    let on_node = if places.reads_site {
        places.running_jobs()
    } else {
        Default::default()
    };
    let running = (on_node.into_iter())
        .filter(|(uid, _)| uids.contains(uid))
        .filter_map(|(uid, job_id)| {
            let mut found = job_records::find(places, uid, job_id);
            let job = job_records::whole(&mut found).and_then(|it| Ok(of_job(it, &found)?));
            job.inspect_err(|it| job_records::warn_once(format!("skipping {it}")))
                .ok()?
        });

    let archives = places.archives.iter();
    let buckets: Vec<JobIdBucket> = archives
        .flat_map(|archive| uids.iter().flat_map(|uid| archive.buckets(*uid)))
        .collect();
    let progress = Progress::new(buckets.len());
    let written_since_ms = since_ms.map(|it| it.saturating_sub(WRITE_SLACK_MS));
    let read = |bucket: &JobIdBucket| {
        let mut jobs = Vec::new();
        let result = bucket.read_outlines(written_since_ms, |mut found| {
            found.problems.iter().for_each(|it| progress.skip(it));
            if found.problems.iter().any(StoreError::refuses_job) {
                return;
            }
            mark_interrupted(&mut found.records);
            let job = of_job(std::mem::take(&mut found.records), &found);
            jobs.extend(job.inspect_err(|it| progress.skip(it)).ok().flatten());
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
