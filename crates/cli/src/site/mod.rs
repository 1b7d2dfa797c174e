//! `steptally site`.

mod cluster;
mod html;
mod nodes;
pub mod options;
mod period;
mod plausible;
pub mod report;
mod sums;
mod tables;
mod totals;

use std::collections::HashMap;
use std::process::ExitCode;

use anyhow::{Context, Result};
use steptally_core::limit::Margin;
use steptally_core::report::Detail;
use steptally_core::view::counted;

use self::cluster::Cluster;
use self::options::Options;
use self::period::Period;
use self::report::SiteReport;
use self::totals::Totals;
use crate::clusters::Clusters;
use crate::index::query;
use crate::places::Places;
use crate::print::{labelled, print_json, print_sections};
use crate::rules::Rules;
use crate::runs::Search;
use crate::terminal::{Style, paint, wrap};
use crate::words::items;
use crate::{moment, people};

const USUAL_MARGINS: [Margin; 6] = [
    Margin::Bytes(0),
    Margin::Share(0.05),
    Margin::Share(0.1),
    Margin::Share(0.25),
    Margin::Share(0.5),
    Margin::Share(1.0),
];

pub fn print(options: &Options) -> Result<ExitCode> {
    let report = gather(options)?;
    if let Some(path) = &options.html {
        std::fs::write(path, html::page(&report, options.limit)?)
            .with_context(|| format!("cannot write to {}", path.display()))?;
    } else if options.reading.json {
        print_json(&report)?;
    } else {
        print_text(&report, options.limit)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_text(report: &SiteReport, limit: usize) -> Result<()> {
    let mut overview = wrap("", "", &paint(Style::Bold, &tables::title(report)));
    overview.extend(labelled(tables::overview(report)));
    let notes = tables::notes(report)
        .into_iter()
        .flat_map(|it| wrap("Note: ", "      ", &it));
    let sections = tables::sections(report, limit).into_iter().map(|it| {
        let title = paint(Style::Bold, it.title);
        let rows = crate::table::table(it.heading, it.text_columns, it.rows);
        let footnote = it.footnote.iter().flat_map(|it| wrap("", "", it));
        [title].into_iter().chain(rows).chain(footnote).collect()
    });
    print_sections([overview, notes.collect()].into_iter().chain(sections))
}

fn gather(options: &Options) -> Result<SiteReport> {
    let period = Period::new(options.starttime, options.endtime, &moment::now())?;
    let mut places = Places::find(options.reading.dir.as_deref());
    let clusters = match (Clusters::of(items(&options.cluster)), &places.cluster) {
        (Clusters::Unnamed, Some(own)) if places.reads_site => Clusters::Named(vec![own.clone()]),
        (clusters, _) => clusters,
    };
    let is_of_this_cluster = places.has_site_folder_first;
    // Only what has reached dir= counts: not this node's own state, nor the caller's `steptally run`.
    places.archives.truncate(1);
    places.reads_site = false;
    let mut uids = places.archives[0].users()?;
    uids.retain(|uid| options.user.is_empty() || items(&options.user).any(|it| it == uid));
    let hidden = uids
        .iter()
        .filter(|it| places.archives[0].hides(**it))
        .count() as u64;

    let mut notes = Vec::from_iter((hidden > 0).then(|| {
        format!(
            "the jobs of {} are left out, as you may not read their records",
            counted(hidden, "user", "users")
        )
    }));
    let own = places
        .cluster
        .as_ref()
        .filter(|it| is_of_this_cluster && clusters.allow(it));
    let cluster = own
        .map(|it| Cluster::ask(it))
        .transpose()
        .unwrap_or_else(|why| {
            notes.push(format!("which nodes delivered nothing is not known: {why}"));
            None
        });
    let margins = match Vec::from_iter(items(&options.margin).copied()) {
        none if none.is_empty() => USUAL_MARGINS.into(),
        margins => margins,
    };
    let rules = Rules::new(&options.pattern, &places);
    let search = Search {
        places: &places,
        uids: &uids,
        period: query::Period {
            since_ms: Some(period.span_ms().start),
            until_ms: Some(period.span_ms().end),
        },
        detail: Detail::Whole,
        index: &options.index,
    };
    let start = || (Totals::new(&period, &margins, cluster.as_ref()), 0);
    let (mut totals, elsewhere) = search.fold(start, |(totals, elsewhere), mut run| {
        if !totals.covers(&run.job) || !run.job.about.is_of(&options.account, &options.partition) {
            return;
        }
        if clusters.allow(&run.job.about.cluster) {
            run.find_rule(&rules);
            totals.add(run);
        } else {
            *elsewhere += 1;
        }
    });
    notes.extend((elsewhere > 0 && options.cluster.is_empty()).then(|| {
        format!(
            "{} of other clusters; -M all counts them",
            counted(elsewhere, "more job is", "more jobs are")
        )
    }));

    // With some jobs left out, a node may only seem silent.
    let has_all = hidden == 0
        && options.user.is_empty()
        && options.account.is_empty()
        && options.partition.is_empty();
    let (counts, cluster) = (
        std::mem::take(&mut totals.nodes),
        cluster.as_ref().filter(|_| has_all),
    );
    let jobs_run = match &cluster.map(|it| counts.silent(it)).unwrap_or_default()[..] {
        [] => HashMap::new(),
        silent => cluster::jobs_run(silent, &period.ends()?).unwrap_or_else(|why| {
            notes.push(format!(
                "a node that delivered nothing may have had no job: {why}"
            ));
            HashMap::new()
        }),
    };
    let mut names = HashMap::new();
    Ok(SiteReport {
        nodes: counts.nodes(cluster, &jobs_run),
        notes,
        ..totals.report(|uid| {
            names
                .entry(uid)
                .or_insert_with(|| people::user_name(uid))
                .clone()
        })
    })
}
