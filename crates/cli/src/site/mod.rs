//! `steptally site`.

pub mod cluster;
mod gather;
mod html;
mod nodes;
pub mod options;
mod period;
pub mod report;
mod sums;
mod tables;
mod totals;

use std::process::ExitCode;

use anyhow::Result;

use self::gather::gather;
use self::options::Options;
use self::report::SiteReport;
use crate::print::{labelled, print_json, print_sections, write_page};
use crate::terminal::{Style, paint, wrap};

pub fn print(options: &Options) -> Result<ExitCode> {
    let report = gather(options)?;
    if let Some(path) = &options.html {
        write_page(path, &html::page(&report, options.limit)?)?;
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
