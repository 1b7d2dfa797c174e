//! `enforce=kill` with no cgroups: who is killed, and how Slurm shows it.

use anyhow::{Context, Result, ensure};

use super::{expect_said, expect_steps, explain, holds_on, only_verdict};
use crate::case::{Case, case};
use crate::job::{self, Attached};
use crate::rig::{self, eventually, mem, scaled, workload};
use crate::slurm::{self, NO_TASK_ROLE, SLURMDBD, TASK_ROLE};
use crate::truth::expect_bytes;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_runaway_is_killed_and_told_why),
        Case::new("orphan_is_killed", || is_killed("orphan", 200)),
        Case::new("copy_on_write_is_killed", || is_killed("cow", 600)),
        case!(shared_memory_is_killed_and_named),
        case!(a_kill_reaches_detached_processes),
        case!(steps_in_turn_are_spared),
        case!(of_overlapping_steps_the_largest_goes),
        case!(a_step_goes_if_larger_than_the_script),
        case!(the_script_goes_if_larger_than_its_step),
        case!(a_step_is_killed_on_all_its_nodes).needs(rig::TWO_NODES),
        case!(a_bare_srun_is_killed_on_all_its_nodes).needs(rig::TWO_NODES),
        case!(tasks_over_together_all_go),
        case!(a_kill_does_not_wait_for_slurmctld).alone(),
        case!(a_batch_job_ends_out_of_memory),
        case!(the_script_carries_on_after_a_killed_step).needs(NO_TASK_ROLE),
        case!(sacct_shows_the_step_out_of_memory)
            .needs(TASK_ROLE)
            .needs(SLURMDBD),
    ]
}

fn a_runaway_is_killed_and_told_why() -> Result<()> {
    let job = job::srun(&mem(1000), &format!("{} grow", workload()))?;
    job.report.expect_outcome("over_limit")?;
    ensure!(
        !job.output.status.success() && job.truth().is_err(),
        "it ran to its end: {}",
        job.output
    );
    let memory = &job.report.memory;
    ensure!(
        memory.limit_bytes == Some(scaled(1000)) && memory.peak_min_bytes > memory.limit_bytes,
        "killed with no lower bound over the limit: {memory:?}"
    );
    let verdict = only_verdict(&job, "was killed")?;
    verdict.expect_detail("workload (pid")?;
    ensure!(
        verdict.advice.contains("at least") && verdict.mem_bytes > memory.limit_bytes,
        "{verdict:?}"
    );
    slurm::expect_job_state(&job.id, "OUT_OF_MEMORY")
}

fn killed(name: &str, limit_mib: u64) -> Result<job::Ended> {
    let job = job::srun(
        &mem(limit_mib),
        &format!("{} --plateau 100 {name}", workload()),
    )?;
    expect_steps(&job, &[("0", "over_limit")])?;
    Ok(job)
}

fn is_killed(name: &str, limit_mib: u64) -> Result<()> {
    only_verdict(&killed(name, limit_mib)?, "was killed").map(drop)
}

fn shared_memory_is_killed_and_named() -> Result<()> {
    only_verdict(&killed("memfd", 300)?, "was killed")?.expect_detail("shared memory")
}

fn a_kill_reaches_detached_processes() -> Result<()> {
    let script = format!(
        "(setsid sleep 1000 >/dev/null 2>&1 & echo detached $!); {}",
        holds_on(300)
    );
    let mut job = Attached::start(&format!("srun {}", mem(200)), &script)?;
    let pid = job.process.expect("detached ")?;
    job.finish()?.report.expect_outcome("over_limit")?;
    eventually(rig::RECORD_PATIENCE, || {
        let name = rig::read(format!("/proc/{pid}/comm"));
        ensure!(name != "sleep\n", "the detached process lives on");
        Ok(())
    })
}

fn steps_in_turn_are_spared() -> Result<()> {
    let step = format!("srun {} --plateau 0.3 hold 300", workload());
    let job = job::sbatch(&mem(500), &format!("{step}\n{step}"))?.completed()?;
    expect_said(&job.output, "killed", 0)?;
    expect_bytes("the peak", job.report.memory.peak_bytes, scaled(300))
}

/// The larger step comes first and is idle, so it is not the one that passes the limit.
fn of_overlapping_steps_the_largest_goes() -> Result<()> {
    let (ready, ended) = (rig::fresh_path("ready"), rig::fresh_path("ended"));
    let script = format!(
        "mkfifo {ready} {ended}
        srun --overlap {0} hold 340 sh -c 'echo >{ready}; sleep 1000' || echo >{ended} &
        cat {ready}
        srun --overlap {0} --plateau 0 hold 260 cat {ended}",
        workload()
    );
    let job = job::sbatch(&mem(500), &script)?;
    let outcomes = [
        ("0", "over_limit"),
        ("1", "completed"),
        ("batch", "completed"),
    ];
    expect_steps(&job, &outcomes)?;
    only_verdict(&job, "steps together").map(drop)
}

fn a_step_goes_if_larger_than_the_script() -> Result<()> {
    let inner = format!("srun {} || true", holds_on(420));
    let script = format!("{} --plateau 0 hold 140 sh -c '{inner}'", workload());
    let job = job::sbatch(&mem(500), &script)?;
    expect_steps(&job, &[("0", "over_limit"), ("batch", "completed")])?;
    only_verdict(&job, "steps together").map(drop)
}

fn the_script_goes_if_larger_than_its_step() -> Result<()> {
    let script = format!("{} hold 340 srun {}", workload(), holds_on(260));
    let job = job::sbatch(&mem(500), &script)?;
    expect_steps(&job, &[("batch", "over_limit")])?;
    only_verdict(&job, "steps together")?;
    slurm::expect_job_state(&job.id, "OUT_OF_MEMORY")
}

fn heavy_on_second_node() -> String {
    format!(
        "[ $SLURM_NODEID = 0 ] && exec sleep 1000; exec {}",
        holds_on(300)
    )
}

/// In a script, so that nothing but our request ends the step on the other node.
fn a_step_is_killed_on_all_its_nodes() -> Result<()> {
    let task = heavy_on_second_node();
    let script = format!("srun -N2 sh -c '{task}' || echo carried on");
    let job = job::sbatch(&format!("-N2 {}", mem(200)), &script)?;
    expect_steps(&job, &[("0", "over_limit"), ("batch", "completed")])?;
    job::report_when(&job.id, |report| {
        let nodes = report.step("0")?.nodes.len();
        ensure!(nodes == 2, "{nodes} of 2 nodes have a record");
        Ok(())
    })?;
    if (TASK_ROLE.is_met)() && (SLURMDBD.is_met)() {
        slurm::expect_sacct_state(&format!("{}.0", job.id), "OUT_OF_MEMORY")?;
    }
    only_verdict(&job, "was killed").map(drop)
}

fn a_bare_srun_is_killed_on_all_its_nodes() -> Result<()> {
    let launcher = format!("srun -N2 {}", mem(200));
    let job = Attached::start(&launcher, &heavy_on_second_node())?.finish()?;
    job::report_when(&job.id, |report| report.expect_outcome("over_limit"))?;
    only_verdict(&job, "was killed")?;
    slurm::expect_job_state(&job.id, "OUT_OF_MEMORY")
}

fn tasks_over_together_all_go() -> Result<()> {
    let job = job::srun(&format!("-N1 -n3 {}", mem(400)), &holds_on(160))?;
    only_verdict(&job, "was killed")?;
    slurm::expect_job_state(&job.id, "OUT_OF_MEMORY")
}

fn a_kill_does_not_wait_for_slurmctld() -> Result<()> {
    let script = format!("echo pid $$; read go; exec {}", holds_on(300));
    let mut job = Attached::start(&format!("srun {}", mem(200)), &script)?;
    let pid = job.process.expect("pid ")?;
    slurm::as_admin("kill -STOP $(cat /run/slurmctld.pid)")?;
    let death = job.process.send_line("").and_then(|()| {
        eventually(rig::PATIENCE, || {
            let status = rig::read(format!("/proc/{pid}/status"));
            ensure!(status.is_empty(), "the task lives on");
            Ok(())
        })
    });
    slurm::as_admin("kill -CONT $(cat /run/slurmctld.pid)")?;
    death?;
    only_verdict(&job.finish()?, "was killed").map(drop)
}

fn a_batch_job_ends_out_of_memory() -> Result<()> {
    let job = job::sbatch(&mem(200), &format!("{} || echo carried on", holds_on(300)))?;
    ensure!(job.output.stdout.is_empty(), "{}", job.output);
    only_verdict(&job, "was killed")?;
    slurm::expect_job_state(&job.id, "OUT_OF_MEMORY")
}

fn one_killed_step() -> Result<job::Ended> {
    let script = format!("srun {} {} || true\nsrun true", mem(200), holds_on(300));
    let job = job::sbatch(&mem(1000), &script)?;
    let outcomes = [
        ("0", "over_limit"),
        ("1", "completed"),
        ("batch", "completed"),
    ];
    expect_steps(&job, &outcomes)?;
    only_verdict(&job, "the step's memory limit")?;
    slurm::expect_job_state(&job.id, "COMPLETED")?;
    Ok(job)
}

fn the_script_carries_on_after_a_killed_step() -> Result<()> {
    let findings = explain(&one_killed_step()?.id)?.findings;
    let enforcer = findings.iter().find(|it| it.contains("by steptally"));
    enforcer
        .map(drop)
        .with_context(|| format!("no enforcer is named: {findings:?}"))
}

fn sacct_shows_the_step_out_of_memory() -> Result<()> {
    let id = one_killed_step()?.id;
    for (step, state) in [("0", "OUT_OF_MEMORY"), ("1", "COMPLETED")] {
        slurm::expect_sacct_state(&format!("{id}.{step}"), state)?;
    }
    Ok(())
}
