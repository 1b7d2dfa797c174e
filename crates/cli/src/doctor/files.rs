//! Whether the files can be read, and whether Slurm's parser takes them.

use std::collections::BTreeSet;
use std::path::Path;

use steptally_slurm::release::spell;

use super::ask::Opinion;
use super::check_result::CheckResult;
use super::site::{RELEASE_VARIABLE, Site};
use super::text_form;

pub fn source(site: &Site) -> CheckResult {
    if site.has_no_files {
        return CheckResult::warning(
            "files",
            "there is no slurm.conf here, so the settings are the controller's, and \
             plugstack.conf is not checked",
            "run steptally doctor on a compute node too",
        );
    }
    let release = (site.slurm.release).map(|it| format!(", for Slurm {}", spell(it)));
    let path = site.slurm.path.display();
    CheckResult::ok(
        "files",
        format!("read {path}{}", release.unwrap_or_default()),
    )
}

pub fn check(site: &Site) -> Vec<CheckResult> {
    let unread = site.slurm.unread.iter().map(|it| {
        let message = format!("the checks below miss what is in {it}");
        CheckResult::fault(
            "files",
            message,
            "make the file readable, or stop including it",
        )
    });
    let opinions = [
        ("slurm.conf", &site.opinions.slurm_conf),
        ("cgroup.conf", &site.opinions.cgroup_conf),
    ];
    let parsed = opinions
        .into_iter()
        .filter_map(|(file, opinion)| syntax(site, file, opinion));
    let files = site.slurm.files.iter().chain(&site.cgroup.files);
    unread
        .chain(files.filter_map(|it| misread(it)))
        .chain(parsed)
        .collect()
}

/// Slurm passes over a line of plugstack.conf that it cannot read, so it still starts.
pub fn misread_plugstack(site: &Site) -> Vec<CheckResult> {
    let mut files = BTreeSet::from_iter(site.our_lines.iter().map(|it| it.file.clone()));
    files.extend((!site.has_no_files).then(|| site.slurm.plugstack_path()));
    files.iter().filter_map(|it| misread(it)).collect()
}

/// A fault if the file is not the plain text that Slurm takes it for.
fn misread(path: &Path) -> Option<CheckResult> {
    Some(CheckResult::fault(
        "files",
        format!(
            "Slurm misreads {}, which {}",
            path.display(),
            text_form::flaw(path)?
        ),
        "save it as UTF-8 with no byte order mark, with plain spaces and Unix line endings",
    ))
}

fn syntax(site: &Site, file: &str, opinion: &Opinion) -> Option<CheckResult> {
    const CHECK: &str = "syntax";
    let mut fix = format!("correct {file}");
    if !site.is_live {
        fix += &format!(
            ". If it is for a site with another release, name that, as in {RELEASE_VARIABLE}=24.11"
        );
    }
    match opinion {
        Opinion::Refuses(words) => {
            let message = format!("Slurm refuses {file} on this machine: {words}");
            Some(CheckResult::fault(CHECK, message, fix))
        }
        Opinion::Accepts(Some(words)) => {
            let message = format!("Slurm complains of {file}, and carries on: {words}");
            Some(CheckResult::warning(
                CHECK,
                message,
                format!("correct {file}"),
            ))
        }
        _ => None,
    }
}
