//! Bringing steptally in for some partitions or accounts, and the off switch.

use anyhow::{Result, ensure};

use super::limits::{expect_said, holds_on};
use crate::case::{Case, case};
use crate::job::{self, Attached, Batch};
use crate::node::Log;
use crate::process::{self, stdout_of};
use crate::rig::{self, mem, with_plugin_options, workload};
use crate::slurm::as_admin;

/// Where a job goes, and its environment's word for that. Without slurmdbd, any account exists.
const CHOSEN: &str = "-p pilot -A physics";
const OTHERS: [&str; 2] = ["-p main -A physics", "-p pilot -A biology"];
const FORGED: &str = "env SLURM_JOB_PARTITION=main SLURM_JOB_ACCOUNT=biology";

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(only_chosen_jobs_are_measured),
        case!(only_chosen_jobs_are_killed),
        case!(the_off_switch),
    ];
    cases
        .map(|it| {
            it.needs(rig::ENFORCEMENT)
                .needs(rig::NO_KERNEL_LIMIT)
                .alone()
        })
        .into()
}

fn with_pilot(options: &str, body: impl FnOnce() -> Result<()>) -> Result<()> {
    as_admin("scontrol show partition pilot || scontrol create PartitionName=pilot Nodes=ALL")?;
    with_plugin_options(options, || {
        let honest = job::srun(&format!("{CHOSEN} {}", mem(200)), &holds_on(400))?;
        honest.report.expect_outcome("over_limit")?;
        let forger = job::sbatch(
            &format!("{CHOSEN} {}", mem(200)),
            &format!("{FORGED} srun {}", holds_on(400)),
        )?;
        ensure!(
            forger.report.step("0")?.outcome == "over_limit",
            "{}",
            forger.output
        );
        body()
    })
}

fn only_chosen_jobs_are_measured() -> Result<()> {
    with_pilot("partitions=pilot accounts=physics,chemistry", || {
        for other in OTHERS {
            let script = format!("srun {} --plateau 0.2 hold 400", workload());
            let job = Batch::submit(&format!("{other} {}", mem(200)), &script)?;
            let output = job.output()?.succeeded()?;
            ensure!(
                output.stderr.is_empty() && job::report(&job.id).is_err(),
                "{output}"
            );
        }
        Ok(())
    })
}

fn only_chosen_jobs_are_killed() -> Result<()> {
    with_pilot("kill_partitions=pilot kill_accounts=physics", || {
        for other in OTHERS {
            let mut job = Attached::srun(
                &format!("{other} {}", mem(200)),
                &format!("{} pause 400", workload()),
            )?;
            job.process.expect("at holding")?;
            rig::eventually(rig::RECORD_PATIENCE, || {
                ensure!(
                    stdout_of(&format!("steptally explain {}", job.id))?.contains("would have")
                );
                Ok(())
            })?;
            job.finish()?.completed()?;
        }
        Ok(())
    })
}

fn the_off_switch() -> Result<()> {
    let (log, hog) = (
        Log::from_now(),
        format!("{} --plateau 0.3 hold 400", workload()),
    );
    let mut running = Attached::start(
        &format!("srun {}", mem(200)),
        &format!("echo ready; read go; {hog}"),
    )?;
    running.process.expect("ready")?;
    as_admin("touch /run/steptally/off")?;
    let while_off = log.expect("switched steptally off").and_then(|()| {
        let later = process::run(&format!("srun {} {hog}", mem(200)))?;
        Ok((running.finish()?, later, process::run("steptally doctor")?))
    });
    as_admin("rm /run/steptally/off")?;
    let (running, later, doctor) = while_off?;
    expect_said(&running.completed()?.output, "switched steptally off", 1)?;
    ensure!(later.status.success() && later.stderr.is_empty(), "{later}");
    ensure!(doctor.stdout.contains("switched off"), "{doctor}");
    job::srun(&mem(200), &holds_on(400))?
        .report
        .expect_outcome("over_limit")
}
