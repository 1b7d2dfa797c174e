//! What an id means: one job, or several.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use steptally_core::name::printable;
use steptally_core::record::{Outcome, State};
use steptally_core::report::Report;
use steptally_store::{Spool, StoreError};

use super::members::{self, Kind, Members};
use super::missing;
use super::search::{self, Runs};
use crate::arguments::Query;
use crate::clusters::Clusters;
use crate::job_spec::{JobSpec, Target};
use crate::places::{Places, own_uid};
use crate::print::print_lines;
use crate::{history, job_records, queue};

/// What an id means.
#[allow(clippy::large_enum_variant, reason = "each holds one report")]
pub enum Subject {
    One(Report),
    Many(Members),
}

impl Subject {
    /// The one report, or that of the member that stands for the others.
    pub fn own(&self) -> &Report {
        match self {
            Self::One(report) => report,
            Self::Many(members) => &members.own,
        }
    }
}

/// What a query names, for a view that has room for one id only.
pub fn report(query: &Query) -> Result<Subject> {
    let places = Places::find(query.reading.dir.as_deref());
    let [spec] = &named_or_last(&places, query.choice.jobs())?[..] else {
        bail!("a page shows one job; name only one");
    };
    only(
        subjects(&places, spec, &query.choice.clusters(), query.run)?,
        spec,
    )
}

/// A job that is not found fails the command, but the others are still shown.
pub fn for_each_report(query: &Query, show: impl Fn(&Subject) -> Result<()>) -> Result<ExitCode> {
    let places = Places::find(query.reading.dir.as_deref());
    let (mut code, mut is_first) = (ExitCode::SUCCESS, true);
    for spec in named_or_last(&places, query.choice.jobs())? {
        let found = subjects(&places, &spec, &query.choice.clusters(), query.run);
        for subject in found.unwrap_or_else(|error| {
            log::error!("{error:#}");
            code = ExitCode::FAILURE;
            Vec::new()
        }) {
            if let Subject::One(report) = &subject {
                tell_of_next_run(&places, report);
            }
            print_lines((!std::mem::take(&mut is_first)).then_some(""))?;
            show(&subject)?;
        }
    }
    Ok(code)
}

pub fn named_or_last(places: &Places, named: Vec<JobSpec>) -> Result<Vec<JobSpec>> {
    match named[..] {
        [] => Ok(vec![last_job(places)?]),
        _ => Ok(named),
    }
}

/// What an id means on each of the clusters. `run` counts from 1, and is the last if it is not given.
pub fn subjects(
    places: &Places,
    spec: &JobSpec,
    clusters: &Clusters,
    run: Option<usize>,
) -> Result<Vec<Subject>> {
    let subject = |runs: Runs| {
        let Some(last) = runs.last().map(|it| &it.job) else {
            bail!("job {spec} has no run on record");
        };
        let Some(kind) = members::kind_of(spec, last) else {
            let mut report = chosen(runs, spec, run)?;
            if spec.step.is_none() {
                history::settle(places, &mut report);
            }
            if let Some(offset) = spec.step_component {
                let step = JobSpec {
                    step_component: None,
                    ..spec.clone()
                };
                log::warn!(
                    "records do not tell a step's component {offset} from its others; this is all of {step}"
                );
            }
            return Ok(vec![Subject::One(report)]);
        };
        if let (Kind::Heterogeneous, Some(id), Some(offset)) =
            (kind, spec.target.id(), spec.step_component)
        {
            let component = JobSpec {
                target: Target::Component(id, offset),
                step: spec.step.clone(),
                step_component: None,
                cluster: Some(last.cluster.clone()),
            };
            return subjects(places, &component, clusters, run);
        }
        let last = runs[runs.len() - 1].clone();
        let own = chosen(runs, spec, run);
        let mut members = Members::find(places, spec, kind, last, run);
        // Only some members may have the step or the run.
        members.own = own.or_else(|error| {
            let mut other = None;
            members.for_each(|it| {
                other = Some(it);
                Ok(())
            })?;
            other.ok_or(error)
        })?;
        Ok(vec![Subject::Many(members)])
    };
    let jobs = search::jobs(places, spec, clusters);
    if let Some(plain) = jobs.is_err().then(|| history::plain_id(spec)).flatten() {
        return subjects(places, &plain, clusters, run);
    }
    let each = jobs?.into_iter().map(subject);
    Ok(each
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .flatten()
        .collect())
}

/// The report of one run of the job that has this very id, whatever it is a member of.
pub fn report_of(
    places: &Places,
    spec: &JobSpec,
    cluster: Option<&str>,
    run: Option<usize>,
) -> Result<Report> {
    let clusters = Clusters::of(cluster.map(String::from).iter());
    chosen(
        only(search::jobs(places, spec, &clusters)?, spec)?,
        spec,
        run,
    )
}

/// What was found, if that is on one cluster.
pub fn only<T>(mut found: Vec<T>, spec: &JobSpec) -> Result<T> {
    let last = found.pop().filter(|_| found.is_empty());
    last.with_context(|| {
        format!("there is a job {spec} on several clusters; choose one with --cluster")
    })
}

fn chosen(mut runs: Runs, spec: &JobSpec, run: Option<usize>) -> Result<Report> {
    let count = runs.len();
    // A SLUID names one run, and an id that has wrapped round may have been an array's before.
    let covered = runs.iter().rposition(|it| spec.target.covers(&it.job));
    let index = match run {
        Some(run) => run.checked_sub(1),
        None => covered.or(count.checked_sub(1)),
    };
    let index = index.filter(|it| *it < count);
    let report =
        runs.swap_remove(index.with_context(|| format!("job {spec} has runs 1 to {count}"))?);
    let Some(step) = &spec.step else {
        return Ok(report);
    };
    report.of_step(step).with_context(|| {
        let steps: Vec<_> = report.steps.iter().map(|it| printable(&it.step)).collect();
        let steps = if steps.is_empty() {
            "none".into()
        } else {
            steps.join(", ")
        };
        format!("there is no record of step {spec}; the job has {steps}")
    })
}

/// A job whose last run was cut short may be waiting for its next.
fn tell_of_next_run(places: &Places, report: &Report) {
    let is_cut_short = matches!(report.outcome, Outcome::Cancelled | Outcome::Interrupted)
        || matches!(
            report.state,
            State::Requeued | State::Preempted | State::NodeFail
        );
    if is_cut_short && report.run == report.runs {
        let job = &report.job;
        let queued = queue::of_job(&JobSpec::alone(job).target, places.foreign(&job.cluster));
        for next in queued
            .iter()
            .flatten()
            .filter(|it| it.is_pending() && it.uid == job.uid)
        {
            log::warn!("{}; this is its run before that", next.sentence());
        }
    }
}

/// The caller's last job: of the highest id in each cluster and on this node, the one that started
/// last. Where that is a task or a component, it is the whole that they submitted.
pub fn last_job(places: &Places) -> Result<JobSpec> {
    let uid = own_uid();
    let started = |id: u64| {
        let mut found = job_records::find(places, uid, id);
        if found.problems.iter().any(StoreError::refuses_job) {
            // It is still the last job, and looking it up gives the reason.
            return Some((u64::MAX, id));
        }
        let records = job_records::whole(&mut found).ok()?;
        let whole = records.iter().rev().find_map(|it| {
            let array = it.job.array.map(|it| it.job_id);
            array.or(it.job.component.map(|it| it.job_id))
        });
        Some((
            records.iter().map(|it| it.started_ms).min()?,
            whole.unwrap_or(id),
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
    let last = stored.chain(running).max().map(|it| JobSpec::whole(it.1));
    last.ok_or_else(|| missing::no_job_at_all(places))
}
