//! Advice keeps to the site's rules, and findings come from the kernel's figures on cgroup v2.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::case::{Case, case};
use crate::job::{self, Ended, ROOMY};
use crate::process::stdout_of;
use crate::rig;
use crate::slurm::with_settings;
use crate::truth::MIB;

pub fn on_v1() -> Vec<Case> {
    let cases = [
        case!(allowed_ram_space_is_made_up_for),
        case!(a_partitions_caps_hold),
        case!(over_memory_kill_on_pss_is_covered),
    ];
    cases.map(|it| it.needs(rig::KERNEL_LIMIT).alone()).into()
}

pub fn in_the_guest() -> Vec<Case> {
    let cases = [
        case!(swapping_is_found_and_pressure_is_recorded),
        case!(over_memory_kill_on_the_cache_is_covered),
    ];
    cases.map(|it| it.needs(rig::GUEST).alone()).into()
}

fn advice(job: &Ended) -> Result<Value> {
    Ok(serde_json::from_str(&stdout_of(&format!(
        "steptally advise {} --json",
        job.id
    ))?)?)
}

/// The options that are advised, and the memory that they come to.
fn advised(job: &Ended) -> Result<(String, u64)> {
    let advice = advice(job)?;
    let options = advice["options"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    Ok((
        Vec::from_iter(options).join(" "),
        advice["mem_bytes"].as_u64().context("no figure")? / MIB,
    ))
}

fn with_cgroup_conf<T>(
    change: impl Fn(&str) -> String,
    settings: &[&str],
    body: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (path, usual) = (
        rig::path("cgroup.conf"),
        rig::read(rig::path("cgroup.conf")),
    );
    fs::write(&path, change(&usual))?;
    // The usual one must be back before the restart that ends this.
    with_settings(settings, || {
        let result = body();
        fs::write(&path, &usual)?;
        result
    })
}

/// Slurm refuses OverMemoryKill beside the kernel's limits.
fn killing_on(gatherer: &str, parameters: &str, script: &str, least_mib: u64) -> Result<()> {
    let settings = [
        &format!("JobAcctGatherType=jobacct_gather/{gatherer}"),
        &format!("JobAcctGatherParams={parameters}"),
        "JobAcctGatherFrequency=task=1",
    ];
    with_cgroup_conf(
        |it| it.replace("Space=yes", "Space=no"),
        &settings,
        || {
            let (options, mib) = advised(&job::sbatch("--mem=1500M", script)?.completed()?)?;
            ensure!((least_mib..2 * least_mib).contains(&mib), "{options}");
            job::sbatch(&options, script)?.completed().map(drop)
        },
    )
}

fn allowed_ram_space_is_made_up_for() -> Result<()> {
    with_cgroup_conf(
        |it| format!("{it}\nAllowedRAMSpace=50\n"),
        &[],
        || {
            for first in [ROOMY, "--mem=300M"] {
                let (options, mib) = advised(&job::srun(first, "workload hold 200")?)?;
                ensure!((400..700).contains(&mib), "{options} after {first}");
                job::srun(&options, "workload hold 200")?.completed()?;
            }
            Ok(())
        },
    )
}

fn a_partitions_caps_hold() -> Result<()> {
    let partition =
        "PartitionName=main Nodes=ALL Default=YES MaxTime=1 MaxMemPerNode=235 DefMemPerNode=100";
    with_settings(&[partition, "EnforcePartLimits=ALL"], || {
        let (options, _) = advised(&job::srun("--mem=212M", "workload hold 200")?.completed()?)?;
        ensure!(options.starts_with("--mem=235M"), "{options}");
        job::srun(&options, "workload hold 200")?
            .completed()
            .map(drop)
    })
}

fn over_memory_kill_on_pss_is_covered() -> Result<()> {
    let file = rig::fresh_path("mapped");
    let program = format!(
        "import mmap, time; file = open('{file}'); pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ); \
         sum(pages[::4096]); time.sleep(3)"
    );
    let script = format!("head -c 200M /dev/zero >{file}; python3 -c \"{program}\"; rm {file}");
    killing_on("linux", "OverMemoryKill,UsePss", &script, 200)
}

fn over_memory_kill_on_the_cache_is_covered() -> Result<()> {
    let file = rig::fresh_path("cached");
    let script =
        format!("dd if=/dev/zero of={file} bs=1M count=100 status=none; sleep 3; rm {file}");
    killing_on("cgroup", "OverMemoryKill", &script, 100)
}

fn swapping_is_found_and_pressure_is_recorded() -> Result<()> {
    let codes = |mem: &str| {
        let job = job::sbatch(mem, "workload revisit 60 4")?.completed()?;
        let report: Value =
            serde_json::from_str(&stdout_of(&format!("steptally report {} --json", job.id))?)?;
        let waiting = &report["steps"][0]["nodes"][0]["waiting"];
        println!("{mem}: {waiting}");
        ensure!(waiting["memory_pressure_seconds"].is_number(), "{waiting}");
        Ok((report["findings"].to_string(), advised(&job)?))
    };
    let (findings, (options, mib)) = codes("--mem=40M")?;
    ensure!(
        findings.contains("\"swapping\"") && mib >= 60,
        "{findings} and {options}"
    );
    let (findings, _) = codes(&options)?;
    ensure!(!findings.contains("\"swapping\""), "{findings}");
    Ok(())
}
