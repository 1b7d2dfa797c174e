//! The skips that `scripts/test-full` expects. There, any other skip is a failure.

use crate::rig;

/// Cases that are skipped in some legs, whose clusters lack something on purpose. A name that ends
/// in `*` stands for all that start so.
struct Skip {
    need: &'static str,
    legs: &'static [&'static str],
    cases: &'static [&'static str],
}

const EXPECTED: &[Skip] = &[
    // GPUs are tried both ways.
    Skip {
        need: "no ConstrainDevices",
        legs: &["gpus-v1", "v2-gpus"],
        cases: &["gpus::the_figures_follow_a_job_to_another_gpu"],
    },
    Skip {
        need: "two nodes",
        legs: &["22.05-gpus", "24.11-gpus", "26.05-gpus", "v2-gpus"],
        cases: &["gpus::each_node_has_its_own_gpus"],
    },
    Skip {
        need: "cgroup v1",
        legs: &["22.05-gpus", "24.11-gpus", "26.05-gpus", "v2-gpus"],
        cases: &["gpu_faults::a_thread_that_cannot_be_killed_*"],
    },
    // Swap and huge pages are settings of the whole machine.
    Skip {
        need: "the guest's swap and huge pages",
        legs: &["linuxproc", "no-plugin", "own", "v1", "v1-masked"],
        cases: &[
            "memory::hugetlb",
            "memory::swap",
            "run_workloads::hugetlb",
            "run_workloads::swap",
        ],
    },
    Skip {
        need: "a machine that is not emulated",
        legs: &["v2-by-cgroup"],
        cases: &["by_cgroup::a_crowds_*"],
    },
    // These are about the kernel's limit, and these clusters set none.
    Skip {
        need: "ConstrainRAMSpace",
        legs: &[
            "linuxproc",
            "killing",
            "own",
            "warning",
            "slurm-kills",
            "22.05-*",
            "24.11-*",
            "26.05-*",
        ],
        cases: &[
            "limits::*",
            "advice::*",
            "effort::quiet_mode_reads_only_the_cgroup",
            "verdicts::a_quiet_step_beside_an_oom_is_not_one",
        ],
    },
    // These are about our own limit, which is off where the kernel has one.
    Skip {
        need: "no ConstrainRAMSpace",
        legs: &["v1", "v1-enforcing", "v2"],
        cases: &[
            "limits::*",
            "innocent::draining_pool_under_1200",
            "steps::overlapping_steps",
            "tracking::killing_a_login_leaves_the_extern_step",
        ],
    },
    // This cluster only warns.
    Skip {
        need: "enforce=kill",
        legs: &["warning"],
        cases: &["limits::*"],
    },
    // These clusters kill.
    Skip {
        need: "enforce=warn and no ConstrainRAMSpace",
        legs: &[
            "killing",
            "own",
            "v1-enforcing",
            "v2",
            "22.05-*",
            "24.11-*",
            "26.05-*",
        ],
        cases: &[
            "limits::a_runaway_is_warned_once_and_runs_on",
            "limits::an_orphan_is_warned_of",
            "limits::copies_on_write_are_warned_of",
            "limits::steps_over_together_are_warned_once",
        ],
    },
    // These clusters have one node, which is quicker.
    Skip {
        need: "two nodes",
        legs: &["pgid", "v1", "v2", "warning"],
        cases: &[
            "steps::two_nodes",
            "limits::a_step_is_killed_on_all_its_nodes",
            "limits::a_bare_srun_is_killed_on_all_its_nodes",
        ],
    },
    // These clusters have the SPANK line alone.
    Skip {
        need: "task/steptally",
        legs: &[
            "killing",
            "own",
            "warning",
            "v2",
            "22.05-spank",
            "24.11-spank",
            "26.05-spank",
        ],
        cases: &[
            "limits::sacct_shows_the_step_out_of_memory",
            "limits::a_lowered_limit_is_enforced",
        ],
    },
    // These clusters have the task role, and run the case's counterpart for it.
    Skip {
        need: "a cluster without task/steptally",
        legs: &["v1-enforcing", "22.05-roles", "24.11-roles", "26.05-roles"],
        cases: &["limits::the_script_carries_on_after_a_killed_step"],
    },
    // Older releases cannot do it.
    Skip {
        need: "Slurm 26.05, the first that lowers a running job's memory",
        legs: &[
            "killing",
            "own",
            "warning",
            "v1-enforcing",
            "v2",
            "22.05-*",
            "24.11-*",
        ],
        cases: &["limits::a_lowered_limit_is_enforced"],
    },
    // This release is older.
    Skip {
        need: "Slurm 24.05, the first with contain_spank",
        legs: &["22.05-spank"],
        cases: &["upkeep::contained_hooks"],
    },
    // These clusters have no cgroups, or v2.
    Skip {
        need: "cgroup v1",
        legs: &[
            "killing", "own", "warning", "v2", "22.05-*", "24.11-*", "26.05-*",
        ],
        cases: &["limits::a_cgroup_below_the_request_is_named"],
    },
    // v2 lets no cgroup but the root have both processes and a cgroup of ours.
    Skip {
        need: "a v1 memory hierarchy",
        legs: &["v2-own"],
        cases: &[
            "cgroups::an_outer_limit_holds_and_its_kill_is_explained",
            "cgroups::run_makes_one_as_root",
        ],
    },
    // These clusters have no extern step.
    Skip {
        need: "PrologFlags=Contain",
        legs: &["linuxproc", "masked"],
        cases: &[
            "steps::idle_extern_step",
            "tracking::killing_a_login_leaves_the_extern_step",
            "tracking::an_adopted_process_counts_in_the_extern_step",
        ],
    },
    // Only cgroups can adopt a process.
    Skip {
        need: "proctrack/cgroup",
        legs: &["pgid"],
        cases: &[
            "tracking::killing_a_login_leaves_the_extern_step",
            "tracking::an_adopted_process_counts_in_the_extern_step",
        ],
    },
    // So few pids would not do for these clusters' other cases.
    Skip {
        need: "--pid-max",
        legs: &["linuxproc", "masked", "v1", "v2"],
        cases: &["tracking::pids_wrap_round"],
    },
    // Slurm does not kill on its own figure in these clusters.
    Skip {
        need: "OverMemoryKill",
        legs: &["v1-advice", "v1-enforcing"],
        cases: &[
            "advice::pool_survives_over_memory_kill",
            "accounting::the_stock_figure_kills_nobody",
            "accounting::a_cancelled_pool_is_not_blamed_on_it",
        ],
    },
];

/// Whether `case` may be skipped for lack of `need`. Any may, unless `TEST_STRICT_LEG` names the leg.
pub fn is_allowed(case: &str, need: &str) -> bool {
    let leg = rig::setting("TEST_STRICT_LEG");
    leg.is_empty()
        || EXPECTED
            .iter()
            .any(|it| it.need == need && is_among(&leg, it.legs) && is_among(case, it.cases))
}

fn is_among(name: &str, patterns: &[&str]) -> bool {
    patterns
        .iter()
        .any(|pattern| match pattern.strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None => name == *pattern,
        })
}
