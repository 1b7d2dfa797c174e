//! `steptally report`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::finding::{Finding, findings};
use steptally_core::report::Report;
use steptally_core::view;

use super::plot::plot;
use super::{facts, html};
use crate::arguments::ReportOptions;
use crate::lookup;
use crate::print::{labelled, print_sections};
use crate::terminal::{Style, paint, wrap};

const MOST_VERDICTS: usize = 3;

/// What `report --json` prints.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Report")]
pub struct WithFindings<'a> {
    #[serde(flatten)]
    report: &'a Report,
    findings: Vec<Finding>,
}

impl<'a> WithFindings<'a> {
    pub fn of(report: &'a Report) -> Self {
        let findings = findings(report);
        Self { report, findings }
    }
}

pub fn print(ReportOptions { query, html }: &ReportOptions) -> Result<ExitCode> {
    if let Some(path) = html {
        let page = html::page(lookup::report(query)?.own())?;
        std::fs::write(path, page)
            .with_context(|| format!("cannot write to {}", path.display()))?;
        return Ok(ExitCode::SUCCESS);
    }
    lookup::for_each_report(query, |subject| {
        let report = subject.own();
        if query.reading.json {
            return super::full_json::print(&WithFindings::of(report), report);
        }
        let mut overview = wrap("", "", &paint(Style::Bold, &facts::title(report)));
        overview.extend(labelled(facts::overview(report)));
        print_sections([
            overview,
            notes(report),
            plot(report),
            facts::steps(report).lines(),
            facts::nodes(report).lines(),
            facts::commands(report).lines(),
        ])
    })
}

fn notes(report: &Report) -> Vec<String> {
    let verdicts = view::verdicts(report).into_iter().take(MOST_VERDICTS);
    let notes = verdicts
        .map(|it| it.headline + "; see steptally explain")
        .chain(view::rss_difference(report))
        .chain(report.notes.iter().cloned());
    let found = findings(report).into_iter();
    let found = found.flat_map(|it| wrap("Found: ", "       ", &it.message));
    found
        .chain(notes.flat_map(|it| wrap("Note: ", "      ", &it)))
        .collect()
}
