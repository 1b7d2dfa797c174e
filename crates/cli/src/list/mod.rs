//! `steptally list`.

pub mod cell;
mod columns;
mod filter;
mod find;
mod output;
pub mod row;

use std::collections::{BTreeMap, HashSet};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::record::FORMAT;

use self::row::{Group, Job, Row, Unrecorded, Usage};
use crate::arguments::ListOptions;
use crate::choices::{GroupBy, SortBy};
use crate::clusters::Clusters;
use crate::places::Places;
use crate::print::{print_json, print_lines};
use crate::{fields, lookup, plausible};

#[derive(Serialize, JsonSchema)]
pub struct Listing<'a> {
    format: u32,
    #[serde(flatten)]
    rows: Rows<'a>,
    /// Pending jobs, and others that only Slurm's queue knows. It is asked for `-j` and for current states.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unrecorded: Vec<&'a Unrecorded>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Rows<'a> {
    Jobs(Vec<&'a Job>),
    Groups(Vec<Group>),
}

pub fn print(options: &ListOptions) -> Result<ExitCode> {
    let layout = &options.layout;
    if layout.helpformat {
        return print_lines(fields::titles()).map(|()| ExitCode::SUCCESS);
    }
    let window = options.starttime.zip(options.endtime);
    ensure!(
        window.is_none_or(|(from, to)| from <= to),
        "--starttime is after --endtime"
    );
    let sort = options.sort;
    if options.group_by.is_some()
        && sort.is_some_and(|it| it != SortBy::Start && it.rank(&Usage::default()).is_none())
    {
        bail!(
            "groups can be sorted by start, mem-eff, cpu-eff, gpu-eff, wasted-mem, wasted-cpu or wasted-gpu"
        );
    }
    let places = Places::find(options.reading.dir.as_deref());
    let rows = find::rows(&places, options)?;
    match options.group_by {
        Some(by) => print_groups(rows, by, options),
        None => print_jobs(rows, &places, options),
    }?;
    Ok(ExitCode::SUCCESS)
}

/// `rows` are in order of their ids, and each job's runs in order of their starts.
fn print_jobs(mut rows: Vec<Row>, places: &Places, options: &ListOptions) -> Result<()> {
    let layout = &options.layout;
    if let Some(columns) = layout.columns() {
        if !options.duplicates {
            let mut seen = HashSet::new();
            rows.reverse();
            rows.retain(|it| {
                // With the owner, or one user's record could hide another's job.
                let about = it.about();
                seen.insert((about.cluster.clone(), about.uid, about.job.clone()))
            });
            rows.reverse();
        }
        let sort = options.sort.unwrap_or(SortBy::Job);
        let rows = order(rows, options, |it| sort.rank_row(it));
        return output::job_columns(&rows, &columns, layout, places);
    }
    let sort = options.sort.unwrap_or(SortBy::Start);
    let rows = order(rows, options, |it| sort.rank_row(it));
    if options.reading.json {
        let (jobs, unrecorded) = split(&rows);
        print_listing(Rows::Jobs(jobs), unrecorded)
    } else if options.csv {
        output::job_csv(&recorded(&rows), layout)
    } else {
        let is_mixed = rows
            .iter()
            .any(|it| it.about().cluster != rows[0].about().cluster);
        let names_clusters = is_mixed && options.choice.clusters() != Clusters::Unnamed;
        output::job_table(&rows, layout, names_clusters)
    }
}

fn print_groups(rows: Vec<Row>, by: GroupBy, options: &ListOptions) -> Result<()> {
    let usual = if by == GroupBy::Workflow {
        SortBy::Start
    } else {
        SortBy::WastedMem
    };
    let sort = options.sort.unwrap_or(usual);
    let groups = |jobs: &[&Job]| {
        order(group(jobs, by), options, |it| {
            sort.rank(&it.usage).unwrap_or(it.started_ms as f64)
        })
    };
    if options.reading.json {
        let (jobs, unrecorded) = split(&rows);
        print_listing(Rows::Groups(groups(&jobs)), unrecorded)
    } else if options.csv {
        output::group_csv(&groups(&recorded(&rows)), &options.layout)
    } else {
        output::group_table(by, &groups(&recorded(&rows)), &options.layout)
    }
}

fn print_listing(rows: Rows<'_>, unrecorded: Vec<&Unrecorded>) -> Result<()> {
    print_json(&Listing {
        format: FORMAT,
        rows,
        unrecorded,
    })
}

fn split(rows: &[Row]) -> (Vec<&Job>, Vec<&Unrecorded>) {
    let (mut jobs, mut unrecorded) = (Vec::new(), Vec::new());
    for row in rows {
        match row {
            Row::Recorded(job) => jobs.push(&**job),
            Row::Unrecorded(job) => unrecorded.push(&**job),
        }
    }
    (jobs, unrecorded)
}

/// For a view that is all figures. The jobs that have none are named on stderr.
fn recorded(rows: &[Row]) -> Vec<&Job> {
    let (jobs, unrecorded) = split(rows);
    if !unrecorded.is_empty() {
        let lines: Vec<_> = unrecorded
            .into_iter()
            .map(|it| (*it.line).clone())
            .collect();
        log::warn!(
            "left out for lack of a record: {}",
            lookup::sentences(&lines)
        );
    }
    jobs
}

fn group(jobs: &[&Job], by: GroupBy) -> Vec<Group> {
    let mut groups: BTreeMap<&str, Group> = BTreeMap::new();
    for job in jobs {
        if let Some(why) = plausible::why_impossible_in_list(job) {
            log::warn!(
                "leaving out job {} of {}: {why}",
                job.about.job,
                job.about.user
            );
            continue;
        }
        let group = groups.entry(by.key(job)).or_insert_with_key(|name| Group {
            group: (*name).into(),
            jobs: 0,
            started_ms: job.started_ms,
            usage: Usage::default(),
        });
        group.jobs += 1;
        group.started_ms = group.started_ms.min(job.started_ms);
        group.usage.add(&job.usage);
    }
    groups.into_values().collect()
}

fn order<T>(mut rows: Vec<T>, options: &ListOptions, rank: impl Fn(&T) -> f64) -> Vec<T> {
    rows.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
    if options.reverse {
        rows.reverse();
    }
    rows.truncate(options.limit.unwrap_or(usize::MAX));
    rows
}
