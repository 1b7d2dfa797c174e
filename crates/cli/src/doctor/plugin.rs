//! Whether Slurm loads the plugin, and with the options that the admin meant.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use steptally_core::limit::Enforce;
use steptally_slurm::options::DEFAULT_DIR;
use steptally_slurm::options::Options;
use steptally_slurm::plugstack::PluginLine;

use super::check_result::CheckResult;
use super::site::Site;

const CHECK: &str = "plugin";
const PACKAGED_SNIPPET: &str = "/etc/slurm/plugstack.conf.d/steptally.conf";

/// The findings, and whether the plugin kills jobs that pass their limit.
pub fn check(site: &Site) -> (Vec<CheckResult>, bool) {
    let Some(line) = &site.plugin else {
        return (vec![without_line(site)], false);
    };
    let place = format!("line {} of {}", line.number, line.file.display());
    if let Some(fault) = why_skipped(site, line, &place) {
        return (vec![fault], false);
    }
    let mut findings = vec![CheckResult::ok(CHECK, format!("the plugin is on {place}"))];
    let options = Options::parse(&line.options);
    for problem in &options.problems {
        findings.push(CheckResult::fault(
            CHECK,
            problem,
            format!("correct {place}"),
        ));
    }
    let switch = options.off_switch();
    let is_off = switch.exists();
    if is_off {
        let fix = format!("remove {}", switch.display());
        findings.push(CheckResult::fault(
            CHECK,
            "the plugin is switched off on this node",
            fix,
        ));
    }
    (findings, options.policy.enforce == Enforce::Kill && !is_off)
}

fn without_line(site: &Site) -> CheckResult {
    match site.srun_loads_plugin {
        Some(true) => CheckResult::ok(CHECK, "srun loads the plugin"),
        _ if site.has_no_files => CheckResult::fault(
            CHECK,
            "srun does not load the plugin",
            format!(
                "install it on this machine, and list it in plugstack.conf: {}",
                example()
            ),
        ),
        _ => {
            let path = site.slurm.plugstack_path();
            let message = match File::open(&path) {
                Ok(_) => format!("the plugin is missing from {}", path.display()),
                Err(error) => format!("the plugin is missing: {}: {error}", path.display()),
            };
            let fix = if Path::new(PACKAGED_SNIPPET).exists() {
                format!("uncomment the line in {PACKAGED_SNIPPET}, and include that file")
            } else {
                format!("add a line such as: {}", example())
            };
            CheckResult::fault(CHECK, message, fix)
        }
    }
}

/// A line for plugstack.conf, naming the plugin that was installed with this command if there is
/// one.
fn example() -> String {
    let beside = |it: PathBuf| Some(it.parent()?.with_file_name("lib/slurm/steptally.so"));
    let installed = std::env::current_exe().ok().and_then(beside);
    let plugin = (installed.filter(|it| it.exists()))
        .unwrap_or_else(|| "/usr/local/lib/slurm/steptally.so".into());
    format!("optional {} dir={DEFAULT_DIR}", plugin.display())
}

fn why_skipped(site: &Site, line: &PluginLine, place: &str) -> Option<CheckResult> {
    let fault = |why: &str, fix: &str| {
        Some(CheckResult::fault(
            CHECK,
            format!("Slurm skips the plugin on {place}: {why}"),
            fix,
        ))
    };
    if let Some(rejection) = &line.rejection {
        return fault(rejection, "start the line with `optional`, in lower case");
    }
    if line.ends_with_return {
        let message = format!(
            "{place} ends with a carriage return, which Slurm takes as part of its last word"
        );
        return Some(CheckResult::fault(
            CHECK,
            message,
            "save the file with Unix line endings",
        ));
    }
    let files = candidates(site, &line.plugin);
    if site.srun_loads_plugin != Some(true)
        && !files.is_empty()
        && !files.iter().any(|it| is_elf(it))
    {
        let why = format!(
            "{} is absent, unreadable or no shared library",
            line.plugin.display()
        );
        return fault(&why, "install it on every node, and give its full path");
    }
    if site.srun_loads_plugin == Some(false) {
        return fault(
            "srun cannot load it",
            "`srun -vv true` says why; if it was built for another Slurm, build it again",
        );
    }
    None
}

/// The paths that Slurm tries for the plugin. A bare name with no PluginDir has none, as that
/// folder is compiled into Slurm.
fn candidates(site: &Site, plugin: &Path) -> Vec<PathBuf> {
    if plugin.is_absolute() {
        return vec![plugin.to_owned()];
    }
    let folders = site
        .slurm
        .get("plugindir")
        .into_iter()
        .flat_map(|it| it.split(':'));
    folders.map(|it| Path::new(it).join(plugin)).collect()
}

fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(path)
        .and_then(|mut it| it.read_exact(&mut magic))
        .is_ok()
        && magic == *b"\x7fELF"
}
