//! `steptally doctor` beside what Slurm really does. The cases rewrite the cluster's files and do
//! not restart it when they are done, so the suite needs a leg of its own.

mod fixes;
mod slips;
mod verdicts;

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::case::Case;
use crate::rig;

pub fn cases() -> Vec<Case> {
    let cases = slips::cases().into_iter().chain(verdicts::cases());
    cases.map(|it| it.alone().needs(rig::CGROUP_V1)).collect()
}

/// Changes the files in `folder`. Each change is one of:
///
/// - `Key=value`, which replaces that key's lines in slurm.conf, or `Key=`, which removes them
/// - `+LINE`, one more line of slurm.conf
/// - `cgroup: Key=value`, for cgroup.conf
/// - `plugstack: TEXT`, the whole of that file, in which `LINE` is its usual line
fn change(folder: &Path, changes: &[&str]) -> Result<()> {
    for change in changes {
        let [slurm, cgroup, plugstack] = fixes::read(folder);
        if let Some(line) = change.strip_prefix('+') {
            fixes::write(folder, &[format!("{slurm}{line}\n"), cgroup, plugstack])?;
        } else if let Some(setting) = change.strip_prefix("cgroup: ") {
            fixes::set(&folder.join("cgroup.conf"), setting)?;
        } else if let Some(text) = change.strip_prefix("plugstack: ") {
            let text = text.replace("LINE", plugstack.trim_end()) + "\n";
            fixes::write(folder, &[slurm, cgroup, text])?;
        } else {
            fixes::set(&folder.join("slurm.conf"), change)?;
        }
    }
    Ok(())
}

/// Runs `body` with the cluster's files changed, and then puts them back.
fn with_changes(changes: &[&str], body: impl FnOnce() -> Result<()>) -> Result<()> {
    let (folder, usual) = (rig::path(""), fixes::read(&rig::path("")));
    let result = change(&folder, changes).and_then(|()| body());
    fixes::write(&folder, &usual)?;
    result
}

fn diagnose(arguments: &[&str]) -> Result<Value> {
    let output = Command::new("steptally")
        .args(["doctor", "--json"])
        .args(arguments)
        .output()?;
    serde_json::from_slice(&output.stdout).with_context(|| format!("{output:?}"))
}

fn diagnose_files() -> Result<Value> {
    diagnose(&["--conf", &rig::setting("SLURM_CONF")])
}

/// The live diagnosis, which must agree with that of `--conf`.
fn agreed_diagnosis() -> Result<Value> {
    let (live, files) = (diagnose(&[])?, diagnose_files()?);
    let gist = |diagnosis: &Value| {
        let findings =
            fixes::findings(diagnosis).map(|it| format!("{} {}", it["level"], it["check"]));
        (Vec::from_iter(findings), diagnosis["enforcement"].clone())
    };
    ensure!(
        gist(&live) == gist(&files),
        "live: {live:#}\nwith --conf: {files:#}"
    );
    Ok(live)
}

fn try_each_fix() -> Result<()> {
    let diagnose = || diagnose_files().unwrap_or_else(|error| panic!("{error:#}"));
    fixes::try_each(&rig::path(""), diagnose)
}

fn has(diagnosis: &Value, level: &str, check: &str) -> bool {
    let mut findings = diagnosis["findings"].as_array().into_iter().flatten();
    findings.any(|it| it["level"] == level && it["check"] == check)
}
