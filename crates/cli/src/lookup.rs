//! From a job id to its report.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use steptally_core::name::printable;
use steptally_core::record::Record;
use steptally_core::report::Report;
use steptally_store::{Found, Spool, mark_interrupted};

use crate::arguments::Query;
use crate::job_spec::{JobSpec, Part};
use crate::places::{Places, own_uid};
use crate::print::print_lines;

/// The report that a query names, for a view that has room for one job only.
pub fn report(query: &Query) -> Result<Report> {
    let places = Places::find(query.reading.dir.as_deref());
    match &named_or_last(&places, &query.jobs)?[..] {
        [spec] => report_of(&places, spec, query.cluster.as_deref(), query.run),
        _ => bail!("a page shows one job; name only one"),
    }
}

/// A job that is not found fails the command, but the others are still shown.
pub fn for_each_report(query: &Query, show: impl Fn(&Report) -> Result<()>) -> Result<ExitCode> {
    let places = Places::find(query.reading.dir.as_deref());
    let mut code = ExitCode::SUCCESS;
    for (index, spec) in named_or_last(&places, &query.jobs)?.iter().enumerate() {
        match report_of(&places, spec, query.cluster.as_deref(), query.run) {
            Ok(report) => {
                print_lines((index > 0).then_some(""))?;
                show(&report)?;
            }
            Err(error) => {
                log::error!("{error:#}");
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}

pub fn named_or_last(places: &Places, named: &[JobSpec]) -> Result<Vec<JobSpec>> {
    match named {
        [] => Ok(vec![last_job(places)?]),
        named => Ok(named.to_vec()),
    }
}

/// The tasks of an array, each by its own job id; any other job as it is.
pub fn with_array_tasks(places: &Places, spec: &JobSpec) -> Vec<JobSpec> {
    if spec.part.is_some() {
        return vec![spec.clone()];
    }
    let tasks_of = |uid: u32| {
        let tasks = places
            .archives
            .iter()
            .flat_map(|it| it.array_tasks(uid, spec.id));
        let ids: BTreeSet<u64> = tasks.map(|(_, job_id)| job_id).collect();
        Some(ids).filter(|it| !it.is_empty())
    };
    let someone_elses = || {
        let is_own = !records_by_id(places, own_uid(), spec.id).is_empty();
        (!is_own).then(|| other_users(places, spec.id).into_iter().find_map(tasks_of))?
    };
    match tasks_of(own_uid()).or_else(someone_elses) {
        Some(ids) => ids
            .into_iter()
            .map(|id| JobSpec { id, ..spec.clone() })
            .collect(),
        None => vec![spec.clone()],
    }
}

/// The report of one run of a job. `run` counts from 1, and is the last if it is not given.
pub fn report_of(
    places: &Places,
    spec: &JobSpec,
    cluster: Option<&str>,
    run: Option<usize>,
) -> Result<Report> {
    let mut runs = runs_of(places, spec, cluster)?;
    let count = runs.len();
    let index = run
        .unwrap_or(count)
        .checked_sub(1)
        .filter(|index| *index < count);
    let report =
        runs.swap_remove(index.with_context(|| format!("job {spec} has runs 1 to {count}"))?);
    match &spec.step {
        Some(step) => {
            let steps: Vec<_> = report.steps.iter().map(|it| printable(&it.step)).collect();
            report.of_step(step).with_context(|| {
                format!(
                    "there is no record of step {spec}; the job has {}",
                    steps.join(", ")
                )
            })
        }
        None => Ok(report),
    }
}

/// A job's runs, oldest first. There is at least one.
fn runs_of(places: &Places, spec: &JobSpec, cluster: Option<&str>) -> Result<Vec<Report>> {
    let search = |uids: &[u32]| {
        let mut records: Vec<Record> = uids
            .iter()
            .flat_map(|uid| records_of(places, *uid, spec))
            .collect();
        records.retain(|it| cluster.is_none_or(|name| it.job.cluster.eq_ignore_ascii_case(name)));
        records
    };
    // Only an admin gets anywhere in the other users' folders.
    let mut records = search(&[own_uid()]);
    if records.is_empty() {
        records = search(&other_users(places, spec.id));
    }
    let mut jobs: BTreeMap<(String, u32), Vec<Record>> = BTreeMap::new();
    for record in records {
        jobs.entry((record.job.cluster.clone(), record.job.uid))
            .or_default()
            .push(record);
    }
    if jobs
        .keys()
        .any(|(name, _)| Some(name) == places.cluster.as_ref())
    {
        jobs.retain(|(name, _), _| Some(name) == places.cluster.as_ref());
    }
    let clusters: Vec<String> = jobs.keys().map(|(name, _)| printable(name)).collect();
    if clusters.iter().any(|it| *it != clusters[0]) {
        bail!(
            "there is a job {spec} on each of {}; choose one with --cluster",
            clusters.join(", ")
        );
    }
    if jobs.len() > 1 {
        let uids: Vec<String> = jobs.keys().map(|(_, uid)| uid.to_string()).collect();
        log::warn!(
            "uids {} each have a job {spec}; this is the latest",
            uids.join(", ")
        );
    }
    let latest = jobs
        .into_values()
        .max_by_key(|records| records.iter().map(|it| it.started_ms).max());
    latest
        .map(Report::of_runs)
        .ok_or_else(|| not_found(&format!("job {spec}"), places))
}

/// One user's records of a job id, from the archives and from this node.
pub fn records_by_id(places: &Places, uid: u32, job_id: u64) -> Vec<Record> {
    let mut found = Found::default();
    places
        .archives
        .iter()
        .for_each(|archive| archive.find(uid, job_id, &mut found));
    Spool::find(&places.state, job_id, &mut found);
    found
        .problems
        .iter()
        .for_each(|problem| log::warn!("skipping {}", printable(&problem.to_string())));
    found.records.retain(|it| it.job.uid == uid);
    mark_interrupted(&mut found.records);
    found.records
}

fn records_of(places: &Places, uid: u32, spec: &JobSpec) -> Vec<Record> {
    let task = match spec.part {
        None => return records_by_id(places, uid, spec.id),
        Some(Part::Component(offset)) => {
            return records_by_id(places, uid, spec.id + u64::from(offset));
        }
        Some(Part::ArrayTask(task)) => task,
    };
    let indexed = places
        .archives
        .iter()
        .flat_map(|archive| archive.array_tasks(uid, spec.id));
    let mut ids: Vec<u64> = indexed
        .filter(|(it, _)| *it == task)
        .map(|(_, job_id)| job_id)
        .collect();
    if ids.is_empty() {
        // A task that has only just started is not in the index yet.
        ids = Spool::job_ids(&places.state);
    }
    let candidates = ids
        .into_iter()
        .map(|job_id| records_by_id(places, uid, job_id));
    candidates
        .filter(|records| records.iter().any(|it| spec.covers(&it.job)))
        .flatten()
        .collect()
}

fn other_users(places: &Places, job_id: u64) -> Vec<u32> {
    let mut running = Found::default();
    Spool::find(&places.state, job_id, &mut running);
    let mut uids: Vec<u32> = places
        .archives
        .iter()
        .flat_map(|it| it.users().unwrap_or_default())
        .collect();
    uids.extend(running.records.iter().map(|it| it.job.uid));
    uids.sort_unstable();
    uids.dedup();
    uids.retain(|uid| *uid != own_uid());
    uids
}

/// The caller's last job: of the highest id in each cluster and on this node, the one that started
/// last.
pub fn last_job(places: &Places) -> Result<JobSpec> {
    let uid = own_uid();
    let started = |id: u64| {
        Some((
            records_by_id(places, uid, id)
                .iter()
                .map(|it| it.started_ms)
                .min()?,
            id,
        ))
    };
    let stored = places
        .archives
        .iter()
        .flat_map(|it| it.job_ids(uid))
        .filter_map(|mut ids| ids.find_map(started));
    let running = Spool::job_ids(&places.state)
        .into_iter()
        .filter_map(started);
    let last = stored
        .chain(running)
        .max()
        .map(|(_, id)| JobSpec::whole(id));
    last.ok_or_else(|| not_found("any job of yours", places))
}

pub fn not_found(what: &str, places: &Places) -> anyhow::Error {
    let folders = places
        .archives
        .iter()
        .map(|it| &it.root)
        .chain([&places.state]);
    let looked = folders.map(|folder| match std::fs::read_dir(folder) {
        Ok(_) => format!("\n  {}", folder.display()),
        Err(error) => format!("\n  {} ({error})", folder.display()),
    });
    anyhow!(
        "found no record of {what} that you may read. Looked in:{}\nName another folder with --dir.",
        looked.collect::<String>()
    )
}
