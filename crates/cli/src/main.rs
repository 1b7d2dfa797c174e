//! The `steptally` command.

#![deny(unsafe_code)]

mod arguments;
mod job_spec;
mod lookup;
mod places;
mod run;
mod show;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::Parser;

use self::arguments::{Arguments, Command};

fn main() -> ExitCode {
    let filter = env_logger::Env::new().filter_or("STEPTALLY_LOG", "warn");
    env_logger::Builder::from_env(filter)
        .format(|out, record| {
            std::io::Write::write_fmt(out, format_args!("steptally: {}\n", record.args()))
        })
        .init();
    let result = match Arguments::parse().command {
        Command::Run(options) => run::run(options),
        Command::Report(query) => show::report::print(&query),
        Command::Explain(query) => show::explain::print(&query),
    };
    result.unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|it| it.kind() == ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        log::error!("{error:#}");
        ExitCode::FAILURE
    })
}
