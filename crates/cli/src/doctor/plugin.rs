//! Whether Slurm loads the plugin, once, and with the options that the admin meant.

use std::fs::File;
use std::path::Path;

use steptally_slurm::enforcement::Gatherer;
use steptally_slurm::options::DEFAULT_DIR;
use steptally_slurm::plugstack::PluginLine;
use steptally_slurm::release::{NEWEST, OLDEST, OPT_IN, Service, spell};

use super::ask::Opinion;
use super::check_result::CheckResult;
use super::plugin_dir::{installed_file, is_elf};
use super::remedy::Remedy;
use super::site::Site;
use crate::rules::Pattern;
use steptally_slurm::options::RULE_PATTERN;

const CHECK: &str = "plugin";
const PACKAGED_SNIPPET: &str = "/etc/slurm/plugstack.conf.d/steptally.conf";

/// The findings, and whether the plugin is at work in steps.
pub fn check(site: &Site) -> (Vec<CheckResult>, bool) {
    // The check of access names the cause.
    if site.is_plugin_hidden() {
        return (Vec::new(), false);
    }
    let (Some(line), Some(options)) = (&site.plugin, &site.options) else {
        return (vec![keeping_enforcement(site, without_line(site))], false);
    };
    let place = line.place();
    if let Some(fault) = unsupported_release(site, &place).or_else(|| why_skipped(site, line)) {
        return (vec![keeping_enforcement(site, fault)], false);
    }
    let mut findings = Vec::from_iter(second_line(site, line));
    if findings.is_empty() {
        findings.push(CheckResult::ok(CHECK, format!("the plugin is on {place}")));
    }
    findings.extend(after_pyxis(site, line));
    let bad_pattern = line
        .option(RULE_PATTERN)
        .and_then(|it| Pattern::of_site(it).err());
    for problem in options.problems.iter().chain(&bad_pattern) {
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
    (findings, !is_off)
}

/// Once the plugin works, its gather role keeps OverMemoryKill from killing.
fn keeping_enforcement(site: &Site, mut finding: CheckResult) -> CheckResult {
    if site.anywhere(|it| it.gatherer == Some(Gatherer::Steptally)) {
        finding.fix = (finding.fix).map(|it| Remedy::enforce_by_kernel(site).then(it).into());
    }
    finding
}

/// What in plugstack.conf stops slurmd and srun, whoever's plugin it is.
pub fn stops_slurm(site: &Site) -> Option<CheckResult> {
    const CHECK: &str = "plugstack";
    if let Some(line) = &site.stack.endless_include {
        return Some(CheckResult::fault(
            CHECK,
            format!(
                "slurmd and srun do not start: {} includes a file that is already being read, without end",
                line.place()
            ),
            format!("delete {}", line.place()),
        ));
    }
    let is_judged = |it: &&PluginLine| it.plugin.is_absolute() || !site.plugin_folders().is_empty();
    let mut required = site
        .stack
        .lines
        .iter()
        .filter(|it| it.is_required)
        .filter(is_judged);
    // The loader may find a bare name where we do not look.
    let missing = required.find(|it| site.plugin_file(&it.plugin).is_none());
    match (missing, &site.opinions.plugstack) {
        (_, Opinion::Accepts(_)) => None,
        (Some(line), _) => Some(CheckResult::fault(
            CHECK,
            format!(
                "slurmd and srun do not start: {} requires the plugin {}, which is absent",
                line.place(),
                line.plugin.display()
            ),
            "install it on every node and give its full path, or start the line with `optional`",
        )),
        (None, Opinion::Refuses(words)) => Some(CheckResult::fault(
            CHECK,
            format!("srun does not start: {words}"),
            "correct what it names; `srun -vv --help` says more",
        )),
        (None, Opinion::Unknown(_)) => None,
    }
}

/// How much the plugin does. A release that is not known is taken to be supported.
pub fn service(site: &Site) -> Service {
    let allows_later = site
        .options
        .as_ref()
        .is_some_and(|it| it.allows_later_release);
    (site.slurm.release).map_or(Service::Full, |it| Service::on(it, allows_later))
}

fn unsupported_release(site: &Site, place: &str) -> Option<CheckResult> {
    let release = site
        .slurm
        .release
        .filter(|_| service(site) == Service::None)?;
    let message = format!(
        "the plugin does nothing on Slurm {}: this steptally knows {} to {}",
        spell(release),
        spell(OLDEST),
        spell(NEWEST)
    );
    let fix = match release > NEWEST {
        true => format!("set {OPT_IN} on {place}. Or upgrade steptally"),
        false => "upgrade Slurm".into(),
    };
    Some(CheckResult::fault(CHECK, message, fix))
}

fn second_line(site: &Site, line: &PluginLine) -> Option<CheckResult> {
    let accepted: Vec<_> = site
        .our_lines
        .iter()
        .filter(|it| it.rejection.is_none())
        .collect();
    if accepted.len() < 2 {
        return None;
    }
    let (own, others): (Vec<_>, Vec<_>) = accepted.into_iter().partition(|it| *it == line);
    let places: Vec<_> = others.iter().map(|it| it.place()).collect();
    let (also, fix) = match own.len() {
        1 => (
            format!("on {}", places.join(" and on ")),
            format!("delete {}", places.join("; delete ")),
        ),
        _ => (
            "that file is included again".into(),
            format!("include {} only once", line.file.display()),
        ),
    };
    let message = format!(
        "the plugin is listed more than once: on {}, and {also}",
        line.place()
    );
    Some(CheckResult::fault(CHECK, message, fix))
}

/// pyxis runs enroot as slurmstepd's children when the last task has ended.
fn after_pyxis(site: &Site, line: &PluginLine) -> Option<CheckResult> {
    let mut earlier = site.stack.lines.iter().take_while(|it| *it != line);
    let pyxis = earlier.find(|it| it.names("pyxis") && it.rejection.is_none())?;
    Some(CheckResult::warning(
        "plugin_order",
        format!(
            "pyxis comes before the plugin, on {}, so the CPU time of its clean-up counts as the last task's",
            pyxis.place()
        ),
        format!(
            "move {} to the top of {}",
            line.place(),
            site.slurm.plugstack_path().display()
        ),
    ))
}

fn without_line(site: &Site) -> CheckResult {
    match (
        site.opinions.srun_loads_plugin,
        site.stack.miscased_includes.first(),
    ) {
        (Some(true), _) => CheckResult::ok(CHECK, "srun loads the plugin"),
        (_, Some(line)) => CheckResult::fault(
            CHECK,
            format!(
                "the plugin is missing, and Slurm skips {}: {}",
                line.place(),
                line.rejection.as_deref().unwrap_or_default()
            ),
            "correct that word to `include`, in lower case",
        ),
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
    let plugin = installed_file("steptally.so")
        .unwrap_or_else(|| "/usr/local/lib/slurm/steptally.so".into());
    format!("optional {} dir={DEFAULT_DIR}", plugin.display())
}

fn why_skipped(site: &Site, line: &PluginLine) -> Option<CheckResult> {
    let place = line.place();
    let fault = |why: &str, fix: &str| {
        let message = format!("Slurm skips the plugin on {place}: {why}");
        Some(CheckResult::fault(CHECK, message, fix))
    };
    if let Some(name) = site
        .slurm
        .get("plugstackconfig")
        .filter(|it| !it.starts_with('/'))
    {
        let path = std::path::absolute(site.slurm.plugstack_path()).unwrap_or_default();
        return fault(
            &format!("each program looks for PlugStackConfig={name} in its own working folder"),
            &format!("set PlugStackConfig={} in slurm.conf", path.display()),
        );
    }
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
    let (name, srun_loads) = (line.plugin.display(), site.opinions.srun_loads_plugin);
    let file = site.plugin_file(&line.plugin);
    // srun may find a relative name through the caller's folder or environment, which slurmd lacks.
    if !file.as_deref().is_some_and(is_elf) {
        let why = match file.is_none() && line.plugin.is_relative() {
            true => format!(
                "{name} is no full path, and was not found in PluginDir or Slurm's own folder"
            ),
            false => format!("{name} is absent, unreadable or no shared library"),
        };
        let fix = match installed_file("steptally.so").filter(|it| Some(it) != file.as_ref()) {
            Some(path) => format!("name {} on {place}", path.display()),
            None => "install it on every node, and give its full path".into(),
        };
        return fault(&why, &fix);
    }
    if srun_loads == Some(false) {
        return fault(
            "srun cannot load it",
            "`srun -vv --help` says why; if it was built for another system, build it again",
        );
    }
    None
}
