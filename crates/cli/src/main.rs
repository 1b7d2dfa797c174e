//! The `steptally` command: it shows, lists and prunes records, checks a site, and measures a command.

#![deny(unsafe_code)]

mod advice_words;
mod age;
mod arguments;
mod choices;
mod clusters;
mod commands;
mod doctor;
mod export;
mod fields;
mod history;
mod html_section;
mod index;
mod job_records;
mod job_spec;
mod list;
mod lookup;
mod mail;
mod metrics;
mod moment;
mod names;
mod people;
mod places;
mod plausible;
mod print;
mod progress;
mod prune;
mod queue;
mod reference;
mod rules;
mod run;
mod runs;
mod scan;
mod script;
mod show;
mod site;
mod slurm_command;
mod span;
mod spread;
mod states;
mod stderr;
mod table;
mod terminal;
mod top;
mod values;
mod words;
mod workflow;
mod workflow_runs;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::Parser;

use self::commands::{Arguments, Command};

fn main() -> ExitCode {
    let filter = env_logger::Env::new().filter_or("STEPTALLY_LOG", "warn");
    env_logger::Builder::from_env(filter)
        .format(|out, record| {
            std::io::Write::write_fmt(out, format_args!("steptally: {}\n", record.args()))
        })
        .target(env_logger::Target::Pipe(Box::new(stderr::Stderr)))
        .init();
    let result = match Arguments::parse().command {
        Command::Run(options) => run::run(options),
        Command::Report(options) if options.is_by_rule() => workflow::report::print(&options),
        Command::Report(options) => show::report::print(&options),
        Command::Explain(query) => show::explain::print(&query),
        Command::Advise(options) if options.is_by_rule() => workflow::advise::print(&options),
        Command::Advise(options) => show::advise::print(&options),
        Command::Top(options) => top::show(&options),
        Command::List(options) => list::print(&options),
        Command::Doctor(options) => doctor::examine(&options),
        Command::Site(options) => site::print(&options),
        Command::Index(options) => index::update(&options),
        Command::Metrics(options) => metrics::print(&options),
        Command::Export(options) => export::print(&options),
        Command::MailBody(options) => mail::print(&options),
        Command::Prune(options) => prune::prune(&options),
        Command::Schema { document } => reference::print_schema(document),
        Command::Completions { shell } => reference::print_completions(shell),
        Command::ManPages { folder } => reference::write_man_pages(&folder),
        Command::GpuHelper => steptally_gpu::serve()
            .map(|()| ExitCode::SUCCESS)
            .map_err(Into::into),
    };
    let code = result.unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|it| it.kind() == ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        log::error!("{error:#}");
        ExitCode::FAILURE
    });
    stderr::flush();
    code
}
