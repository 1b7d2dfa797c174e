//! Which processes are the job's, and by what means steptally found out.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Result, ensure};

use crate::case::{Case, case};
use crate::job::{self, Attached, ROOMY};
use crate::process::{self, Process};
use crate::rig::{self, workload};
use crate::slurm::as_admin_reading;
use crate::truth::Truth;

pub fn cases() -> Vec<Case> {
    vec![
        case!(strangers_of_the_same_user_are_not_counted),
        case!(the_record_names_its_sources),
        case!(killing_a_login_leaves_the_extern_step)
            .needs(rig::EXTERN_STEP)
            .needs(rig::CGROUP_TRACKING)
            .needs(rig::NO_KERNEL_LIMIT)
            .alone(),
        case!(an_adopted_process_counts_in_the_extern_step)
            .needs(rig::EXTERN_STEP)
            .needs(rig::CGROUP_TRACKING),
        case!(pids_wrap_round).needs(rig::SMALL_PID_MAX),
    ]
}

fn strangers_of_the_same_user_are_not_counted() -> Result<()> {
    let mut ours = Attached::srun(
        &format!("{ROOMY} -w node1"),
        &format!("{} pause 100", workload()),
    )?;
    ours.process.expect("at holding")?;
    let orphan = format!("{} orphan-exec", workload());
    let outside_slurm = Process::start(&orphan)?;
    job::srun(&format!("{ROOMY} -w node1"), &orphan)?.completed()?;
    outside_slurm.finish()?.succeeded()?;
    let ours = ours.finish()?.completed()?;
    ours.truth()?.expect_report(&ours.report)
}

fn the_record_names_its_sources() -> Result<()> {
    let job = job::srun(ROOMY, &format!("{} hold 100", workload()))?.completed()?;
    let node = job.report.node()?;
    ensure!(node.used("proc"), "{:?} lacks proc", node.sources);
    let needs_perf = !rig::cgroups_replace_perf();
    ensure!(
        node.used("perf") == (needs_perf && !rig::is_denied("perf")),
        "{:?} is wrong about perf",
        node.sources
    );
    ensure!(
        needs_perf || node.used("cgroup_cpu"),
        "{:?} lacks the cgroup's CPU time",
        node.sources
    );
    if !rig::is_denied("cgroup") {
        for version in ["v1", "v2"] {
            let present = rig::setting("RIG_CGROUPS") == version;
            let used = node.used(&format!("cgroup_{version}"));
            ensure!(
                present || !used,
                "{:?} names a cgroup that is not there",
                node.sources
            );
            ensure!(
                used || !(present && rig::has_memory_cgroup()),
                "{:?} lacks the cgroup",
                node.sources
            );
        }
    }
    Ok(())
}

/// An allocation, and a process that is adopted into it and then runs `script`. Like an ssh login,
/// it descends from nothing of Slurm's.
fn with_login(memory: &str, script: &str) -> Result<(Attached, Process)> {
    let mut job = Attached::start(
        &format!("salloc {memory} -w node1"),
        "srun true; echo ready; cat",
    )?;
    job.process.expect("ready")?;
    let mut login = Process::start(&format!("sh -c 'echo waiting; read go; {script}'"))?;
    login.expect("waiting")?;
    let adopted = Command::new("workload")
        .arg("adopt")
        .arg(rig::path("spool/node1"))
        .args(["node1", &job.id, &login.pid().to_string()])
        .status()?;
    ensure!(adopted.success(), "Slurm did not adopt the process");
    login.send_line("")?;
    Ok((job, login))
}

fn killing_a_login_leaves_the_extern_step() -> Result<()> {
    rig::with_plugin_options("enforce=kill", || {
        let (job, login) = with_login(
            &rig::mem(200),
            &format!("exec {} hold 400 sleep 100", workload()),
        )?;
        let output = login.finish()?;
        ensure!(
            output.status.code().is_none(),
            "it was not killed: {output}"
        );
        let sleepers = as_admin_reading("grep -slx sleep /proc/[0-9]*/comm || true")?;
        ensure!(
            !sleepers.is_empty(),
            "slurmstepd's own sleep was killed too"
        );
        job.finish().map(drop)
    })
}

fn an_adopted_process_counts_in_the_extern_step() -> Result<()> {
    let (job, mut login) = with_login(
        ROOMY,
        &format!("{} thread-child; read go; true", workload()),
    )?;
    let mut truth = Truth::in_turn(&format!("truth {}", login.expect("truth")?))?.with_helpers(1);
    // No counter follows an adopted process, and a parent's totals come in two ticks of 10 ms.
    truth.cpu_seconds -= 0.02;
    // Emulated, Slurm's own `sleep` and the login's shell take a good part of a second to start.
    truth.cpu_with_exits_seconds += if (rig::GUEST.is_met)() { 1.0 } else { 0.0 };
    job::report_when(&job.id, |it| truth.expect_cpu(&it.step("extern")?.cpu))?;
    login.finish()?.succeeded()?;

    let job = job.finish()?;
    let step = job.report.step("extern")?;
    truth.expect(&step.memory, &step.cpu)?;
    truth.expect_memory(&job.report.memory)
}

fn pids_wrap_round() -> Result<()> {
    let children = 2 * rig::setting("RIG_PID_MAX").parse::<u32>()?;
    let job_is_over = AtomicBool::new(false);
    let job = thread::scope(|scope| {
        // These take over pids that the job has just used. Each is larger than the whole job.
        let strangers = scope.spawn(|| -> Result<()> {
            while !job_is_over.load(Ordering::Relaxed) {
                process::run("workload --plateau 0.4 hold 100")?.succeeded()?;
            }
            Ok(())
        });
        let job = job::srun(ROOMY, &format!("workload churn {children}"));
        job_is_over.store(true, Ordering::Relaxed);
        strangers
            .join()
            .expect("the strangers' thread panicked")
            .and(job)
    })?
    .completed()?;
    job.truth()?.expect_report(&job.report)
}
