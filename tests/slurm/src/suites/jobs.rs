//! Whole jobs: several nodes, arrays, heterogeneous jobs, terminals and odd requests.

use anyhow::{Result, ensure};

use super::limits::expect_said;
use crate::case::{Case, case};
use crate::job::{self, Attached, Batch, ROOMY};
use crate::process::{self, quoted, stdout_of};
use crate::rig::{self, eventually, scaled, workload};
use crate::slurm::FOUR_NODES;
use crate::truth::expect_bytes;

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_heavy_node_and_rank_are_named).needs(FOUR_NODES),
        case!(a_missing_node_is_said_to_be).needs(rig::TWO_NODES),
        case!(each_array_task_has_its_report),
        case!(each_component_has_its_report).needs(rig::TWO_NODES),
        case!(salloc_prints_one_summary),
        case!(a_step_on_a_terminal),
        case!(a_cancelled_job_is_told_from_a_failed_one),
    ]
}

/// Long enough for a sample under the fault alarm, and for the high-water mark without it.
fn hold(mib: &str) -> String {
    format!("{} --plateau 0.3 hold {mib}", workload())
}

fn the_heavy_node_and_rank_are_named() -> Result<()> {
    let command = hold("$((SLURM_PROCID == 5 ? 800 : 40))");
    let job = job::srun(&format!("{ROOMY} -N4 --ntasks-per-node=2"), &command)?.completed()?;
    expect_said(&job.output, "peak memory", 1)?;
    job::report_when(&job.id, |report| {
        let nodes = report.step("0")?.nodes.len();
        ensure!(nodes == 4, "{nodes} of 4 nodes have a record");
        Ok(())
    })?;
    let text = stdout_of(&format!("steptally report {}", job.id))?;
    ensure!(
        text.lines()
            .any(|it| it.to_lowercase().contains("rank 5") && it.contains("node3")),
        "{text}"
    );
    Ok(())
}

fn a_missing_node_is_said_to_be() -> Result<()> {
    let command = "echo record $SLURM_NODEID $STEPTALLY_RECORD";
    let mut job = Attached::start(&format!("srun {ROOMY} -N2"), command)?;
    let path = job.process.expect("record 1 ")?;
    let id = job.finish()?.completed()?.id;
    eventually(rig::RECORD_PATIENCE, || Ok(std::fs::remove_file(&path)?))?;
    job::report_when(&id, |report| report.expect_note("1 of 2 nodes")).map(drop)
}

fn each_array_task_has_its_report() -> Result<()> {
    let script = format!("exec {}", hold("$((100 + 200 * SLURM_ARRAY_TASK_ID))"));
    let array = Batch::submit(&format!("{ROOMY} --array=0-2"), &script)?;
    job::wait_for_end(&array.id)?;
    for task in 0..3 {
        let report = job::final_report(&format!("{}_{task}", array.id))?;
        let truth = scaled(100 + 200 * task);
        expect_bytes("a task's peak", report.memory.peak_bytes, truth)?;
    }
    Ok(())
}

fn each_component_has_its_report() -> Result<()> {
    let script = format!("srun {} : {}", hold("200"), hold("600"));
    let job = Batch::submit("--mem=1G -w node1 : --mem=2G -w node2", &script)?;
    job::wait_for_end(&job.id)?;
    for (component, mib, limit) in [(0, 200, 1 << 30), (1, 600, 2 << 30)] {
        let report = job::final_report(&format!("{}+{component}", job.id))?;
        let memory = &report.step("0")?.memory;
        expect_bytes("a component's peak", memory.peak_bytes, scaled(mib))?;
        ensure!(memory.limit_bytes == Some(limit), "{memory:?}");
    }
    Ok(())
}

fn salloc_prints_one_summary() -> Result<()> {
    let script = format!("srun {}; srun {}", hold("100"), hold("300"));
    let job = Attached::start(&format!("salloc {ROOMY}"), &script)?;
    let job = job.finish()?.completed()?;
    expect_said(&job.output, "peak memory", 1)?;
    expect_bytes("the peak", job.report.memory.peak_bytes, scaled(300))
}

fn a_step_on_a_terminal() -> Result<()> {
    let task = format!("test -t 0 && echo job $SLURM_JOB_ID && {}", hold("300"));
    let srun = format!("srun {ROOMY} --pty sh -c {}", quoted(&task));
    let spawn = "python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])'";
    let mut terminal = process::Process::start(&format!("{spawn} {srun}"))?;
    let id = terminal.expect("job ")?;
    job::wait_for_end(&id)?;
    let output = terminal.finish()?.succeeded()?;
    ensure!(
        output.stdout.matches("peak memory").count() == 1,
        "not one summary: {output}"
    );
    let peak = job::final_report(&id)?.memory.peak_bytes;
    expect_bytes("the peak", peak, scaled(300))
}

/// This asks slurmctld, through a call and a structure that differ by release.
fn a_cancelled_job_is_told_from_a_failed_one() -> Result<()> {
    // Slurm may signal `sleep` before the shell, and a bare `wait` then gives 0.
    let cancelled = job::sbatch(
        ROOMY,
        "trap 'exit 1' TERM; scancel $SLURM_JOB_ID; sleep 100 & wait; exit 1",
    )?;
    cancelled.report.expect_outcome("cancelled")?;
    job::sbatch(ROOMY, "exit 1")?
        .report
        .expect_outcome("failed")
}
