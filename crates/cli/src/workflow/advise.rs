//! `steptally advise --group-by rule`.

use std::process::ExitCode;

use anyhow::Result;
use rayon::prelude::*;

use super::config_file::{self, Dialect};
use super::find::{self, Search};
use super::sized::{RuleRun, WorkflowAdvice};
use super::{nextflow, snakemake, text};
use crate::arguments::AdviseOptions;
use crate::choices::ProfileFormat;
use crate::job_records;
use crate::list::row::Job;
use crate::places::Places;
use crate::print::{print_json, print_sections};
use crate::rules::Rules;

pub fn print(options: &AdviseOptions) -> Result<ExitCode> {
    let places = Places::find(options.reading.dir.as_deref());
    let search = Search {
        choice: &options.choice,
        name: options.name.as_ref(),
        workflow: &options.rules.workflow,
        since_ms: options.since_ms(),
    };
    let mut jobs = find::jobs(
        &places,
        &Rules::new(&options.rules.pattern, &places),
        &search,
    )?;
    let dialect: Option<&Dialect> = options.format.map(|it| match it {
        ProfileFormat::Snakemake => &snakemake::DIALECT,
        ProfileFormat::Nextflow => &nextflow::DIALECT,
    });
    dialect
        .inspect(|it| config_file::keep_its_jobs(it, &mut jobs, !options.rules.pattern.is_empty()));
    let read = |Job {
                    about,
                    more,
                    in_workflow,
                    ..
                }| {
        let report = job_records::run(&places, about.uid, &about.cluster, about.job_id, more.run)?;
        Some(RuleRun::of(in_workflow?, &report))
    };
    let runs = jobs.into_par_iter().filter_map(read).collect();
    let advice = WorkflowAdvice::of(runs, &options.settings());
    match dialect {
        Some(dialect) => config_file::print(dialect, advice, options.retries),
        None if options.reading.json => print_json(&advice),
        None => print_sections(text::sections(&advice)),
    }?;
    Ok(ExitCode::SUCCESS)
}
