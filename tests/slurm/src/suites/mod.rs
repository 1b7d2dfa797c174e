//! The suites. `scripts/test-slurm` and `scripts/test-full` say which run on which cluster.

mod accounting;
mod advice;
mod arguments;
mod as_sacct;
mod by_cgroup;
mod cgroups;
mod dead_precs;
mod doctor;
mod effort;
mod extremes;
mod faults;
mod gpus;
mod guest_summary;
mod host;
mod innocent;
mod jobs;
mod jobstats;
mod large_site;
mod life_cycle;
mod limits;
mod lost_sources;
mod mail;
mod metrics;
mod options;
mod over_memory_kill;
mod programs;
mod proof;
mod random;
mod record;
mod requests;
mod rollout;
mod run;
mod shared_memory;
mod site;
mod site_rules;
mod slow;
mod stalled_reader;
mod steps;
mod stored_limits;
mod tracking;
mod trust;
mod upkeep;
mod verdicts;
mod views;
mod workloads;

use crate::case::Case;
use crate::rig::{NO_PLUGIN, PLUGIN};

pub fn all() -> Vec<(&'static str, Vec<Case>)> {
    let with_plugin = |cases: Vec<Case>| cases.into_iter().map(|case| case.needs(PLUGIN)).collect();
    let without_plugin = |cases: Vec<Case>| {
        cases
            .into_iter()
            .map(|case| case.needs(NO_PLUGIN))
            .collect()
    };
    vec![
        ("life_cycle", with_plugin(life_cycle::cases())),
        // Early, so that its waiting overlaps the other suites.
        ("slow", with_plugin(slow::cases())),
        (
            "memory",
            with_plugin(workloads::under_plugin(workloads::MEMORY)),
        ),
        (
            "processes",
            with_plugin(workloads::under_plugin(workloads::PROCESSES)),
        ),
        ("tracking", with_plugin(tracking::cases())),
        ("steps", with_plugin(steps::cases())),
        ("verdicts", with_plugin(verdicts::cases())),
        ("record", with_plugin(record::cases())),
        ("effort", with_plugin(effort::cases())),
        ("by_cgroup", with_plugin(by_cgroup::cases())),
        ("options", with_plugin(options::cases())),
        ("innocent", with_plugin(innocent::cases())),
        ("limits", with_plugin(limits::cases())),
        ("run_limits", limits::under_run()),
        ("over_memory_kill", with_plugin(over_memory_kill::cases())),
        ("dead_precs", with_plugin(dead_precs::cases())),
        ("accounting", with_plugin(accounting::cases())),
        ("as_sacct", with_plugin(as_sacct::cases())),
        ("guest_summary", with_plugin(guest_summary::cases())),
        ("jobs", with_plugin(jobs::cases())),
        ("upkeep", with_plugin(upkeep::cases())),
        ("removal", with_plugin(upkeep::removal())),
        ("views", with_plugin(views::cases())),
        ("arguments", with_plugin(arguments::cases())),
        ("advice", with_plugin(advice::cases())),
        ("requests", with_plugin(requests::cases())),
        ("site_rules", with_plugin(site_rules::on_v1())),
        ("site_rules_v2", with_plugin(site_rules::in_the_guest())),
        ("faults", with_plugin(faults::cases())),
        ("storage", with_plugin(faults::storage_cases())),
        ("clock", with_plugin(faults::clock_cases())),
        ("extremes", with_plugin(extremes::cases())),
        ("large_site", with_plugin(large_site::cases())),
        ("rollout", with_plugin(rollout::cases())),
        ("trust", with_plugin(trust::cases())),
        ("stored_limits", with_plugin(stored_limits::cases())),
        ("cgroups", with_plugin(cgroups::cases())),
        ("doctor", with_plugin(doctor::cases())),
        ("host", with_plugin(host::cases())),
        ("stalled_reader", with_plugin(stalled_reader::cases())),
        ("lost_sources", with_plugin(lost_sources::cases())),
        ("proof", with_plugin(proof::cases())),
        ("shared_memory", with_plugin(shared_memory::cases())),
        ("gpus", with_plugin(gpus::cases())),
        ("gpu_faults", with_plugin(gpus::faults::cases())),
        ("gpu_loads", with_plugin(gpus::loads::cases())),
        ("gpu_advice", with_plugin(gpus::advice::cases())),
        ("site", with_plugin(site::cases())),
        ("metrics", with_plugin(metrics::cases())),
        ("jobstats", with_plugin(jobstats::cases())),
        ("mail", with_plugin(mail::cases())),
        ("random", random::cases()),
        ("run_workloads", workloads::under_run()),
        ("run_masked", workloads::under_masked_run()),
        ("run", without_plugin(run::cases())),
        ("programs", programs::cases()),
    ]
}
