//! The page's list of events, and their numbers above the charts.

use steptally_core::record::{EventKind, Record};
use steptally_core::report::Report;
use steptally_core::units::time;
use steptally_core::view::{self, Verdict};

use super::markers;
use crate::print::sentence;
use crate::show::explain;

/// In pixels.
const ROW_HEIGHT: usize = 18;

pub struct Events {
    pub shown: Vec<Moment>,
    pub left_out: usize,
    /// The room that the numbers take above a chart, in pixels.
    pub band_height: usize,
}

pub struct Moment {
    /// Where it happened and where its number stands, in percent of the plot's width.
    pub x: String,
    pub number_x: String,
    /// How far above the plot its number stands, in pixels.
    pub lift: usize,
    pub after: String,
    pub text: String,
}

/// Where there are too many, the later kinds give way.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Peak,
    Verdict,
    Other,
}

impl Events {
    pub fn of(report: &Report) -> Self {
        let mut events = all(report);
        let left_out = events.len().saturating_sub(markers::MOST);
        events.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        events.truncate(markers::MOST);
        events.sort_by(|a, b| a.1.total_cmp(&b.1));
        let share = |seconds: f64| (seconds / report.timeline_seconds.max(0.001)).clamp(0.0, 1.0);
        let xs = Vec::from_iter(events.iter().map(|it| 100.0 * share(it.1)));
        let moment =
            |(((_, seconds, text), x), place): (((Kind, f64, String), &f64), markers::Place)| {
                Moment {
                    x: format!("{x:.2}"),
                    number_x: format!("{:.2}", place.x),
                    lift: (place.row + 1) * ROW_HEIGHT,
                    after: time(seconds),
                    text: sentence(&text),
                }
            };
        let placed = events.into_iter().zip(&xs).zip(markers::places(&xs));
        let shown: Vec<Moment> = placed.map(moment).collect();
        Self {
            band_height: shown.iter().map(|it| it.lift).max().unwrap_or(0) + ROW_HEIGHT / 2 + 1,
            shown,
            left_out,
        }
    }
}

/// Each with its seconds on the charts.
fn all(report: &Report) -> Vec<(Kind, f64, String)> {
    let mut events = Vec::new();
    let mut add = |kind, record: &Record, seconds: f64, text| {
        let start_ms = record.started_ms.saturating_sub(report.timeline_start_ms);
        events.push((kind, start_ms as f64 / 1000.0 + seconds, text));
    };
    if let Some(record) = report.heaviest() {
        let text = format!("{} reached its peak", view::step_label(record));
        add(Kind::Peak, record, record.peak_seconds, text);
    }
    for record in report.records() {
        for event in &record.events {
            let other = match &event.what {
                EventKind::Fault { .. } => view::fault_note(record),
                what => explain::minor_event(what),
            };
            if let Some(text) = other {
                add(Kind::Other, record, event.seconds, text);
            } else if let Some(Verdict { headline, .. }) = view::verdict(record, event) {
                add(Kind::Verdict, record, event.seconds, headline);
            }
        }
        if let Some(Verdict { headline, .. }) = view::slurm_kill(record) {
            add(Kind::Verdict, record, record.elapsed_seconds, headline);
        }
    }
    events
}
