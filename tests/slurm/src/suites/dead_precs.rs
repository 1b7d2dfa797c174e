//! A script runs small programs one after another, at a site with proctrack/pgid, OverMemoryKill, no
//! cgroups and no slurmdbd. Slurm 20.11.2 went on adding the memory of those that had ended, and killed it.

use anyhow::{Result, ensure};

use super::limits::expect_said;
use crate::case::{Case, Need, case};
use crate::job::{self, Attached, Batch};
use crate::process::stdout_of;
use crate::rig::{self, eventually};
use crate::slurm::{self, GATHER_ROLE, OVER_MEMORY_KILL, SLURMDBD};
use crate::truth::{MIB, shown};

const PROGRAMS: u64 = 6;
const EACH_MIB: u64 = 100;
/// More than twice what one program holds, and less than half of what all do.
const LIMIT: &str = "--mem=250M";
const CPU_SECONDS: f64 = 2.0;

const THAT_SITE: Need = Need {
    what: "proctrack/pgid and OverMemoryKill, with no cgroups and no slurmdbd",
    is_met: || {
        rig::setting("RIG_PROCTRACK") == "pgid"
            && (OVER_MEMORY_KILL.is_met)()
            && !rig::kernel_counts()
            && !(SLURMDBD.is_met)()
    },
};

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(ended_programs_lose_their_memory_and_keep_their_cpu),
        case!(a_batch_script_of_small_programs_completes),
        case!(stock_slurm_is_shown_beside_ours).alone(),
    ];
    cases.map(|it| it.needs(THAT_SITE)).into()
}

/// What sstat says of a step.
#[derive(Debug)]
struct Live {
    max_bytes: u64,
    now_bytes: u64,
    cpu_seconds: f64,
}

/// This makes Slurm poll, which is when its OverMemoryKill strikes.
fn sstat(id: &str) -> Result<Live> {
    eventually(rig::RECORD_PATIENCE, || {
        let fields = "MaxRSS,AveRSS,AveCPU";
        let row = stdout_of(&format!("sstat -nP --noconvert -j {id}.0 -o {fields}"))?;
        let [max, now, cpu] = row.split('|').collect::<Vec<_>>()[..] else {
            anyhow::bail!("sstat said '{row}'");
        };
        Ok(Live {
            max_bytes: slurm::bytes(max).unwrap_or(0),
            now_bytes: slurm::bytes(now).unwrap_or(0),
            cpu_seconds: slurm::seconds(cpu)?,
        })
    })
}

/// Has Slurm poll while each program lives, and once more when all have ended. The script then waits.
fn run_programs(label: &str) -> Result<(Attached, Live)> {
    let script = format!(
        "workload burn {CPU_SECONDS}; for it in $(seq {PROGRAMS}); do workload pause {EACH_MIB}; done; \
         echo all ended; read line"
    );
    let mut job = Attached::start(&format!("srun {LIMIT}"), &script)?;
    for _ in 0..PROGRAMS {
        job.process.expect("at holding")?;
        sstat(&job.id)?;
        job.process.send_line("")?;
    }
    job.process.expect("all ended")?;
    let live = sstat(&job.id)?;
    println!(
        "{label}: MaxRSS {}, memory now {}, CPU {} s",
        shown(live.max_bytes),
        shown(live.now_bytes),
        live.cpu_seconds
    );
    Ok((job, live))
}

fn is_one_programs(bytes: u64) -> bool {
    (EACH_MIB * MIB / 2..EACH_MIB * MIB * 2).contains(&bytes)
}

fn ended_programs_lose_their_memory_and_keep_their_cpu() -> Result<()> {
    let (mut job, live) = run_programs("sstat with steptally")?;
    if (GATHER_ROLE.is_met)() {
        ensure!(
            is_one_programs(live.max_bytes) && live.cpu_seconds >= CPU_SECONDS / 2.0,
            "{live:?}"
        );
        eventually(rig::RECORD_PATIENCE, || {
            let live = sstat(&job.id)?;
            ensure!(live.now_bytes < EACH_MIB * MIB / 2, "{live:?}");
            Ok(())
        })?;
    }
    // The user needs no sudo to see what counts.
    job::report_when(&job.id, |report| {
        let now = report.node()?.now.as_ref().map(|it| it.memory_bytes);
        ensure!(now.is_some_and(|it| it < EACH_MIB * MIB / 2), "now {now:?}");
        Ok(())
    })?;
    job.process.send_line("")?;
    let job = job.finish()?.completed()?;
    let (peak, cpu) = (job.report.memory.peak_bytes, job.report.cpu_of_work());
    ensure!(peak.is_some_and(is_one_programs), "the peak is {peak:?}");
    ensure!(cpu.seconds() >= CPU_SECONDS / 2.0, "{} s", cpu.seconds());
    expect_said(&job.output, "killed", 0)
}

/// As it was reported: under sbatch, with only Slurm's own polls.
fn a_batch_script_of_small_programs_completes() -> Result<()> {
    let script =
        format!("for it in $(seq {PROGRAMS}); do workload hold {EACH_MIB} sleep 1.5; done");
    let job = Batch::submit(LIMIT, &script)?.finish()?.completed()?;
    let peak = job.report.memory.peak_bytes;
    ensure!(peak.is_some_and(is_one_programs), "the peak is {peak:?}");
    expect_said(&job.output, "peak memory", 1)?;
    slurm::expect_job_state(&job.id, "COMPLETED")
}

/// 20.11.3 mended the fault, so with no plugin the job lives too, on any build that Debian has.
fn stock_slurm_is_shown_beside_ours() -> Result<()> {
    rig::with_plugstack("", || {
        let (mut job, live) = run_programs("sstat without steptally")?;
        ensure!(is_one_programs(live.max_bytes), "{live:?}");
        job.process.send_line("")?;
        job.process.finish()?;
        slurm::expect_job_state(&job.id, "COMPLETED")
    })
}
