//! Every kind of step, and how tasks, steps and nodes add up to a job.

use anyhow::{Result, ensure};

use crate::case::{Case, case};
use crate::job::{self, Attached, ROOMY};
use crate::rig::{self, mem, scaled, workload};
use crate::truth::{MIB, Truth, expect_bytes};

pub fn cases() -> Vec<Case> {
    vec![
        case!(batch_step),
        case!(interactive_step),
        case!(idle_extern_step).needs(rig::EXTERN_STEP),
        case!(tasks_in_turn),
        case!(tasks_at_once),
        case!(steps_in_turn),
        case!(overlapping_steps).needs(rig::NO_KERNEL_LIMIT),
        case!(a_step_beside_the_batch_script),
        case!(two_nodes).needs(rig::TWO_NODES),
        case!(a_failed_launch),
    ]
}

fn batch_step() -> Result<()> {
    let job = job::sbatch(ROOMY, &format!("exec {} thread-child", workload()))?.completed()?;
    let step = job.report.step("batch")?;
    ensure!(
        step.outcome == "completed",
        "the batch step is {}",
        step.outcome
    );
    job.truth()?.expect(&step.memory, &step.cpu)?;
    job.truth()?.expect_memory(&job.report.memory)
}

fn interactive_step() -> Result<()> {
    let launcher = format!("salloc {ROOMY} srun --interactive --preserve-env");
    let job = Attached::start(&launcher, &format!("exec {} thread-child", workload()))?
        .finish()?
        .completed()?;
    let step = job.report.step("interactive")?;
    job.truth()?.expect(&step.memory, &step.cpu)
}

fn idle_extern_step() -> Result<()> {
    let job = job::srun(ROOMY, &format!("{} hold 200", workload()))?.completed()?;
    let peak = job.report.step("extern")?.memory.peak_bytes;
    ensure!(
        peak.unwrap_or(0) < 8 * MIB,
        "the extern step ran nothing, but is charged {peak:?} bytes"
    );
    job.truth()?
        .with_helpers(1)
        .expect_memory(&job.report.memory)
}

fn tasks_in_turn() -> Result<()> {
    let command = format!("{} turn {}", workload(), rig::fresh_path("lock"));
    let job = job::srun(&format!("{ROOMY} -N1 -n3"), &command)?.completed()?;
    let tasks = job.report.node()?.tasks.len();
    ensure!(tasks == 3, "the record has {tasks} tasks of 3");
    job.truth()?.expect_report(&job.report)
}

fn tasks_at_once() -> Result<()> {
    let mut job = Attached::srun(
        &format!("{ROOMY} -N1 -n3"),
        &format!("{} pause 200", workload()),
    )?;
    for _ in 0..3 {
        job.process.expect("at holding")?;
    }
    job::report_when(&job.id, |report| {
        expect_bytes("the peak so far", report.memory.peak_bytes, scaled(600))
    })?;
    let job = job.finish()?.completed()?;
    Truth::at_once(&job.output.stdout)?.expect_report(&job.report)
}

fn steps_in_turn() -> Result<()> {
    let step = format!("srun {} hold 300", workload());
    let job = Attached::start(
        &format!("salloc {}", mem(500)),
        &format!("{step} && {step}"),
    )?
    .finish()?
    .completed()?;
    for name in ["0", "1"] {
        expect_bytes(
            "a step's peak",
            job.report.step(name)?.memory.peak_bytes,
            scaled(300),
        )?;
    }
    job.truth()?
        .with_helpers(1)
        .expect_memory(&job.report.memory)
}

fn overlapping_steps() -> Result<()> {
    let step = format!("srun --overlap {}", workload());
    let script = format!("{step} hold 300 {step} hold 300");
    let job = Attached::start(&format!("salloc {}", mem(500)), &script)?
        .finish()?
        .completed()?;
    let memory = &job.report.memory;
    Truth::at_once(&job.output.stdout)?
        .with_helpers(3)
        .expect_memory(memory)?;
    ensure!(
        memory.limit_is_below(memory.peak_bytes),
        "not over the limit: {memory:?}"
    );
    expect_bytes(
        "the inner step's peak",
        job.report.step("1")?.memory.peak_bytes,
        scaled(300),
    )
}

fn a_step_beside_the_batch_script() -> Result<()> {
    let job = job::sbatch(
        ROOMY,
        &format!("{0} hold 300 srun {0} hold 300", workload()),
    )?
    .completed()?;
    Truth::at_once(&job.output.stdout)?
        .with_helpers(3)
        .expect_memory(&job.report.memory)?;
    expect_bytes(
        "the batch step's peak",
        job.report.step("batch")?.memory.peak_bytes,
        scaled(300),
    )
}

fn two_nodes() -> Result<()> {
    let command = format!("{} hold $((100 + 200 * SLURM_NODEID))", workload());
    let job = job::srun(&format!("{ROOMY} -N2"), &command)?.completed()?;
    let step = job.report.step("0")?;
    for (name, mib) in [("node1", 100), ("node2", 300)] {
        let node = step.nodes.iter().find(|node| node.node == name);
        expect_bytes(
            name,
            node.and_then(|node| node.memory.peak_bytes),
            scaled(mib),
        )?;
    }
    let sum: f64 = step.nodes.iter().map(|node| node.cpu.seconds()).sum();
    ensure!(
        (sum - step.cpu.seconds()).abs() < 0.01,
        "the nodes' {sum} s are not the step's {:?}",
        step.cpu
    );
    // Memory is that of the fuller node, and CPU time the sum.
    job.truth()?.expect_report(&job.report)
}

fn a_failed_launch() -> Result<()> {
    let job = job::sbatch(ROOMY, "srun /no/such/program || true\nsrun true")?;
    let outcomes = [
        &job.report.step("0")?.outcome,
        &job.report.step("1")?.outcome,
    ];
    ensure!(
        outcomes == ["failed", "completed"],
        "the steps are {outcomes:?}"
    );
    Ok(())
}
