//! What admins do to a cluster: restarts, containment, new job ids, a second cluster, removal.

use anyhow::{Result, ensure};

use super::limits::expect_said;
use crate::case::{Case, Need, case};
use crate::job::{self, Attached, Batch, ROOMY};
use crate::process::stdout_of;
use crate::report::Report;
use crate::rig::{self, mem, scaled, workload};
use crate::slurm::{self, as_admin, configure, with_settings};
use crate::truth::expect_bytes;

const CONTAIN_SPANK: Need = Need {
    what: "Slurm 24.05, the first with contain_spank",
    is_met: || slurm::release() >= (24, 5),
};

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(slurmd_restarts_under_a_running_step),
        case!(a_terabyte_and_all_of_a_node),
        case!(memory_is_not_allocated),
        case!(a_private_tmp),
        case!(contained_hooks).needs(CONTAIN_SPANK),
        case!(job_ids_wrap_round),
        case!(two_clusters_share_a_folder),
    ];
    cases.map(Case::alone).into()
}

pub fn removal() -> Vec<Case> {
    vec![case!(slurm_works_without_us).alone()]
}

fn holds(mib: u64) -> Result<job::Ended> {
    let command = format!("{} --plateau 0.3 hold {mib}", workload());
    let job = job::srun(ROOMY, &command)?.completed()?;
    job.truth()?.expect_report(&job.report)?;
    expect_said(&job.output, "peak memory", 1)?;
    Ok(job)
}

fn slurmd_restarts_under_a_running_step() -> Result<()> {
    let script = format!("{0} pause 100; {0} --plateau 0.3 hold 300", workload());
    let mut job = Attached::start(&format!("srun {ROOMY}"), &script)?;
    job.process.expect("at holding")?;
    as_admin("restart-slurm")?;
    let job = job.finish()?.completed()?;
    job.truth()?.with_helpers(1).expect_report(&job.report)
}

fn a_terabyte_and_all_of_a_node() -> Result<()> {
    const NODE_MIB: u64 = 2 << 20;
    let conf = rig::read(rig::path("slurm.conf"));
    let larger = conf.replace("RealMemory=64000", &format!("RealMemory={NODE_MIB}"));
    let nodes: Vec<_> = larger
        .lines()
        .filter(|it| it.starts_with("NodeName="))
        .collect();
    with_settings(&nodes, || {
        for (option, limit) in [("--mem=1T", 1 << 40), ("--mem=0", NODE_MIB << 20)] {
            let job = job::srun(option, "workload --plateau 0 hold 20")?.completed()?;
            let memory = &job.report.memory;
            ensure!(memory.limit_bytes == Some(limit), "{option}: {memory:?}");
        }
        Ok(())
    })
}

/// Slurm then gives the plugin a limit of 0, or in later releases all of the node.
fn memory_is_not_allocated() -> Result<()> {
    with_settings(&["SelectTypeParameters=CR_CPU", "DefMemPerCPU="], || {
        let job = job::srun("", "workload --plateau 0.3 hold 50")?.completed()?;
        let memory = &job.report.memory;
        ensure!(
            memory.limit_bytes.is_none_or(|it| it == 64000 << 20),
            "{memory:?}"
        );
        job.truth()?.expect_memory(memory)
    })
}

/// Runs a batch job and a step in job_container/tmpfs, where /tmp and /dev/shm are the job's own.
fn in_containers(parameters: &str) -> Result<()> {
    let base = rig::path("containers");
    let conf = format!("AutoBasePath=true\nBasePath={}/%n\n", base.display());
    std::fs::create_dir_all(base)?;
    std::fs::write(rig::path("job_container.conf"), conf)?;
    let settings = [
        "JobContainerType=job_container/tmpfs",
        "PrologFlags=Contain",
        parameters,
    ];
    with_settings(&settings, || {
        let outside = format!("/dev/shm/outside-{}", std::process::id());
        std::fs::write(&outside, "")?;
        let script = format!(
            "test ! -e {outside}\nsrun {0} --plateau 0.3 hold 300\n! srun {1} {0} grow",
            workload(),
            mem(400)
        );
        let job = job::sbatch(ROOMY, &script)?;
        std::fs::remove_file(outside)?;
        ensure!(job.output.status.success(), "{}", job.output);
        let step = job.report.step("0")?;
        job.truth()?.expect(&step.memory, &step.cpu)?;
        expect_said(&job.output, "was killed", 1)?;
        expect_said(&job.output, "peak memory", 1)?;
        expect_said(&job.output, "incomplete", 0)
    })
}

fn a_private_tmp() -> Result<()> {
    in_containers("SlurmdParameters=config_overrides")
}

fn contained_hooks() -> Result<()> {
    in_containers("SlurmdParameters=config_overrides,contain_spank")
}

fn report(arguments: &str) -> Result<Report> {
    Report::parse(&stdout_of(&format!("steptally report --json {arguments}"))?)
}

/// Slurm only reuses the id of a job that it has forgotten, hence the clean restart.
fn afresh(mib: u64) -> Result<String> {
    as_admin("restart-slurm -c")?;
    Ok(holds(mib)?.id)
}

fn job_ids_wrap_round() -> Result<()> {
    let wrapped = with_settings(&["FirstJobId=5000", "MaxJobId=5002"], || {
        let first = afresh(100)?;
        for _ in 0..4 {
            if afresh(300)? == first {
                return Ok(first);
            }
        }
        anyhow::bail!("job id {first} never came round again")
    });
    // Later cases must not get these ids a third time.
    configure(&["FirstJobId=6000"])?;
    as_admin("restart-slurm")?;
    let id = wrapped?;
    for (run, mib) in [(1, 100), (2, 300)] {
        let peak = report(&format!("{id} --run {run}"))?.memory.peak_bytes;
        expect_bytes("a run's peak", peak, scaled(mib))?;
    }
    Ok(())
}

fn two_clusters_share_a_folder() -> Result<()> {
    let id = holds(100)?.id;
    let state = rig::path("other-state");
    std::fs::create_dir(&state)?;
    let settings = [
        "ClusterName=other",
        &format!("StateSaveLocation={}", state.display()),
        &format!("FirstJobId={id}"),
    ];
    let twin = with_settings(&settings, || afresh(300))?;
    ensure!(twin == id, "the other cluster's job is {twin}, not {id}");
    for (option, mib) in [("", 100), ("--cluster other", 300)] {
        let peak = report(&format!("{id} {option}"))?.memory.peak_bytes;
        expect_bytes("a cluster's peak", peak, scaled(mib))?;
    }
    Ok(())
}

/// The steps of docs/slurm.md, with a step running and a job that uses our options still queued.
fn slurm_works_without_us() -> Result<()> {
    let mut running = Attached::srun(ROOMY, &format!("{} pause 100", workload()))?;
    running.process.expect("at holding")?;
    let queued = Batch::submit("--hold --tally-signal=USR1", "srun echo it ran")?;
    let files = rig::path("prefix/lib/slurm");
    let away = files.with_extension("removed");
    rig::with_plugstack("", || {
        let stock = ["JobAcctGatherType=jobacct_gather/linux", "TaskPlugin="];
        with_settings(&stock, || {
            std::fs::rename(&files, &away)?;
            std::fs::create_dir(&files)?;
            let result = jobs_run_unmeasured(running, &queued);
            std::fs::rename(&away, &files)?;
            result
        })
    })
}

fn jobs_run_unmeasured(running: Attached, queued: &Batch) -> Result<()> {
    as_admin("restart-slurm")?;
    running.process.finish()?.succeeded()?;
    stdout_of(&format!("scontrol release {}", queued.id))?;
    let output = queued.output()?.succeeded()?;
    // srun says so if it has to wait for the job's prolog.
    let is_about_waiting = |line: &str| line.contains("retrying") || line.contains("Step created");
    ensure!(
        output.stdout == "it ran\n" && output.stderr.lines().all(is_about_waiting),
        "{output}"
    );
    if (slurm::SLURMDBD.is_met)() {
        slurm::expect_sacct_state(&format!("{}.0", queued.id), "COMPLETED")?;
    }
    slurm::expect_all_nodes_in_service()
}
