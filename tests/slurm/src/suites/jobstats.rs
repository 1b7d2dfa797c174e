//! `JS1:` values: the packaged EpilogSlurmctld, and the tools that read what it stores.

use std::fs;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use crate::case::{Case, Need, case};
use crate::job::{self, Attached, Batch};
use crate::process::{self, quoted, stdout_of};
use crate::rig::{self, eventually};
use crate::slurm::{self, as_admin, as_admin_reading};
use crate::truth::{MIB, expect_bytes};

// These read no slurm.conf, which another case may be rewriting in `install_scripts`.
pub const SLURM_USER: Need = Need {
    what: "--slurm-user",
    is_met: || rig::read(rig::path("slurmdbd.conf")).contains("SlurmUser=scheduler"),
};
const SLURMDBD: Need = Need {
    what: "slurmdbd",
    is_met: || rig::path("database").exists(),
};
const READERS: Need = Need {
    what: "reportseff and Job Defense Shield",
    is_met: || rig::has_program("reportseff") && rig::has_program("job-defense-shield"),
};
const GPUS: Need = Need {
    what: "--gpus",
    is_met: || !rig::setting("RIG_GPUS").is_empty(),
};

pub fn cases() -> Vec<Case> {
    let all = [
        case!(a_timed_out_job_has_a_value),
        case!(a_requeued_job_has_its_last_runs_value),
        case!(the_readers_show_a_pools_true_efficiency).needs(READERS),
        case!(the_readers_show_unequal_ranks_true_efficiency).needs(READERS),
        case!(a_forged_record_stops_no_reader).needs(READERS),
        case!(gpus_reach_the_readers)
            .needs(READERS)
            .needs(GPUS)
            .needs(rig::TWO_NODES),
        case!(each_task_of_an_array_has_its_own_value),
        case!(each_component_has_its_own_value).needs(rig::TWO_NODES),
        case!(a_cancelled_jobs_late_records_are_waited_for).needs(rig::TWO_NODES),
        case!(a_node_that_ran_no_step_counts_as_idle).needs(rig::TWO_NODES),
        case!(an_srun_and_an_salloc_have_values),
        case!(other_comments_are_left_alone),
        case!(a_job_with_no_limit_is_measured_against_its_node)
            .needs(READERS)
            .alone(),
        case!(a_closed_folder_is_named_in_the_log).alone(),
    ];
    Vec::from_iter(all.map(|it| it.needs(SLURMDBD).needs(SLURM_USER)))
}

/// Sets the cluster up as docs/jobstats.md and docs/mail.md say, once, with a private folder
/// of records already there. The mailer only writes files.
pub fn install_scripts() -> Result<()> {
    static INSTALLED: OnceLock<Result<()>> = OnceLock::new();
    let install = || {
        let scripts = rig::path("prefix/lib/steptally").display().to_string();
        slurm::configure(&[
            &format!("EpilogSlurmctld={scripts}/jobstats-epilog"),
            &format!("MailProg={scripts}/mail"),
        ])?;
        as_admin(
            r#"cd "$RIG_DIR"
            as-user sbatch --wait -o /dev/null --wrap 'sleep 1'
            chgrp -R scheduler records; chmod -R g+rX records
            find records -type d -execdir chmod g+s {} +
            install -d -o scheduler hooks
            printf '%s\n' '#!/bin/sh' "cd $RIG_DIR/hooks" \
              '{ printf "%s\n" "$@"; cat; } >$$ && mv $$ "$SLURM_JOB_ID.$SLURM_JOB_MAIL_TYPE"' >mailer
            chmod 755 mailer
            mount -t tmpfs -o mode=755 tmpfs /etc/slurm
            printf '%s\n' "SLURM_CONF=$SLURM_CONF" "SLURM_BIN=$(dirname "$(command -v sacct)")" \
              "LOG=$RIG_DIR/hooks/log" "MAILER=$RIG_DIR/mailer" >/etc/slurm/steptally.env
            restart-slurm"#,
        )
    };
    let installed = INSTALLED.get_or_init(install).as_ref();
    installed.copied().map_err(|it| anyhow!("{it:#}"))
}

pub fn submit(options: &str, script: &str) -> Result<Batch> {
    install_scripts()?;
    Batch::submit(options, script)
}

pub fn await_output(job: &Batch, text: &str, times: usize) -> Result<()> {
    eventually(rig::PATIENCE, || {
        let output = job.stdout();
        ensure!(
            output.matches(text).count() >= times,
            "the output is: {output}"
        );
        Ok(())
    })
}

pub fn log() -> String {
    rig::read(rig::path("hooks/log"))
}

pub fn await_log(text: &str) -> Result<()> {
    eventually(rig::PATIENCE, || {
        ensure!(log().contains(text), "no '{text}' in the log: {}", log());
        Ok(())
    })
}

/// Runs `body` while SlurmUser cannot read the user's records. Only for cases that run alone.
pub fn with_closed_folder<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    submit("", "true")?.finish()?;
    as_admin("chmod g-rx $RIG_DIR/records/$RIG_UID")?;
    let result = body();
    as_admin("chmod g+rx $RIG_DIR/records/$RIG_UID")?;
    result
}

fn comment(id: &str) -> Result<String> {
    stdout_of(&format!("sacct -XnP -j {id} -o AdminComment"))
}

/// Waits for the job's value, and unpacks it as the readers do.
fn stored(id: &str) -> Result<Value> {
    let value = eventually(rig::PATIENCE, || {
        let comment = comment(id)?;
        let value = comment.strip_prefix("JS1:").map(String::from);
        value.with_context(|| format!("job {id} has '{comment}', and the log: {}", log()))
    })?;
    let unpack = quoted(&format!("echo {value} | base64 -d | gzip -d"));
    Ok(serde_json::from_str(&stdout_of(&format!(
        "sh -c {unpack}"
    ))?)?)
}

fn expect_used(value: &Value, node: &str, mib: u64) -> Result<()> {
    let used = value["nodes"][node]["used_memory"].as_u64();
    expect_bytes(node, used, mib * MIB).with_context(|| value.to_string())
}

/// Job Defense Shield adds up a user's jobs by partition, so each case that runs it makes its own.
fn new_partition(name: &str) -> Result<String> {
    install_scripts()?;
    let name = rig::fresh_path(name).rsplit('/').next().map(String::from);
    let name = name.context("no name")?;
    as_admin(&format!("scontrol create PartitionName={name} Nodes=ALL"))?;
    Ok(name)
}

fn reportseff(id: &str, field: &str) -> Result<f64> {
    let table = stdout_of(&format!(
        "reportseff --no-color --parsable --format JobID,{field} {id}"
    ))?;
    let percent = table.rsplit('|').find(|it| !it.trim().is_empty());
    let percent = percent.and_then(|it| it.trim().trim_end_matches('%').parse().ok());
    println!("reportseff on job {id}: {field} {percent:?}");
    percent.with_context(|| format!("no {field} in: {table}"))
}

/// The words of the user's row in one of Job Defense Shield's reports. It is asked to mail nobody.
fn shield(partition: &str, alert: &str) -> Result<Vec<String>> {
    let folder = rig::fresh_path("shield");
    fs::create_dir(&folder)?;
    let config = json!({
        "violation-logs-path": folder, "email-files-path": folder, "email-domain-name": "@invalid",
        "sender": "", "reply-to": "", "verbose": true,
        format!("{alert}-1"): {
            "cluster": "rig", "partitions": [partition], "show_all_users": true,
            "tb_hours_threshold": 0, "ratio_threshold": 1, "mean_ratio_threshold": 1,
            "median_ratio_threshold": 1, "eff_thres_pct": 100, "eff_target_pct": 100,
            "absolute_thres_hours": 0, "proportion_thres_pct": 0, "num_top_users": 5,
        },
    });
    fs::write(format!("{folder}/config.yaml"), config.to_string())?;
    let report = as_admin_reading(&format!(
        "job-defense-shield --config-file {folder}/config.yaml --{alert} -M rig -r {partition}"
    ))?;
    let row = report
        .lines()
        .find_map(|it| it.split_once(&rig::setting("RIG_USER")));
    let row = row.with_context(|| format!("no row in: {report}"))?.1;
    println!("Job Defense Shield on {partition}: {alert}{row}");
    Ok(row.split_whitespace().map(String::from).collect())
}

/// Job Defense Shield counts whole GiB, so `mib` must be close to a quarter of `limit_gib`.
fn expect_true_efficiency(job: Batch, partition: &str, mib: u64, limit_gib: u64) -> Result<()> {
    let id = job.finish()?.completed()?.id;
    stored(&id)?;
    let used = reportseff(&id, "MemEff")? / 100.0 * (limit_gib << 30) as f64;
    expect_bytes("reportseff's memory", Some(used as u64), mib * MIB)?;
    let row = shield(partition, "excess-cpu-memory")?;
    ensure!(
        row.get(2).is_some_and(|it| it == "0.25"),
        "its ratio is not 0.25: {row:?}"
    );
    let printed = stdout_of(&format!("steptally export jobstats {id}"))?;
    ensure!(
        printed == comment(&id)?,
        "the owner is shown another value: {printed}"
    );
    Ok(())
}

fn the_readers_show_a_pools_true_efficiency() -> Result<()> {
    let partition = new_partition("pool")?;
    let job = submit(
        &format!("-p {partition} --mem=4G"),
        "exec workload --plateau 20 pool",
    )?;
    expect_true_efficiency(job, &partition, 1000, 4)
}

fn the_readers_show_unequal_ranks_true_efficiency() -> Result<()> {
    let partition = new_partition("ranks")?;
    let script = "srun sh -c 'exec workload hold $((SLURM_PROCID == 1 ? 800 : 100)) sleep 20'";
    let job = submit(&format!("-p {partition} -N1 -n3 --mem=4G"), script)?;
    expect_true_efficiency(job, &partition, 1000, 4)
}

fn a_forged_record_stops_no_reader() -> Result<()> {
    let partition = new_partition("forged")?;
    let job = submit(
        &format!("-p {partition} -w node1 --mem=4G"),
        "echo $STEPTALLY_RECORD; sleep 3",
    )?;
    let job = job.finish()?;
    let honest = stored(&job.id)?;
    let path = job.output.stdout.trim();
    let mut forged = String::new();
    for line in rig::read(path).lines() {
        let mut record: Value = serde_json::from_str(line)?;
        for memory in ["memory", "job_memory"] {
            record[memory]["limit_bytes"] = json!(0);
            record[memory]["peak_bytes"] = json!(u64::MAX);
        }
        (record["cpus"], record["job"]["cpus"]) = (json!(0), json!(0));
        record["cpu"] = json!({ "user_seconds": 1e308, "system_seconds": 1e308 });
        record["gpus"] = json!([{
            "device": { "index": 0, "total_memory_bytes": 0 },
            "timeline": [{ "seconds": 1, "utilization": 7, "memory_bytes": 5 }],
        }]);
        forged += &format!("{record}\n");
    }
    fs::write(path, forged)?;
    as_admin(&format!("steptally export jobstats --store {}", job.id))?;
    ensure!(stored(&job.id)? != honest, "our own value was not replaced");
    ensure!(reportseff(&job.id, "CPUEff")? == 100.0);
    shield(&partition, "excess-cpu-memory")?;
    shield(&partition, "low-cpu-efficiency").map(drop)
}

/// The second node's GPU is given to no step.
fn gpus_reach_the_readers() -> Result<()> {
    let partition = new_partition("gpus")?;
    let options = format!("-p {partition} -w node1,node2 --gpus-per-node=1");
    let id = submit(&options, "exec gpu-load 0 8192:80:20")?
        .finish()?
        .completed()?
        .id;
    let value = stored(&id)?;
    let used = value["nodes"]["node1"]["gpu_used_memory"].as_object();
    let used = used.and_then(|it| it.values().next()?.as_u64());
    ensure!(value["gpus"] == 2 && used == Some(8192 * MIB), "{value}");
    ensure!(reportseff(&id, "GPUMem")? == 25.0, "{value}");
    let percent = reportseff(&id, "GPUEff")?;
    ensure!((25.0..=42.0).contains(&percent), "{value}");
    let row = shield(&partition, "low-gpu-efficiency")?;
    let is_same = |it: &String| it.parse().is_ok_and(|it: f64| (it - percent).abs() <= 1.0);
    ensure!(row.iter().any(is_same), "no {percent} in {row:?}");
    Ok(())
}

/// The last task has the array's own id. It ends first in one array, and last in the other.
fn each_task_of_an_array_has_its_own_value() -> Result<()> {
    let arrays = ["12 - 4 * SLURM_ARRAY_TASK_ID", "3 * SLURM_ARRAY_TASK_ID"].map(|seconds| {
        let script =
            format!("exec workload hold ${{SLURM_ARRAY_TASK_ID}}00 sleep $(({seconds} + 2))");
        submit("--array=1-3 -w node1", &script)
    });
    for array in arrays {
        let id = array?.id;
        for task in [3, 2, 1] {
            expect_used(&stored(&format!("{id}_{task}"))?, "node1", task * 100)?;
        }
    }
    Ok(())
}

fn each_component_has_its_own_value() -> Result<()> {
    let script = "srun workload hold 100 sleep 5 : workload hold 300 sleep 5";
    let job = submit("-w node1 --mem=1G : -w node2 --mem=2G -c2", script)?;
    for (offset, name, mib, cpus) in [(1, "node2", 300, 2_u64), (0, "node1", 100, 1)] {
        let value = stored(&format!("{}+{offset}", job.id))?;
        expect_used(&value, name, mib)?;
        let node = &value["nodes"][name];
        ensure!(
            node["cpus"] == cpus && node["total_memory"] == cpus << 30,
            "{value}"
        );
    }
    Ok(())
}

/// The step ignores SIGTERM, so its records come `KillWait` after the epilog has started.
fn a_cancelled_jobs_late_records_are_waited_for() -> Result<()> {
    let hold = "workload hold $((100 + 200 * SLURM_NODEID)) sh -c \"echo holding; exec sleep 600\"";
    let job = submit(
        "-w node1,node2",
        &format!("trap '' TERM; srun sh -c 'trap \"\" TERM; exec {hold}'"),
    )?;
    await_output(&job, "holding", 2)?;
    stdout_of(&format!("scancel {}", job.id))?;
    let value = stored(&job.id)?;
    expect_used(&value, "node1", 100)?;
    expect_used(&value, "node2", 300)
}

fn a_timed_out_job_has_a_value() -> Result<()> {
    let job = submit("-w node1 -t1", "exec workload hold 200 sleep 600")?;
    let value = stored(&job.id)?;
    slurm::expect_sacct_state(&job.id, "TIMEOUT")?;
    ensure!(value["total_time"].as_u64() >= Some(60), "{value}");
    expect_used(&value, "node1", 200)
}

fn a_requeued_job_has_its_last_runs_value() -> Result<()> {
    let script = r#"[ -z "$SLURM_RESTART_COUNT" ] || exec workload hold 100 sleep 3
        exec workload hold 300 sh -c 'echo holding; exec sleep 600'"#;
    let job = submit("-w node1 --requeue", script)?;
    await_output(&job, "holding", 1)?;
    stdout_of(&format!("scontrol requeue {}", job.id))?;
    expect_used(&stored(&job.id)?, "node1", 100)?;
    let rows = stdout_of(&format!("sacct -DXnP -j {} -o State,AdminComment", job.id))?;
    ensure!(rows.lines().next() == Some("REQUEUED|"), "{rows}");
    Ok(())
}

fn a_node_that_ran_no_step_counts_as_idle() -> Result<()> {
    let script = "exec workload hold 200 workload burn 2";
    let value = stored(&submit("-w node1,node2 -n3 --mem-per-cpu=1G", script)?.id)?;
    expect_used(&value, "node1", 200)?;
    let (first, second) = (&value["nodes"]["node1"], &value["nodes"]["node2"]);
    ensure!(
        first["cpus"] == 2 && first["total_memory"] == 2048 * MIB,
        "{value}"
    );
    ensure!(
        second["cpus"] == 1 && second["total_memory"] == 1024 * MIB,
        "{value}"
    );
    ensure!(first["total_time"].as_f64() > Some(1.9), "{value}");
    ensure!(second["total_time"].as_f64() < Some(0.1), "{value}");
    expect_used(&value, "node2", 0)
}

fn an_srun_and_an_salloc_have_values() -> Result<()> {
    install_scripts()?;
    for (launcher, step) in [("srun", "exec"), ("salloc", "srun")] {
        let script = format!("{step} workload hold 200 sleep 3");
        let job = Attached::start(&format!("{launcher} -w node1"), &script)?.finish()?;
        expect_used(&stored(&job.id)?, "node1", 200)?;
    }
    Ok(())
}

fn other_comments_are_left_alone() -> Result<()> {
    let pack = r#"echo '{"nodes":{},"total_time":9,"gpus":0}' | gzip | base64 -w0"#;
    for theirs in [
        "Paid | in full".into(),
        format!("JS1:{}", as_admin_reading(pack)?),
    ] {
        let job = submit("--hold", "sleep 2")?;
        as_admin(&format!(
            "scontrol update JobId={} AdminComment='{theirs}'",
            job.id
        ))?;
        stdout_of(&format!("scontrol release {}", job.id))?;
        await_log(&format!(
            "job {}: it has an AdminComment that is not steptally's",
            job.id
        ))?;
        ensure!(
            comment(&job.id)? == theirs,
            "it is now {}",
            comment(&job.id)?
        );
    }
    Ok(())
}

fn a_job_with_no_limit_is_measured_against_its_node() -> Result<()> {
    install_scripts()?;
    slurm::with_settings(&["SelectTypeParameters=CR_CPU", "DefMemPerCPU="], || {
        let job = job::sbatch("-w node1", "exec workload hold 640 sleep 3")?.completed()?;
        ensure!(job.report.memory.limit_bytes.is_none(), "it had a limit");
        let value = stored(&job.id)?;
        ensure!(
            value["nodes"]["node1"]["total_memory"] == 64000 * MIB,
            "{value}"
        );
        ensure!(reportseff(&job.id, "MemEff")? == 1.0, "{value}");
        Ok(())
    })
}

fn a_closed_folder_is_named_in_the_log() -> Result<()> {
    let id = with_closed_folder(|| {
        let id = submit("-w node1", "exec workload hold 100 sleep 2")?
            .finish()?
            .completed()?
            .id;
        await_log(&format!(
            "nothing is stored for job {id}: uid 61200 may not read"
        ))?;
        Ok(id)
    })?;
    let refused = process::run(&format!("steptally export jobstats --store {id}"))?;
    ensure!(
        refused.stderr.contains("a Slurm operator"),
        "an ordinary user got: {refused}"
    );
    ensure!(comment(&id)?.is_empty(), "a value was stored");
    as_admin(&format!("steptally export jobstats --store {id}"))?;
    expect_used(&stored(&id)?, "node1", 100)
}
