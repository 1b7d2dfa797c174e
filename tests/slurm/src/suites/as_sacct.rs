//! Jobs of every kind and every end: our ids, states, elapsed times, nodes and CPUs against sacct's.

use anyhow::{Context, Result, ensure};

use crate::case::{Case, case};
use crate::job::{self, Attached, Batch};
use crate::process::{self, stdout_of};
use crate::rig::{self, eventually};
use crate::slurm::{self, SLURMDBD, as_admin};

const FIELDS: &str = "jobid,state,nnodes,ncpus,nodelist,elapsedraw";
/// Slurm counts whole seconds, and learns of a job's end a moment after its node.
const ELAPSED_TOLERANCE_SECONDS: u64 = 1;
const SMALL: &str = "--mem=200M";

pub fn cases() -> Vec<Case> {
    let all = [
        // First, as it waits for slurmctld's timer.
        case!(timed_out),
        case!(plain_and_failed),
        case!(an_srun_of_its_own),
        case!(an_array),
        case!(heterogeneous),
        case!(a_heterogeneous_srun),
        case!(an_allocation_that_salloc_has_left),
        case!(requeued),
        case!(suspended),
        case!(cancelled_though_it_exits_with_0),
        case!(salloc_with_and_without_steps),
        case!(preempted).alone(),
        case!(a_failed_node).alone(),
    ];
    all.map(|it| it.needs(SLURMDBD).needs(rig::TWO_NODES))
        .into()
}

/// Waits until sacct has these states for the job's runs or members, and compares its rows with ours.
fn expect_as_sacct(id: &str, states: &[&str]) -> Result<()> {
    job::wait_for_end(id)?;
    let rows = |command: &str| {
        let text = stdout_of(&format!("{command} -X -D -n -P -j {id} -o {FIELDS}"))?;
        let cells = |row: &str| {
            // sacct writes "CANCELLED by 1000".
            let mut cells = row
                .split('|')
                .map(|it| it.split(' ').next().unwrap_or_default());
            let seconds = cells.next_back().and_then(|it| it.parse::<u64>().ok());
            Some((Vec::from_iter(cells.map(String::from)), seconds?))
        };
        let mut rows =
            (text.lines().map(cells).collect::<Option<Vec<_>>>()).context(text.clone())?;
        rows.sort_by(|a, b| a.0[0].cmp(&b.0[0]));
        anyhow::Ok(rows)
    };
    eventually(rig::RECORD_PATIENCE, || {
        let (slurms, ours) = (rows("sacct")?, rows("steptally list")?);
        let found = Vec::from_iter(slurms.iter().map(|it| it.0[1].as_str()));
        ensure!(found == states, "sacct has {slurms:?}, not {states:?}");
        let agree = ours.len() == slurms.len()
            && (ours.iter().zip(&slurms))
                .all(|(a, b)| a.0 == b.0 && a.1.abs_diff(b.1) <= ELAPSED_TOLERANCE_SECONDS);
        ensure!(agree, "we have {ours:?}, and sacct has {slurms:?}");
        Ok(())
    })
}

fn expect_explained(id: &str, words: &str) -> Result<()> {
    let text = stdout_of(&format!("steptally explain {id}"))?;
    ensure!(text.contains(words), "no {words:?} in {text}");
    Ok(())
}

/// A job that has run for long enough to have a time worth comparing, and goes on for `rest`.
fn under_way(options: &str, first: &str, rest: &str) -> Result<Batch> {
    let script = format!("{first}\nsleep 3; echo under way\n{rest}");
    let job = Batch::submit(&format!("{SMALL} {options}"), &script)?;
    eventually(rig::PATIENCE, || {
        ensure!(
            job.stdout().contains("under way"),
            "job {} has not begun",
            job.id
        );
        // sacct on 22.05 has given no elapsed time to a job that was requeued just after its start.
        let states = stdout_of(&format!("sacct -X -n -j {} -o state", job.id))?;
        ensure!(
            states.contains("RUNNING"),
            "sacct has job {} as {states}",
            job.id
        );
        Ok(())
    })?;
    Ok(job)
}

/// Slurm holds a requeued job back for a while.
fn start_again(id: &str) -> Result<()> {
    slurm::expect_job_state(id, "PENDING")?;
    as_admin(&format!("scontrol update JobId={id} StartTime=now"))
}

/// It is slow to end, as a job is that saves its state. Slurm does not count that time.
const SLEEP_IN_FIRST_RUN: &str =
    "[ -n \"$SLURM_RESTART_COUNT\" ] || { trap 'sleep 3; exit 1' TERM; sleep 300 & wait; }";

fn timed_out() -> Result<()> {
    let job = under_way("--time=1", "", "sleep 300")?;
    // slurmctld refuses a "now" that has just become the past.
    let shorten = format!("scontrol update JobId={} EndTime=now", job.id);
    eventually(rig::RECORD_PATIENCE, || as_admin(&shorten))?;
    expect_as_sacct(&job.id, &["TIMEOUT"])?;
    expect_explained(&job.id, "at its time limit")
}

fn plain_and_failed() -> Result<()> {
    // The second node never gets a step, and a step's failure is not the script's.
    let plain = Batch::submit(&format!("{SMALL} -N2 -c2"), "srun -N1 false || sleep 3")?;
    let failed = Batch::submit(SMALL, "sleep 3; exit 7")?;
    expect_as_sacct(&plain.id, &["COMPLETED"])?;
    expect_as_sacct(&failed.id, &["FAILED"])?;
    if slurm::release() >= (26, 5) {
        let sluid = |command| stdout_of(&format!("{command} -X -n -P -j {} -o sluid", plain.id));
        let (ours, slurms) = (sluid("steptally list")?, sluid("sacct")?);
        ensure!(ours == slurms, "our SLUID is {ours}, and sacct's {slurms}");
        expect_explained(&ours, &format!("Job {} ", plain.id))?;
    }
    expect_explained(&failed.id, "exited with code 7")
}

fn an_srun_of_its_own() -> Result<()> {
    let launcher = format!("srun {SMALL} -N2");
    let uneven = Attached::start(&launcher, "sleep $((1 + 3 * SLURM_NODEID))")?;
    let crashed = Attached::start(&format!("srun {SMALL}"), "sleep 3; kill -SEGV $$")?;
    expect_as_sacct(&uneven.finish()?.id, &["COMPLETED"])?;
    let id = crashed.finish()?.id;
    expect_as_sacct(&id, &["FAILED"])?;
    expect_explained(&id, "SIGSEGV")
}

fn an_array() -> Result<()> {
    let script = "sleep $SLURM_ARRAY_TASK_ID; [ $((SLURM_ARRAY_TASK_ID % 2)) = 0 ]";
    let array = Batch::submit(&format!("{SMALL} --array=1-4"), script)?;
    expect_as_sacct(&array.id, &["FAILED", "COMPLETED", "FAILED", "COMPLETED"])?;
    expect_explained(&array.id, "sbatch --array=1,3\n")?;
    let throttled = under_way("--array=1-4%1", "", "sleep 300")?;
    stdout_of(&format!("scancel {}", throttled.id))?;
    job::wait_for_end(&throttled.id)?;
    expect_explained(&throttled.id, "sbatch --array=1-4\n")
}

fn heterogeneous() -> Result<()> {
    let options = format!("{SMALL} -w node1 : {SMALL} -n2 -c2 -w node2");
    let job = Batch::submit(&options, "srun true : true; sleep 3")?;
    let unused = Batch::submit(&options, "sleep 3; exit 1")?;
    expect_as_sacct(&job.id, &["COMPLETED"; 2])?;
    expect_as_sacct(&unused.id, &["FAILED"; 2])?;
    let said = job.output()?.stderr;
    ensure!(said.matches("peak memory").count() == 1, "{said}");
    Ok(())
}

fn a_heterogeneous_srun() -> Result<()> {
    let first = format!("{SMALL} -w node1 printenv SLURM_JOB_ID");
    let output =
        process::run(&format!("srun {first} : {SMALL} -n2 -c2 -w node2 sleep 4"))?.succeeded()?;
    ensure!(
        output.stderr.matches("peak memory").count() == 1,
        "{output}"
    );
    expect_as_sacct(output.stdout.trim(), &["COMPLETED"; 2])
}

fn an_allocation_that_salloc_has_left() -> Result<()> {
    let said = process::run(&format!("salloc {SMALL} --no-shell -c2"))?.stderr;
    let id = said
        .lines()
        .find_map(|it| it.strip_prefix("salloc: Granted job allocation "));
    let id = id.with_context(|| said.clone())?;
    stdout_of(&format!("srun --jobid={id} sleep 3"))?;
    job::report_when(id, |it| {
        it.step("0").and_then(|step| {
            ensure!(step.outcome == "completed", "step 0 is {}", step.outcome);
            it.expect_outcome("running")
        })
    })?;
    stdout_of(&format!("scancel {id}"))?;
    expect_as_sacct(id, &["CANCELLED"])
}

fn requeued() -> Result<()> {
    let job = under_way("--requeue", "", SLEEP_IN_FIRST_RUN)?;
    stdout_of(&format!("scontrol requeue {}", job.id))?;
    start_again(&job.id)?;
    expect_as_sacct(&job.id, &["REQUEUED", "COMPLETED"])
}

fn suspended() -> Result<()> {
    let go = rig::fresh_path("go");
    let job = under_way("", "", &format!("until [ -e {go} ]; do sleep 0.1; done"))?;
    as_admin(&format!("scontrol suspend {}", job.id))?;
    eventually(rig::PATIENCE, || {
        let text = stdout_of(&format!("steptally report {} --json", job.id))?;
        let report: serde_json::Value = serde_json::from_str(&text)?;
        let is_long = report["suspended_seconds"].as_f64() > Some(4.0);
        ensure!(
            report["state"] == "SUSPENDED" && is_long,
            "{}",
            report["state"]
        );
        Ok(())
    })?;
    as_admin(&format!("scontrol resume {}; touch {go}", job.id))?;
    expect_as_sacct(&job.id, &["COMPLETED"])?;
    let said = job.output()?.stderr;
    ensure!(!said.contains("waited for I/O"), "{said}");
    expect_explained(&job.id, "Slurm suspended the job for")
}

fn cancelled_though_it_exits_with_0() -> Result<()> {
    let job = under_way("", "trap 'exit 0' TERM", "sleep 300 & wait")?;
    stdout_of(&format!("scancel {}", job.id))?;
    expect_as_sacct(&job.id, &["CANCELLED"])?;
    expect_explained(&job.id, "was cancelled")
}

fn salloc_with_and_without_steps() -> Result<()> {
    let launcher = format!("salloc {SMALL} -N2 -c2");
    let jobs = [
        ("sleep 2; srun -N1 true; sleep 2", "COMPLETED"),
        ("sleep 3", "COMPLETED"),
        ("srun true; sleep 3; exit 1", "FAILED"),
    ];
    for (script, state) in jobs {
        let Attached { id, process } = Attached::start(&launcher, script)?;
        process.finish()?;
        expect_as_sacct(&id, &[state])?;
        if state == "FAILED" {
            expect_explained(&id, "that salloc ran exited with code 1")?;
        }
    }
    // On 26.05, salloc can hang if its command ends just as the allocation is revoked.
    let script = "sleep 3; scancel $SLURM_JOB_ID; cat";
    let Attached { id, mut process } = Attached::start(&format!("{launcher} 2>&1"), script)?;
    process.expect(&format!("salloc: Job allocation {id} has been revoked"))?;
    job::wait_for_end(&id)?;
    process.finish()?;
    expect_as_sacct(&id, &["CANCELLED"])
}

fn preempted() -> Result<()> {
    let settings = ["PreemptType=preempt/partition_prio", "PreemptMode=REQUEUE"];
    slurm::with_settings(&settings, || {
        as_admin("scontrol create PartitionName=high Nodes=ALL PriorityTier=10")?;
        let ended = under_way("-w node1 --no-requeue", "", "sleep 300")?;
        let requeued = under_way("-w node2 --requeue", "", SLEEP_IN_FIRST_RUN)?;
        job::sbatch(&format!("{SMALL} -p high -N2 --exclusive"), "true")?;
        start_again(&requeued.id)?;
        expect_as_sacct(&ended.id, &["PREEMPTED"])?;
        expect_as_sacct(&requeued.id, &["PREEMPTED", "COMPLETED"])?;
        expect_explained(&ended.id, "preempted it")
    })
}

fn a_failed_node() -> Result<()> {
    let ended = under_way("-N2 --no-requeue", "", "sleep 300")?;
    let requeued = under_way("-N2 --requeue", "", SLEEP_IN_FIRST_RUN)?;
    as_admin("scontrol update NodeName=node2 State=DOWN Reason=test")?;
    let has_ended = job::wait_for_end(&ended.id);
    as_admin("scontrol update NodeName=node2 State=RESUME")?;
    has_ended?;
    start_again(&requeued.id)?;
    expect_as_sacct(&ended.id, &["NODE_FAIL"])?;
    expect_as_sacct(&requeued.id, &["NODE_FAIL", "COMPLETED"])?;
    expect_explained(&ended.id, "failed. That is no fault of the job's")
}
