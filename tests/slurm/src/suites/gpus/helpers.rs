//! Which steps have a helper, where it runs, and how many read one GPU.

use anyhow::{Result, ensure};

use super::stand_in::*;
use crate::case::{Case, case};
use crate::job::{self, Attached, Batch};
use crate::rig::{self, with_plugin_options};
use crate::slurm::as_admin_reading;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(a_crowd_of_steps_has_few_readers_and_whole_figures).alone(),
        case!(a_job_with_no_gpu_has_no_helper).alone(),
    ];
    cases.map(|it| it.needs(GPUS)).into()
}

fn a_crowd_of_steps_has_few_readers_and_whole_figures() -> Result<()> {
    let gate = rig::fresh_path("gate");
    // One waiter for all, as twelve would take most of an emulated CPU.
    let script = format!(
        "(until [ -e {gate} ]; do sleep 0.5; done) |
         (for it in $(seq 12); do srun --overlap gpu-load 0 100:5 <&3 & done; wait) 3<&0"
    );
    let job = Batch::submit("-N1 --gres=gpu:1 --mem=1G", &script)?;
    rig::eventually(rig::PATIENCE, || {
        let begun = job.stdout().matches("phase 1").count();
        ensure!(begun == 12, "{begun} steps have begun");
        Ok(())
    })?;
    await_level(&job.id, 1200, Some(60))?;
    rig::eventually(rig::RECORD_PATIENCE, || {
        let has_driver =
            |pid: &String| rig::read(format!("/proc/{pid}/maps")).contains("libnvidia-ml");
        let pids = helpers()?;
        let counts = (pids.len(), pids.into_iter().filter(has_driver).count());
        ensure!(
            counts == (13, 8),
            "of {} helpers, {} read",
            counts.0,
            counts.1
        );
        Ok(())
    })?;
    std::fs::write(gate, "")?;
    let report = job.finish()?.completed()?.report;
    ensure!(
        only_gpu(&report)?.peak_memory_bytes == Some(1200 * MIB),
        "{:?}",
        report.gpus
    );
    Ok(())
}

fn a_job_with_no_gpu_has_no_helper() -> Result<()> {
    let count_during = |launcher: &str| {
        expect_no_helper()?;
        let job = Attached::start(launcher, "read go")?;
        job::report_when(&job.id, |_| Ok(()))?;
        let count = helpers()?.len();
        Ok::<_, anyhow::Error>((count, job.finish()?.report.gpus.len()))
    };
    // The variables are those of a job that submits another.
    ensure!(count_during("env SLURM_STEP_GPUS=0 SLURM_JOB_GPUS=0 srun -N1")? == (0, 0));
    ensure!(with_plugin_options("gpus=off", || count_during("srun -N1 --gres=gpu:1"))? == (0, 1));

    let (job, _) = start_load("--gres=gpu:1", "0 100:0")?;
    await_level(&job.id, 100, None)?;
    let [pid] = &helpers()?[..] else {
        anyhow::bail!("not one helper");
    };
    let place = as_admin_reading(&format!(
        "cd /proc/{pid}; grep PPid status; cat cgroup; ls -l fd | grep -oE '(socket|pipe|anon_inode):.*' | sort -u | wc -l"
    ))?;
    let is_apart =
        place.starts_with("PPid:\t1\n") && !place.contains("job_") && !place.contains("step_");
    ensure!(
        is_apart && place.ends_with("\n1"),
        "it is tied to the step: {place}"
    );
    job.finish()?;
    expect_no_helper()
}
