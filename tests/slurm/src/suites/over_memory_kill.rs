//! Slurm's own OverMemoryKill, with the stock gatherer polling each second, kills an innocent pool.

use anyhow::{Result, ensure};

use super::limits::{explain, only_verdict};
use crate::case::{Case, case};
use crate::job::{self, Ended};
use crate::rig::{self, mem, workload};
use crate::slurm::OVER_MEMORY_KILL;

const BY_SLURM: &str = "killed by Slurm's OverMemoryKill";

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(the_plugin_says_the_pool_was_innocent),
        case!(so_does_the_record_of_a_plain_run).alone(),
    ];
    cases.map(|it| it.needs(OVER_MEMORY_KILL)).into()
}

fn killed_pool(wrapper: &str) -> Result<Ended> {
    let command = format!("{wrapper} {} --plateau 100 pool", workload());
    job::sbatch(&mem(2048), &command)
}

fn the_plugin_says_the_pool_was_innocent() -> Result<()> {
    only_verdict(&killed_pool("")?, BY_SLURM)?.expect_detail("within its limit")
}

fn so_does_the_record_of_a_plain_run() -> Result<()> {
    let job = rig::with_plugstack("", || killed_pool("steptally run --"))?;
    let verdicts = explain(&job.id)?.verdicts;
    ensure!(
        verdicts.len() == 1 && verdicts[0].headline.contains(BY_SLURM),
        "{verdicts:?}: {}",
        job.output
    );
    verdicts[0].expect_detail("within its limit")
}
