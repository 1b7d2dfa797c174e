//! The record keeps the request as it was made, and a script that is rewritten from it is accepted.
//!
//! Nothing here depends on speed, so it is a part of `make test` on each release.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::case::{Case, case};
use crate::job::{self, Attached};
use crate::process::stdout_of;
use crate::rig;
use crate::slurm::{as_admin, as_admin_reading};
use crate::truth::MIB;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(a_script_and_a_command_line_make_one_request),
        case!(srun_and_salloc_pass_theirs_on_and_no_step_or_node_asks_slurmctld).alone(),
        case!(a_farm_keeps_its_form_and_its_steps_still_run_side_by_side),
        case!(a_node_that_was_never_used_is_dropped),
    ];
    cases.map(|it| it.needs(rig::TWO_NODES)).into()
}

fn json_of(command: &str, id: &str) -> Result<Value> {
    Ok(serde_json::from_str(&stdout_of(&format!(
        "steptally {command} {id} --json"
    ))?)?)
}

fn record_of(id: &str, step: &str) -> Result<Value> {
    let report = json_of("report", id)?;
    let mut steps = report["steps"].as_array().into_iter().flatten();
    Ok(steps
        .find(|it| it["step"] == step)
        .context("no such step")?["nodes"][0]
        .clone())
}

fn write_script(text: &str) -> Result<String> {
    let path = rig::fresh_path("script");
    fs::write(&path, format!("#!/bin/sh\n{text}\n"))?;
    Ok(path)
}

/// Runs a script to its end, and returns the job's id.
fn submit(options: &str, path: &str) -> Result<String> {
    let id = stdout_of(&format!("sbatch --parsable -o {path}.out {options} {path}"))?;
    job::wait_for_end(&id)?;
    let outcome = job::final_report(&id)?.expect_outcome("completed");
    outcome.with_context(|| rig::read(format!("{path}.out")))?;
    Ok(id)
}

/// Runs a script, and then the one that is made from it. Returns that, and its job's id.
fn rewritten_and_run(text: &str) -> Result<(String, String)> {
    let path = write_script(text)?;
    let new = stdout_of(&format!(
        "steptally advise {} --script {path}",
        submit("", &path)?
    ))?;
    fs::write(&path, &new)?;
    Ok((new, submit("", &path)?))
}

fn a_script_and_a_command_line_make_one_request() -> Result<()> {
    let path = write_script(
        "#SBATCH -N1-2 -n2 -c4 --mem-per-cpu 90\n#SBATCH --comment='a;b c' -t 90\nsrun -n1 -c 1 true",
    )?;
    let id = submit("-c2", &path)?;
    let expected = json!({
        "is_as_made": true, "memory": { "per": "cpu", "bytes": 90 * MIB }, "tasks": 2, "nodes": 1,
        "max_nodes": 2, "cpus_per_task": 2, "time_seconds": 5400, "comment": "a;b c"
    });
    let (script, step) = (record_of(&id, "batch")?, record_of(&id, "0")?);
    ensure!(
        script["request"] == expected && step["request"] == expected,
        "{} and {}",
        script["request"],
        step["request"]
    );
    ensure!(
        step["srun_options"] == json!(["cpus-per-task", "ntasks"]),
        "{}",
        step["srun_options"]
    );
    ensure!(
        script["site"]["partition"]["max_node_bytes"] == 64000 * MIB,
        "{}",
        script["site"]
    );
    Ok(())
}

fn srun_and_salloc_pass_theirs_on_and_no_step_or_node_asks_slurmctld() -> Result<()> {
    for (launcher, script) in [("srun", "true"), ("salloc", "srun true; srun true")] {
        as_admin("sdiag --reset")?;
        let Attached { id, process } =
            Attached::start(&format!("{launcher} -N2 --exclusive --mem=0"), script)?;
        ensure!(process.finish()?.status.success(), "{launcher} failed");
        let calls = as_admin_reading("sdiag")?;
        // The one call is the job's, at its end, for its state.
        let mut asked = calls.lines().filter(|it| it.contains("REQUEST_JOB_INFO"));
        ensure!(
            asked.all(|it| it.contains("_SINGLE") && it.contains("count:1 ")),
            "{calls}"
        );
        job::wait_for_end(&id)?;
        job::final_report(&id)?;
        let request = &record_of(&id, "0")?["request"];
        let found = [
            &request["nodes"],
            &request["is_exclusive"],
            &request["memory"]["bytes"],
        ];
        ensure!(
            found == [&json!(2), &json!(true), &json!(0)],
            "{launcher}: {request}"
        );
    }
    Ok(())
}

fn a_farm_keeps_its_form_and_its_steps_still_run_side_by_side() -> Result<()> {
    // Each step ends only once both have begun.
    let mark = rig::fresh_path("begun");
    let step = |own, other| {
        let meet = format!(
            "touch {mark}{own}$SLURM_JOB_ID; until [ -e {mark}{other}$SLURM_JOB_ID ]; do sleep 0.1; done"
        );
        format!("srun --exact -n1 sh -c '{meet}' &")
    };
    let (new, id) = rewritten_and_run(&format!(
        "#SBATCH -N1 -n2 --mem-per-cpu 2G # each\n{}\n{}\nwait",
        step('a', 'b'),
        step('b', 'a')
    ))?;
    let memory = &record_of(&id, "batch")?["request"]["memory"];
    let is_cut = memory["per"] == "cpu" && memory["bytes"].as_u64() < Some(500 * MIB);
    ensure!(
        is_cut && new.contains("-n2 --mem-per-cpu ") && new.contains(" # each"),
        "{new}"
    );
    Ok(())
}

fn a_node_that_was_never_used_is_dropped() -> Result<()> {
    let text = "#SBATCH -N2 --ntasks-per-node=4\nsleep 1";
    let findings = &json_of("report", &submit("", &write_script(text)?)?)?["findings"];
    ensure!(findings[0]["code"] == "unused_nodes", "{findings}");
    let (new, id) = rewritten_and_run(text)?;
    let report = json_of("report", &id)?;
    ensure!(report["node_count"] == 1 && report["cpus"] == 1, "{new}");
    Ok(())
}
