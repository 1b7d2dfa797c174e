//! `steptally doctor`: what is wrong with this site, and how to put it right.

mod access;
mod ask;
mod cgroup;
mod check_result;
mod default_memory;
mod enforcement;
mod files;
mod folder;
mod gpus;
mod kernel;
mod machine;
mod memory;
mod nodes;
mod plugin;
mod plugin_dir;
mod plugin_settings;
mod remedy;
mod rollout;
mod running;
mod site;
mod startup;
mod text_form;
mod tracking;
mod unchecked;
mod verdict;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::record::FORMAT;
use steptally_core::view::counted;

use self::check_result::{CheckResult, Severity, unchecked_lines};
use self::site::Site;
use self::verdict::{Judge, Verdict};
use crate::arguments::DoctorOptions;
use crate::print::{print_json, print_lines};

#[derive(Debug, Serialize, JsonSchema)]
pub struct Diagnosis {
    format: u32,
    faults: usize,
    findings: Vec<CheckResult>,
    /// What holds a job to its memory under these files. Empty if Slurm does not start on them.
    enforcement: Vec<Verdict>,
    /// What could not be checked, each with the cause.
    not_checked: Vec<String>,
}

pub fn examine(options: &DoctorOptions) -> Result<ExitCode> {
    if let Some(code) = ask::serve_if_asked() {
        return Ok(code);
    }
    let site = Site::find(options.conf.as_deref())?;
    let diagnosis = Diagnosis::of(&site, options.reading.dir.clone());
    let printed = if options.reading.json {
        print_json(&diagnosis)
    } else {
        print_lines(diagnosis.lines())
    };
    match printed {
        // A closed pipe must not turn a fault into success.
        _ if diagnosis.faults > 0 => Ok(ExitCode::FAILURE),
        printed => printed.map(|()| ExitCode::SUCCESS),
    }
}

impl Diagnosis {
    fn of(site: &Site, dir: Option<PathBuf>) -> Self {
        let mut findings = vec![files::source(site)];
        findings.extend(files::check(site));
        findings.extend(plugin_dir::check(site));
        findings.extend(plugin_settings::missing_scripts(site));
        findings.extend(startup::check(site));
        let barriers = access::check(site);
        // srun fails on most of the faults above, too.
        if count(&findings, Severity::Fault) + count(&barriers, Severity::Fault) == 0 {
            findings.extend(plugin::stops_slurm(site));
        }
        let starts = count(&findings, Severity::Fault) == 0;
        findings.extend(barriers);
        let restart = running::awaits_restart(site);
        let proviso = match (starts, &restart) {
            (false, _) => Some("once the faults above are mended"),
            (true, Some(_)) => Some("once Slurm is restarted"),
            (true, None) => None,
        };
        findings.extend(restart);
        findings.extend(memory::check(site));

        let (plugin_findings, plugin_works) = plugin::check(site);
        let judge = Judge { site, plugin_works };
        let verdicts = judge.verdicts();
        findings.extend(enforcement::check(judge, &verdicts, proviso));
        findings.push(tracking::check(site));
        findings.extend(plugin_findings);
        findings.extend(files::misread_plugstack(site));
        findings.extend(plugin_dir::check_roles_at_work(site));
        findings.extend(rollout::check(site));
        findings.push(cgroup::check(site));
        if let Some(dir) = dir.or_else(|| site.records_folder()) {
            findings.extend(folder::check(&dir, site.slurm.has_one_node()));
        }
        if let Some(state) = site.state_folder() {
            findings.extend(folder::check_state(state));
        }
        findings.extend(kernel::check());
        let (of_gpus, unchecked_gpus) = gpus::check(site);
        findings.extend(of_gpus);
        Self {
            format: FORMAT,
            faults: count(&findings, Severity::Fault),
            findings,
            enforcement: if starts { verdicts } else { Vec::new() },
            not_checked: unchecked_gpus
                .into_iter()
                .chain(unchecked::list(site))
                .collect(),
        }
    }

    fn lines(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.findings.iter().flat_map(CheckResult::lines).collect();
        lines.extend(unchecked_lines(&self.not_checked));
        let faults = counted(self.faults as u64, "fault", "faults");
        lines.push(match count(&self.findings, Severity::Warning) as u64 {
            0 => format!("{faults} found."),
            warnings => format!(
                "{faults} found, and {}.",
                counted(warnings, "warning", "warnings")
            ),
        });
        lines
    }
}

fn count(findings: &[CheckResult], level: Severity) -> usize {
    findings.iter().filter(|it| it.level == level).count()
}
