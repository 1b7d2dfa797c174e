//! `steptally export`: a job's figures as the `JS1:` value that jobstats keeps in AdminComment.

mod admin_comment;
mod allocation;
mod figures;
mod gpus;
mod libslurm;
mod options;
mod sacct;
mod shares;
mod show;
mod store;
mod value;

use std::process::ExitCode;

use anyhow::Result;

use self::options::Format;
pub use self::options::Options;

pub fn print(options: &Options) -> Result<ExitCode> {
    match &options.format {
        Format::Jobstats(options) if options.store => return store::store(options),
        Format::Jobstats(options) => show::print(options)?,
        Format::LibslurmHelper {
            cluster,
            job,
            comment,
        } => libslurm::serve(cluster, job, comment)?,
    }
    Ok(ExitCode::SUCCESS)
}
