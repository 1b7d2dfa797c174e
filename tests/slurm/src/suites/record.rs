//! What a report holds beyond the totals, and who may read it.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::case::{Case, case};
use crate::job::{self, Attached, ROOMY};
use crate::process::{self, stdout_of};
use crate::rig::{self, scaled, workload};
use crate::truth::{MIB, expect_bytes};

pub fn cases() -> Vec<Case> {
    vec![
        case!(format_limit_and_slurms_figure),
        case!(commands_are_totalled),
        case!(dead_childrens_io_counts_once),
        case!(odd_names_cannot_reach_the_terminal),
        case!(an_unknown_job_says_where_it_looked),
        case!(another_user_cannot_read_it),
        case!(no_arguments_or_environment_are_kept),
        case!(the_task_is_told_where_its_record_is),
        case!(shared_memory_left_behind).alone().undisturbed(),
    ]
}

fn format_limit_and_slurms_figure() -> Result<()> {
    let job = job::srun("--mem=3G", &format!("{} pool 4", workload()))?.completed()?;
    let report = &job.report;
    ensure!(report.format == Some(1), "format {:?}", report.format);
    ensure!(
        report.job_id == job.id.parse().ok() && report.runs == Some(1),
        "{:?}, {:?}",
        report.job_id,
        report.runs
    );
    let node = report.node()?;
    for memory in [&report.memory, &report.step("0")?.memory, &node.memory] {
        ensure!(
            memory.limit_bytes == Some(3072 * MIB),
            "the limit is {:?}",
            memory.limit_bytes
        );
        expect_bytes("the peak", memory.peak_bytes, scaled(1000))?;
        // Each process's RSS also holds about 1 MiB of program text.
        expect_bytes(
            "the sum of RSS",
            memory.rss_sum_peak_bytes,
            5 * (scaled(1000) + MIB),
        )?;
    }
    ensure!(
        !node.peak_processes.is_empty(),
        "no processes are listed at the peak"
    );
    ensure!(
        node.timeline
            .to_string()
            .contains(|c: char| c.is_ascii_digit()),
        "the timeline is {}",
        node.timeline
    );
    let text = stdout_of(&format!("steptally report {}", job.id))?;
    ensure!(
        text.contains(&job.id) && !text.starts_with('{'),
        "the text report is: {text}"
    );
    Ok(())
}

fn commands_are_totalled() -> Result<()> {
    let step = format!("{} thread-child", workload());
    let job = Attached::start(&format!("srun {ROOMY}"), &format!("{step}; {step}; true"))?
        .finish()?
        .completed()?;
    let command = job.report.node()?.command("workload")?;
    ensure!(
        command.count == 4,
        "two parents and two children are counted as {}",
        command.count
    );
    expect_bytes("the largest", command.largest_bytes, scaled(300))?;
    job.truth()?.expect_cpu(&job.report.cpu_of_work())?;
    // Last moments that come to light a sample late stay in the row of what no sample saw.
    let (own, all) = (command.cpu.seconds(), job.report.cpu_of_work().seconds());
    ensure!(
        own > all * 0.85 && own <= all,
        "the command has {own:.3} s of the step's {all:.3} s"
    );
    Ok(())
}

fn dead_childrens_io_counts_once() -> Result<()> {
    let job = job::srun(ROOMY, "workload io")?.completed()?;
    let (truth, io) = (
        job.truth()?,
        job.report.io.as_ref().context("I/O is absent")?,
    );
    expect_bytes("what was read", Some(io.read_bytes), truth.read_bytes)?;
    expect_bytes("what was written", Some(io.write_bytes), truth.write_bytes)
}

fn odd_names_cannot_reach_the_terminal() -> Result<()> {
    let job = job::srun(ROOMY, "workload --scale 4 names")?.completed()?;
    job.report.node()?.command("a) Z 1 (b")?;
    let text = stdout_of(&format!("steptally report {}", job.id))? + &job.output.stderr;
    ensure!(
        !text.contains('\x1b') && !text.contains("two\nlines"),
        "a name got through raw: {text:?}"
    );
    Ok(())
}

fn an_unknown_job_says_where_it_looked() -> Result<()> {
    let output = process::run("steptally report 987654")?;
    let records = rig::path("records").display().to_string();
    ensure!(
        !output.status.success() && output.stdout.is_empty(),
        "{output}"
    );
    ensure!(
        output.stderr.contains("987654") && output.stderr.contains(&records),
        "{output}"
    );
    Ok(())
}

fn another_user_cannot_read_it() -> Result<()> {
    let job = job::srun(ROOMY, "true")?.completed()?;
    let reads = |uid: &str| -> Result<bool> {
        let output = Command::new("setpriv")
            .args([
                "--reuid",
                uid,
                "--regid",
                uid,
                "--clear-groups",
                "steptally",
                "report",
                &job.id,
                "--json",
            ])
            .output()?;
        Ok(output.status.success())
    };
    ensure!(reads("0")?, "root cannot read the record");
    ensure!(!reads("65534")?, "another user can read the record");
    Ok(())
}

fn no_arguments_or_environment_are_kept() -> Result<()> {
    let command = "env TOKEN=private-value sh -c 'sleep 1.2; true' private-argument";
    let job = job::srun(
        &format!("{ROOMY} --export=ALL,OTHER=private-value"),
        command,
    )?
    .completed()?;
    let search = Command::new("grep")
        .args(["-rlE", "private-(value|argument)"])
        .arg(rig::path("records"))
        .output()?;
    ensure!(
        search.status.code() == Some(1),
        "grep found them, or could not search: {search:?}"
    );
    let json = stdout_of(&format!("steptally report {} --json", job.id))?;
    ensure!(!json.contains("private-"), "found in {json}");
    Ok(())
}

fn the_task_is_told_where_its_record_is() -> Result<()> {
    let mut job = Attached::srun(ROOMY, "echo record $STEPTALLY_RECORD")?;
    let path = job.process.expect("record")?;
    ensure!(path.starts_with('/'), "STEPTALLY_RECORD is '{path}'");
    job.finish()?.completed()?;
    rig::eventually(rig::RECORD_PATIENCE, || {
        ensure!(
            rig::read(&path).contains("peak_bytes"),
            "no record is in {path}"
        );
        Ok(())
    })
}

fn shared_memory_left_behind() -> Result<()> {
    let path = "/dev/shm/left-behind";
    let job = job::srun(ROOMY, &format!("{} tmpfs-left {path}", workload()));
    fs::remove_file(path)?;
    let job = job?.completed()?;
    expect_bytes(
        "what was left",
        job.report.node()?.shared_left_bytes,
        scaled(500),
    )
}
