//! Settings that Slurm's parser takes, and on which a daemon then refuses to start.

use std::path::Path;

use steptally_slurm::enforcement::is_confined;

use super::ask::Opinion;
use super::check_result::{CheckResult, listed};
use super::machine::is_node;
use super::nodes;
use super::remedy::Remedy;
use super::site::Site;

const CHECK: &str = "startup";

pub fn check(site: &Site) -> Vec<CheckResult> {
    // A misspelt value would be named twice.
    let is_parsed = !matches!(site.opinions.slurm_conf, Opinion::Refuses(_));
    let mut findings = Vec::from_iter(selection(site).filter(|_| is_parsed));
    findings.extend(cgroup_plugin(site).or_else(|| absent_cgroups(site)));
    if !site.has_no_files && site.slurm.unread.is_empty() {
        findings.extend(nodes::check(site));
        findings.extend(tres_without_database(site));
    }
    if site.slurm.wants_over_memory_kill() && is_confined(&site.slurm, &site.cgroup) {
        findings.push(CheckResult::fault(
            "two_enforcers",
            "both OverMemoryKill and task/cgroup are set to limit memory, and slurmd refuses to start so",
            Remedy::enforce_by_kernel(site),
        ));
    }
    findings
}

fn selection(site: &Site) -> Option<CheckResult> {
    let slurm = &site.slurm;
    let has_unit = slurm.items("selecttypeparameters").any(Remedy::is_unit);
    let has_default = slurm.get("selecttypeparameters").is_none() && !site.is_before((21, 8));
    let why = match slurm.shares_nodes(slurm.release)? {
        true if !has_unit && !has_default => {
            "select/cons_tres and cons_res need CR_CPU, CR_Core or CR_Socket in SelectTypeParameters"
        }
        false
            if has_unit
                && slurm
                    .get("selecttype")
                    .is_none_or(|it| it.ends_with("linear")) =>
        {
            "select/linear, which is the default before 23.11, takes no CR_CPU, CR_Core or CR_Socket"
        }
        _ => return None,
    };
    let message = format!("slurmctld refuses to start: {why}");
    Some(CheckResult::fault(
        CHECK,
        message,
        Remedy::share_nodes(site),
    ))
}

fn cgroup_plugin(site: &Site) -> Option<CheckResult> {
    let name = site.cgroup.get("cgroupplugin")?;
    let is_needed = needs_cgroups(site);
    let why = match name {
        "autodetect" | "cgroup/v1" => return None,
        "cgroup/v2" if !site.is_before((22, 5)) => return None,
        "disabled" if !site.is_before((24, 5)) && !is_needed => return None,
        "disabled" if !site.is_before((24, 5)) => {
            "Slurm's cgroup plugins cannot work, and slurm.conf uses one"
        }
        _ => "slurmd refuses to start, as this release has no such plugin",
    };
    let message = format!("with CgroupPlugin={name}, {why}");
    Some(CheckResult::fault(
        CHECK,
        message,
        Remedy::allow_cgroups(site),
    ))
}

/// Without slurmdbd, slurmctld knows only these resources.
fn tres_without_database(site: &Site) -> Option<CheckResult> {
    const BUILT_IN: [&str; 8] = [
        "cpu", "mem", "energy", "node", "billing", "vmem", "pages", "fs/disk",
    ];
    let items = site.slurm.items("accountingstoragetres");
    let others: Vec<_> = items
        .filter(|it| !BUILT_IN.contains(&&*it.to_ascii_lowercase()))
        .map(String::from)
        .collect();
    (!others.is_empty() && !site.has_database()).then(|| {
        CheckResult::fault(
            CHECK,
            format!(
                "slurmctld refuses to start: AccountingStorageTRES has {}, which needs slurmdbd",
                listed(&others)
            ),
            "remove AccountingStorageTRES from slurm.conf. Or set up slurmdbd",
        )
    })
}

/// cgroup.conf names cgroups that this machine lacks. That stops slurmd only if it is a node.
fn absent_cgroups(site: &Site) -> Option<CheckResult> {
    let named = site.cgroup.get("cgroupmountpoint");
    let mount = Path::new(named.unwrap_or("/sys/fs/cgroup"));
    let is_v2 = mount.join("cgroup.controllers").exists();
    let (setting, lack) = match site.cgroup.get("cgroupplugin") {
        _ if site.has_no_files => return None,
        Some("disabled") => return None,
        _ if named.is_some() && !mount.is_dir() && !site.cgroup.is_on("cgroupautomount") => (
            "CgroupMountpoint",
            Some("folder").filter(|_| needs_cgroups(site))?,
        ),
        Some("cgroup/v2") if !is_v2 => ("CgroupPlugin", "cgroup v2 at"),
        Some("cgroup/v1") if is_v2 => ("CgroupPlugin", "cgroup v1 at"),
        _ => return None,
    };
    let message = format!(
        "with this {setting}, slurmd cannot run on a machine like this one, which has no {lack} {}",
        mount.display()
    );
    let fix = Remedy::drop_from_cgroup_conf(setting);
    Some(match site.is_live && is_node(&site.slurm) {
        true => CheckResult::fault("cgroup_mount", message, fix),
        false => CheckResult::warning("cgroup_mount", message, fix),
    })
}

fn needs_cgroups(site: &Site) -> bool {
    let users = ["taskplugin", "proctracktype", "jobacctgathertype"];
    site.slurm.get("proctracktype").is_none()
        || users.iter().any(|it| site.slurm.uses(it, "cgroup"))
}
