//! Whether Slurm finds the plugins that slurm.conf names: its own, and our task and gather roles.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::check_result::CheckResult;
use super::machine::is_denied;
use super::plugin_settings::named;
use super::remedy::Remedy;
use super::site::Site;

/// Our two roles, each with its setting and its file.
const ROLES: [(&str, &str, &str); 2] = [
    ("task/steptally", "taskplugin", "task_steptally.so"),
    (
        "jobacct_gather/steptally",
        "jobacctgathertype",
        "jobacct_gather_steptally.so",
    ),
];
/// A file that every release has in its own folder. The gather role loads it too.
const STOCK_FILE: &str = "jobacct_gather_linux.so";

/// The plugins without which Slurm does not start.
pub fn check(site: &Site) -> Vec<CheckResult> {
    if site.has_no_files || site.has_hidden_plugin_folder() {
        return Vec::new();
    }
    let mut findings = stock_plugins(site);
    findings.extend(roles(site).filter_map(|(name, file)| missing_role(site, name, file)));
    findings
}

/// Whether our roles, once loaded, do their work.
pub fn check_roles_at_work(site: &Site) -> Vec<CheckResult> {
    let copies = roles(site).filter_map(|(name, file)| copied_role(site, name, file));
    copies.chain(task_order(site)).collect()
}

/// The name and the file of each role that slurm.conf turns on.
fn roles(site: &Site) -> impl Iterator<Item = (&'static str, &'static str)> {
    let used = ROLES.iter().filter(|it| site.slurm.uses(it.1, "steptally"));
    used.map(|(name, _, file)| (*name, *file))
}

fn stock_plugins(site: &Site) -> Vec<CheckResult> {
    const CHECK: &str = "plugin_dir";
    let is_named = site.slurm.get("plugindir").is_some();
    if is_named && site.plugin_file(STOCK_FILE.as_ref()).is_none() {
        return vec![CheckResult::fault(
            CHECK,
            "PluginDir replaces Slurm's own folder of plugins, and does not list it, so no daemon \
             and no command can start",
            Remedy::list_plugin_folders(site, None),
        )];
    }
    // This machine's own folder says nothing of another release.
    let is_known = is_named || site.has_own_slurm();
    let mut findings = Vec::new();
    for (setting, item) in named(site).into_iter().filter(|_| is_known) {
        // Ours have a check of their own.
        let plugin = setting
            .plugin(item)
            .filter(|name| ROLES.iter().all(|it| it.0 != name));
        let file = plugin.map(|it| format!("{}.so", it.replace('/', "_")));
        let Some(file) = file.filter(|it| site.plugin_file(it.as_ref()).is_none()) else {
            continue;
        };
        // MpiDefault takes its plugins without their kind.
        let choices = choices(site, setting.kind).join(", ").replace("mpi/", "");
        findings.push(CheckResult::fault(
            CHECK,
            format!(
                "Slurm does not start with {}={item}: it finds no {file}",
                setting.name
            ),
            match choices.is_empty() {
                true => "install that plugin".into(),
                false => format!("name one of {choices}, or install that plugin"),
            },
        ));
    }
    findings
}

/// The plugins of a kind that Slurm can find.
fn choices(site: &Site, kind: &str) -> Vec<String> {
    let files = site
        .plugin_folders()
        .into_iter()
        .flat_map(std::fs::read_dir)
        .flatten()
        .flatten();
    let name = |file: &str| {
        Some(format!(
            "{kind}/{}",
            file.strip_prefix(kind)?
                .strip_prefix('_')?
                .strip_suffix(".so")?
        ))
    };
    let mut names: Vec<_> = files
        .filter_map(|it| name(it.file_name().to_str()?))
        .collect();
    names.sort();
    names.dedup();
    names
}

fn spank_file(site: &Site) -> Option<PathBuf> {
    site.plugin_file(&site.plugin.as_ref()?.plugin)
}

fn missing_role(site: &Site, name: &str, file: &str) -> Option<CheckResult> {
    if site
        .plugin_file(file.as_ref())
        .is_some_and(|it| is_elf(&it) || is_denied(&it))
    {
        return None;
    }
    let searched = match site.slurm.get("plugindir") {
        Some(_) => "no folder in PluginDir has",
        None if site.installed.library.is_some() => {
            "there is no PluginDir, and Slurm's own folder lacks"
        }
        None => "there is no PluginDir to say where to find",
    };
    let message = format!("Slurm does not start with the plugin {name}: {searched} {file}");
    let beside_spank = spank_file(site)
        .map(|it| it.with_file_name(file))
        .filter(|it| is_elf(it));
    let fix = match beside_spank.or_else(|| installed_file(file)) {
        Some(ours) => Remedy::list_plugin_folders(site, ours.parent()).into(),
        None => format!(
            "install steptally on this machine, and list the folder of its {file} in PluginDir"
        ),
    };
    Some(CheckResult::fault("roles", message, fix))
}

fn copied_role(site: &Site, name: &str, file: &str) -> Option<CheckResult> {
    let (found, spank) = (site.plugin_file(file.as_ref())?, spank_file(site)?);
    // The roles share their state only if the loader takes them for one file.
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    (identity(&found) != identity(&spank)).then(|| {
        let (found, spank) = (found.display(), spank.display());
        CheckResult::fault(
            "roles",
            format!("the plugin {name} does nothing: {found} is another file than {spank}, which measures"),
            format!("ln -sf {spank} {found}"),
        )
    })
}

fn task_order(site: &Site) -> Option<CheckResult> {
    let plugins: Vec<_> = site.slurm.items("taskplugin").collect();
    let ours = plugins.iter().position(|it| it.ends_with("steptally"))?;
    (ours + 1 < plugins.len()).then(|| {
        CheckResult::warning(
            "roles",
            "task/steptally is not last in TaskPlugin, so after a kill Slurm skips the clean-up of \
             the plugins that follow it",
            Remedy::task_plugins(site, None),
        )
    })
}

/// A file of the plugin's that was installed with this command.
pub fn installed_file(name: &str) -> Option<PathBuf> {
    let program = std::env::current_exe().ok()?;
    Some(program.parent()?.with_file_name("lib/slurm").join(name)).filter(|it| it.exists())
}

pub fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    let read = std::fs::File::open(path).and_then(|mut it| it.read_exact(&mut magic));
    read.is_ok() && magic == *b"\x7fELF"
}
