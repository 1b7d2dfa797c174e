//! The rows of a list: from the records, and from Slurm's queue for jobs that have none.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use steptally_core::assessment::Overage;
use steptally_core::record::Outcome;
use steptally_core::report::Detail;

use super::filter::Filter;
use super::row::{Row, Unrecorded};
use crate::arguments::ListOptions;
use crate::clusters::Clusters;
use crate::index::query::Wanted;
use crate::job_spec::JobSpec;
use crate::places::{Places, own_uid};
use crate::queue::{self, Queued, Unasked};
use crate::rules::Rules;
use crate::runs::Search;
use crate::runs::row::RunRow;
use crate::states::StateWord;
use crate::words::items;
use crate::{lookup, people, workflow_runs};

/// Slurm's start of a run is in whole seconds, and by another clock.
const START_SLACK_MS: u64 = 2000;

/// Lines of squeue, each with its cluster.
type Queue = Vec<(String, Queued)>;

/// In order of their ids, and each job's runs in order of their starts.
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
    // A record must be seen for each line of the queue that has one, whether or not it is listed.
    let ids = filter
        .ids()
        .map(|ids| Vec::from_iter(ids.into_iter().chain(started.keys().copied())));
    let search = Search {
        places,
        wanted: Wanted {
            uids: &uids,
            since_ms: options.starttime,
            until_ms: options.endtime,
            ids: ids.as_deref(),
            only_over_limits: filter.wants_only_over_limits() && started.is_empty(),
        },
        detail: if filter.needs_events() {
            Detail::Whole
        } else {
            Detail::Outline
        },
        index: &options.index,
    };
    let start = <(Vec<Row>, HashSet<(&String, u64)>)>::default;
    let (mut rows, recorded) = search.fold(start, |(rows, recorded), mut run| {
        let mut lines = started.get(&run.job.about.job_id).into_iter().flatten();
        let line = lines.find(|(cluster, it)| is_same_run(cluster, it, &run));
        recorded.extend(line.map(|(cluster, it)| (cluster, it.job_id)));
        let line = line.map(|it| &it.1);
        // Slurm knows what an id covers, also where the record does not.
        if !filter.names(&run) && (line.is_none() || filter.jobs.is_empty()) {
            return;
        }
        run.find_rule(&rules);
        let mut job = run.job;
        // A record that has not ended may be minutes old.
        if let Some(line) =
            line.filter(|_| matches!(job.outcome, Outcome::Running | Outcome::Interrupted))
        {
            job.about.state = line.state();
        }
        if let Some(line) = line.filter(|_| !job.about.state.has_ended()) {
            job.more.whole_seconds = line.elapsed_seconds;
        }
        let (row, word) = (
            Row::Recorded(job.into()),
            line.map(|it| it.state_name.as_str()),
        );
        rows.extend(
            filter
                .allows(&row, word, &run.assessment.overage)
                .then_some(row),
        );
    });
    let unrecorded = queue.iter().filter_map(|(cluster, line)| {
        // Another folder is not expected to hold all that ran.
        let is_missing =
            line.is_pending() || places.reads_site && !recorded.contains(&(cluster, line.job_id));
        let row = Row::Unrecorded(Unrecorded::of(cluster, line).into());
        (is_missing && filter.allows(&row, Some(&line.state_name), &Overage::default()))
            .then_some(row)
    });
    rows.extend(unrecorded);
    // The same order in every run, as sums of floating-point numbers depend on it.
    rows.sort_unstable_by(|a, b| a.order().cmp(&b.order()));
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
fn is_same_run(cluster: &str, line: &Queued, run: &RunRow) -> bool {
    let (job, seen_until_ms) = (&run.job, run.job.ended_ms().saturating_add(START_SLACK_MS));
    (cluster.is_empty() || cluster.eq_ignore_ascii_case(&job.about.cluster))
        && line.uid == job.about.uid
        && job.more.run == run.runs
        && line.started_ms.is_some_and(|it| it <= seen_until_ms)
}

fn tell_of_gaps(places: &Places, filter: &Filter<'_>, rows: &[Row], unasked: Option<Unasked>) {
    let wants_no_record = filter.states == [StateWord::PENDING];
    if rows.is_empty() && filter.states == [StateWord::OVER_LIMIT] {
        log::warn!(
            "over_limit is a job that was killed; -s would_kill lists those that were only warned"
        );
    }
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
