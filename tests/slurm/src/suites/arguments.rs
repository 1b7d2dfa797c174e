//! Ids and options as Slurm's own commands print them, and jobs that only its queue knows.

use anyhow::{Result, ensure};

use crate::case::{Case, case};
use crate::job::{self, Batch, ROOMY};
use crate::process::{self, stdout_of};
use crate::rig::{self, eventually};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_pending_job_is_called_pending),
        case!(an_array_is_listed_with_the_tasks_that_wait),
        case!(a_signal_without_a_percent_sign_is_explained_once),
    ]
}

fn expect_failure(command: &str, words: &str) -> Result<()> {
    let output = process::run(command)?;
    ensure!(
        !output.status.success() && output.stderr.contains(words),
        "{command}: {output}"
    );
    Ok(())
}

fn expect_output(command: &str, expected: &str) -> Result<()> {
    let printed = stdout_of(command)?;
    ensure!(
        printed == expected,
        "{command} printed {printed:?}, not {expected:?}"
    );
    Ok(())
}

fn a_pending_job_is_called_pending() -> Result<()> {
    let id = Batch::submit("--hold --mem=100M -J 'held|1'", "true")?.id;
    for command in ["report", "explain -j", "advise", "top"] {
        let command = format!("env SQUEUE_PARTITION=none steptally {command} {id}");
        expect_failure(&command, &format!("job {id} is pending (JobHeldUser)"))?;
    }
    expect_output(
        "steptally list -s PD --name 'held|*' -nPo jobid,jobname,state,reason,start",
        &format!(r"{id}|held\x7c1|PENDING|JobHeldUser|Unknown"),
    )?;
    stdout_of(&format!("scancel {id}"))?;
    expect_failure(
        &format!("steptally report {id}"),
        "has ended as CANCELLED without starting",
    )?;
    expect_failure("steptally report 9999999", "not in Slurm's queue")
}

fn an_array_is_listed_with_the_tasks_that_wait() -> Result<()> {
    // squeue cuts so long a list of tasks short, unless it is told not to.
    let waiting: Vec<String> = (2..30).map(|it| (it * it).to_string()).collect();
    let waiting = waiting.join(",");
    let id = Batch::submit(&format!("--hold --mem=100M --array=1,{waiting}%2"), "true")?.id;
    stdout_of(&format!("scontrol release {id}_1"))?;
    job::wait_for_end(&format!("{id}_1"))?;
    eventually(rig::RECORD_PATIENCE, || {
        let rows = format!("{id}_1|COMPLETED\n{id}_[{waiting}]|PENDING");
        expect_output(&format!("steptally list {id} -nPo jobid,state"), &rows)
    })?;
    expect_failure(
        &format!("steptally report {id}_9"),
        &format!("job {id}_9 is pending"),
    )?;
    expect_output(
        &format!("steptally list -nPo state -j \"$(SLURM_BITSTR_LEN=0 squeue -h -j {id} -o %i)\""),
        "PENDING",
    )?;
    stdout_of(&format!("steptally explain {id}"))?;
    stdout_of(&format!("scancel {id}")).map(drop)
}

fn a_signal_without_a_percent_sign_is_explained_once() -> Result<()> {
    const READING: &str = "USR1@60 means at 60% of the memory limit";
    let options = format!("{ROOMY} --tally-signal=USR1@60");
    let output = process::run(&format!("salloc {options} srun true"))?.succeeded()?;
    ensure!(output.stderr.matches(READING).count() == 1, "{output}");
    let path = rig::fresh_path("out");
    let sbatch = format!("sbatch --parsable -o {path} {options} --wrap 'srun true'");
    let output = process::run(&sbatch)?.succeeded()?;
    ensure!(output.stderr.matches(READING).count() == 1, "{output}");
    job::wait_for_end(output.stdout.trim())?;
    let in_job = rig::read(path);
    ensure!(!in_job.contains(READING), "{in_job}");
    Ok(())
}
