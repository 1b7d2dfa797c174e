//! The jobs of workflows that a command is about.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use steptally_core::snakemake;
use steptally_core::view::counted;

use crate::arguments::JobChoice;
use crate::clusters::Clusters;
use crate::job_spec::JobSpec;
use crate::list::row::Job;
use crate::lookup::not_found;
use crate::names::Names;
use crate::places::{Places, own_uid};
use crate::rules::Rules;
use crate::words::List;
use crate::{scan, workflow_runs};

pub const LACKS_COMMENT: &str = "Snakemake names a job's rule only in its comment, and that is on record \
    only if sbatch loads the plugin: ask your admin to put it in plugstack.conf on the login nodes";

pub struct Search<'a> {
    pub choice: &'a JobChoice,
    pub name: Option<&'a Names>,
    pub workflow: &'a [List<String>],
    /// It does not apply to jobs that are named by their ids.
    pub since_ms: Option<u64>,
}

/// Each has a rule. There is at least one.
pub fn jobs(places: &Places, rules: &Rules, search: &Search<'_>) -> Result<Vec<Job>> {
    let (specs, clusters) = (search.choice.jobs(), search.choice.clusters());
    if let Some(step) = specs.iter().find(|it| it.step.is_some()) {
        bail!("{step} is a step; rules are made of whole jobs");
    }
    let since_ms = search.since_ms.filter(|_| specs.is_empty());
    // As with one job, an admin can name what is anyone's.
    let is_named = !specs.is_empty() || !search.workflow.is_empty();
    let uids = if is_named && own_uid() == 0 {
        places.users()
    } else {
        vec![own_uid()]
    };
    let found = scan::jobs(places, &uids, since_ms, |report| {
        let job = &report.job;
        let is_meant = |it: &JobSpec| it.covers(job) && clusters.for_job(it).allow(&job.cluster);
        let covering = Vec::from_iter((0..specs.len()).filter(|at| is_meant(&specs[*at])));
        let has_name = |names: &Names| job.name.as_ref().is_some_and(|it| names.may_mean(it));
        let is_wanted = (!covering.is_empty() || specs.is_empty() && clusters.allow(&job.cluster))
            && search.name.is_none_or(has_name)
            && since_ms.is_none_or(|it| report.started_ms >= it);
        is_wanted.then(|| (Job::of(report, rules), covering))
    });
    let covering = BTreeSet::from_iter(found.iter().flat_map(|it| it.1.iter().copied()));
    if let Some(at) = (0..specs.len()).find(|it| !covering.contains(it)) {
        return Err(not_found(&format!("job {}", specs[at]), places));
    }
    let mut jobs = Vec::from_iter(found.into_iter().map(|it| it.0));
    let is_here = |it: &Job| Some(&it.about.cluster) == places.cluster.as_ref();
    if specs.is_empty() && clusters == Clusters::Unnamed && jobs.iter().any(is_here) {
        jobs.retain(is_here);
    }
    if let Some(names) = search.name {
        let chosen = names.choose_as_one(
            &jobs
                .iter()
                .filter_map(|it| it.about.name.as_deref())
                .collect(),
        );
        let chosen = BTreeSet::from_iter(chosen.into_iter().map(String::from));
        jobs.retain(|it| it.about.name.as_ref().is_some_and(|it| chosen.contains(it)));
    }
    let further = since_ms.map_or("", |_| " (-S looks further back)");
    if jobs.is_empty() {
        let named = search
            .name
            .map_or(String::new(), |it| format!(" named \"{it}\""));
        let recent = since_ms.map_or("", |_| " recent");
        return Err(not_found(&format!("a{recent} job{named}{further}"), places));
    }

    let others = Vec::from_iter(jobs.extract_if(.., |it| it.in_workflow.is_none()));
    let count = |count: usize| counted(count as u64, "job", "jobs");
    let names = others.iter().filter_map(|it| it.about.name.as_deref());
    let uncommented = names.filter(|it| snakemake::is_run_id(it)).count();
    if uncommented > 0 {
        log::warn!(
            "{} of Snakemake's must be left out. {LACKS_COMMENT}",
            count(uncommented)
        );
    }
    if jobs.is_empty() {
        bail!(
            "found {}, but none with a rule{further}. Snakemake's and Nextflow's are known by \
             themselves; for another manager, give a --pattern such as '^wf-(?<rule>[^.]+)'",
            count(others.len())
        );
    }
    if others.len() > uncommented && (search.name.is_some() || !specs.is_empty()) {
        log::warn!(
            "left out for having no rule: {}",
            count(others.len() - uncommented)
        );
    }
    workflow_runs::retain(&mut jobs, search.workflow, Job::job_of_run)?;
    jobs.sort_by_key(|it| (it.started_ms, it.about.job_id));
    Ok(jobs)
}
