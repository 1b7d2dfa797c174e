//! A list as a table, or as CSV.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use rayon::prelude::*;
use steptally_core::name::printable;
use steptally_core::record::Outcome;
use steptally_core::units::{size, time};
use steptally_core::view::outcome_label;

use super::row::{Group, Job, Usage};
use crate::moment;
use crate::print::print_lines;
use crate::table::table;

const USAGE_FIELDS: [&str; 6] = [
    "memory_efficiency",
    "cpu_efficiency",
    "allocated_gib_hours",
    "wasted_gib_hours",
    "allocated_core_hours",
    "wasted_core_hours",
];

pub fn job_table(jobs: &[Job]) -> Result<()> {
    let heading = [
        "Job",
        "User",
        "Name",
        "Outcome",
        "Peak",
        "Mem",
        "CPU",
        "Idle GiB-h",
        "Idle core-h",
        "Elapsed",
        "Started",
    ];
    let cells = |job: &Job| {
        let [memory, cpu, gib_hours, core_hours] = usage_cells(&job.usage);
        let outcome = match job.outcome {
            Outcome::OverLimit => "over limit",
            other => outcome_label(other),
        };
        [
            job.job.clone(),
            job.user.clone(),
            job.name.as_deref().map_or("-".into(), printable),
            outcome.into(),
            size(job.peak_bytes),
            memory,
            cpu,
            gib_hours,
            core_hours,
            time(job.elapsed_seconds),
            moment::local(job.started_ms).unwrap_or_default(),
        ]
    };
    print_lines(table(heading, 4, jobs.par_iter().map(cells).collect()))
}

pub fn group_table(title: &str, groups: &[Group]) -> Result<()> {
    let cells = |it: &Group| {
        let [memory, cpu, gib_hours, core_hours] = usage_cells(&it.usage);
        let name = if it.group.is_empty() { "-" } else { &it.group };
        [
            printable(name),
            it.jobs.to_string(),
            memory,
            cpu,
            gib_hours,
            core_hours,
        ]
    };
    let heading = [title, "Jobs", "Mem", "CPU", "Idle GiB-h", "Idle core-h"];
    print_lines(table(heading, 1, groups.iter().map(cells).collect()))
}

fn usage_cells(usage: &Usage) -> [String; 4] {
    let percent = |it: Option<f64>| it.map_or("-".into(), |it| format!("{:.0}%", 100.0 * it));
    let hours = |it: Option<f64>| it.map_or("-".into(), |it| format!("{it:.2}"));
    [
        percent(usage.memory_efficiency),
        percent(usage.cpu_efficiency),
        hours(usage.wasted_gib_hours),
        hours(usage.wasted_core_hours),
    ]
}

pub fn job_csv(jobs: &[Job]) -> Result<()> {
    let heading = [
        "job",
        "job_id",
        "cluster",
        "user",
        "account",
        "partition",
        "name",
        "outcome",
        "started",
        "elapsed_seconds",
        "peak_bytes",
        "limit_bytes",
    ];
    let row = |job: &Job| {
        let label = |it: &Option<String>| inert(it.as_deref().unwrap_or_default());
        let cells = [
            job.job.clone(),
            job.job_id.to_string(),
            inert(&job.cluster),
            inert(&job.user),
            label(&job.account),
            label(&job.partition),
            label(&job.name),
            serde_json::json!(job.outcome)
                .as_str()
                .unwrap_or_default()
                .into(),
            moment::local(job.started_ms).unwrap_or_default(),
            job.elapsed_seconds.to_string(),
            job.peak_bytes.to_string(),
            job.limit_bytes.map(|it| it.to_string()).unwrap_or_default(),
        ];
        (cells, job.usage)
    };
    print_csv(heading, jobs.iter().map(row))
}

pub fn group_csv(groups: &[Group]) -> Result<()> {
    let row = |it: &Group| ([inert(&it.group), it.jobs.to_string()], it.usage);
    print_csv(["group", "jobs"], groups.iter().map(row))
}

fn print_csv<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = ([String; N], Usage)>,
) -> Result<()> {
    // A closed pipe is only known as one by its own error.
    let unwrapped = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let mut out = csv::Writer::from_writer(BufWriter::new(io::stdout().lock()));
    out.write_record(heading.iter().chain(&USAGE_FIELDS))
        .map_err(unwrapped)?;
    for (cells, usage) in rows {
        let figures = [
            usage.memory_efficiency,
            usage.cpu_efficiency,
            usage.allocated_gib_hours,
            usage.wasted_gib_hours,
            usage.allocated_core_hours,
            usage.wasted_core_hours,
        ];
        let figures = figures.map(|it| it.map(|it| format!("{it:.4}")).unwrap_or_default());
        out.write_record(cells.iter().chain(&figures))
            .map_err(unwrapped)?;
    }
    Ok(out.into_inner().map_err(|it| it.into_error())?.flush()?)
}

/// Text that no spreadsheet runs as a formula, even one that splits cells at semicolons.
fn inert(text: &str) -> String {
    let defuse = |part: &str| match part.trim_start_matches([' ', '"']).chars().next() {
        Some('=' | '+' | '-' | '@') => format!("'{part}"),
        _ => part.to_owned(),
    };
    printable(text)
        .split(';')
        .map(defuse)
        .collect::<Vec<_>>()
        .join(";")
}
