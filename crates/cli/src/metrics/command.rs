//! The command's options, and the way from state= to the output.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use steptally_core::name::printable;
use steptally_linux::clock::unix_ms;

use super::exposition::Exposition;
use super::host::HostState;
use super::info::{self, ExtraLabel};
use super::{health, job_series, textfile};
use crate::people::user_name;
use crate::places::Places;
use crate::print::print_lines;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Replace steptally.prom in node_exporter's textfile folder, and print nothing
    #[arg(long, value_name = "FOLDER")]
    textfile_dir: Option<PathBuf>,
    /// Add these labels to steptally_job_info. Whoever can reach node_exporter sees them
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    labels: Vec<ExtraLabel>,
    /// The plugin's state= folder [default: as in plugstack.conf]
    #[arg(long, value_name = "FOLDER")]
    state: Option<PathBuf>,
}

pub fn print(options: &Options) -> Result<ExitCode> {
    let state = (options.state.clone()).unwrap_or_else(|| Places::find(None).state);
    let host = HostState::of(&state);
    if let Some(first) = host.problems.first() {
        let count = host.problems.len();
        let first = printable(&first.to_string());
        log::warn!("cannot read {count} of the files in state=, so figures are missing: {first}");
    }
    let now_ms = unix_ms();
    let mut out = Exposition::default();
    for job in host.jobs.iter().filter(|it| it.is_running()) {
        info::add(&mut out, job, &options.labels, user_name);
        job_series::add(&mut out, job, host.is_switched_off, now_ms);
    }
    health::add(&mut out, &host, now_ms);
    match &options.textfile_dir {
        Some(folder) => textfile::replace(folder, &out.lines())?,
        None => print_lines(out.lines())?,
    }
    Ok(ExitCode::SUCCESS)
}
