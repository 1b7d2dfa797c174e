//! What is generated from the program itself: JSON Schemas, man pages and completions.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use schemars::generate::SchemaSettings;
use steptally_core::record::Record;

use crate::choices::Document;
use crate::commands::Arguments;
use crate::doctor::Diagnosis;
use crate::index::Update;
use crate::list::Listing;
use crate::print::print_json;
use crate::show::advise::WithComponents;
use crate::show::explain::Explanation;
use crate::show::report::WithFindings;
use crate::site::report::SiteReport;
use crate::workflow::report::WorkflowReport;
use crate::workflow::sized::WorkflowAdvice;

pub fn print_schema(document: Document) -> Result<ExitCode> {
    let written = SchemaSettings::default().for_serialize().into_generator();
    print_json(&match document {
        // An older writer leaves out what a newer one always writes.
        Document::Record => schemars::schema_for!(Record),
        Document::Report => written.into_root_schema_for::<WithFindings<'_>>(),
        Document::Explain => written.into_root_schema_for::<Explanation>(),
        Document::Advise => written.into_root_schema_for::<WithComponents<'_>>(),
        Document::List => written.into_root_schema_for::<Listing<'_>>(),
        Document::RuleReport => written.into_root_schema_for::<WorkflowReport>(),
        Document::RuleAdvice => written.into_root_schema_for::<WorkflowAdvice>(),
        Document::Site => written.into_root_schema_for::<SiteReport>(),
        Document::Index => written.into_root_schema_for::<Update>(),
        Document::Doctor => written.into_root_schema_for::<Diagnosis>(),
    })?;
    Ok(ExitCode::SUCCESS)
}

pub fn print_completions(shell: Shell) -> Result<ExitCode> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "steptally", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

pub fn write_man_pages(folder: &Path) -> Result<ExitCode> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Arguments::command(), folder))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}
