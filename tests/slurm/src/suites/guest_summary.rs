//! The summary as a guest in the job's output: once a job, and never against the user's wish.

use anyhow::{Result, ensure};

use super::limits::expect_said;
use crate::case::{Case, case};
use crate::job::{self, ROOMY};
use crate::process::{self, quoted, stdout_of};
use crate::rig;

const SUMMARY: &str = "peak memory";

pub fn cases() -> Vec<Case> {
    vec![
        case!(one_summary_though_the_variables_are_cleared),
        case!(quiet_and_the_variable_silence_it),
        case!(a_site_can_keep_it_to_terminals).alone(),
    ]
}

fn expect_summaries(command: &str, count: usize) -> Result<()> {
    expect_said(&process::run(command)?.succeeded()?, SUMMARY, count)
}

fn one_summary_though_the_variables_are_cleared() -> Result<()> {
    let cleared = "env -i PATH=$PATH SLURM_CONF=$SLURM_CONF srun --jobid=$SLURM_JOB_ID true";
    expect_said(
        &job::sbatch(ROOMY, cleared)?.completed()?.output,
        SUMMARY,
        1,
    )?;
    expect_summaries(&format!("salloc {ROOMY} sh -c {}", quoted(cleared)), 1)
}

fn quiet_and_the_variable_silence_it() -> Result<()> {
    for (command, count) in [
        ("srun -Q true", 0),
        ("salloc --quiet srun true", 0),
        ("env STEPTALLY_SUMMARY=off srun --export=NONE /bin/true", 0),
        ("env STEPTALLY_SUMMARY=off salloc srun true", 0),
        ("env STEPTALLY_SUMMARY=off srun --tally-summary=job true", 1),
        ("env STEPTALLY_SUMMARY=never srun true", 1),
    ] {
        expect_summaries(command, count)?;
    }
    let path = rig::fresh_path("out");
    let submit = format!("env STEPTALLY_SUMMARY=off sbatch --parsable -o {path} --wrap 'echo ran'");
    job::wait_for_end(&stdout_of(&submit)?)?;
    let said = rig::read(path);
    ensure!(said == "ran\n", "{said}");
    Ok(())
}

fn a_site_can_keep_it_to_terminals() -> Result<()> {
    rig::with_plugin_options("srun_summary=terminal", || {
        expect_summaries("srun true", 0)?;
        expect_summaries("srun --tally-summary=job true", 1)?;
        let on_terminal = "python3 -c 'import pty; pty.spawn([\"srun\", \"true\"])' >&2";
        expect_summaries(&format!("sh -c {}", quoted(on_terminal)), 1)?;
        expect_said(&job::sbatch("", "true")?.output, SUMMARY, 1)
    })
}
