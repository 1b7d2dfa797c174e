//! The gather role: our figures in sacct and sstat, and in the tools that read them.

use anyhow::{Context, Result, ensure};

use super::limits::explain;
use crate::case::{Case, Need, case};
use crate::job::{self, Attached, Batch, ROOMY};
use crate::process::stdout_of;
use crate::report::Cpu;
use crate::rig::{self, eventually, mem, scaled, workload};
use crate::slurm::{GATHER_ROLE, OVER_MEMORY_KILL, SLURMDBD, bytes, sacct, seconds, tres};
use crate::truth::{Truth, expect_bytes};

const WORKLOADS: [&str; 7] = [
    "pool", "serial", "spike", "cache", "mapped", "orphan", "unwaited",
];
const REPORTSEFF: Need = Need {
    what: "reportseff",
    is_met: || rig::has_program("reportseff"),
};

pub fn cases() -> Vec<Case> {
    let of_workloads =
        WORKLOADS.map(|name| Case::new(name, move || sacct_is_right(name)).undisturbed());
    let others = [
        case!(sstat_shows_finished_childrens_cpu),
        case!(tasks_in_turn_add_up_to_the_peak),
        case!(unequal_ranks_keep_their_shares),
        case!(disk_figures_stay_the_stock_gatherers),
        case!(the_stock_figure_kills_nobody).needs(OVER_MEMORY_KILL),
        case!(a_cancelled_pool_is_not_blamed_on_it).needs(OVER_MEMORY_KILL),
        case!(nodes_add_up).needs(rig::TWO_NODES),
        case!(without_the_spank_line_the_stock_figures_stand).alone(),
        case!(reportseff_shows_a_pools_efficiency).needs(REPORTSEFF),
    ];
    let all = of_workloads.into_iter().chain(others);
    all.map(|it| it.needs(GATHER_ROLE).needs(SLURMDBD))
        .collect()
}

fn sacct_is_right(name: &str) -> Result<()> {
    let job = job::srun(ROOMY, &format!("{} {name}", workload()))?.completed()?;
    let truth = job.truth()?;
    let [max_rss, total_cpu] = sacct(&format!("{}.0", job.id), ["MaxRSS", "TotalCPU"])?;
    expect_bytes("MaxRSS", bytes(&max_rss), truth.peak_bytes)?;
    expect_total_cpu(&truth, &total_cpu)
}

fn expect_total_cpu(truth: &Truth, total_cpu: &str) -> Result<()> {
    truth.expect_cpu(&Cpu {
        user_seconds: seconds(total_cpu)?,
        system_seconds: 0.0,
    })
}

fn sstat_shows_finished_childrens_cpu() -> Result<()> {
    let done = rig::fresh_path("done");
    let script = format!("mkfifo {done}; {} serial; cat {done}", workload());
    let job = Batch::submit(ROOMY, &script)?;
    let truth = eventually(rig::PATIENCE, || Truth::in_turn(&job.stdout()))?;
    let row = stdout_of(&format!(
        "sstat -nP --noconvert -j {}.batch -o AveCPU,MaxRSS,AveRSS",
        job.id
    ));
    std::fs::write(done, "")?;
    let row = row?;
    let [cpu, max_rss, now] = row.split('|').collect::<Vec<_>>()[..] else {
        anyhow::bail!("sstat said '{row}'");
    };
    // sstat prints whole seconds.
    let (shown, used) = (seconds(cpu)?, truth.cpu_seconds);
    ensure!(
        shown >= 1.0 && shown > used * 0.97 - 1.0 && shown <= used * 1.1 + 1.0,
        "sstat shows {cpu}, but the children used {used:.2} s"
    );
    expect_bytes("MaxRSS", bytes(max_rss), truth.peak_bytes)?;
    expect_bytes("memory after the children's end", bytes(now), 0)?;
    job.finish()?.completed().map(drop)
}

fn tasks_in_turn_add_up_to_the_peak() -> Result<()> {
    let command = format!("{} turn {}", workload(), rig::fresh_path("lock"));
    let job = job::srun(&format!("{ROOMY} -N1 -n3"), &command)?.completed()?;
    let [max_rss, total] = sacct(&format!("{}.0", job.id), ["MaxRSS", "TRESUsageInTot"])?;
    expect_bytes("MaxRSS", bytes(&max_rss), scaled(200))?;
    expect_bytes("the total", bytes(tres(&total, "mem")?), scaled(200))
}

fn unequal_ranks_keep_their_shares() -> Result<()> {
    let command = format!("{} pause $((SLURM_PROCID == 1 ? 600 : 100))", workload());
    let mut job = Attached::srun(&format!("{ROOMY} -N1 -n3"), &command)?;
    job::report_when(&job.id, |report| {
        expect_bytes("the peak so far", report.memory.peak_bytes, scaled(800))
    })?;
    for _ in 0..3 {
        job.process.expect("at holding")?;
    }
    let step = format!("{}.0", job.finish()?.completed()?.id);
    let [max_rss, rank, total] = sacct(&step, ["MaxRSS", "MaxRSSTask", "TRESUsageInTot"])?;
    expect_bytes("MaxRSS", bytes(&max_rss), scaled(600))?;
    ensure!(rank == "1", "MaxRSSTask is {rank}");
    expect_bytes("the total", bytes(tres(&total, "mem")?), scaled(800))
}

/// sstat makes the stock gatherer poll while the shell, whose child wrote, is still there.
fn disk_figures_stay_the_stock_gatherers() -> Result<()> {
    let script = "dd if=/dev/zero of=/dev/null bs=1M count=64; echo written; read go || true";
    let mut job = Attached::start(&format!("srun {ROOMY}"), script)?;
    job.process.expect("written")?;
    let written = stdout_of(&format!(
        "sstat -nP --noconvert -j {}.0 -o MaxDiskWrite",
        job.id
    ))?;
    job.finish()?.completed()?;
    expect_bytes("MaxDiskWrite", bytes(&written), 64 << 20)
}

/// Slurm's poll runs while the sum of RSS is far over the limit, and again a second later.
fn the_stock_figure_kills_nobody() -> Result<()> {
    let options = format!("{} --acctg-freq=task=1", mem(2048));
    let command = format!("{} --plateau 3.5 pool", workload());
    let job = job::srun(&options, &command)?.completed()?;
    let memory = &job.report.memory;
    ensure!(
        memory.limit_is_below(memory.rss_sum_peak_bytes),
        "the stock figure was within the limit: {memory:?}"
    );
    Ok(())
}

fn a_cancelled_pool_is_not_blamed_on_it() -> Result<()> {
    let job = Attached::srun(&mem(2048), &format!("{} --plateau 100 pool", workload()))?;
    job::report_when(&job.id, |report| {
        let memory = &report.memory;
        ensure!(
            memory.limit_is_below(memory.rss_sum_peak_bytes),
            "{memory:?}"
        );
        Ok(())
    })?;
    stdout_of(&format!("scancel {}", job.id))?;
    let verdicts = explain(&job.finish()?.id)?.verdicts;
    ensure!(verdicts.is_empty(), "{verdicts:?}");
    Ok(())
}

fn nodes_add_up() -> Result<()> {
    let command = format!(
        "{} hold $((100 + 400 * SLURM_NODEID)) workload burn 0.4",
        workload()
    );
    let job = job::srun(&format!("{ROOMY} -w node1,node2"), &command)?.completed()?;
    let fields = ["MaxRSS", "MaxRSSNode", "TRESUsageInTot", "TotalCPU"];
    let [max_rss, node, total, cpu] = sacct(&format!("{}.0", job.id), fields)?;
    expect_bytes("MaxRSS", bytes(&max_rss), scaled(500))?;
    ensure!(node == "node2", "MaxRSSNode is {node}");
    expect_bytes("the total", bytes(tres(&total, "mem")?), scaled(600))?;
    expect_total_cpu(&job.truth()?, &cpu)
}

/// The state that a cluster is in halfway through the steps in or out.
fn without_the_spank_line_the_stock_figures_stand() -> Result<()> {
    let script = format!("exec {} --plateau 2.5 pool 8", workload());
    let id = rig::with_plugstack("", || {
        let job = Batch::submit("--mem=20G --acctg-freq=task=1", &script)?;
        job.output()?.succeeded().map(|_| job.id)
    })?;
    let [max_rss] = sacct(&format!("{id}.batch"), ["MaxRSS"])?;
    ensure!(
        bytes(&max_rss) > Some(scaled(2000)),
        "MaxRSS is {max_rss}, which is no sum of RSS"
    );
    Ok(())
}

fn reportseff_shows_a_pools_efficiency() -> Result<()> {
    let job = job::sbatch(&mem(2000), &format!("exec {} pool", workload()))?.completed()?;
    sacct(&format!("{}.batch", job.id), ["MaxRSS"])?;
    sacct(&job.id, ["State"])?;
    // The job's request can reach slurmdbd after its end, and reportseff fails without it.
    let command = format!(
        "reportseff --no-color --parsable --format JobID,MemEff {}",
        job.id
    );
    let table = rig::eventually(rig::RECORD_PATIENCE, || stdout_of(&command))?;
    let percent = table.rsplit('|').find(|it| !it.trim().is_empty());
    let percent: f64 = percent
        .and_then(|it| it.trim().trim_end_matches('%').parse().ok())
        .with_context(|| format!("no efficiency in: {table}"))?;
    let used = (scaled(2000) as f64 * percent / 100.0) as u64;
    expect_bytes("reportseff's memory", Some(used), job.truth()?.peak_bytes)
}
