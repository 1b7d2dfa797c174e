//! A job that is run again on its advice finishes, and the advice is not much more than it needs.

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::workloads::{MEMORY, PROCESSES};
use crate::case::{Case, case};
use crate::job::{self, Batch, ROOMY};
use crate::process::stdout_of;
use crate::rig::{self, workload};
use crate::slurm::OVER_MEMORY_KILL;
use crate::truth::MIB;

#[derive(Debug, Deserialize)]
struct Advice {
    mem_bytes: u64,
    need_bytes: u64,
    cpus_per_task: u32,
    admin_line: Option<String>,
}

impl Advice {
    fn on(id: &str) -> Result<Self> {
        Ok(serde_json::from_str(&stdout_of(&format!(
            "steptally advise {id} --json"
        ))?)?)
    }

    fn option(&self) -> String {
        format!("--mem={}M", self.mem_bytes / MIB)
    }
}

pub fn cases() -> Vec<Case> {
    let is_plain = |name: &&&str| !["hugetlb", "swap", "pid-namespace"].contains(name);
    let rerun = |&name: &&'static str| {
        Case::new(name, move || {
            fits("", &format!("{} {name}", workload()), name)
        })
        .needs(rig::KERNEL_LIMIT)
    };
    let mut cases: Vec<Case> = MEMORY
        .iter()
        .chain(PROCESSES)
        .filter(is_plain)
        .map(rerun)
        .collect();
    cases.extend([
        case!(turn).needs(rig::KERNEL_LIMIT),
        case!(a_killed_job_gets_the_figure_of_explain).needs(rig::KERNEL_LIMIT),
        case!(cpus_follow_the_busiest_phase)
            .needs(rig::KERNEL_LIMIT)
            .alone(),
        // With no cgroup, other jobs' shared memory raises the upper bound, and so the need.
        case!(pool_survives_over_memory_kill)
            .needs(OVER_MEMORY_KILL)
            .undisturbed(),
    ]);
    cases
}

fn fits(options: &str, command: &str, name: &str) -> Result<()> {
    let first = job::srun(&format!("{ROOMY} {options}"), command)?.completed()?;
    let (advice, held) = (Advice::on(&first.id)?, first.truth()?.peak_bytes);
    // Each of the 200 forks has page tables of its own: 8 bytes for each page of 4096.
    let need = if name == "pool" {
        held + 200 * held / 512
    } else {
        held
    };
    println!("{name}: needs {}M, advised {}", need / MIB, advice.option());
    ensure!(
        advice.mem_bytes <= need + need / 4 + 64 * MIB,
        "{advice:?} for {need}"
    );
    job::srun(&format!("{} {options}", advice.option()), command)?.completed()?;
    Ok(())
}

fn turn() -> Result<()> {
    fits(
        "-N1 -n3",
        &format!("{} turn {}", workload(), rig::fresh_path("lock")),
        "turn",
    )
}

fn a_killed_job_gets_the_figure_of_explain() -> Result<()> {
    let killed = job::srun("--mem=100M", "workload grow 130")?;
    let option = Advice::on(&killed.id)?.option();
    let explained = stdout_of(&format!("steptally explain {}", killed.id))?;
    ensure!(
        explained.contains(&option),
        "{option} is not in {explained}"
    );
    job::srun(&option, "workload grow 130")?
        .completed()
        .map(drop)
}

/// The machine may not give a pair two cores, so the job says how many the pair really had.
fn cpus_follow_the_busiest_phase() -> Result<()> {
    let pair = "s=$(date +%s%N); workload burn 2 & workload burn 2; wait; echo took $(($(date +%s%N) - s))";
    for script in [pair, &format!("workload burn 3; {pair}")] {
        let mut job = job::Attached::start(&format!("srun {ROOMY} -c8"), script)?;
        let cores = 4e9 / job.process.expect("took ")?.parse::<f64>()?;
        let advised = Advice::on(&job.finish()?.completed()?.id)?.cpus_per_task;
        println!("a pair that had {cores:.2} cores is advised {advised} of its 8 CPUs");
        ensure!(
            advised <= 2 && f64::from(advised) >= cores - 0.4,
            "{advised} CPUs for {cores} in use"
        );
    }
    Ok(())
}

fn pool_survives_over_memory_kill() -> Result<()> {
    // The plateau outlasts Slurm's polls.
    let pool = "workload --scale 10 --plateau 2.5 pool 40";
    let killed = Batch::submit("--mem=300M", pool)?.finish()?;
    ensure!(
        killed.report.outcome != "completed",
        "Slurm spared it: {}",
        killed.output
    );
    let advice = Advice::on(&killed.id)?;
    ensure!(
        advice.need_bytes < 150 * MIB && advice.admin_line.is_some(),
        "{advice:?}"
    );
    let survivor = job::sbatch("--mem=8G", pool)?.completed()?;
    job::sbatch(&Advice::on(&survivor.id)?.option(), pool)?
        .completed()
        .map(drop)
}
