//! What slurm.conf and cgroup.conf mean for memory. It reads no file itself.

use steptally_slurm::conf::TESTED_RELEASES;

use super::check_result::CheckResult;
use super::site::Site;

const USE_CGROUPS: &str = "set TaskPlugin=task/cgroup in slurm.conf and ConstrainRAMSpace=yes in \
     cgroup.conf; or, with no cgroups, add enforce=kill to steptally's line in plugstack.conf";
const MAKE_CONSUMABLE: &str = "set SelectType=select/cons_tres, \
     SelectTypeParameters=CR_Core_Memory and a DefMemPerCPU in slurm.conf";

pub fn check(site: &Site, steptally_kills: bool) -> Vec<CheckResult> {
    let mut findings = vec![consumable(site)];
    findings.extend(enforcement(site, steptally_kills));
    findings.push(tracking(site));
    findings
}

/// The answer is `None` where it depends on a Slurm release that is not known.
fn is_consumable(site: &Site) -> Option<bool> {
    site.slurm.is_memory_consumable(site.release)
}

fn consumable(site: &Site) -> CheckResult {
    const CHECK: &str = "consumable";
    match is_consumable(site) {
        Some(true) => CheckResult::ok(CHECK, "memory is a consumable resource"),
        Some(false) => CheckResult::fault(
            CHECK,
            "memory is not a consumable resource: Slurm places jobs without adding up their --mem",
            MAKE_CONSUMABLE,
        ),
        None => CheckResult::warning(
            CHECK,
            "SelectType is not set, and on older releases its default does not count memory",
            MAKE_CONSUMABLE,
        ),
    }
}

fn enforcement(site: &Site, steptally_kills: bool) -> Vec<CheckResult> {
    let slurm = &site.slurm;
    let wants_kill = slurm.lists("jobacctgatherparams", "OverMemoryKill");
    let is_confined = slurm.uses("taskplugin", "cgroup")
        && constrains_memory(site)
        && !site.cgroup.uses("cgroupplugin", "disabled");
    let kernel_kills = is_confined && !is_confinement_skipped(site);
    let poll_kills = wants_kill && is_polling(site);

    let mut findings = Vec::new();
    if wants_kill && is_confined {
        findings.push(CheckResult::fault(
            "two_enforcers",
            "both OverMemoryKill and task/cgroup enforce memory, and slurmd refuses to start so",
            "remove OverMemoryKill from JobAcctGatherParams",
        ));
    } else if poll_kills && steptally_kills {
        findings.push(CheckResult::fault(
            "two_enforcers",
            "both OverMemoryKill and steptally's enforce=kill enforce memory, so Slurm can still \
             kill a job that steptally would spare",
            "remove OverMemoryKill from JobAcctGatherParams",
        ));
    }
    if poll_kills {
        findings.push(over_memory_kill(site));
    }
    if kernel_kills {
        findings.push(CheckResult::ok(
            "enforcement",
            "the kernel enforces memory, through task/cgroup",
        ));
    } else if steptally_kills {
        findings.push(our_enforcement(site));
    } else if !poll_kills {
        findings.push(no_enforcement(site, wants_kill));
    }
    findings
}

/// Where Slurm gives no limit, the plugin asks slurmctld for the job's request, if it can.
fn our_enforcement(site: &Site) -> CheckResult {
    const CHECK: &str = "enforcement";
    const ONLY_REQUESTS: &str = "while memory is not a consumable resource, steptally enforces \
         only what a job asks for with --mem or --mem-per-cpu: enforce=kill can do nothing for a \
         job that gives neither, or --mem=0";
    const ONLY_IF_REBUILT: &str = "unless the plugin was built against its headers; slurmd's log \
         says so as it starts";
    if is_consumable(site) == Some(true) {
        return CheckResult::ok(CHECK, "steptally enforces memory (enforce=kill)");
    }
    let spelled = |(year, month): (u32, u32)| format!("{year}.{month:02}");
    match site.release {
        Some(release) if TESTED_RELEASES.contains(&release) => {
            CheckResult::warning(CHECK, ONLY_REQUESTS, MAKE_CONSUMABLE)
        }
        Some(release) => {
            let message = format!(
                "while memory is not a consumable resource, enforce=kill can do nothing on Slurm \
                 {} {ONLY_IF_REBUILT}",
                spelled(release)
            );
            CheckResult::fault(CHECK, message, MAKE_CONSUMABLE)
        }
        None => {
            let message = format!(
                "{ONLY_REQUESTS}. On a Slurm other than {} it can do nothing at all {ONLY_IF_REBUILT}",
                TESTED_RELEASES.map(spelled).join(", ")
            );
            CheckResult::warning(CHECK, message, MAKE_CONSUMABLE)
        }
    }
}

/// A limit on RAM and swap together binds RAM too.
fn constrains_memory(site: &Site) -> bool {
    site.cgroup.is_on("constrainramspace") || site.cgroup.is_on("constrainswapspace")
}

/// Unless memory is consumable, 22.05 limits a job to the whole node, and later releases not at all.
fn is_confinement_skipped(site: &Site) -> bool {
    is_consumable(site) == Some(false)
}

fn is_polling(site: &Site) -> bool {
    let slurm = &site.slurm;
    let is_off = ["0", "task=0"]
        .iter()
        .any(|it| slurm.lists("jobacctgatherfrequency", it));
    slurm.get("jobacctgathertype").is_some() && !slurm.uses("jobacctgathertype", "none") && !is_off
}

fn over_memory_kill(site: &Site) -> CheckResult {
    const CHECK: &str = "over_memory_kill";
    let fix = format!("remove OverMemoryKill from JobAcctGatherParams, and {USE_CGROUPS}");
    if site.slurm.has_over_memory_kill() {
        let message = "OverMemoryKill kills on the sum of RSS, which counts shared pages once for \
                       each process: 200 idle forks of 1 GB count as 200 GB";
        CheckResult::fault(CHECK, message, fix)
    } else {
        let message = "OverMemoryKill acts only when Slurm polls, so a job can far outgrow its \
                       limit first";
        CheckResult::warning(CHECK, message, fix)
    }
}

fn no_enforcement(site: &Site, wants_kill: bool) -> CheckResult {
    let slurm = &site.slurm;
    let is_set = |key| {
        slurm
            .get(key)
            .is_some_and(|it| !matches!(it, "0" | "UNLIMITED"))
    };
    let (has_plugin, constrains) = (slurm.uses("taskplugin", "cgroup"), constrains_memory(site));
    let decoys = [
        (
            is_set("maxmempernode") || is_set("maxmempercpu"),
            "MaxMemPerNode and MaxMemPerCPU only cap what a job may ask for",
        ),
        (
            has_plugin && !constrains,
            "task/cgroup sets no limit without ConstrainRAMSpace=yes",
        ),
        (
            constrains && !has_plugin,
            "ConstrainRAMSpace does nothing without TaskPlugin=task/cgroup",
        ),
        (
            constrains && site.cgroup.uses("cgroupplugin", "disabled"),
            "CgroupPlugin=disabled turns ConstrainRAMSpace off",
        ),
        (
            constrains && has_plugin && is_confinement_skipped(site),
            "task/cgroup holds no job to its request while memory is not a consumable resource",
        ),
        (
            wants_kill,
            "OverMemoryKill does nothing while no JobAcctGatherType polls",
        ),
    ];
    let mut message =
        "nothing enforces memory: a job can take all of a node's, whatever it asked for".to_owned();
    for (_, decoy) in decoys.iter().filter(|(applies, _)| *applies) {
        message += &format!("; {decoy}");
    }
    CheckResult::fault("enforcement", message, USE_CGROUPS)
}

fn tracking(site: &Site) -> CheckResult {
    const CHECK: &str = "proctrack";
    let (plugin, lost) = if site.slurm.uses("proctracktype", "linuxproc") {
        ("linuxproc", "whose parent has exited")
    } else if site.slurm.uses("proctracktype", "pgid") {
        ("pgid", "that start a process group of their own")
    } else {
        let plugin = site
            .slurm
            .get("proctracktype")
            .unwrap_or("proctrack/cgroup");
        return CheckResult::ok(CHECK, format!("{plugin} keeps track of every process"));
    };
    CheckResult::fault(
        CHECK,
        format!(
            "proctrack/{plugin} loses processes {lost}: Slurm neither counts them nor ends them with the job"
        ),
        "set ProctrackType=proctrack/cgroup in slurm.conf",
    )
}
