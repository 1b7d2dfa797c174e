//! `steptally report --group-by rule`: a whole run of a workflow, as text, JSON or a page.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;
use askama::Template;
use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::name::printable;
use steptally_core::record::{FORMAT, Outcome};
use steptally_core::units::{size, time};
use steptally_core::view::{counted, name_jobs};

use super::find::{self, Search};
use super::text::time_limit;
use super::totals::RuleTotals;
use crate::arguments::ReportOptions;
use crate::html_section::Section;
use crate::list::cell::{hours, percent};
use crate::list::row::{Job, Usage};
use crate::places::Places;
use crate::print::{labelled, print_json, print_sections, write_page};
use crate::rules::Rules;
use crate::spread::Spread;
use crate::table::Table;
use crate::terminal::{Style, paint, wrap};
use crate::words::List;
use crate::{moment, workflow_runs};

/// What `report --group-by rule --json` prints.
#[derive(Serialize, JsonSchema)]
pub struct WorkflowReport {
    format: u32,
    /// The ids of the runs that it covers.
    workflows: BTreeSet<String>,
    jobs: usize,
    /// From the start of its first job to the end of its last.
    started_ms: u64,
    elapsed_seconds: f64,
    #[serde(flatten)]
    usage: Usage,
    /// In the order in which they first ran.
    rules: Vec<RuleTotals>,
}

/// The template escapes all that it is given.
#[derive(Template)]
#[template(path = "workflow.html")]
struct Page {
    title: String,
    overview: Vec<(&'static str, String)>,
    failures: Vec<String>,
    bars: Vec<Bar>,
    sections: Vec<Section>,
    pointer: String,
}

/// A rule's least, median and highest peak, in percent of the most that a job of it had or used.
struct Bar {
    rule: String,
    label: String,
    peaks: [f64; 3],
}

pub fn print(options: &ReportOptions) -> Result<ExitCode> {
    let query = &options.query;
    let places = Places::find(query.reading.dir.as_deref());
    let is_named = options.name.is_some() || !query.choice.jobs().is_empty();
    let last = [List(vec![workflow_runs::LAST.into()])];
    let search = Search {
        choice: &query.choice,
        name: options.name.as_ref(),
        workflow: match &options.rules.workflow[..] {
            [] if !is_named => &last,
            named => named,
        },
        since_ms: None,
    };
    let jobs = find::jobs(
        &places,
        &Rules::new(&options.rules.pattern, &places),
        &search,
    )?;
    let report = WorkflowReport::of(&jobs);
    match &options.html {
        Some(path) => write_page(path, &report.page().render()?),
        None if query.reading.json => print_json(&report),
        None => print_sections(report.sections()),
    }?;
    Ok(ExitCode::SUCCESS)
}

impl WorkflowReport {
    fn of(jobs: &[Job]) -> Self {
        let started_ms = jobs.iter().map(|it| it.started_ms).min().unwrap_or(0);
        let end = |it: &Job| {
            (it.started_ms - started_ms) as f64 / 1000.0 + it.elapsed_seconds + it.suspended_seconds
        };
        let workflows =
            BTreeSet::from_iter(jobs.iter().filter_map(|it| Some(it.job_of_run()?.workflow)));
        Self {
            format: FORMAT,
            workflows: workflows.into_iter().map(String::from).collect(),
            jobs: jobs.len(),
            started_ms,
            elapsed_seconds: jobs.iter().map(end).fold(0.0, f64::max),
            usage: Usage::sum(jobs.iter().map(|it| &it.usage)),
            rules: RuleTotals::of_each(jobs),
        }
    }

    fn sections(&self) -> [Vec<String>; 5] {
        let title = wrap("", "", &paint(Style::Bold, &self.title()));
        [
            [title, labelled(self.overview())].concat(),
            self.used().lines(),
            self.wasted().lines(),
            self.failures()
                .iter()
                .flat_map(|it| wrap("", "  ", it))
                .collect(),
            wrap("", "  ", &self.pointer()),
        ]
    }

    fn page(&self) -> Page {
        let bar = |rule: &RuleTotals| {
            let (peaks, limit) = (rule.peak_bytes?, rule.limit_bytes?.max);
            let share = |bytes| 100.0 * bytes as f64 / limit.max(peaks.max).max(1) as f64;
            Some(Bar {
                rule: printable(&rule.rule),
                label: format!("{} of {}", range(Some(peaks), size), size(limit)),
                peaks: [peaks.min, peaks.median, peaks.max].map(share),
            })
        };
        let sections = [
            Section::of("What the jobs used", self.used()),
            Section::of("What they asked for and left idle", self.wasted()),
        ];
        Page {
            title: self.title(),
            overview: self.overview(),
            failures: self.failures(),
            bars: self.rules.iter().filter_map(bar).collect(),
            sections: sections.into_iter().flatten().collect(),
            pointer: self.pointer(),
        }
    }

    fn title(&self) -> String {
        let runs = Vec::from_iter(self.workflows.iter().map(String::as_str));
        format!(
            "{} of {}, from workflow {} {}",
            counted(self.jobs as u64, "job", "jobs"),
            counted(self.rules.len() as u64, "rule", "rules"),
            if runs.len() == 1 { "run" } else { "runs" },
            workflow_runs::named(&runs)
        )
    }

    fn overview(&self) -> Vec<(&'static str, String)> {
        let count = |outcome| {
            self.rules
                .iter()
                .filter_map(|it| it.outcomes.get(&outcome))
                .sum()
        };
        let ends: [(usize, _); 3] = [
            (count(Outcome::Completed), "completed"),
            (
                self.rules.iter().map(RuleTotals::failed_jobs).sum(),
                "failed",
            ),
            (count(Outcome::Running), "running"),
        ];
        let ends = ends
            .iter()
            .filter(|it| it.0 > 0)
            .map(|(count, end)| format!("{count} {end}"));
        let idle = |wasted: Option<f64>, all: Option<f64>, unit| {
            let share = percent(wasted? / all.filter(|it| *it > 0.0)?);
            Some(format!("{} {unit} held, {share} of them idle", hours(all?)))
        };
        let usage = &self.usage;
        let rows = [
            ("Started", moment::local(self.started_ms)),
            ("Elapsed", Some(time(self.elapsed_seconds))),
            ("Jobs", Some(Vec::from_iter(ends).join(", "))),
            (
                "Memory",
                idle(
                    usage.wasted_gib_hours,
                    usage.allocated_gib_hours,
                    "GiB-hours",
                ),
            ),
            (
                "CPUs",
                idle(
                    usage.wasted_core_hours,
                    usage.allocated_core_hours,
                    "core-hours",
                ),
            ),
            (
                "GPUs",
                idle(
                    usage.wasted_gpu_hours,
                    usage.allocated_gpu_hours,
                    "GPU-hours",
                ),
            ),
        ];
        rows.into_iter()
            .filter_map(|(label, text)| Some((label, text?)))
            .collect()
    }

    fn used(&self) -> Table<9> {
        let heading = [
            "Rule",
            "Jobs",
            "Failed",
            "Min peak",
            "Median peak",
            "Max peak",
            "Min time",
            "Median time",
            "Max time",
        ];
        self.table(heading, |it| {
            let [least, median, most] = cells(it.peak_bytes, size);
            let [shortest, usual, longest] = cells(it.elapsed_seconds, time);
            let [jobs, failed] = [it.jobs, it.failed_jobs()].map(|it| it.to_string());
            [
                printable(&it.rule),
                jobs,
                failed,
                least,
                median,
                most,
                shortest,
                usual,
                longest,
            ]
        })
    }

    fn wasted(&self) -> Table<8> {
        let heading = [
            "Rule",
            "Memory asked",
            "CPUs",
            "Time limit",
            "Mem used",
            "CPU used",
            "Idle GiB-h",
            "Idle core-h",
        ];
        let cell = |figure: Option<f64>, text: fn(f64) -> String| figure.map_or("-".into(), text);
        self.table(heading, |it| {
            [
                printable(&it.rule),
                range(it.limit_bytes, size),
                range(it.cpus, |it| it.to_string()),
                range(it.time_limit_seconds, time_limit),
                cell(it.usage.memory_efficiency, percent),
                cell(it.usage.cpu_efficiency, percent),
                cell(it.usage.wasted_gib_hours, hours),
                cell(it.usage.wasted_core_hours, hours),
            ]
        })
    }

    fn table<const N: usize>(
        &self,
        heading: [&'static str; N],
        row: impl Fn(&RuleTotals) -> [String; N],
    ) -> Table<N> {
        Table {
            heading,
            text_columns: 1,
            rows: self.rules.iter().map(row).collect(),
            total: self.rules.len(),
        }
    }

    fn pointer(&self) -> String {
        let is_plain = |id: &&String| {
            id.bytes()
                .all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it))
        };
        let only = self.workflows.first().filter(|_| self.workflows.len() == 1);
        let run = only
            .filter(is_plain)
            .map_or(String::new(), |it| format!(" --workflow {it}"));
        format!(
            "What to ask for: steptally advise --group-by rule{run}. Other runs: steptally list --group-by workflow."
        )
    }

    fn failures(&self) -> Vec<String> {
        let all = self
            .rules
            .iter()
            .flat_map(|rule| rule.failures.iter().map(move |it| (rule, it)));
        let lines = all.map(|(rule, it)| {
            let jobs = Vec::from_iter(it.jobs.iter().map(String::as_str));
            let held = it
                .allocated_gib_hours
                .map(|it| format!(", after holding {} GiB-hours", hours(it)));
            format!(
                "{}: {} {} ({}){}.",
                printable(&rule.rule),
                jobs.len(),
                it.end,
                name_jobs(&jobs),
                held.unwrap_or_default()
            )
        });
        lines.collect()
    }
}

fn cells<T: Copy>(spread: Option<Spread<T>>, text: fn(T) -> String) -> [String; 3] {
    spread.map_or(["-"; 3].map(String::from), |it| {
        [it.min, it.median, it.max].map(text)
    })
}

fn range<T: Copy>(spread: Option<Spread<T>>, text: fn(T) -> String) -> String {
    match cells(spread, text) {
        [least, _, most] if least == most => least,
        [least, _, most] => format!("{least} to {most}"),
    }
}
