//! The rows of a list: from the records, and from Slurm's queue for jobs that have none.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use steptally_core::record::Outcome;
use steptally_core::report::Report;

use super::filter::Filter;
use super::row::{Job, Row, Unrecorded};
use crate::arguments::ListOptions;
use crate::clusters::Clusters;
use crate::history::{self, History};
use crate::job_spec::JobSpec;
use crate::places::{Places, own_uid};
use crate::queue::{self, Queued, Unasked};
use crate::rules::Rules;
use crate::states::StateWord;
use crate::words::items;
use crate::{lookup, people, scan, workflow_runs};

/// Slurm's start of a run is in whole seconds, and by another clock.
const START_SLACK_MS: u64 = 2000;

/// Lines of squeue, each with its cluster.
type Queue = Vec<(String, Queued)>;

pub fn rows(places: &Places, options: &ListOptions) -> Result<Vec<Row>> {
    if !places.reads_site {
        (places.archives.iter()).try_for_each(|it| it.users().map(drop))?;
    }
    let filter = Filter::of(options);
    let rules = Rules::new(&options.rules.pattern, places);
    // As in sacct, root sees everyone's jobs unless it names users.
    let mut uids: Vec<u32> = items(&options.user).copied().collect();
    let is_for_all = uids.is_empty() && !options.me && (options.allusers || own_uid() == 0);
    match is_for_all {
        true => uids = places.users(),
        false if uids.is_empty() => uids.push(own_uid()),
        false => {}
    }
    uids.sort_unstable();
    uids.dedup();

    let (queue, unasked) = match ask(places, &filter, (!is_for_all).then_some(&uids)) {
        Ok(queue) => (queue, None),
        Err(why) => (Vec::new(), Some(why)),
    };
    let started = queue.iter().filter(|it| it.1.started_ms.is_some());
    let started: HashMap<u64, Vec<&(String, Queued)>> =
        started.fold(HashMap::new(), |mut all, it| {
            all.entry(it.1.job_id).or_default().push(it);
            all
        });
    let mut found = scan::jobs(places, &uids, options.starttime, |mut report| {
        let job = &report.job;
        let is_meant =
            |it: &JobSpec| it.covers(job) && filter.clusters.for_job(it).allow(&job.cluster);
        let is_named = match filter.jobs.is_empty() {
            true => filter.clusters.allow(&job.cluster),
            false => filter.jobs.iter().any(is_meant),
        };
        let mut lines = started.get(&job.job_id).into_iter().flatten();
        let line = lines.find(|(cluster, it)| is_same_run(cluster, it, &report));
        let seen = line.map(|(cluster, it)| (cluster, it.job_id));
        let line = line.map(|it| &it.1);
        // A record that has not ended may be minutes old.
        if let Some(line) =
            line.filter(|_| matches!(report.outcome, Outcome::Running | Outcome::Interrupted))
        {
            report.state = line.state();
        }
        // Slurm knows what an id covers, also where the record does not.
        let is_named = is_named || line.is_some() && !filter.jobs.is_empty();
        if is_named && history::is_in_doubt(&report) {
            return Some((None, seen, Some(Box::new(report))));
        }
        let mut job = is_named.then(|| Job::of(report, &rules));
        if let Some((job, line)) = job
            .as_mut()
            .zip(line)
            .filter(|it| !it.0.about.state.has_ended())
        {
            job.more.whole_seconds = line.elapsed_seconds;
        }
        let row = job.map(Row::Recorded);
        let row = row.filter(|it| filter.allows(it, line.map(|it| it.state_name.as_str())));
        (row.is_some() || seen.is_some()).then_some((row, seen, None))
    });
    let in_doubt = found.iter_mut().filter_map(|it| it.2.take());
    let settled = settled(places, in_doubt.map(|it| *it), &rules);
    let recorded: HashSet<(&String, u64)> = found.iter().filter_map(|it| it.1).collect();
    let unrecorded = queue.iter().filter_map(|(cluster, line)| {
        // Another folder is not expected to hold all that ran.
        let is_missing =
            line.is_pending() || places.reads_site && !recorded.contains(&(cluster, line.job_id));
        let row = Row::Unrecorded(Unrecorded::of(cluster, line));
        (is_missing && filter.allows(&row, Some(&line.state_name))).then_some(row)
    });
    let mut rows: Vec<Row> = found
        .into_iter()
        .filter_map(|it| it.0)
        .chain(settled.filter(|it| filter.allows(it, None)))
        .chain(unrecorded)
        .collect();
    filter.settle_names(&mut rows);
    workflow_runs::retain(&mut rows, &options.rules.workflow, |row| match row {
        Row::Recorded(job) => job.job_of_run(),
        Row::Unrecorded(_) => None,
    })?;
    tell_of_gaps(places, &filter, &rows, unasked);

    // Where no slurm.conf names this cluster, it is taken to be that of the records.
    let cluster = rows
        .first()
        .map(|it| it.about().cluster.clone())
        .unwrap_or_default();
    let mut names = HashMap::new();
    for about in rows.iter_mut().map(Row::about_mut) {
        if about.cluster.is_empty() {
            about.cluster.clone_from(&cluster);
        }
        let name = names
            .entry(about.uid)
            .or_insert_with(|| people::user_name(about.uid));
        about.user.clone_from(name);
    }
    Ok(rows)
}

/// The rows of runs whose records do not say how they ended, after one call to sacct for each cluster.
fn settled(
    places: &Places,
    reports: impl Iterator<Item = Report>,
    rules: &Rules,
) -> std::vec::IntoIter<Row> {
    let mut by_cluster = BTreeMap::<_, Vec<Report>>::new();
    reports.for_each(|it| {
        by_cluster
            .entry(it.job.cluster.clone())
            .or_default()
            .push(it)
    });
    let mut rows = Vec::new();
    for (cluster, reports) in by_cluster {
        let history = History::of(places, &cluster, reports.iter().map(|it| it.job.job_id));
        for mut report in reports {
            history.settle(&mut report);
            rows.push(Row::Recorded(Job::of(report, rules)));
        }
    }
    rows.into_iter()
}

/// squeue is asked only about named jobs and current states: a plain list is one of records.
fn ask(places: &Places, filter: &Filter<'_>, uids: Option<&Vec<u32>>) -> Result<Queue, Unasked> {
    let own = places.cluster.clone().unwrap_or_default();
    let names = |clusters: Clusters| match clusters {
        Clusters::Named(names) => names.iter().map(|it| it.to_lowercase()).collect(),
        _ => vec![own.clone()],
    };
    let mut clusters: Vec<String> = match &filter.jobs[..] {
        [] if filter.states.iter().any(|it| it.is_current()) => names(filter.clusters.clone()),
        jobs => jobs
            .iter()
            .flat_map(|it| names(filter.clusters.for_job(it)))
            .collect(),
    };
    clusters.sort_unstable();
    clusters.dedup();
    let mut queue = Vec::new();
    for cluster in clusters {
        let foreign = places.foreign(&cluster);
        let mut lines = if filter.jobs.is_empty() {
            queue::of_user(uids.filter(|it| it.len() == 1).map(|it| it[0]), foreign)?
        } else {
            let here = filter
                .jobs
                .iter()
                .filter(|it| names(filter.clusters.for_job(it)).contains(&cluster));
            let targets: Vec<_> = here.map(|it| &it.target).collect();
            let ids: Vec<u64> = targets.iter().filter_map(|it| it.id()).collect();
            let lines = queue::of_ids(&ids, foreign)?;
            let meant = lines.iter().flat_map(|line| {
                let parts: Vec<Queued> = targets.iter().filter_map(|it| line.within(it)).collect();
                let is_whole = parts.iter().any(|it| it.count() == line.count());
                if is_whole { vec![line.clone()] } else { parts }
            });
            meant.collect()
        };
        lines.retain(|it| uids.is_none_or(|uids| uids.contains(&it.uid)));
        queue.extend(lines.into_iter().map(|it| (cluster.clone(), it)));
    }
    Ok(queue)
}

/// `cluster` is empty where no slurm.conf names it.
fn is_same_run(cluster: &str, line: &Queued, report: &Report) -> bool {
    let wall_ms = ((report.elapsed_seconds + report.suspended_seconds) * 1000.0) as u64;
    let seen_until_ms = report
        .started_ms
        .saturating_add(wall_ms)
        .saturating_add(START_SLACK_MS);
    (cluster.is_empty() || cluster.eq_ignore_ascii_case(&report.job.cluster))
        && line.uid == report.job.uid
        && report.run == report.runs
        && line.started_ms.is_some_and(|it| it <= seen_until_ms)
}

fn tell_of_gaps(places: &Places, filter: &Filter<'_>, rows: &[Row], unasked: Option<Unasked>) {
    let wants_no_record = filter.states == [StateWord::PENDING];
    if rows.is_empty() && !wants_no_record {
        log::warn!("{}", lookup::not_found("such a job", places));
    }
    let listed: HashSet<u64> = rows
        .iter()
        .flat_map(|it| [it.about().job_id, it.about().place.0])
        .collect();
    let is_unlisted = |it: &JobSpec| it.target.id().is_some_and(|id| !listed.contains(&id));
    let is_short = |it: &Row| matches!(it, Row::Recorded(job) if job.more.members > rows.len());
    let may_lack = filter.states.iter().any(|it| it.needs_queue())
        || filter.states.is_empty()
            && !filter.jobs.is_empty()
            && (filter.jobs.iter().any(is_unlisted)
                || rows.is_empty()
                || rows.iter().any(is_short));
    match unasked {
        Some(why) if may_lack => log::warn!("which jobs are pending cannot be known: {why}"),
        None if rows.is_empty() && wants_no_record => log::warn!("no such job is pending"),
        _ => {}
    }
}
