//! The settings of slurm.conf that name plugins, and the scripts that the Lua plugins need.

use steptally_slurm::release::YearAndMonth;

use super::check_result::CheckResult;
use super::machine::is_controller;
use super::site::Site;

pub struct Setting {
    pub name: &'static str,
    pub kind: &'static str,
    /// Whether `lua` will do for `job_submit/lua`.
    takes_bare_name: bool,
    /// The release from which Slurm loads no plugin of this kind.
    dropped_in: Option<YearAndMonth>,
}

const fn full(name: &'static str, kind: &'static str) -> Setting {
    Setting {
        name,
        kind,
        takes_bare_name: false,
        dropped_in: None,
    }
}

const fn bare(name: &'static str, kind: &'static str) -> Setting {
    Setting {
        takes_bare_name: true,
        ..full(name, kind)
    }
}

/// `GresTypes` is left out, as a resource needs no plugin.
static SETTINGS: [Setting; 40] = [
    full("AccountingStorageType", "accounting_storage"),
    bare("AcctGatherEnergyType", "acct_gather_energy"),
    full("AcctGatherFilesystemType", "acct_gather_filesystem"),
    bare("AcctGatherInterconnectType", "acct_gather_interconnect"),
    full("AcctGatherProfileType", "acct_gather_profile"),
    bare("AuthAltTypes", "auth"),
    bare("AuthType", "auth"),
    bare("BurstBufferType", "burst_buffer"),
    bare("CertgenType", "certgen"),
    bare("CertmgrType", "certmgr"),
    bare("CliFilterPlugins", "cli_filter"),
    bare("CoreSpecPlugin", "core_spec").until((24, 5)),
    bare("CredType", "cred"),
    full("ExtSensorsType", "ext_sensors").until((24, 5)),
    bare("HashPlugin", "hash"),
    bare("HttpParserType", "http_parser"),
    full("JobAcctGatherType", "jobacct_gather"),
    full("JobCompType", "jobcomp"),
    bare("JobContainerType", "job_container").until((25, 11)),
    bare("JobSubmitPlugins", "job_submit"),
    full("LaunchType", "launch").until((23, 2)),
    full("MCSPlugin", "mcs"),
    bare("MetricsType", "metrics"),
    bare("MpiDefault", "mpi"),
    bare("NamespaceType", "namespace"),
    bare("NodeFeaturesPlugins", "node_features"),
    bare("PowerPlugin", "power").until((24, 5)),
    full("PreemptType", "preempt"),
    bare("PrEpPlugins", "prep"),
    full("PrioritySiteFactorPlugin", "site_factor"),
    full("PriorityType", "priority"),
    full("ProctrackType", "proctrack"),
    full("RoutePlugin", "route").until((23, 11)),
    full("SchedulerType", "sched"),
    full("SelectType", "select"),
    full("SwitchType", "switch"),
    bare("TaskPlugin", "task"),
    bare("TLSType", "tls"),
    full("TopologyPlugin", "topology"),
    bare("UrlParserType", "url_parser"),
];
/// Only slurmctld loads these kinds, so other machines may lack them.
const CONTROLLERS_KINDS: [&str; 4] = ["job_submit", "jobcomp", "burst_buffer", "site_factor"];

impl Setting {
    const fn until(self, release: YearAndMonth) -> Self {
        Self {
            dropped_in: Some(release),
            ..self
        }
    }

    /// The plugin that an item stands for. `None` if it needs no file.
    pub fn plugin(&self, item: &str) -> Option<String> {
        let is_nothing = item.ends_with("none")
            || matches!(
                (self.kind, item),
                ("topology", "topology/default") | ("mpi", "openmpi")
            );
        // The plugins of job_container became those of namespace.
        let item = match self.kind {
            "namespace" => item.trim_start_matches("job_container/"),
            _ => item,
        };
        (!is_nothing).then(|| match self.takes_bare_name && !item.contains('/') {
            true => format!("{}/{item}", self.kind),
            false => item.to_owned(),
        })
    }
}

/// Each item that this machine must have a plugin for, with its setting.
pub fn named(site: &Site) -> Vec<(&'static Setting, &str)> {
    let mut named = Vec::new();
    for setting in SETTINGS
        .iter()
        .filter(|it| it.dropped_in.is_none_or(|it| site.is_before(it)))
    {
        let key = setting.name.to_ascii_lowercase();
        let is_elsewhere = |item: &str| {
            CONTROLLERS_KINDS.contains(&setting.kind)
                && site.runs_with(&key, item)
                && !is_controller(&site.slurm)
        };
        let list = site.slurm.get(&key).unwrap_or_default().split(',');
        named.extend(
            list.filter(|it| !it.is_empty() && !is_elsewhere(it))
                .map(|it| (setting, it)),
        );
    }
    named
}

/// A Lua plugin does not load without its script, which lies beside slurm.conf from 21.08 on.
pub fn missing_scripts(site: &Site) -> Vec<CheckResult> {
    const CHECK: &str = "plugin_dir";
    if site.has_no_files || site.is_before((21, 8)) {
        return Vec::new();
    }
    let finding = |(setting, item): (&Setting, &str)| {
        let kind = setting.kind;
        setting
            .plugin(item)
            .filter(|it| *it == format!("{kind}/lua"))?;
        let is_for_commands = kind == "cli_filter";
        let mut moved = site
            .slurm
            .items("clifilterparameters")
            .filter(|_| is_for_commands);
        let moved = moved.find_map(|it| it.strip_prefix("cli_filter_lua_path="));
        let script = site.slurm.beside(moved.unwrap_or(&format!("{kind}.lua")));
        if script.exists() {
            return None;
        }
        let who = if is_for_commands {
            "srun and sbatch do"
        } else {
            "slurmctld does"
        };
        let message = format!(
            "with {}={item}, {who} not start without {}, which is not on this machine",
            setting.name,
            script.display()
        );
        let fix = format!(
            "install the script where it is run, or take {item} out of {}",
            setting.name
        );
        Some(
            match is_controller(&site.slurm) || is_for_commands && site.is_live {
                true => CheckResult::fault(CHECK, message, fix),
                false => CheckResult::warning(CHECK, message, fix),
            },
        )
    };
    named(site).into_iter().filter_map(finding).collect()
}
