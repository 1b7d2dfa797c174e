//! A report as one page that needs nothing else: no script, no font, no network.

mod chart;
mod events;
mod markers;

use anyhow::Result;
use askama::Template;
use steptally_core::advice::{Advice, Run};
use steptally_core::finding::findings;
use steptally_core::report::Report;
use steptally_core::view;

use self::chart::Chart;
use self::events::Events;
use crate::html_section::Section;
use crate::print::sentence;
use crate::show::group::Group;
use crate::show::group_text;
use crate::show::{facts, gpus};

/// A large job may die the same way on every node. The list of events has more.
const MOST_DEATHS: usize = 3;

/// The template escapes all that it is given.
#[derive(Template)]
#[template(path = "report.html")]
struct Page {
    whole: Option<Whole>,
    title: String,
    overview: Vec<(&'static str, String)>,
    deaths: Vec<Death>,
    findings: Vec<String>,
    notes: Vec<String>,
    options: Vec<String>,
    remove: Vec<String>,
    reasons: Vec<String>,
    charts: Vec<Chart>,
    events: Events,
    sections: Vec<Section>,
}

/// The array or the heterogeneous job that was asked for.
struct Whole {
    title: String,
    sections: Vec<Section>,
    rerun: Option<(String, String)>,
}

/// One time that memory ended something, as `explain` tells it.
struct Death {
    headline: String,
    details: Vec<String>,
}

/// Of a group it shows in full the first member that went wrong, or else `own`.
pub fn page(own: &Report, group: Option<&Group>) -> Result<String> {
    let report = group
        .and_then(|it| it.examples.values().next())
        .unwrap_or(own);
    let whole = group.map(|it| {
        let tables = [
            Section::of("Spread", group_text::spreads(it)),
            Section::of("Jobs", group_text::members(it)),
        ];
        Whole {
            title: group_text::title(it, &own.job),
            sections: tables.into_iter().flatten().collect(),
            rerun: group_text::rerun(it),
        }
    });
    let advice = Advice::of(&[Run::of(report)]).unwrap_or_default();
    // All of them, whether or not the advice rests on them.
    let findings = Vec::from_iter(findings(report).into_iter().map(|it| it.message));
    let notes = (view::ending(report).into_iter())
        .chain(view::rss_difference(report))
        .chain(report.notes.iter().cloned());
    let reasons = (advice.reasons.iter().chain(&advice.warnings))
        .filter(|it| !findings.contains(it))
        .map(|it| sentence(it));
    let death = |verdict: view::Verdict| Death {
        headline: sentence(&verdict.headline),
        details: (verdict.details.iter().map(|it| sentence(it)))
            .chain([format!("What to do: {}.", verdict.advice)])
            .collect(),
    };
    let verdicts = view::verdicts(report).into_iter().take(MOST_DEATHS);
    let at_peak = report.heaviest().map_or(&[][..], |it| &it.peak_processes);
    let sections = [
        Section::of("Processes at the peak", facts::tree(at_peak)),
        Section::of("Commands", facts::commands(report)),
        Section::of("GPUs", gpus::devices(report)),
        Section::of("Commands on GPUs", gpus::commands(report)),
        Section::of(
            "Processes on GPUs",
            gpus::processes(report.gpus.iter(), usize::MAX),
        ),
        Section::of("Steps", facts::steps(report)),
        Section::of("Nodes", facts::nodes(report)),
    ];
    let page = Page {
        whole,
        title: facts::title(report),
        overview: facts::overview(report),
        deaths: verdicts.map(death).collect(),
        findings: findings.iter().map(|it| sentence(it)).collect(),
        notes: notes.map(|it| sentence(&it)).collect(),
        options: advice.options.clone(),
        remove: advice.remove.clone(),
        reasons: reasons.chain(advice.admin_line.clone()).collect(),
        charts: chart::charts(report),
        events: Events::of(report),
        sections: sections.into_iter().flatten().collect(),
    };
    Ok(page.render()?)
}
