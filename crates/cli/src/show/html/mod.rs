//! A report as one page that needs nothing else: no script, no font, no network.

mod chart;

use anyhow::Result;
use askama::Template;
use steptally_core::advice::{Advice, Run};
use steptally_core::name::printable;
use steptally_core::record::{Event, EventKind, Record};
use steptally_core::report::Report;
use steptally_core::units::time;
use steptally_core::view;

use self::chart::Chart;
use crate::print::sentence;
use crate::show::explain;
use crate::show::facts::{self, Table};

const MOST_EVENTS: usize = 20;

/// The template escapes all that it is given.
#[derive(Template)]
#[template(path = "report.html")]
struct Page {
    title: String,
    node: String,
    overview: Vec<(&'static str, String)>,
    notes: Vec<String>,
    options: Vec<String>,
    remove: Vec<String>,
    reasons: Vec<String>,
    charts: Vec<Chart>,
    events: Vec<Moment>,
    sections: Vec<Section>,
}

struct Moment {
    x: f64,
    after: String,
    text: String,
}

struct Section {
    title: &'static str,
    heading: Vec<&'static str>,
    text_columns: usize,
    rows: Vec<Vec<String>>,
    footnote: Option<String>,
}

impl Section {
    fn of<const N: usize>(title: &'static str, table: Table<N>) -> Option<Self> {
        (!table.rows.is_empty()).then(|| Self {
            title,
            heading: table.heading.into(),
            text_columns: table.text_columns,
            footnote: table.footnote(),
            rows: table.rows.into_iter().map(Vec::from).collect(),
        })
    }
}

pub fn page(report: &Report) -> Result<String> {
    let advice = Advice::of(&[Run::of(report)]).unwrap_or_default();
    let found = advice.further_findings().map(String::from);
    let notes = found
        .chain(view::rss_difference(report))
        .chain(report.notes.iter().cloned());
    let reasons = advice
        .reasons
        .iter()
        .chain(&advice.warnings)
        .map(|it| sentence(it));
    let at_peak = report.heaviest().map_or(&[][..], |it| &it.peak_processes);
    let sections = [
        Section::of("Processes at the peak", facts::tree(at_peak)),
        Section::of("Commands", facts::commands(report)),
        Section::of("Steps", facts::steps(report)),
        Section::of("Nodes", facts::nodes(report)),
    ];
    let page = Page {
        title: facts::title(report),
        node: printable(&report.peak_node),
        overview: facts::overview(report),
        notes: notes.map(|it| sentence(&it)).collect(),
        options: advice.options.clone(),
        remove: advice.remove.clone(),
        reasons: reasons.chain(advice.admin_line.clone()).collect(),
        charts: chart::charts(report),
        events: events(report),
        sections: sections.into_iter().flatten().collect(),
    };
    Ok(page.render()?)
}

fn events(report: &Report) -> Vec<Moment> {
    let mut events: Vec<(&Record, f64, String)> = Vec::new();
    if let Some(record) = report.heaviest() {
        let text = format!("{} reached its peak", view::step_label(record));
        events.push((record, record.peak_seconds, text));
    }
    for record in report.records() {
        let described = |it: &Event| Some((record, it.seconds, describe(record, it)?));
        events.extend(record.events.iter().filter_map(described));
        events.extend(
            view::slurm_kill(record).map(|it| (record, record.elapsed_seconds, it.headline)),
        );
    }
    let into_job = |(record, seconds, text): (&Record, f64, String)| {
        (
            record.started_ms.saturating_sub(report.started_ms) as f64 / 1000.0 + seconds,
            text,
        )
    };
    let mut events: Vec<(f64, String)> = events.into_iter().map(into_job).collect();
    events.sort_by(|a, b| a.0.total_cmp(&b.0));
    let moment = |(seconds, text): (f64, String)| Moment {
        x: (seconds / report.elapsed_seconds).clamp(0.0, 1.0) * chart::WIDTH,
        after: time(seconds),
        text: sentence(&text),
    };
    events.into_iter().take(MOST_EVENTS).map(moment).collect()
}

fn describe(record: &Record, event: &Event) -> Option<String> {
    match &event.what {
        EventKind::Fault { .. } => view::fault_note(record),
        what => explain::minor_event(what).or_else(|| Some(view::verdict(record, event)?.headline)),
    }
}
