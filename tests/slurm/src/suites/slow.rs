//! Cases that spend most of their time waiting for slurmctld's timers.

use anyhow::{Result, ensure};

use crate::case::{Case, case};
use crate::job::{self, Batch, ROOMY};
use crate::rig::{self, eventually, scaled, workload};
use crate::slurm::as_admin;
use crate::truth::{Truth, expect_bytes};

pub fn cases() -> Vec<Case> {
    vec![
        case!(time_limit_keeps_all_the_cpu),
        case!(a_requeued_array_task_has_two_records),
    ]
}

fn time_limit_keeps_all_the_cpu() -> Result<()> {
    let job = Batch::submit(
        &format!("{ROOMY} --time=1"),
        &format!("exec {} burn-and-stay 2", workload()),
    )?;
    let truth = eventually(rig::PATIENCE, || Truth::in_turn(&job.stdout()))?;
    // slurmctld looks at time limits every 30 s, so this makes the next look the last.
    // It refuses a "now" that has just become the past.
    let shorten = format!("scontrol update JobId={} EndTime=now", job.id);
    eventually(rig::RECORD_PATIENCE, || as_admin(&shorten))?;
    let job = job.finish()?;
    job.report.expect_outcome("timeout")?;
    truth.expect_report(&job.report)
}

fn a_requeued_array_task_has_two_records() -> Result<()> {
    let script = format!(
        "if [ $SLURM_ARRAY_TASK_ID = 1 ] && [ -z \"$SLURM_RESTART_COUNT\" ]; then
            exec {0} hold 400 sh -c 'scontrol requeue $SLURM_JOB_ID; sleep 100'
        fi
        exec {0} hold $((100 + 50 * SLURM_ARRAY_TASK_ID))",
        workload()
    );
    let array = Batch::submit(&format!("{ROOMY} --array=0-2 --requeue"), &script)?;
    job::wait_for_end(&array.id)?;
    for (task, runs) in [(0, 1), (1, 2), (2, 1)] {
        let report = job::final_report(&format!("{}_{task}", array.id))?;
        ensure!(
            report.runs == Some(runs),
            "task {task} ran {runs} times, not {:?}",
            report.runs
        );
        report.expect_outcome("completed")?;
        expect_bytes(
            "the latest run's peak",
            report.memory.peak_bytes,
            scaled(100 + 50 * task),
        )?;
    }
    Ok(())
}
