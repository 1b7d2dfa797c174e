//! `steptally doctor`: what is wrong with this site, and how to put it right.

mod folder;
mod kernel;
mod plugin;
mod settings;
mod site;

use std::process::ExitCode;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::name::printable;
use steptally_core::record::FORMAT;
use steptally_core::view::counted;

use self::site::Site;
use crate::arguments::DoctorOptions;
use crate::print::{print_json, print_lines};
use crate::terminal::{Style, paint, wrap};

#[derive(Debug, Serialize, JsonSchema)]
pub struct Diagnosis {
    format: u32,
    faults: usize,
    findings: Vec<Finding>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Level {
    Ok,
    Warning,
    Fault,
}

#[derive(Debug, Serialize, JsonSchema)]
struct Finding {
    /// A fixed name for what was checked.
    check: &'static str,
    level: Level,
    message: String,
    fix: Option<String>,
}

impl Finding {
    fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self {
            check,
            level: Level::Ok,
            message: message.into(),
            fix: None,
        }
    }

    fn warning(check: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            level: Level::Warning,
            fix: Some(fix.into()),
            ..Self::ok(check, message)
        }
    }

    fn fault(check: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            level: Level::Fault,
            ..Self::warning(check, message, fix)
        }
    }

    fn lines(&self) -> Vec<String> {
        const INDENT: &str = "         ";
        let label = match self.level {
            Level::Ok => paint(Style::Green, "ok       "),
            Level::Warning => paint(Style::Yellow, "warning  "),
            Level::Fault => paint(Style::Red, "FAULT    "),
        };
        let mut lines = wrap(&label, INDENT, &printable(&self.message));
        let fix = self.fix.iter().map(|it| format!("Fix: {}", printable(it)));
        lines.extend(fix.flat_map(|it| wrap(INDENT, INDENT, &it)));
        lines
    }
}

pub fn examine(options: &DoctorOptions) -> Result<ExitCode> {
    let site = Site::find(options.conf.as_deref())?;
    let (plugin_findings, steptally_kills) = plugin::check(&site);
    let mut findings = site.findings();
    findings.extend(settings::check(&site, steptally_kills));
    findings.extend(plugin_findings);
    let dir = options.source.dir.clone().or_else(|| site.records_folder());
    findings.extend(
        dir.iter()
            .flat_map(|it| folder::check(it, site.slurm.has_one_node())),
    );
    findings.extend(kernel::check());

    let faults = findings
        .iter()
        .filter(|it| it.level == Level::Fault)
        .count();
    let printed = if options.source.json {
        print_json(&Diagnosis {
            format: FORMAT,
            faults,
            findings,
        })
    } else {
        let total = format!("{} found.", counted(faults as u64, "fault", "faults"));
        print_lines(findings.iter().flat_map(Finding::lines).chain([total]))
    };
    match printed {
        // A closed pipe must not turn a fault into success.
        _ if faults > 0 => Ok(ExitCode::FAILURE),
        printed => printed.map(|()| ExitCode::SUCCESS),
    }
}
