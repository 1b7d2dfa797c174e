//! `steptally run` as a wrapper, alone and inside jobs, on a cluster without the plugin.

use std::os::unix::process::ExitStatusExt;

use anyhow::{Result, ensure};

use crate::case::{Case, case};
use crate::job::{self, Attached, ROOMY};
use crate::process::{self, Process, stdout_of};
use crate::rig::{self, scaled, workload};
use crate::truth::expect_bytes;

pub fn cases() -> Vec<Case> {
    vec![
        case!(input_and_output_pass_through),
        case!(the_exit_status_passes_through),
        case!(signals_pass_through),
        case!(a_missing_program_is_named),
        case!(inside_a_batch_job),
        case!(ranks_are_merged),
        case!(wrapping_srun_is_told_the_right_form),
        case!(the_record_outlives_a_sigkill),
    ]
}

fn input_and_output_pass_through() -> Result<()> {
    let mut cat = Process::start("steptally run -- cat")?;
    cat.send_line("there and back")?;
    let output = cat.finish()?.succeeded()?;
    ensure!(
        output.stdout == "there and back\n" && !output.steptally_lines().is_empty(),
        "{output}"
    );
    Ok(())
}

fn the_exit_status_passes_through() -> Result<()> {
    let (output, report) = job::measure("", "sh -c 'exit 42'")?;
    ensure!(output.status.code() == Some(42), "{output}");
    report.expect_outcome("failed")?;
    // To a shell, dying of the same signal and exiting with 128 plus its number are alike.
    let (output, report) = job::measure("", "sh -c 'kill -9 $$'")?;
    ensure!(
        output.status.code() == Some(137) || output.status.signal() == Some(9),
        "{output}"
    );
    report.expect_outcome("failed")
}

fn signals_pass_through() -> Result<()> {
    for signal in ["TERM", "INT", "HUP", "USR1"] {
        let script = format!("trap 'echo caught; exit 7' {signal}; echo ready; read never");
        let mut run = Process::start(&format!(
            "steptally run -- sh -c {}",
            process::quoted(&script)
        ))?;
        run.expect("ready")?;
        stdout_of(&format!("sh -c 'kill -{signal} {}'", run.pid()))?;
        run.expect("caught")?;
        let output = run.finish()?;
        ensure!(output.status.code() == Some(7), "after {signal}: {output}");
    }
    Ok(())
}

fn a_missing_program_is_named() -> Result<()> {
    let output = process::run("steptally run -- no-such-program")?;
    ensure!(
        output.status.code() == Some(127) && output.stderr.contains("no-such-program"),
        "{output}"
    );
    Ok(())
}

fn inside_a_batch_job() -> Result<()> {
    let job = job::sbatch(
        ROOMY,
        &format!("steptally run -- {} thread-child", workload()),
    )?
    .completed()?;
    job.truth()?.expect_report(&job.report)
}

fn ranks_are_merged() -> Result<()> {
    let command = format!(
        "steptally run -- {} turn {}",
        workload(),
        rig::fresh_path("lock")
    );
    let job = job::srun(&format!("{ROOMY} -N1 -n3"), &command)?.completed()?;
    let memory = &job.report.memory;
    ensure!(memory.limit_bytes == Some(4 << 30), "{memory:?}");
    job.truth()?.expect_report(&job.report)
}

fn wrapping_srun_is_told_the_right_form() -> Result<()> {
    let output = process::run("steptally run -- srun true")?;
    let is_advice = |line: &str| {
        line.find("srun")
            .is_some_and(|at| line[at..].contains("steptally run"))
    };
    ensure!(output.stderr.lines().any(is_advice), "{output}");
    Ok(())
}

fn the_record_outlives_a_sigkill() -> Result<()> {
    let script = format!(
        "echo pid $$; exec steptally run -- {} pause 200",
        workload()
    );
    let mut job = Attached::start(&format!("srun {ROOMY}"), &script)?;
    let pid = job.process.expect("pid ")?;
    job.process.expect("at holding")?;
    job::report_when(&job.id, |report| {
        expect_bytes("the peak so far", report.memory.peak_bytes, scaled(200))
    })?;
    stdout_of(&format!("sh -c 'kill -KILL {pid}'"))?;
    let job = job.finish()?;
    job.report.expect_outcome("interrupted")?;
    expect_bytes("the peak", job.report.memory.peak_bytes, scaled(200))
}
