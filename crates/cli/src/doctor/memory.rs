//! How Slurm counts and hands out memory, whoever enforces it.

use steptally_slurm::conf::{counts_memory, number};
use steptally_slurm::enforcement::is_confined;

use super::check_result::{CheckResult, in_partitions, listed};
use super::default_memory::{Flaw, flaw};
use super::remedy::{Remedy, nodes_without_memory};
use super::site::Site;

/// The default of `MinRAMSpace`.
pub const USUAL_LEAST_MIB: u64 = 30;

pub fn check(site: &Site) -> Vec<CheckResult> {
    let mut findings = vec![consumable(site)];
    findings.extend(real_memory(site));
    findings.extend(default_memory(site));
    if site.anywhere(|it| it.by_kernel) {
        findings.extend(smaller_limits(site));
        findings.extend(swap(site));
    }
    findings
}

fn is_consumable(site: &Site) -> Option<bool> {
    site.slurm.is_memory_consumable(site.slurm.release)
}

fn consumable(site: &Site) -> CheckResult {
    const CHECK: &str = "consumable";
    let fault = |place: &str| {
        let message = format!(
            "memory is not a consumable resource{place}: Slurm places jobs without adding up their --mem"
        );
        CheckResult::fault(CHECK, message, Remedy::make_consumable(site))
    };
    let exceptions: Vec<_> = (site.slurm.partitions())
        .filter(|it| {
            site.slurm
                .own_selection(it)
                .is_some_and(|it| !counts_memory(it))
        })
        .map(|it| it.name)
        .collect();
    match is_consumable(site) {
        Some(true) if exceptions.is_empty() => {
            CheckResult::ok(CHECK, "memory is a consumable resource")
        }
        Some(true) => fault(&in_partitions(&exceptions)),
        Some(false) => fault(""),
        None => CheckResult::warning(
            CHECK,
            "SelectType is not set, and on older releases its default does not count memory",
            Remedy::make_consumable(site),
        ),
    }
}

fn real_memory(site: &Site) -> Option<CheckResult> {
    const CHECK: &str = "real_memory";
    let nodes = nodes_without_memory(site);
    if nodes.is_empty() {
        return None;
    }
    let mut message = format!(
        "there is no RealMemory for {}, so Slurm counts 1 MiB there, and no job that gives --mem can run there",
        listed(&nodes)
    );
    // Before 23.02 a job with no limit is held to the node's RealMemory.
    let is_held = site.anywhere(|it| it.by_kernel)
        || is_confined(&site.slurm, &site.cgroup) && site.is_before((23, 2));
    if is_held {
        message += "; task/cgroup kills the others at MinRAMSpace, by default 30 MiB";
    }
    let fix = Remedy::give_real_memory(site);
    Some(match is_held || is_consumable(site) != Some(false) {
        true => CheckResult::fault(CHECK, message, fix),
        false => CheckResult::warning(CHECK, message, fix),
    })
}

fn default_memory(site: &Site) -> Vec<CheckResult> {
    const CHECK: &str = "default_memory";
    const TAKES_ALL: &str = "a job that gives no --mem asks for all of a node's memory, even with \
                             one CPU, and keeps other jobs off it";
    if is_consumable(site) != Some(true) {
        return Vec::new();
    }
    let shares_nodes = site.slurm.shares_nodes(site.slurm.release) != Some(false);
    let partitions = site.partitions();
    let mut flaws: Vec<(Flaw, Vec<String>)> = Vec::new();
    for partition in &partitions {
        let found = flaw(site, partition.as_ref());
        let Some(found) = found.filter(|it| shares_nodes || matches!(it, Flaw::TooLarge(_))) else {
            continue;
        };
        let name = partition.as_ref().map(|it| it.name.clone());
        match flaws.iter_mut().find(|it| it.0 == found) {
            Some((_, names)) => names.extend(name),
            None => flaws.push((found, Vec::from_iter(name))),
        }
    }
    let finding = |(flaw, names): (Flaw, Vec<String>)| {
        let place = in_partitions(if names.len() == partitions.len() {
            &[]
        } else {
            &names
        });
        let fix = Remedy::give_default_memory(site);
        match flaw {
            Flaw::Absent => {
                let message =
                    format!("there is no DefMemPerCPU or DefMemPerNode{place}: {TAKES_ALL}");
                CheckResult::warning(CHECK, message, fix)
            }
            Flaw::Zero(setting) => {
                let message = format!(
                    "{setting} is 0 or unlimited{place}, which hides any other default: {TAKES_ALL}"
                );
                CheckResult::warning(CHECK, message, fix)
            }
            Flaw::TooLarge(it) => {
                let message = format!(
                    "{}={} is more than any node has{place}, so Slurm refuses a job that gives no --mem",
                    it.setting, it.mib
                );
                CheckResult::fault(CHECK, message, fix)
            }
        }
    };
    flaws.into_iter().map(finding).collect()
}

/// The limit that task/cgroup gives a job which asks for less.
pub fn least_limit_mib(site: &Site) -> u64 {
    // scontrol shows it with a unit.
    let text = site
        .cgroup
        .get("minramspace")
        .map(|it| it.trim_end_matches(['M', 'B', ' ']));
    text.and_then(number).unwrap_or(USUAL_LEAST_MIB)
}

fn smaller_limits(site: &Site) -> Vec<CheckResult> {
    let below_all = |key| site.cgroup.percent(key).filter(|it| *it < 100.0);
    let mut findings = Vec::new();
    // Without ConstrainRAMSpace, Slurm takes it to be 100.
    if let Some(percent) =
        below_all("allowedramspace").filter(|_| site.cgroup.is_on("constrainramspace"))
    {
        let fix = Remedy::set_in_cgroup_conf("AllowedRAMSpace=100");
        findings.push(match percent > 0.0 {
            true => CheckResult::warning(
                "ram_space",
                format!("with AllowedRAMSpace={percent}, a job reaches its limit at {percent}% of the memory that it asked for"),
                fix,
            ),
            false => CheckResult::fault(
                "ram_space",
                format!(
                    "with AllowedRAMSpace={percent}, every job gets only the {} MiB of MinRAMSpace, whatever it asked for",
                    least_limit_mib(site)
                ),
                fix,
            ),
        });
    }
    if let Some(percent) = below_all("maxrampercent") {
        findings.push(CheckResult::warning(
            "ram_space",
            format!(
                "with MaxRAMPercent={percent}, a job reaches its limit at {percent}% of its node's \
                 RealMemory, even if it asked for more and was accepted"
            ),
            String::from(Remedy::set_in_cgroup_conf("MaxRAMPercent=100"))
                + ". To keep memory back, give the nodes a MemSpecLimit",
        ));
    }
    findings
}

fn swap(site: &Site) -> Option<CheckResult> {
    (site.has_swap && !site.cgroup.is_on("constrainswapspace")).then(|| {
        CheckResult::warning(
            "swap",
            "this machine has swap, and nothing limits it: a job that passes its limit here goes on \
             in swap, slowly",
            String::from(Remedy::set_in_cgroup_conf("ConstrainSwapSpace=yes")) + ". The nodes' kernels must account for swap",
        )
    })
}
