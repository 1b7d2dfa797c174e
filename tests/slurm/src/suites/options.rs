//! The summary on stderr, and plugstack.conf options good and bad.

use anyhow::{Result, ensure};

use crate::case::{Case, case};
use crate::job::{self, Batch, ROOMY};
use crate::process::{Output, stdout_of};
use crate::rig::{self, with_plugin_options};

/// "A few lines."
const LONGEST_SUMMARY: usize = 6;
const LOOP_OF_STEPS: &str = "for step in 1 2 3 4 5 6 7 8; do srun true; done";

pub fn cases() -> Vec<Case> {
    let bad =
        |name, option, named| Case::new(name, move || is_reported_once(option, named)).alone();
    vec![
        case!(srun_gets_one_summary),
        case!(a_loop_of_steps_gets_one_summary),
        case!(two_nodes_get_one_summary).needs(rig::TWO_NODES),
        case!(summary_for_each_step).alone(),
        Case::new("summary_off", || is_silent("summary=off")).alone(),
        Case::new("summary_of_problems_only", || is_silent("summary=problems")).alone(),
        bad("unknown_option", "colour=blue", "colour"),
        bad("malformed_interval", "interval=soon", "soon"),
        bad("malformed_enforce", "enforce=perhaps", "perhaps"),
        bad(
            "unwritable_dir",
            "dir=/proc/no-records-here",
            "/proc/no-records-here",
        ),
    ]
}

fn expect_one_summary(output: &Output) -> Result<()> {
    let lines = output.steptally_lines();
    ensure!(
        (1..=LONGEST_SUMMARY).contains(&lines.len()),
        "not one short summary: {output}"
    );
    ensure!(
        lines.iter().all(|line| line.starts_with("steptally:")),
        "a line has a prefix: {output}"
    );
    // Two summaries would open with the same words, whatever their figures.
    let wording = |line: &str| line.replace(|c: char| !c.is_alphabetic(), "");
    ensure!(
        lines[1..]
            .iter()
            .all(|line| wording(line) != wording(lines[0])),
        "more than one summary: {output}"
    );
    ensure!(
        !output.stdout.contains("steptally"),
        "it wrote to stdout: {output}"
    );
    Ok(())
}

fn srun_gets_one_summary() -> Result<()> {
    expect_one_summary(
        &job::srun(&format!("{ROOMY} -N1 -n4"), "workload hold 20")?
            .completed()?
            .output,
    )
}

fn a_loop_of_steps_gets_one_summary() -> Result<()> {
    let job = job::sbatch(ROOMY, LOOP_OF_STEPS)?.completed()?;
    job.report.step("7")?;
    expect_one_summary(&job.output)
}

fn two_nodes_get_one_summary() -> Result<()> {
    expect_one_summary(
        &job::srun(&format!("{ROOMY} -N2"), "workload hold 20")?
            .completed()?
            .output,
    )
}

fn summary_for_each_step() -> Result<()> {
    let job =
        with_plugin_options("summary=step", || job::sbatch(ROOMY, LOOP_OF_STEPS))?.completed()?;
    ensure!(
        job.output.steptally_lines().len() >= 8,
        "8 steps gave: {}",
        job.output
    );
    Ok(())
}

fn is_silent(option: &str) -> Result<()> {
    let job = with_plugin_options(option, || job::srun(ROOMY, "true"))?.completed()?;
    ensure!(job.output.steptally_lines().is_empty(), "{}", job.output);
    Ok(())
}

/// As a batch job, because that is where a failing hook drains the node.
fn is_reported_once(option: &str, named: &str) -> Result<()> {
    let submit = || Batch::submit(&format!("{ROOMY} -w node1"), "echo it ran")?.output();
    let output = with_plugin_options(option, submit)?.succeeded()?;
    ensure!(output.stdout == "it ran\n", "{output}");
    let messages = output
        .stderr
        .lines()
        .filter(|line| line.contains(named))
        .count();
    ensure!(
        messages == 1,
        "{messages} messages name '{named}': {output}"
    );
    let down = stdout_of("sinfo --noheader --list-reasons")?;
    ensure!(down.is_empty(), "a node is out of service: {down}");
    Ok(())
}
