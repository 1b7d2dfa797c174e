//! A script that advice has rewritten is accepted by Slurm, and runs with the GPUs that it needs.

use std::fs;

use anyhow::{Result, ensure};

use super::stand_in::GPUS;
use crate::case::Case;
use crate::job;
use crate::process::stdout_of;
use crate::rig;

const ONE: &str = "gpu-load 0 5000:90:4";
const TWO: &str = "gpu-load 1 5000:90:4 & gpu-load 0 5000:90:4; wait $!";

/// A name, the script's options, its body, what the new script has, and its GPUs.
const SCRIPTS: [(&str, &str, &str, &str, usize); 11] = [
    (
        "bound_tasks",
        "--gres=gpu:4 --gpu-bind=per_task:2 -n2 -N1",
        "srun gpu-load 0 5000:90:4",
        "--gres=gpu:4",
        4,
    ),
    (
        "an_srun_has_a_variable",
        "--gres=gpu:2",
        "SLURM_GPUS=2 srun gpu-load 0 5000:90:4",
        "--gres=gpu:2",
        2,
    ),
    (
        "gres_with_a_type",
        "--gres=gpu:fake:3",
        ONE,
        "--gres=gpu:fake:1",
        1,
    ),
    ("a_short_option", "-N1 -G 3", TWO, "-G 2", 2),
    (
        "per_node",
        "--gpus-per-node=2",
        "srun gpu-load 0 5000:90:4",
        "--gpus-per-node=1",
        1,
    ),
    (
        "per_task",
        "-n1 --gpus-per-task=2",
        ONE,
        "--gpus-per-task=1",
        1,
    ),
    (
        "memory_per_gpu",
        "--gres=gpu:3 --mem-per-gpu=150M",
        "workload hold 300; gpu-load 0 5000:90:4",
        "--gres=gpu:1",
        1,
    ),
    (
        "none_opened",
        "--gres=gpu:1 -J plain",
        "sleep 4",
        "#SBATCH -J plain",
        0,
    ),
    (
        "none_opened_with_cpus_per_gpu",
        "--gres=gpu:2 --cpus-per-gpu=1",
        "sleep 4",
        "--gres=gpu:1",
        1,
    ),
    (
        "only_the_last",
        "--gres=gpu:2",
        "gpu-load 1 5000:90:4",
        "--gres=gpu:2",
        2,
    ),
    (
        "an_srun_has_its_own",
        "--gres=gpu:3",
        "srun --gres=gpu:2 gpu-load 0 5000:90:4",
        "--gres=gpu:3",
        3,
    ),
];

pub fn cases() -> Vec<Case> {
    let case = |(name, options, body, written, gpus)| {
        Case::new(name, move || {
            does_well_on_advice(options, body, written, gpus)
        })
        .needs(GPUS)
    };
    SCRIPTS.map(case).into()
}

fn does_well_on_advice(options: &str, body: &str, written: &str, gpus: usize) -> Result<()> {
    let run = |script: &str| {
        let id = stdout_of(&format!("sbatch --parsable -o /dev/null {script}"))?;
        job::wait_for_end(&id)?;
        let report = job::final_report(&id)?;
        report.expect_outcome("completed")?;
        Ok::<_, anyhow::Error>((id, report))
    };
    let (old, new) = (rig::fresh_path("old"), rig::fresh_path("new"));
    fs::write(
        &old,
        format!("#!/bin/sh\n#SBATCH {options}\nset -e\n{body}\n"),
    )?;
    let text = stdout_of(&format!("steptally advise {} --script {old}", run(&old)?.0))?;
    ensure!(text.contains(written), "no {written} in\n{text}");
    fs::write(&new, &text)?;
    let report = run(&new)?.1;
    ensure!(
        report.gpus.len() == gpus,
        "{} GPUs from\n{text}",
        report.gpus.len()
    );
    let is_within = report.memory.limit_bytes > report.memory.peak_bytes;
    ensure!(is_within, "{:?} from\n{text}", report.memory);
    Ok(())
}
