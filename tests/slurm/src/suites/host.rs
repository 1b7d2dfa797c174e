//! Limits that Slurm does not hand over, a stderr that blocks, and a thread that is stuck at the end.

use std::path::Path;

use anyhow::{Result, ensure};

use super::limits::{expect_said, holds_on};
use crate::case::{Case, case};
use crate::job::{self, Attached, Batch};
use crate::node::{self, Log};
use crate::process::{Process, quoted, stdout_of};
use crate::report::Report;
use crate::rig::{self, eventually, mem, workload};
use crate::share::{FUSE, Share};
use crate::slurm::{self, as_admin, as_admin_reading};

pub fn cases() -> Vec<Case> {
    let unconsumable = [
        case!(a_job_is_held_to_its_request).needs(rig::ENFORCEMENT),
        case!(a_size_for_each_cpu_follows_each_nodes_cpus).needs(rig::TWO_NODES),
        case!(a_default_is_no_request).needs(rig::ENFORCEMENT),
        case!(a_jobs_steps_ask_slurmctld_once),
        case!(a_requeued_job_has_its_new_request),
    ];
    let others = [
        case!(a_blocked_stderr_delays_no_record_and_no_kill)
            .needs(rig::NO_KERNEL_LIMIT)
            .needs(rig::ENFORCEMENT)
            .needs(rig::TWO_NODES),
        case!(a_stuck_thread_does_not_hang_the_extern_step)
            .needs(rig::EXTERN_STEP)
            .needs(FUSE),
    ];
    let all = unconsumable.into_iter().chain(others);
    all.map(Case::alone).collect()
}

fn without_consumable_memory(body: impl FnOnce() -> Result<()>) -> Result<()> {
    slurm::with_settings(&["SelectTypeParameters=CR_Core"], body)
}

/// Waits until each node's record of a running step has the limit in MiB that is given for it.
fn expect_limits(id: &str, step: &str, expected: &[u64]) -> Result<Report> {
    job::report_when(id, |report| {
        let mut nodes: Vec<_> = report.step(step)?.nodes.iter().collect();
        nodes.sort_by_key(|it| &it.node);
        let found: Vec<_> = nodes.iter().map(|it| it.memory.limit_bytes).collect();
        let expected: Vec<_> = expected.iter().map(|it| Some(it << 20)).collect();
        ensure!(found == expected, "the limits are {found:?}");
        Ok(())
    })
}

fn a_job_is_held_to_its_request() -> Result<()> {
    without_consumable_memory(|| {
        let forged = "export SLURM_MEM_PER_NODE=9000";
        let script = format!("{forged}; srun true; srun {}", holds_on(400));
        let job = job::sbatch(&mem(200), &script)?;
        let step = job.report.step("1")?;
        ensure!(
            step.outcome == "over_limit" && step.memory.limit_bytes == Some(rig::scaled(200)),
            "{step:?}"
        );
        let enforcers = &step.nodes[0].enforcers;
        ensure!(enforcers == &["steptally"], "enforced by {enforcers:?}");
        let explained = stdout_of(&format!("steptally explain {}", job.id))?;
        ensure!(!explained.contains("the limit became"), "{explained}");
        let job = job::srun(&mem(200), &holds_on(400))?;
        job.report.expect_outcome("over_limit")?;
        expect_said(&job.output, "over the job's memory limit", 1)
    })
}

fn a_size_for_each_cpu_follows_each_nodes_cpus() -> Result<()> {
    without_consumable_memory(|| {
        let options = "srun -w node[1-2] -n 3 -c 2 --mem-per-cpu=100M";
        let job = Attached::start(options, "cat")?;
        expect_limits(&job.id, "0", &[400, 200])?;
        job.finish()?.completed().map(drop)
    })
}

fn a_default_is_no_request() -> Result<()> {
    let settings = ["SelectTypeParameters=CR_Core", "DefMemPerCPU=10"];
    slurm::with_settings(&settings, || {
        for options in ["-w node1", "-w node1 --mem=0"] {
            let log = Log::from_now();
            let job = Attached::srun(options, &format!("{} pause 200", workload()))?;
            log.expect(&format!("can do nothing for job {}", job.id))?;
            let memory = job.finish()?.completed()?.report.memory;
            ensure!(memory.limit_bytes.is_none(), "{memory:?}");
        }
        Ok(())
    })
}

/// How often slurmctld has been asked for an allocation since its counts were reset.
fn lookups() -> Result<u32> {
    let counts = as_admin_reading("sdiag")?;
    let line = (counts.lines()).find(|it| it.contains("REQUEST_JOB_ALLOCATION_INFO"));
    let count = line.and_then(|it| it.split_once("count:")?.1.split_whitespace().next());
    Ok(count.unwrap_or("0").parse()?)
}

fn a_jobs_steps_ask_slurmctld_once() -> Result<()> {
    let expect_lookups = |expected: u32| {
        as_admin("sdiag --reset")?;
        let done = rig::fresh_path("done");
        let step = format!("srun --overlap sh -c 'until [ -e {done} ]; do sleep 0.1; done'");
        let job = Batch::submit("--mem=300M", &format!("{step} & {step} & {step}; wait"))?;
        for step in ["batch", "0", "1", "2"] {
            expect_limits(&job.id, step, &[300])?;
        }
        stdout_of(&format!("touch {done}"))?;
        job.finish()?.completed()?;
        let found = lookups()?;
        ensure!(found == expected, "{found} lookups, not {expected}");
        Ok(())
    };
    expect_lookups(0)?;
    without_consumable_memory(|| expect_lookups(1))
}

fn a_requeued_job_has_its_new_request() -> Result<()> {
    without_consumable_memory(|| {
        let job = Batch::submit("--requeue -w node1 --mem=100M", "sleep 1000")?;
        let id = &job.id;
        expect_limits(id, "batch", &[100])?;
        as_admin(&format!("scontrol requeuehold {id}"))?;
        slurm::expect_job_state(id, "PENDING")?;
        // Slurm's own delay must stay: slurmd refuses a launch in the second of the requeue.
        as_admin(&format!(
            "scontrol update job={id} MinMemoryNode=700; scontrol release {id}"
        ))?;
        expect_limits(id, "batch", &[700])?;
        as_admin(&format!("scancel {id}"))?;
        job::wait_for_end(id)
    })
}

fn a_blocked_stderr_delays_no_record_and_no_kill() -> Result<()> {
    let notes = rig::fresh_path("notes");
    // Rank 0 writes until the whole way to srun's reader is full, and then passes its limit.
    let script = format!(
        "[ $SLURM_PROCID = 0 ] || {{ echo $SLURM_JOB_ID $$ >{notes}; exec sleep 1000; }}
         yes >&2 &
         until [ -s {notes} ] && [ \"$before\" = \"$(cat /proc/$!/io)\" ]; do
           before=$(cat /proc/$!/io); sleep 1
         done
         exec {}",
        holds_on(400)
    );
    let srun = format!("srun -w node[1-2] {} sh -c {}", mem(200), quoted(&script));
    let pipeline = format!("{srun} 2>&1 </dev/null | {{ read go <&3; wc -c; }}");
    let (log, reader) = (
        Log::from_now(),
        Process::start(&format!("sh -c {} 3<&0", quoted(&pipeline)))?,
    );
    let (id, other_rank) = eventually(rig::PATIENCE, || {
        let notes = rig::read(&notes);
        let (id, pid) = notes.trim().split_once(' ').unwrap_or_default();
        ensure!(notes.ends_with('\n'), "the job has not started");
        Ok((id.to_owned(), pid.to_owned()))
    })?;
    job::report_when(&id, |it| {
        let step = it.step("0")?;
        ensure!(step.outcome == "over_limit", "{step:?}");
        let is_alive = Path::new(&format!("/proc/{other_rank}")).exists();
        ensure!(!is_alive, "the other node's task lives");
        Ok(())
    })?;
    log.expect("over the job's memory limit")?;
    log.expect("peak memory")?;
    reader.finish()?;
    job::wait_for_end(&id)?;
    node::expect_no_step()?;
    slurm::expect_all_nodes_in_service()
}

/// Opening a trace is the one wait on a file server that a test can put any step's thread into.
fn a_stuck_thread_does_not_hang_the_extern_step() -> Result<()> {
    let share = Share::mount()?;
    share.freeze()?;
    rig::with_plugin_options(&format!("trace={}/traces", share.path), || {
        let job = Attached::start("salloc -w node1", "cat")?;
        // It blocks signal 33, by which glibc changes a thread's user, only while it opens the file.
        eventually(rig::RECORD_PATIENCE, || {
            as_admin(
                "for it in $(grep -slx tally-trace /proc/[0-9]*/task/*/comm); do
                   ! grep -q '^SigBlk:.ffffffff' ${it%comm}status || exit 0
                 done; echo no thread is stuck >&2; exit 1",
            )
        })?;
        job.finish()?.report.step("extern")?;
        node::expect_no_step()?;
        slurm::expect_all_nodes_in_service()
    })
}
