//! The site's report as one page, with no script and nothing to fetch.

use anyhow::Result;
use askama::Template;
use steptally_core::assessment::Hours;

use super::report::{SiteReport, TrendPoint};
use super::tables::{self, RESOURCES, hours, interval_label};
use crate::html_section::Section;

/// More labels than this would run into each other.
const MOST_TIME_LABELS: usize = 5;

#[derive(Template)]
#[template(path = "site.html")]
struct Page {
    title: String,
    overview: Vec<(&'static str, String)>,
    notes: Vec<String>,
    plots: Vec<Plot>,
    sections: Vec<Section>,
}

/// One resource: its trend, and the users who could give back most of it.
struct Plot {
    name: &'static str,
    unit: &'static str,
    /// The labels of the top and the middle of the trend's scale.
    levels: [String; 2],
    intervals: Vec<Bar>,
    users: Vec<Bar>,
}

struct Bar {
    label: String,
    /// In a trend: the number of its label, if that is shown. A narrow page hides the odd ones.
    tick: Option<usize>,
    figures: String,
    /// What was used, what is recoverable and the rest of what was asked for, in percent of the scale.
    parts: [f64; 3],
}

impl Bar {
    fn new(label: String, it: Hours, top: f64) -> Self {
        let [asked, used, recoverable] = it.each().map(hours);
        let rest = (it.asked - it.used - it.recoverable).max(0.0);
        Self {
            label,
            tick: None,
            figures: format!("{asked} asked for, {used} used, {recoverable} recoverable"),
            parts: [it.used, it.recoverable, rest].map(|it| 100.0 * it / top),
        }
    }
}

pub fn page(report: &SiteReport, limit: usize) -> Result<String> {
    let resources = (0..tables::resource_count(report)).filter(|_| report.total.jobs > 0);
    let page = Page {
        title: tables::title(report),
        overview: tables::overview(report),
        notes: tables::notes(report),
        plots: resources.map(|it| plot(report, it, limit)).collect(),
        sections: tables::sections(report, limit),
    };
    Ok(page.render()?)
}

fn plot(report: &SiteReport, resource: usize, limit: usize) -> Plot {
    let of_point = |it: &TrendPoint| it.usage.hours.each()[resource];
    let trend_top = top(report.trend.iter().map(of_point));
    let every = report.trend.len().div_ceil(MOST_TIME_LABELS);
    let interval = |(place, point): (usize, &TrendPoint)| Bar {
        tick: (place % every == every / 2).then_some(place / every),
        ..Bar::new(
            interval_label(report.interval, point.since_ms),
            of_point(point),
            trend_top,
        )
    };
    let mut users = Vec::from_iter(
        report
            .users
            .iter()
            .map(|it| (it, it.usage.hours.each()[resource])),
    );
    users.retain(|it| it.1.recoverable > 0.0);
    users.sort_by(|a, b| b.1.recoverable.total_cmp(&a.1.recoverable));
    users.truncate(limit);
    let users_top = top(users.iter().map(|it| it.1));
    Plot {
        name: RESOURCES[resource].name,
        unit: RESOURCES[resource].unit,
        levels: [trend_top, trend_top / 2.0].map(hours),
        intervals: report.trend.iter().enumerate().map(interval).collect(),
        users: Vec::from_iter(
            users
                .into_iter()
                .map(|(user, it)| Bar::new(tables::group_label(user), it, users_top)),
        ),
    }
}

fn top(all: impl Iterator<Item = Hours>) -> f64 {
    all.fold(1e-9, |top, it| {
        it.asked.max(it.used + it.recoverable).max(top)
    })
}
