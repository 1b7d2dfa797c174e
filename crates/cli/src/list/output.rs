//! A list as a table, as sacct's columns, or as CSV.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use rayon::prelude::*;
use steptally_core::name::printable;
use steptally_core::report::Report;
use steptally_core::units::time;

use super::cell::{self, cell};
use super::columns::{aligned, delimited};
use super::row::{Group, Job, Row, Usage};
use crate::arguments::Layout;
use crate::choices::GroupBy;
use crate::fields::{Column, Field, OF_GPUS, USAGE_FIELDS, USUAL};
use crate::places::Places;
use crate::print::print_lines;
use crate::table::{long_table, table};
use crate::{job_records, moment};

/// With `names_clusters`, each id is written as `123;cluster`.
pub fn job_table(rows: &[Row], layout: &Layout, names_clusters: bool) -> Result<()> {
    let has_gpus =
        |row: &Row| matches!(row, Row::Recorded(it) if it.usage.gpu_efficiency.is_some());
    let mut columns = USUAL.to_vec();
    if rows.iter().any(has_gpus) {
        for (column, after) in OF_GPUS.into_iter().zip([Field::CpuShare, Field::IdleCpu]) {
            let place = columns.iter().position(|it| it.1 == after);
            columns.insert(place.map_or(0, |it| it + 1), column);
        }
    }
    let cells = |row: &Row| {
        let cells = columns.iter().map(|&(_, field)| match (field, row) {
            (Field::JobId, _) if names_clusters => {
                format!("{};{}", row.about().job, printable(&row.about().cluster))
            }
            (Field::Elapsed | Field::Start, _) if row.started_ms().is_none() => "-".into(),
            // Slurm knows better how long a running job has run.
            (Field::Elapsed, Row::Recorded(job))
                if job.more.whole_seconds as f64 <= job.elapsed_seconds + 1.0 =>
            {
                time(job.elapsed_seconds)
            }
            (Field::Elapsed, _) => time(row.whole_seconds() as f64),
            _ => cell(row, field, None, None).unwrap_or("-".into()),
        });
        Vec::from_iter(cells)
    };
    let heading = Vec::from_iter(columns.iter().map(|it| it.0));
    let lines = long_table(&heading, 4, rows.iter().map(cells));
    print_lines(lines.skip(layout.noheader.into()))
}

pub fn job_columns(
    rows: &[Row],
    columns: &[Column],
    layout: &Layout,
    places: &Places,
) -> Result<()> {
    let unrecorded = columns.iter().filter(|it| it.field == Field::Unrecorded);
    let unrecorded: Vec<&str> = unrecorded.map(|it| it.title).collect();
    if !unrecorded.is_empty() {
        log::warn!(
            "left empty, as only sacct has it: {}",
            unrecorded.join(", ")
        );
    }
    let needs_detail = columns.iter().any(|it| cell::needs_detail(it.field));
    let cells = |row: &Row| -> Vec<String> {
        let detail = needs_detail.then(|| detail(row, places)).flatten();
        let cell = |it: &Column| cell(row, it.field, detail.as_ref(), layout.units);
        columns
            .iter()
            .map(|it| cell(it).unwrap_or_default())
            .collect()
    };
    // One job's whole records at a time.
    let rows: Vec<Vec<String>> = match needs_detail {
        true => rows.iter().map(cells).collect(),
        false => rows.par_iter().map(cells).collect(),
    };
    match layout.delimiter() {
        Some(_) => print_delimited(
            &Vec::from_iter(columns.iter().map(|it| it.title)),
            &rows,
            layout,
        ),
        None => print_lines(aligned(columns, &rows, !layout.noheader)),
    }
}

fn detail(row: &Row, places: &Places) -> Option<Report> {
    let Row::Recorded(job) = row else {
        return None;
    };
    let Job { about, more, .. } = &**job;
    job_records::run(places, about.uid, &about.cluster, about.job_id, more.run)
}

fn print_delimited(titles: &[&str], rows: &[impl AsRef<[String]>], layout: &Layout) -> Result<()> {
    let (delimiter, has_ending) = (layout.delimiter().unwrap_or_default(), layout.parsable);
    let header = (!layout.noheader).then(|| delimited(titles, delimiter, has_ending));
    let rows = rows
        .iter()
        .map(|it| delimited(it.as_ref(), delimiter, has_ending));
    print_lines(header.into_iter().chain(rows))
}

pub fn group_table(by: GroupBy, groups: &[Group], layout: &Layout) -> Result<()> {
    type Cell = fn(&Group) -> Option<String>;
    let title = format!("{by:?}");
    let mut columns: Vec<(&str, Cell)> = vec![
        (&title, |it| {
            Some(printable(&it.group)).filter(|it| !it.is_empty())
        }),
        ("Jobs", |it| Some(it.jobs.to_string())),
        ("Mem", |it| it.usage.memory_efficiency.map(cell::percent)),
        ("CPU", |it| it.usage.cpu_efficiency.map(cell::percent)),
        ("Idle GiB-h", |it| {
            it.usage.wasted_gib_hours.map(cell::hours)
        }),
        ("Idle core-h", |it| {
            it.usage.wasted_core_hours.map(cell::hours)
        }),
    ];
    // An id alone does not tell which run it was.
    if by == GroupBy::Workflow {
        columns.push(("Started", |it| moment::local(it.started_ms)));
    }
    // Last, so that a script that cuts out the other columns finds them where they were.
    if groups.iter().any(|it| it.usage.gpu_efficiency.is_some()) {
        columns.push((OF_GPUS[0].0, |it| {
            it.usage.gpu_efficiency.map(cell::percent)
        }));
        columns.push((OF_GPUS[1].0, |it| {
            it.usage.wasted_gpu_hours.map(cell::hours)
        }));
    }
    let unknown = layout.delimiter().map_or("-", |_| "");
    let row = |group| {
        Vec::from_iter(
            columns
                .iter()
                .map(|it| it.1(group).unwrap_or(unknown.into())),
        )
    };
    let heading = Vec::from_iter(columns.iter().map(|it| it.0));
    let rows = Vec::from_iter(groups.iter().map(row));
    match layout.delimiter() {
        Some(_) => print_delimited(&heading, &rows, layout),
        None => print_lines(&table(heading, 1, rows)[usize::from(layout.noheader)..]),
    }
}

pub fn job_csv(jobs: &[&Job], layout: &Layout) -> Result<()> {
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
    let row = |job: &&Job| {
        let label = |it: &Option<String>| inert(it.as_deref().unwrap_or_default());
        let cells = [
            job.about.job.clone(),
            job.about.job_id.to_string(),
            inert(&job.about.cluster),
            inert(&job.about.user),
            label(&job.about.account),
            label(&job.about.partition),
            label(&job.about.name),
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
    print_csv(heading, jobs.iter().map(row), layout)
}

pub fn group_csv(groups: &[Group], layout: &Layout) -> Result<()> {
    let row = |it: &Group| ([inert(&it.group), it.jobs.to_string()], it.usage);
    print_csv(["group", "jobs"], groups.iter().map(row), layout)
}

fn print_csv<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = ([String; N], Usage)>,
    layout: &Layout,
) -> Result<()> {
    // A closed pipe is only known as one by its own error.
    let unwrapped = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let mut out = csv::Writer::from_writer(BufWriter::new(io::stdout().lock()));
    if !layout.noheader {
        out.write_record(heading.iter().chain(&USAGE_FIELDS))
            .map_err(unwrapped)?;
    }
    for (cells, usage) in rows {
        let figures = [
            usage.memory_efficiency,
            usage.cpu_efficiency,
            usage.allocated_gib_hours,
            usage.wasted_gib_hours,
            usage.allocated_core_hours,
            usage.wasted_core_hours,
            usage.gpu_efficiency,
            usage.allocated_gpu_hours,
            usage.wasted_gpu_hours,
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
