//! `steptally mail-body`: what the MailProg adds to Slurm's mail. If it fails, the plain mail goes.

mod ended;
mod options;
mod plain_text;
mod sections;

use std::process::ExitCode;

use anyhow::{Context, Result};

pub use self::options::Options;
use crate::print::print_lines;

pub fn print(options: &Options) -> Result<ExitCode> {
    let sections = ended::await_sections(options)
        .with_context(|| format!("the mail of job {} has no summary", options.job_id))?;
    print_lines(plain_text::lines(sections))?;
    Ok(ExitCode::SUCCESS)
}
