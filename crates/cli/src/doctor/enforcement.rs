//! The verdicts on enforcement in words, each with its fix.

use steptally_core::limit::Enforce;
use steptally_slurm::enforcement::{Gatherer, constrains_memory, gatherer, is_confined};
use steptally_slurm::release::Service;

use super::check_result::{CheckResult, in_partitions, listed};
use super::memory::{USUAL_LEAST_MIB, least_limit_mib};
use super::plugin::service;
use super::remedy::Remedy;
use super::rollout;
use super::site::Site;
use super::verdict::{EnforcedBy, Judge, Verdict};

const CHECK: &str = "enforcement";

/// `proviso` says what must happen before the files are in force, if they are not.
pub fn check(judge: Judge, verdicts: &[Verdict], proviso: Option<&str>) -> Vec<CheckResult> {
    let mut findings = over_memory_kill(judge);
    findings.extend(verdicts.iter().filter_map(|it| finding(judge, it, proviso)));
    findings
}

fn finding(judge: Judge, verdict: &Verdict, proviso: Option<&str>) -> Option<CheckResult> {
    let site = judge.site;
    let place = in_partitions(&verdict.partitions);
    let enforces = |who: &str| match proviso {
        Some(proviso) => format!("{proviso}, {who} will enforce memory{place}"),
        None => format!("{who} enforces memory{place}"),
    };
    let ours = || format!("{} ({})", enforces("steptally"), policy(site));
    let line = site
        .plugin
        .as_ref()
        .map(|it| it.place())
        .unwrap_or_default();
    let widen =
        |kind| format!("when the trial is over, remove kill_{kind}= and {kind}= from {line}");
    Some(match verdict.by {
        EnforcedBy::Kernel => {
            let message = format!(
                "{}, through task/cgroup{}",
                enforces("the kernel"),
                leeway(site)
            );
            CheckResult::ok(CHECK, message)
        }
        EnforcedBy::Steptally if verdict.accounts.is_empty() => CheckResult::ok(CHECK, ours()),
        EnforcedBy::Steptally => {
            let message = format!(
                "{}, but only for the accounts {}, and not for their sub-accounts",
                ours(),
                listed(&verdict.accounts)
            );
            CheckResult::warning(CHECK, message, widen("accounts"))
        }
        EnforcedBy::SteptallyOnRequests => {
            let mut message = format!(
                "{}, but only what a job asks for with --mem or --mem-per-cpu: while memory is not a \
                 consumable resource, it can do nothing for a job that gives neither, or --mem=0",
                ours()
            );
            if !verdict.accounts.is_empty() {
                message += &format!(
                    ", nor outside the accounts {}, which do not take in their sub-accounts",
                    listed(&verdict.accounts)
                );
            }
            CheckResult::warning(CHECK, message, Remedy::make_consumable(site))
        }
        // It has a finding of its own.
        EnforcedBy::OverMemoryKill => return None,
        EnforcedBy::Unknown => CheckResult::warning(
            CHECK,
            format!(
                "cannot tell whether anything enforces memory{place}: {}",
                judge.blind_spot()?
            ),
            "run steptally doctor as root on a compute node",
        ),
        EnforcedBy::Nothing if is_in_trial(judge) => {
            let message = format!(
                "nothing enforces memory{place}, which the plugin's options leave out of enforce=kill"
            );
            CheckResult::warning(CHECK, message, widen("partitions"))
        }
        EnforcedBy::Nothing => {
            let mut message = format!(
                "nothing enforces memory{place}: a job can take all of a node's, whatever it asked for"
            );
            decoys(judge).for_each(|it| message += &format!("; {it}"));
            CheckResult::fault(CHECK, message, ways_to_enforce(judge))
        }
    })
}

/// Whether the site has chosen to let steptally kill in some partitions only.
fn is_in_trial(judge: Judge) -> bool {
    let partitions = judge.site.partitions();
    let killing = partitions
        .iter()
        .filter(|it| judge.kills_in(it.as_ref()))
        .count();
    (1..partitions.len()).contains(&killing) && service(judge.site) == Service::Full
}

/// The options that say when steptally kills, as the admin wrote them.
fn policy(site: &Site) -> String {
    let given = |key| Some(format!("{key}={}", site.plugin.as_ref()?.option(key)?));
    Vec::from_iter(["enforce", "margin", "grace"].into_iter().filter_map(given)).join(" ")
}

/// How far past its request the kernel lets a job go.
fn leeway(site: &Site) -> String {
    let percent = |switch, key| {
        site.cgroup
            .percent(key)
            .filter(|_| site.cgroup.is_on(switch))
    };
    let ram = percent("constrainramspace", "allowedramspace").unwrap_or(100.0);
    let least_mib = least_limit_mib(site);
    let share = match percent("constrainswapspace", "allowedswapspace").unwrap_or(0.0) {
        swap if swap > 0.0 => format!(
            ", at {}% of a job's request in RAM and swap together",
            ram + swap
        ),
        _ if ram == 0.0 => return format!(", at {least_mib} MiB for every job"),
        _ if ram != 100.0 => format!(", at {ram}% of a job's request"),
        _ => String::new(),
    };
    match least_mib > USUAL_LEAST_MIB {
        true => {
            format!("{share}, but MinRAMSpace lets a job that asks for less use {least_mib} MiB")
        }
        false => share,
    }
}

fn over_memory_kill(judge: Judge) -> Vec<CheckResult> {
    const CHECK: &str = "over_memory_kill";
    let site = judge.site;
    let partitions = site.partitions();
    let slurms: Vec<_> = partitions
        .iter()
        .map(|it| judge.slurms(it.as_ref()))
        .collect();
    let acts_beside_us = (partitions.iter().zip(&slurms)).any(|(partition, it)| {
        it.gatherer.is_some_and(|it| it != Gatherer::Steptally)
            && judge.kills_in(partition.as_ref())
    });
    let is_confined = is_confined(&site.slurm, &site.cgroup);
    let fix = || match (is_confined, acts_beside_us) {
        (true, _) => Remedy::enforce_by_kernel(site).into(),
        (false, true) => Remedy::drop_over_memory_kill(site).into(),
        (false, false) => ways_to_enforce(judge),
    };
    let mut findings = Vec::new();
    if acts_beside_us && !is_confined {
        findings.push(CheckResult::fault(
            "two_enforcers",
            "both OverMemoryKill and steptally's enforce=kill are on, so Slurm can still kill a job \
             that steptally would spare",
            fix(),
        ));
    }
    let counts_cache = Some(Gatherer::Cgroup {
        may_count_cache: true,
    });
    if slurms.iter().any(|it| it.kills_on_rss()) {
        let message = "OverMemoryKill kills on the sum of RSS, which counts shared pages once for \
                       each process: 200 idle forks of 1 GB count as 200 GB";
        findings.push(CheckResult::fault(CHECK, message, fix()));
    } else if let Some(found) = slurms.iter().find(|it| it.kills_at_polls) {
        let mut message =
            "OverMemoryKill kills only when Slurm polls, so a job can far outgrow its limit first"
                .to_owned();
        if found.gatherer == counts_cache && !site.is_before((23, 11)) {
            message += "; on cgroup v2 it counts the file cache, and so can kill a job that only reads files";
        }
        findings.push(CheckResult::warning(CHECK, message, fix()));
    }
    findings
}

fn ways_to_enforce(judge: Judge) -> String {
    let site = judge.site;
    let by_kernel = String::from(Remedy::enforce_by_kernel(site));
    let (Some(line), Some(options)) = (&site.plugin, &site.options) else {
        return by_kernel;
    };
    let is_sound =
        judge.plugin_works && options.problems.is_empty() && rollout::check(site).is_empty();
    if !is_sound && is_kill_asked_for(site) {
        format!("{by_kernel}. Or mend the plugin's faults, so that enforce=kill acts")
    } else if is_sound
        && options.policy.enforce != Enforce::Kill
        && !is_confined(&site.slurm, &site.cgroup)
    {
        let by_us = String::from(Remedy::enforce_by_steptally(site, &line.place()));
        format!("{by_kernel}. Or, with no cgroups: {by_us}")
    } else {
        by_kernel
    }
}

fn is_kill_asked_for(site: &Site) -> bool {
    let enforce = site.plugin.as_ref().and_then(|it| it.option("enforce"));
    enforce.is_some_and(|it| it.eq_ignore_ascii_case("kill"))
}

/// The settings that look like enforcement, and why they are not.
fn decoys(judge: Judge) -> impl Iterator<Item = &'static str> {
    let site = judge.site;
    let slurm = &site.slurm;
    let is_set = |key| {
        slurm
            .get(key)
            .is_some_and(|it| !matches!(it, "0" | "UNLIMITED"))
    };
    let (has_plugin, constrains) = (
        slurm.uses("taskplugin", "cgroup"),
        constrains_memory(&site.cgroup),
    );
    let is_confined = is_confined(slurm, &site.cgroup);
    let lacks_limit = site.anywhere(|it| !it.gives_limit);
    let lacks_default = slurm.slurmd_lacks_default_selection();
    let kills_somewhere = site
        .partitions()
        .iter()
        .any(|it| judge.kills_in(it.as_ref()));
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
            constrains && has_plugin && !is_confined,
            "CgroupPlugin=disabled turns ConstrainRAMSpace off",
        ),
        (
            is_confined && !lacks_default,
            "task/cgroup holds no job to its request while memory is not a consumable resource",
        ),
        (
            is_confined && lacks_default,
            "on 23.02 and 23.11 task/cgroup sets no limit unless SelectTypeParameters is written out",
        ),
        (
            slurm.wants_over_memory_kill() && lacks_limit,
            "OverMemoryKill has no limit to act on while memory is not a consumable resource",
        ),
        (
            slurm.wants_over_memory_kill() && gatherer(slurm).is_none(),
            "OverMemoryKill does nothing without a JobAcctGatherType",
        ),
        (
            site.anywhere(|it| it.gatherer == Some(Gatherer::Steptally)),
            "jobacct_gather/steptally turns off OverMemoryKill's check of each step",
        ),
        (
            site.anywhere(|it| {
                it.gatherer.is_some_and(|it| it != Gatherer::Steptally) && !it.kills_at_polls
            }),
            "OverMemoryKill needs polls, and JobAcctGatherFrequency has no task= above 0",
        ),
        (
            is_kill_asked_for(site) && !kills_somewhere,
            "enforce=kill applies to no job, for the plugin's fault below",
        ),
        (
            kills_somewhere && lacks_limit,
            "on a release that it does not know, steptally cannot ask slurmctld what a job requested",
        ),
    ];
    decoys.into_iter().filter(|it| it.0).map(|it| it.1)
}
