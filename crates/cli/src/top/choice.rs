//! Which job `top` shows, as it has room for one.

use anyhow::{Result, bail};
use steptally_core::record::{Outcome, State};
use steptally_core::report::Report;
use steptally_slurm::host_list;

use crate::clusters::Clusters;
use crate::job_spec::{JobSpec, Target};
use crate::lookup::{self, Members, Subject};
use crate::places::Places;
use crate::queue::{self, Queued};

pub struct Choice {
    /// It means one job.
    pub job: JobSpec,
    /// Says that there are others.
    pub note: Option<String>,
}

pub fn choose(
    places: &Places,
    spec: &JobSpec,
    clusters: &Clusters,
    node: Option<&str>,
) -> Result<Choice> {
    let found = lookup::subjects(places, spec, clusters, None);
    let (job, count) = match found.and_then(|it| lookup::only(it, spec)) {
        Ok(Subject::One(Report { job, .. })) => {
            // The id does not show that it is a member's if it is the member's plain one.
            let is_plain = matches!(spec.target, Target::Whole(_));
            let count = job.array_tasks.or(job.component.map(|it| it.count));
            (
                JobSpec::alone(&job),
                count.filter(|_| is_plain).map_or(1, u64::from),
            )
        }
        Ok(Subject::Many(members)) => member(&members, node)?,
        // A job's first record takes a while to reach dir=.
        Err(error) => {
            let is_here =
                (places.cluster.as_ref()).is_none_or(|it| clusters.for_job(spec).allow(it));
            let may_run = places.reads_site && is_here;
            let queued = may_run.then(|| queue::of_job(&spec.target, None).ok());
            let queued = queued.flatten().unwrap_or_default();
            let Some(running) = first_running(&queued, node) else {
                bail!(error);
            };
            (running.id.clone(), queued.iter().map(Queued::count).sum())
        }
    };
    let whole = match job.target {
        Target::Task(id, _) => Some(("tasks", format!("{id}_TASK"))),
        Target::Component(id, _) => Some(("components", format!("{id}+OFFSET"))),
        _ => None,
    };
    let note = whole.filter(|_| count > 1).map(|(members, other)| {
        format!("This is {job}, one of {count} {members}. For another: steptally top {other}")
    });
    let step = spec.step.clone();
    Ok(Choice {
        job: JobSpec { step, ..job },
        note,
    })
}

/// The first member that is running, or else the one that stands for all; and how many there are.
fn member(members: &Members, node: Option<&str>) -> Result<(JobSpec, u64)> {
    let queued = members.queued().unwrap_or_default();
    let mut running = first_running(queued, node).map(|it| it.id.clone());
    if queued.is_empty() {
        members.for_each(|report| {
            let is_there = node.is_none_or(|node| report.records().any(|it| it.node == node));
            if running.is_none() && report.outcome == Outcome::Running && is_there {
                running = Some(JobSpec::alone(&report.job));
            }
            Ok(())
        })?;
    }
    let job = running.unwrap_or_else(|| JobSpec::alone(&members.own.job));
    Ok((job, members.count()))
}

fn first_running<'a>(queued: &'a [Queued], node: Option<&str>) -> Option<&'a Queued> {
    let is_there = |job: &Queued, node: &str| {
        let nodes = job.node_list.as_deref().and_then(host_list::expand);
        nodes.iter().flatten().any(|it| it == node)
    };
    let running = queued.iter().filter(|it| it.state() == State::Running);
    running.min_by_key(|it| (node.is_some_and(|node| !is_there(it, node)), it.job_id))
}
