//! The records of one job id, from the archives and from this node.

use std::collections::BTreeSet;
use std::sync::Mutex;

use anyhow::{Result, bail};
use steptally_core::name::printable;
use steptally_core::record::Record;
use steptally_core::report::Report;
use steptally_store::{Found, Spool, mark_interrupted};

use crate::places::Places;

/// One user's records of a job id, and what could not be read.
pub fn find(places: &Places, uid: u32, job_id: u64) -> Found {
    let mut found = Found::default();
    for archive in &places.archives {
        archive.find(uid, job_id, &mut found);
    }
    Spool::find(&places.state, job_id, &mut found);
    found.records.retain(|it| it.job.uid == uid);
    mark_interrupted(&mut found.records);
    found
}

/// Names each bad file on stderr, and fails for a job that was too large to read whole. It takes
/// out the records, from which only [`Found::reports`] can make a large job's reports.
pub fn whole(found: &mut Found) -> Result<Vec<Record>> {
    if let Some(refusal) = found.problems.iter().find(|it| it.refuses_job()) {
        bail!("{}", printable(&refusal.to_string()));
    }
    for problem in &found.problems {
        warn_once(format!("skipping {}", printable(&problem.to_string())));
    }
    Ok(std::mem::take(&mut found.records))
}

/// The whole report of a run that a scan has found.
pub fn run(places: &Places, uid: u32, cluster: &str, job_id: u64, run: usize) -> Option<Report> {
    let mut found = find(places, uid, job_id);
    let runs = whole(&mut found).and_then(|mut records| {
        records.retain(|it| it.job.cluster == cluster);
        Ok(found.reports(records)?)
    });
    let runs = runs.inspect_err(|it| log::warn!("{it}")).ok()?;
    runs.into_iter().find(|it| it.run == run)
}

/// One command may read a job more than once.
pub fn warn_once(warning: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().is_ok_and(|mut it| it.insert(warning.clone())) {
        log::warn!("{warning}");
    }
}
