//! `steptally doctor`: what is wrong with this site, and how to put it right.

mod cgroup;
mod check_result;
mod folder;
mod kernel;
mod plugin;
mod settings;
mod site;

use std::process::ExitCode;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::record::FORMAT;
use steptally_core::view::counted;

use self::check_result::{CheckResult, Severity};
use self::site::Site;
use crate::arguments::DoctorOptions;
use crate::print::{print_json, print_lines};

#[derive(Debug, Serialize, JsonSchema)]
pub struct Diagnosis {
    format: u32,
    faults: usize,
    findings: Vec<CheckResult>,
}

pub fn examine(options: &DoctorOptions) -> Result<ExitCode> {
    let site = Site::find(options.conf.as_deref())?;
    let (plugin_findings, steptally_kills) = plugin::check(&site);
    let mut findings = site.findings();
    findings.extend(settings::check(&site, steptally_kills));
    findings.extend(plugin_findings);
    findings.push(cgroup::check(&site, options.conf.is_none()));
    let dir = options
        .reading
        .dir
        .clone()
        .or_else(|| site.records_folder());
    findings.extend(
        dir.iter()
            .flat_map(|it| folder::check(it, site.slurm.has_one_node())),
    );
    findings.extend(kernel::check());

    let faults = findings
        .iter()
        .filter(|it| it.level == Severity::Fault)
        .count();
    let printed = if options.reading.json {
        print_json(&Diagnosis {
            format: FORMAT,
            faults,
            findings,
        })
    } else {
        let total = format!("{} found.", counted(faults as u64, "fault", "faults"));
        print_lines(findings.iter().flat_map(CheckResult::lines).chain([total]))
    };
    match printed {
        // A closed pipe must not turn a fault into success.
        _ if faults > 0 => Ok(ExitCode::FAILURE),
        printed => printed.map(|()| ExitCode::SUCCESS),
    }
}
