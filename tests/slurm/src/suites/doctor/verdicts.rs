//! The verdict on enforcement, beside the fate of a job that passes its limit.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{agreed_diagnosis, change, diagnose, fixes, has, try_each_fix, with_changes};
use crate::case::{Case, case};
use crate::job::{self, Batch};
use crate::process;
use crate::rig::{self, eventually};
use crate::slurm::{SLURMDBD, as_admin};

/// How long a job that should be left alone stays over its limit. Every enforcer here looks each second.
const SPARED_SECONDS: u64 = 3;

const CORES: &str = "SelectTypeParameters=CR_Core";
const LOOSE: &str = "cgroup: ConstrainRAMSpace=no";
const KILL: &str = "plugstack: LINE enforce=kill";
const SLURMS_KILL: &str = "JobAcctGatherParams=OverMemoryKill";
const EACH_SECOND: &str = "JobAcctGatherFrequency=task=1";
const OUR_GATHERER: &str = "JobAcctGatherType=jobacct_gather/steptally";
const SECOND_PARTITION: &str = "+PartitionName=other Nodes=ALL";

/// Each changes a cluster in which task/cgroup constrains RAM, memory is consumable, and enforce=warn.
const CONFIGURATIONS: [(&str, &[&str]); 23] = [
    ("constrained", &[]),
    ("constrained_beside_enforce_kill", &[KILL]),
    (
        "only_swap_constrained",
        &[LOOSE, "cgroup: ConstrainSwapSpace=yes"],
    ),
    ("default_selection", &["SelectTypeParameters="]),
    (
        "linear_with_memory",
        &["SelectType=select/linear", "SelectTypeParameters=CR_Memory"],
    ),
    (
        "linear",
        &["SelectType=select/linear", "SelectTypeParameters="],
    ),
    ("cores", &[CORES, "DefMemPerCPU="]),
    ("cores_with_enforce_kill", &[CORES, KILL]),
    (
        "cores_with_over_memory_kill",
        &[CORES, LOOSE, SLURMS_KILL, EACH_SECOND],
    ),
    (
        "cores_in_one_partition",
        &[
            "SelectTypeParameters=CR_Core_Memory",
            "+PartitionName=other Nodes=ALL SelectTypeParameters=CR_Core",
        ],
    ),
    (
        "memory_in_one_partition",
        &[
            CORES,
            "+PartitionName=other Nodes=ALL SelectTypeParameters=CR_Core_Memory",
        ],
    ),
    ("enforce_warn", &[LOOSE]),
    (
        "enforce_off_and_no_task_cgroup",
        &["TaskPlugin=", "plugstack: LINE enforce=off"],
    ),
    ("enforce_kill", &[LOOSE, KILL]),
    (
        "enforce_kill_in_one_partition",
        &[
            LOOSE,
            SECOND_PARTITION,
            "plugstack: LINE enforce=kill kill_partitions=other",
        ],
    ),
    (
        "enforce_kill_in_no_partition",
        &[LOOSE, "plugstack: LINE enforce=kill kill_partitions=mian"],
    ),
    (
        "plugin_not_loaded",
        &[
            LOOSE,
            "PluginDir=",
            "plugstack: optional steptally.so enforce=kill",
        ],
    ),
    (
        "over_memory_kill_on_rss",
        &[LOOSE, SLURMS_KILL, EACH_SECOND],
    ),
    (
        "over_memory_kill_on_cgroup",
        &[
            LOOSE,
            SLURMS_KILL,
            EACH_SECOND,
            "JobAcctGatherType=jobacct_gather/cgroup",
        ],
    ),
    (
        "over_memory_kill_with_no_gatherer",
        &[
            LOOSE,
            SLURMS_KILL,
            EACH_SECOND,
            "JobAcctGatherType=jobacct_gather/none",
        ],
    ),
    (
        "over_memory_kill_with_our_gatherer",
        &[LOOSE, SLURMS_KILL, EACH_SECOND, OUR_GATHERER],
    ),
    (
        "over_memory_kill_with_our_gatherer_alone",
        &[LOOSE, SLURMS_KILL, EACH_SECOND, OUR_GATHERER, "plugstack: "],
    ),
    (
        "over_memory_kill_with_no_polls",
        &[LOOSE, SLURMS_KILL, "JobAcctGatherFrequency=task=0"],
    ),
];
/// The configurations on which the first fix is also put to a job.
const MENDED: [&str; 3] = [
    "linear",
    "cores_with_over_memory_kill",
    "enforce_off_and_no_task_cgroup",
];

pub fn cases() -> Vec<Case> {
    let case = |(name, changes): (&'static str, &'static [&str])| {
        Case::new(name, move || {
            with_changes(changes, || compare(MENDED.contains(&name)))
        })
    };
    let mut cases = Vec::from(CONFIGURATIONS.map(case));
    cases.push(case!(nodes_without_real_memory_get_it_with_the_fix));
    cases.push(case!(files_that_await_a_restart_enforce_nothing_yet));
    cases.push(case!(
        a_plain_run_names_the_kernel_only_where_it_holds_the_job
    ));
    cases.push(case!(accounts_are_looked_up).needs(SLURMDBD));
    cases
}

fn compare(is_mended: bool) -> Result<()> {
    let diagnosis = restart_and_compare()?;
    try_each_fix()?;
    if is_mended { mend(&diagnosis) } else { Ok(()) }
}

fn mend(diagnosis: &Value) -> Result<()> {
    let finding = fixes::findings(diagnosis).find(|it| it["check"] == "enforcement");
    let fix = finding
        .and_then(|it| it["fix"].as_str())
        .context("no fix")?;
    fixes::apply(&rig::path(""), fixes::ways(fix)[0])?;
    let mended = restart_and_compare().with_context(|| format!("after: {fix}"))?;
    ensure!(
        mended["faults"] == 0 && mended["enforcement"][0]["by"] == "kernel",
        "{mended:#}"
    );
    Ok(())
}

fn restart_and_compare() -> Result<Value> {
    as_admin("restart-slurm -c")?;
    let diagnosis = agreed_diagnosis()?;
    let verdicts = diagnosis["enforcement"]
        .as_array()
        .filter(|it| !it.is_empty());
    for verdict in verdicts.with_context(|| format!("no verdict in {diagnosis:#}"))? {
        let partition = verdict["partitions"][0].as_str().unwrap_or("main");
        let options = format!("-p {partition} --mem=100M");
        match verdict["by"].as_str().unwrap_or_default() {
            "steptally_on_requests" => {
                expect_fate(&options, "steptally")?;
                expect_fate(&format!("-p {partition}"), "nothing")?;
            }

            by => expect_fate(&options, by)?,
        }
    }
    let claims =
        fixes::findings(&diagnosis).any(|it| it["check"] == "enforcement" && it["level"] == "ok");
    let holds = |it: &Value| it["by"] == "kernel" || it["by"] == "steptally";
    ensure!(
        claims == verdicts.into_iter().flatten().any(holds),
        "{diagnosis:#}"
    );
    Ok(diagnosis)
}

/// Runs a job that holds 600 MiB, and checks what ends it, and what its record says.
fn expect_fate(options: &str, expected: &str) -> Result<()> {
    let log_start = rig::read(rig::path("node1.log")).len();
    let seconds = if expected == "nothing" {
        SPARED_SECONDS
    } else {
        60
    };
    let batch = Batch::submit(options, &format!("workload --plateau {seconds} hold 600"))?;
    let output = batch.output()?;
    let has_survived = output.stdout.contains("truth");
    ensure!(
        has_survived == (expected == "nothing"),
        "doctor names {expected}: {output}"
    );
    if !has_survived {
        eventually(rig::RECORD_PATIENCE, || {
            let log = &rig::read(rig::path("node1.log"))[log_start..];
            ensure!(killer(log)? == expected, "doctor names {expected}: {log}");
            Ok(())
        })?;
    }
    if !output.steptally_lines().is_empty() {
        let report = job::final_report(&batch.id)?;
        let enforcers = report.step("batch")?.nodes[0].enforcers.clone();
        // A record names OverMemoryKill only where that acts on the sum of RSS.
        let is_right = match expected {
            "nothing" => enforcers.is_empty(),
            "over_memory_kill" => enforcers.iter().all(|it| it == expected),
            _ => enforcers == [expected],
        };
        ensure!(
            is_right,
            "doctor names {expected}, and the record {enforcers:?}"
        );
    }
    Ok(())
}

/// Who killed, by slurmd's log.
fn killer(log: &str) -> Result<&'static str> {
    Ok(match log {
        _ if log.contains("oom-kill event") || log.contains("oom_kill event") => "kernel",
        _ if log.contains("exceeded memory limit") => "over_memory_kill",
        _ if log.contains("steptally: ") && log.contains("was killed") => "steptally",
        _ => bail!("nobody owns up to the kill: {log}"),
    })
}

fn nodes_without_real_memory_get_it_with_the_fix() -> Result<()> {
    let node = "NodeName=node1 NodeAddr=127.0.0.1 Port=17001 CPUs=64";
    with_changes(&[CORES, LOOSE, "DefMemPerCPU=", node], || {
        as_admin("restart-slurm -c")?;
        let diagnosis = agreed_diagnosis()?;
        ensure!(has(&diagnosis, "warning", "real_memory"), "{diagnosis:#}");
        let refused = process::run("srun --immediate --mem=100M true")?;
        ensure!(!refused.status.success(), "{refused}");
        try_each_fix()?;
        mend(&diagnosis)
    })
}

fn files_that_await_a_restart_enforce_nothing_yet() -> Result<()> {
    with_changes(&["TaskPlugin="], || {
        as_admin("restart-slurm -c")?;
        change(&rig::path(""), &["TaskPlugin=task/cgroup"])?;
        let diagnosis = diagnose(&[])?;
        let claims = diagnosis.to_string().contains("enforces memory");
        ensure!(
            has(&diagnosis, "warning", "running") && !claims,
            "{diagnosis:#}"
        );
        Ok(())
    })
}

fn accounts_are_looked_up() -> Result<()> {
    as_admin("sacctmgr --immediate add account physics")?;
    with_changes(
        &[LOOSE, "plugstack: LINE enforce=kill kill_accounts=Physics"],
        || {
            as_admin("restart-slurm -c")?;
            let diagnosis = agreed_diagnosis()?;
            ensure!(
                diagnosis["faults"] == 0 && has(&diagnosis, "warning", "enforcement"),
                "{diagnosis:#}"
            );
            expect_fate("-A physics --mem=100M", "steptally")?;

            change(&rig::path(""), &["plugstack: LINE kill_accounts=fysics"])?;
            let (live, files) = (diagnose(&[])?, super::diagnose_files()?);
            ensure!(
                has(&live, "fault", "rollout") && has(&live, "fault", "enforcement"),
                "{live:#}"
            );
            ensure!(
                files["not_checked"].to_string().contains("accounts"),
                "{files:#}"
            );
            expect_fate("-A physics --mem=100M", "nothing")
        },
    )
}

/// Before 23.02 a job with no limit still has one in its cgroup, as large as the node.
fn a_plain_run_names_the_kernel_only_where_it_holds_the_job() -> Result<()> {
    let node = "NodeName=node1 NodeAddr=127.0.0.1 Port=17001 CPUs=4 RealMemory=2000";
    for selection in [CORES, "SelectTypeParameters=CR_Core_Memory"] {
        with_changes(&[selection, node, "plugstack: "], || {
            as_admin("restart-slurm -c")?;
            let diagnosis = agreed_diagnosis()?;
            let job = job::sbatch("--mem=100M", "steptally run -- true")?;
            let enforcers = &job.report.step("batch")?.nodes[0].enforcers;
            ensure!(
                (enforcers == &["kernel"]) == (diagnosis["enforcement"][0]["by"] == "kernel"),
                "the record names {enforcers:?}: {diagnosis:#}"
            );
            Ok(())
        })?;
    }
    Ok(())
}
