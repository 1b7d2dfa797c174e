//! Where the kernel enforces, it does the killing and we explain it.

use anyhow::{Result, ensure};

use super::{expect_said, expect_steps, only_verdict};
use crate::case::{Case, case};
use crate::job::{self, Attached};
use crate::rig::{self, mem, workload};
use crate::slurm;

const KERNEL: &str = "the kernel killed";

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_runaway_is_left_to_the_kernel),
        case!(a_killed_worker_is_named_though_the_job_exits_0),
        case!(an_orphans_death_is_explained),
        case!(steps_over_together_hit_the_jobs_limit),
        case!(the_advice_fixes_a_doubling_buffer),
        case!(a_cgroup_below_the_request_is_named)
            .alone()
            .needs(rig::CGROUP_V1),
    ]
}

/// A request under which the kernel kills at `mib`: the guest allows as much again in swap.
fn killed_at(mib: u64) -> String {
    mem(if (rig::GUEST.is_met)() { mib / 2 } else { mib })
}

fn a_runaway_is_left_to_the_kernel() -> Result<()> {
    let job = job::srun(&killed_at(1000), &format!("{} grow", workload()))?;
    job.report.expect_outcome("kernel_oom")?;
    let verdict = only_verdict(&job, KERNEL)?;
    ensure!(
        verdict.headline.contains("workload (pid") && verdict.advice.contains("at least"),
        "{verdict:?}"
    );
    slurm::expect_job_state(&job.id, "OUT_OF_MEMORY")
}

fn a_killed_worker_is_named_though_the_job_exits_0() -> Result<()> {
    let command = format!("{} greedy-worker", workload());
    let job = job::sbatch(&killed_at(800), &command)?;
    job.truth()?;
    expect_steps(&job, &[("batch", "kernel_oom")])?;
    only_verdict(&job, "the kernel killed greedy").map(drop)
}

fn an_orphans_death_is_explained() -> Result<()> {
    // cat ends when the orphan's output closes.
    let script = format!("(setsid {} grow &) | cat", workload());
    let job = Attached::start(&format!("srun {}", killed_at(800)), &script)?.finish()?;
    job.report.expect_outcome("kernel_oom")?;
    only_verdict(&job, "the kernel killed workload").map(drop)
}

fn steps_over_together_hit_the_jobs_limit() -> Result<()> {
    let inner = format!("srun {} grow || true", workload());
    let script = format!("{} --plateau 0 hold 200 sh -c '{inner}'", workload());
    let job = job::sbatch(&killed_at(1000), &script)?;
    expect_steps(&job, &[("0", "kernel_oom"), ("batch", "completed")])?;
    only_verdict(&job, "the job's memory limit").map(drop)
}

fn the_advice_fixes_a_doubling_buffer() -> Result<()> {
    let command = format!("{} doubling", workload());
    let job = job::srun(&killed_at(3072), &command)?;
    let verdict = only_verdict(&job, KERNEL)?;
    // The emulated guest fills memory so slowly that the pause between the two buffers hardly shows.
    if !(rig::GUEST.is_met)() {
        verdict.expect_detail("a sudden spike")?;
    }
    expect_said(&job.output, "cgroup", 0)?;
    let option = verdict.advised_option()?;
    expect_said(&job.output, option, 1)?;
    job::srun(option, &command)?.completed().map(drop)
}

fn a_cgroup_below_the_request_is_named() -> Result<()> {
    // Each slurmstepd takes cgroup.conf from its slurmd, which reads it as it starts.
    let path = rig::path("cgroup.conf");
    let usual = rig::read(&path);
    std::fs::write(&path, format!("{usual}AllowedRAMSpace=40\n"))?;
    let result = slurm::as_admin("restart-slurm")
        .and_then(|()| job::srun(&mem(2000), &format!("{} grow", workload())));
    std::fs::write(&path, usual)?;
    slurm::as_admin("restart-slurm")?;
    only_verdict(&result?, KERNEL)?.expect_detail("binds tighter than the request")
}
