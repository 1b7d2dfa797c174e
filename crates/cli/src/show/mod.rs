//! The commands that read records, and what they share.

pub mod explain;
pub mod report;
mod table;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

pub fn print_json(value: &impl Serialize) -> Result<ExitCode> {
    print_lines(&[serde_json::to_string_pretty(value)?])
}

pub fn print_lines(lines: &[String]) -> Result<ExitCode> {
    let mut out = io::stdout().lock();
    for line in lines {
        writeln!(out, "{line}")?;
    }
    Ok(ExitCode::SUCCESS)
}
