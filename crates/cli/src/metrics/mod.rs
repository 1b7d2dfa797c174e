//! Not built yet.

use std::process::ExitCode;

#[derive(Debug, clap::Args)]
pub struct Options {}

pub fn print(_: &Options) -> anyhow::Result<ExitCode> {
    anyhow::bail!("this command is not built yet")
}
