//! Jobs that only a count of their pages can acquit or convict.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::case::{Case, case};
use crate::job;
use crate::process::{self, stdout_of};
use crate::report::Report;
use crate::rig::{self, ENFORCEMENT, mem, scaled, workload};
use crate::truth::{Truth, expect_bytes};

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_kill_names_its_proof),
        case!(a_wrong_estimate_is_corrected).undisturbed(),
        case!(steps_that_take_turns_are_spared),
    ];
    for name in ["lazy-fork", "lazy-twice", "hidden-daemon"] {
        let both = [
            Case::new(&format!("{name}_is_spared"), move || is_spared(name)),
            Case::new(&format!("{name}_is_spared_by_run"), move || {
                is_spared_by_run(name)
            }),
        ];
        // Its lower bound is right only once a count has corrected it, and goes by the node's counters.
        cases.extend(both.map(|it| {
            if name == "lazy-twice" {
                it.undisturbed()
            } else {
                it
            }
        }));
    }
    for name in ["lazy-reuse", "churning-pool"] {
        cases.push(Case::new(&format!("{name}_is_killed"), move || {
            is_killed(name)
        }));
        cases.push(Case::new(&format!("{name}_is_killed_by_run"), move || {
            under_run(350, &format!("--plateau 100 {name}"))?
                .1
                .expect_outcome("over_limit")
        }));
    }
    cases.into_iter().map(|it| it.needs(ENFORCEMENT)).collect()
}

/// The record of step 0 on the first node.
fn record(id: &str) -> Result<Value> {
    let report: Value =
        serde_json::from_str(&stdout_of(&format!("steptally report {id} --json"))?)?;
    let mut steps = report["steps"].as_array().into_iter().flatten();
    Ok(steps.find(|it| it["step"] == "0").context("no step 0")?["nodes"][0].clone())
}

fn under_run(limit_mib: u64, arguments: &str) -> Result<(String, Report)> {
    let (json, limit) = (rig::fresh_path("json"), mem(limit_mib));
    let output = process::run(&format!(
        "steptally run --json {json} {limit} -- {} {arguments}",
        workload()
    ))?;
    let report = Report::parse(&rig::read(json)).with_context(|| output.to_string())?;
    Ok((output.stdout, report))
}

fn is_spared(name: &str) -> Result<()> {
    let job = job::srun(&mem(230), &format!("{} {name}", workload()))?.completed()?;
    job.truth()?.expect_within_bounds(&job.report.memory)
}

fn is_spared_by_run(name: &str) -> Result<()> {
    let (stdout, report) = under_run(230, name)?;
    report.expect_outcome("completed")?;
    Truth::in_turn(&stdout)?.expect_within_bounds(&report.memory)
}

fn is_killed(name: &str) -> Result<()> {
    let job = job::srun(&mem(350), &format!("{} --plateau 100 {name}", workload()))?;
    job.report.expect_outcome("over_limit")
}

fn a_kill_names_its_proof() -> Result<()> {
    let job = job::srun(&mem(200), &format!("{} hold 300 sleep 1000", workload()))?;
    job.report.expect_outcome("over_limit")?;
    // A cgroup whose breakdown lags leaves the proof to a count.
    let has_cgroup = job.report.node()?.used("cgroup_v1");
    let proof = &record(&job.id)?["proof"];
    ensure!(
        proof == "page_frames" || proof == "cgroup" && has_cgroup,
        "the proof is {proof}"
    );
    Ok(())
}

/// Anybody's `MADV_FREE` moves the node's counter, and then the estimate is not wrong.
fn a_wrong_estimate_is_corrected() -> Result<()> {
    let job = job::srun(&mem(230), &format!("{} lazy-twice", workload()))?.completed()?;
    // A cgroup's count is right, and calls for no other.
    if !rig::kernel_counts() {
        job.report
            .expect_note("but a count of its pages proved only")?;
        let counted = record(&job.id)?["acquittals"][0]["counted_bytes"].as_u64();
        ensure!(
            counted.is_some_and(|it| it <= scaled(230)),
            "{counted:?} were counted"
        );
    }
    expect_bytes("the peak", job.report.memory.peak_bytes, scaled(200))
}

fn steps_that_take_turns_are_spared() -> Result<()> {
    let lock = rig::fresh_path("lock");
    let turns = format!(
        "for i in $(seq 20); do flock {lock} {} --plateau 0.02 hold 300; done",
        workload()
    );
    let step = format!("srun --overlap sh -c '{turns}'");
    let script = format!("{step} & first=$!\n{step}\nwait $first");
    job::sbatch(&mem(400), &script)?.completed().map(drop)
}
