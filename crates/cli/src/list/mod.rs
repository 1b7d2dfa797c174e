//! `steptally list`.

mod output;
mod row;

use std::collections::{BTreeMap, HashMap};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::name::escape;
use steptally_core::record::FORMAT;
use steptally_core::report::Report;

use self::row::{Group, Job, Usage};
use crate::arguments::ListOptions;
use crate::choices::{GroupBy, SortBy};
use crate::places::{Places, own_uid};
use crate::print::print_json;
use crate::{lookup, people, scan};

#[derive(Serialize, JsonSchema)]
pub struct Listing {
    format: u32,
    #[serde(flatten)]
    rows: Rows,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Rows {
    Jobs(Vec<Job>),
    Groups(Vec<Group>),
}

pub fn print(options: &ListOptions) -> Result<ExitCode> {
    let window = options.starttime.zip(options.endtime);
    ensure!(
        window.is_none_or(|(from, to)| from <= to),
        "--starttime is after --endtime"
    );
    let sort = options.sort;
    if options.group_by.is_some() && sort.is_some_and(|it| it.rank(&Usage::default()).is_none()) {
        bail!("groups can be sorted by mem-eff, cpu-eff, wasted-mem or wasted-cpu");
    }
    let places = Places::find(options.reading.dir.as_deref());
    let mut jobs = find(&places, options)?;
    let rows = match options.group_by {
        Some(by) => {
            let sort = sort.unwrap_or(SortBy::WastedMem);
            Rows::Groups(order(group(&jobs, by), options, |it| {
                sort.rank(&it.usage).unwrap_or(0.0)
            }))
        }
        None => {
            let sort = sort.unwrap_or(SortBy::Start);
            jobs.sort_unstable_by_key(|it| (it.job_id, it.started_ms));
            Rows::Jobs(order(jobs, options, |it| sort.rank_job(it)))
        }
    };
    let title = options
        .group_by
        .map(|it| format!("{it:?}"))
        .unwrap_or_default();
    match rows {
        rows if options.reading.json => print_json(&Listing {
            format: FORMAT,
            rows,
        }),
        Rows::Jobs(jobs) if options.csv => output::job_csv(&jobs),
        Rows::Groups(groups) if options.csv => output::group_csv(&groups),
        Rows::Jobs(jobs) => output::job_table(&jobs),
        Rows::Groups(groups) => output::group_table(&title, &groups),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn find(places: &Places, options: &ListOptions) -> Result<Vec<Job>> {
    if !places.reads_site {
        places
            .archives
            .iter()
            .try_for_each(|it| it.users().map(drop))?;
    }
    // As in sacct, root sees everyone's jobs unless it names users.
    let mut uids = match &options.user[..] {
        [] if options.allusers || own_uid() == 0 => places.users(),
        [] => vec![own_uid()],
        named => named.to_vec(),
    };
    uids.sort_unstable();
    uids.dedup();
    let mut jobs = scan::jobs(places, &uids, options.starttime, |report| {
        is_wanted(&report, options).then(|| Job::of(report))
    });
    if jobs.is_empty() {
        log::warn!("{}", lookup::not_found("such a job", places));
    }
    let mut names = HashMap::new();
    for job in &mut jobs {
        job.user.clone_from(
            names
                .entry(job.uid)
                .or_insert_with(|| people::user_name(job.uid)),
        );
    }
    Ok(jobs)
}

fn is_wanted(report: &Report, options: &ListOptions) -> bool {
    fn allows<T>(wanted: &[T], matches: impl Fn(&T) -> bool) -> bool {
        wanted.is_empty() || wanted.iter().any(matches)
    }
    let job = &report.job;
    let has = |label: &Option<String>, wanted: &String| *label == Some(escape(wanted.as_bytes()));
    let ended_ms = report
        .started_ms
        .saturating_add((report.elapsed_seconds * 1000.0) as u64);
    options.starttime.is_none_or(|it| ended_ms >= it)
        && options.endtime.is_none_or(|it| report.started_ms <= it)
        && allows(&options.jobs, |it| it.covers(job))
        && allows(&options.account, |it| has(&job.account, it))
        && allows(&options.partition, |it| has(&job.partition, it))
        && allows(&options.name, |it| has(&job.name, it))
        && allows(&options.cluster, |it| it.eq_ignore_ascii_case(&job.cluster))
        && allows(&options.state, |it| it.contains(&report.outcome))
}

fn group(jobs: &[Job], by: GroupBy) -> Vec<Group> {
    let mut groups: BTreeMap<&str, (u64, Usage)> = BTreeMap::new();
    for job in jobs {
        let (count, usage) = groups.entry(by.key(job)).or_default();
        *count += 1;
        usage.add(&job.usage);
    }
    let finish = |(name, (jobs, usage)): (&str, _)| Group {
        group: name.into(),
        jobs,
        usage,
    };
    groups.into_iter().map(finish).collect()
}

fn order<T>(mut rows: Vec<T>, options: &ListOptions, rank: impl Fn(&T) -> f64) -> Vec<T> {
    rows.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
    if options.reverse {
        rows.reverse();
    }
    rows.truncate(options.limit.unwrap_or(usize::MAX));
    rows
}
