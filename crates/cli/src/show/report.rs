//! `steptally report`.

use std::borrow::Cow;
use std::process::ExitCode;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::finding::{Finding, findings};
use steptally_core::report::Report;
use steptally_core::view;

use super::group::Group;
use super::plot::plot;
use super::{facts, gpus, group_text, html};
use crate::arguments::ReportOptions;
use crate::lookup::{self, Kind, Subject};
use crate::print::{labelled, print_sections, write_page};
use crate::terminal::{Style, paint, wrap};

const MOST_VERDICTS: usize = 3;

/// What `report --json` prints.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Report")]
pub struct WithFindings<'a> {
    #[serde(flatten)]
    report: &'a Report,
    findings: Vec<Finding>,
    /// Given an array's id, it takes the place of the job's `array`, and has that one's fields too.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    array: Option<&'a Group>,
    /// Given a heterogeneous job's id. Its `tasks` are the components.
    #[serde(skip_serializing_if = "Option::is_none")]
    heterogeneous: Option<&'a Group>,
}

impl<'a> WithFindings<'a> {
    pub fn of(report: &'a Report) -> Self {
        let findings = findings(report);
        Self {
            report,
            findings,
            array: None,
            heterogeneous: None,
        }
    }
}

pub fn print(ReportOptions { query, html, .. }: &ReportOptions) -> Result<ExitCode> {
    if let Some(path) = html {
        let page = match lookup::report(query)? {
            Subject::One(report) => html::page(&report, None),
            Subject::Many(members) => html::page(&members.own, Some(&Group::of(&members)?)),
        }?;
        write_page(path, &page)?;
        return Ok(ExitCode::SUCCESS);
    }
    lookup::for_each_report(query, |subject| {
        let report = subject.own();
        let group = match subject {
            Subject::One(_) => None,
            Subject::Many(members) => Some((Group::of(members)?, members)),
        };
        if query.reading.json {
            return print_json(report, group.as_ref().map(|it| &it.0));
        }
        let Some((group, members)) = group else {
            return print_sections(sections(report));
        };
        let mut all = group_text::sections(&group, &report.job);
        match group.kind {
            Kind::Array => all.push(group_text::pointer(&group, &report.job, "report")),
            Kind::Heterogeneous => members.for_each(|it| {
                all.extend(sections(&it));
                Ok(())
            })?,
        }
        print_sections(all)
    })
}

fn print_json(report: &Report, group: Option<&Group>) -> Result<()> {
    let (array, findings) = (group.and_then(Group::if_array), findings(report));
    let mut report = Cow::Borrowed(report);
    if array.is_some() {
        report.to_mut().job.array = None;
    }
    let document = WithFindings {
        report: &report,
        findings,
        array,
        heterogeneous: group.and_then(Group::if_heterogeneous),
    };
    super::full_json::print(&document, &report)
}

fn sections(report: &Report) -> [Vec<String>; 8] {
    let mut overview = wrap("", "", &paint(Style::Bold, &facts::title(report)));
    overview.extend(labelled(facts::overview(report)));
    [
        overview,
        notes(report),
        plot(report),
        facts::steps(report).lines(),
        facts::nodes(report).lines(),
        facts::commands(report).lines(),
        gpus::devices(report).lines(),
        gpus::commands(report).lines(),
    ]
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
