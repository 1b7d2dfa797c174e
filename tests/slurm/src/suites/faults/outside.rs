//! What can be done to a step from outside: to its slurmstepd, to slurmctld, to the clock.

use anyhow::{Context, Result, ensure};

use super::paused_before;
use crate::case::{Case, case};
use crate::job::{self, Attached, ROOMY};
use crate::node::{self, Log};
use crate::process::stdout_of;
use crate::rig::{self, eventually, mem, scaled, workload};
use crate::slurm::{self, as_admin};
use crate::truth::expect_bytes;

pub fn cases() -> Vec<Case> {
    vec![
        case!(descriptors_run_out),
        case!(the_sampler_misses_thousands_of_forks),
        case!(slurmctld_is_down).needs(rig::ENFORCEMENT),
        case!(the_job_is_suspended_and_resumed),
        case!(slurmstepd_is_killed).needs(rig::ENFORCEMENT),
    ]
}

/// Only the guest's clock is ours to set.
pub fn clock_cases() -> Vec<Case> {
    vec![
        case!(the_clock_jumps_back_and_forth)
            .needs(rig::GUEST)
            .alone(),
    ]
}

fn expect_peak_soon(id: &str, mib: u64) -> Result<()> {
    job::report_when(id, |it| {
        expect_bytes("the peak", it.memory.peak_bytes, scaled(mib))
    })
    .map(drop)
}

fn descriptors_run_out() -> Result<()> {
    let log = Log::from_now();
    let (mut job, stepd) = paused_before(&format!("{} pause 300", workload()))?;
    let is_free = |fd: &u32| std::fs::read_link(format!("/proc/{stepd}/fd/{fd}")).is_err();
    // Under the lowest free number, in case one that was open only for a moment hid a lower one.
    let limit = (0..).find(is_free).context("no free descriptor")? - 3;
    as_admin(&format!("prlimit --pid {stepd} --nofile={limit}:"))?;
    job.process.send_line("")?;
    job.process.expect("at holding")?;
    log.expect("Too many open files")?;
    as_admin(&format!("prlimit --pid {stepd} --nofile=1024:"))?;
    expect_peak_soon(&job.id, 300)?;
    let job = job.finish()?.completed()?;
    job.report.expect_note("Too many open files")?;
    job.truth()?.with_helpers(1).expect_report(&job.report)
}

/// Nothing queues events for us, so this is how they get lost: more pids than a window holds, and
/// alarms that nobody hears. The orphan that is born meanwhile must still be found.
fn the_sampler_misses_thousands_of_forks() -> Result<()> {
    let log = Log::from_now();
    let (go, held) = (rig::fresh_path("go"), rig::fresh_path("held"));
    stdout_of(&format!("mkfifo {go}"))?;
    let script = format!(
        "read go <{go}; {0} --plateau 0 many-names 9000
         (setsid {0} hold 300 sh -c 'touch {held}; read go <{go}' &) | cat",
        workload()
    );
    let (mut job, stepd) = paused_before(&script)?;
    job.process.send_line("")?;
    job.process.expect("truth")?;
    as_admin(&format!("kill -STOP {stepd}; echo >{go}"))?;
    let waited = eventually(rig::PATIENCE, || Ok(std::fs::metadata(&held)?));
    as_admin(&format!("kill -CONT {stepd}"))?;
    waited?;
    log.expect("processes between two samples")?;
    expect_peak_soon(&job.id, 300)?;
    as_admin(&format!("echo >{go}"))?;
    let job = job.finish()?.completed()?;
    job.truth()?
        .with_helpers(3)
        .expect_within_bounds(&job.report.memory)?;
    job.truth()?
        .with_exits()
        .expect_cpu(&job.report.cpu_of_work())
}

fn slurmctld_is_down() -> Result<()> {
    let log = Log::from_now();
    let (mut failing, _) = paused_before("echo last words; exit 3")?;
    let script = format!("echo ready; read go; {} grow", workload());
    let mut runaway = Attached::start(&format!("srun {}", mem(200)), &script)?;
    runaway.process.expect("ready")?;
    as_admin("kill -STOP $(cat /run/slurmctld.pid)")?;
    let meanwhile = [(&mut failing, "failed"), (&mut runaway, "over_limit")]
        .into_iter()
        .try_for_each(|(job, outcome)| {
            job.process.send_line("")?;
            job::report_when(&job.id, |it| it.expect_outcome(outcome)).map(drop)
        });
    let said = log.expect("slurmctld did not answer");
    as_admin("kill -CONT $(cat /run/slurmctld.pid)")?;
    meanwhile.and(said)?;
    let output = failing.finish()?.output;
    ensure!(
        output.status.code() == Some(3) && output.stdout.ends_with("last words\n"),
        "{output}"
    );
    runaway.finish()?;
    slurm::expect_all_nodes_in_service()
}

fn the_job_is_suspended_and_resumed() -> Result<()> {
    let log = Log::from_now();
    let (job, stepd) = paused_before(&format!("{} --plateau 0.3 hold 300", workload()))?;
    for (order, state) in [("suspend", "T"), ("resume", "S")] {
        as_admin(&format!("scontrol {order} {}", job.id))?;
        eventually(rig::PATIENCE, || {
            as_admin(&format!(
                "grep -q '^State:.{state}' /proc/$(tr -d ' ' </proc/{stepd}/task/{stepd}/children)/status"
            ))
        })?;
        log.expect("the step is suspended")?;
    }
    let job = job.finish()?.completed()?;
    ensure!(job.report.notes.is_empty(), "{:?}", job.report.notes);
    job.truth()?.with_helpers(1).expect_report(&job.report)
}

/// Each of the two steps holds three quarters of the job's limit.
fn slurmstepd_is_killed() -> Result<()> {
    let script = format!(
        "srun --input=none sh -c 'echo pids $PPID $$; exec {0} hold 600 sleep 1000' &
         read go; kill -9 $!; srun --overlap --input=none {0} --plateau 0.5 hold 600",
        workload()
    );
    let mut job = Attached::start(&format!("salloc {}", mem(800)), &script)?;
    let pids = job.process.expect("pids ")?;
    expect_peak_soon(&job.id, 600)?;
    let (stepd, task) = pids.split_once(' ').context("not two pids")?;
    as_admin(&format!("kill -KILL {stepd} -{task}"))?;
    job::report_when(&job.id, |it| it.expect_note("its writer was killed"))?;
    let job = job.finish()?;
    ensure!(job.output.status.success(), "{}", job.output);
    let outcomes: Vec<_> = job
        .report
        .steps
        .iter()
        .map(|it| it.outcome.as_str())
        .collect();
    ensure!(outcomes == ["interrupted", "completed"], "{outcomes:?}");
    job::srun(ROOMY, "true")?.completed()?;
    node::expect_empty_spool()?;
    slurm::expect_all_nodes_in_service()
}

fn the_clock_jumps_back_and_forth() -> Result<()> {
    let log = Log::from_now();
    let (job, _) = paused_before(&format!("{} hold 300", workload()))?;
    as_admin("date --set='-1 hour'")?;
    let said = log.expect("the node's clock was set back by");
    as_admin("date --set='+1 hour'")?;
    said.and(log.expect("the node's clock jumped ahead by"))?;
    let job = job.finish()?.completed()?;
    let elapsed = job.report.node()?.elapsed_seconds;
    ensure!((0.0..3000.0).contains(&elapsed), "it lasted {elapsed} s");
    job.report.expect_note("clock was set back")?;
    job.truth()?
        .with_helpers(1)
        .expect_memory(&job.report.memory)
}
