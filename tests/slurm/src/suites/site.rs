//! `steptally site` and its index, on jobs that really ran. The cluster warns, and has four nodes.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::case::{Case, case};
use crate::job::{self, Attached};
use crate::process::{self, stdout_of};
use crate::rig::{self, eventually, with_plugin_options, with_plugstack};
use crate::share::{FUSE, Share};
use crate::slurm::{FOUR_NODES, SLURMDBD, as_admin, as_admin_reading};

const INDEX: &str = "--index /var/cache/steptally/index.sqlite";

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(a_first_report_has_the_waste_the_kills_and_the_nodes)
            .needs(SLURMDBD)
            .needs(FOUR_NODES)
            .needs(rig::OWN_CGROUP),
        case!(a_running_job_ends_in_an_index_that_is_not_updated),
        case!(a_user_gets_nothing_from_roots_index),
        case!(root_reports_where_it_is_squashed).needs(FUSE),
    ];
    cases.map(Case::alone).into()
}

/// Runs `body` with a dir= of its own, and no index yet.
fn apart(body: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    let dir = rig::fresh_path("records");
    as_admin("rm -rf /var/cache/steptally")?;
    with_plugin_options(&format!("dir={dir}"), || body(&dir))
}

/// A warning, as of an index that is passed over, would spoil the JSON.
fn as_root(command: &str) -> Result<Value> {
    Ok(serde_json::from_str(&as_admin_reading(&format!(
        "steptally {command} --json 2>&1"
    ))?)?)
}

fn each(list: &Value, key: &str) -> Value {
    list.as_array()
        .into_iter()
        .flatten()
        .map(|it| it[key].clone())
        .collect()
}

fn a_first_report_has_the_waste_the_kills_and_the_nodes() -> Result<()> {
    apart(|dir| {
        let since = as_admin_reading("date +%s")?;
        let hold = |options: &str, mib: u32| {
            job::sbatch(options, &format!("workload --plateau 8 hold {mib}"))?.completed()
        };
        let idle = hold("-w node1 --mem=4G -c4", 100)?;
        let default = hold("-w node1", 20)?;
        let over = hold("-w node1 --mem=100M", 300)?;
        with_plugstack(
            &rig::read(rig::path("plugstack.conf")).replace(dir, &format!("{dir} cgroup=off")),
            || job::sbatch("-w node2", "true")?.completed(),
        )?;
        let unseen = with_plugstack("", || {
            let batch = job::Batch::submit("-w node3", "true")?;
            batch.output().map(|_| batch.id)
        })?;
        // On 22.05 a short job's nodes can reach slurmdbd after its end.
        eventually(rig::PATIENCE, || {
            let known = as_admin_reading(&format!(
                "sacct -aXnP -S uts{since} -N node3 -o JobID,State"
            ))?;
            ensure!(
                known == format!("{unseen}|COMPLETED"),
                "sacct has {known:?}"
            );
            Ok(())
        })?;

        let site = format!("site -S {since} -E {}", as_admin_reading("date +%s%3N")?);
        let report = as_root(&site)?;
        as_admin("steptally index")?;
        ensure!(
            as_root(&format!("{site} {INDEX}"))? == report,
            "the index changes the report"
        );
        let problems = each(&report["nodes"], "problem");
        ensure!(
            problems == json!([null, "no_cgroup", "silent", "no_jobs"]),
            "{}",
            report["nodes"]
        );
        ensure!(
            each(&report["would_kill"], "job") == json!([over.id]),
            "{report}"
        );
        ensure!(each(&as_root("list -s would_kill")?["jobs"], "job") == json!([over.id]));
        let by_margin = as_root(&format!("{site} --margin 190M,230M"))?;
        ensure!(
            each(&by_margin["margins"], "jobs") == json!([1, 0]),
            "{by_margin}"
        );

        // Only the first job could have given anything back: all but about 150 MiB, and three CPUs.
        let listed = as_root(&format!("list {},{}", idle.id, default.id))?;
        let hours = listed["jobs"][0]["elapsed_seconds"]
            .as_f64()
            .context("no time")?
            / 3600.0;
        let spare = |key: &str| report["total"][key]["recoverable"].as_f64().unwrap_or(0.0) / hours;
        ensure!((3.8..3.9).contains(&spare("gib_hours")), "{report}");
        ensure!((spare("core_hours") - 3.0).abs() < 0.01, "{report}");
        ensure!(
            listed["jobs"][1]["wasted_gib_hours"].as_f64() > Some(0.0),
            "{listed}"
        );
        Ok(())
    })
}

fn a_running_job_ends_in_an_index_that_is_not_updated() -> Result<()> {
    apart(|dir| {
        let job = Attached::srun("--mem=1G", "workload pause 60")?;
        let outcomes = || {
            anyhow::Ok(each(
                &as_root(&format!("list --dir {dir} {INDEX}"))?["jobs"],
                "outcome",
            ))
        };
        eventually(rig::PATIENCE, || {
            ensure!(
                as_root("index")?["jobs"] == 1 && outcomes()? == json!(["running"]),
                "nothing is delivered"
            );
            Ok(())
        })?;
        job.finish()?.completed()?;
        eventually(rig::RECORD_PATIENCE, || {
            ensure!(outcomes()? == json!(["completed"]), "{}", outcomes()?);
            Ok(())
        })
    })
}

fn a_user_gets_nothing_from_roots_index() -> Result<()> {
    apart(|_| {
        as_admin("srun -J secret true")?;
        job::srun("-J mine", "true")?.completed()?;
        as_admin("steptally index")?;
        ensure!(
            !process::run("cat /var/cache/steptally/index.sqlite")?
                .status
                .success()
        );
        stdout_of("steptally index")?;
        for choice in ["", INDEX] {
            let listed = stdout_of(&format!("steptally list -a {choice}"))?;
            ensure!(
                listed.contains("mine") && !listed.contains("secret"),
                "{listed}"
            );
        }
        let report = stdout_of("steptally site")?;
        ensure!(
            report.contains("the jobs of 1 user are left out")
                && !report.contains("delivered nothing"),
            "{report}"
        );
        Ok(())
    })
}

fn root_reports_where_it_is_squashed() -> Result<()> {
    let share = Share::mount()?;
    as_admin("rm -rf /var/cache/steptally")?;
    with_plugin_options(&format!("dir={}", share.path), || {
        job::sbatch("--mem=1G", "true")?.completed()?;
        ensure!(
            as_admin(&format!("ls {}/{}", share.path, rig::setting("RIG_UID"))).is_err(),
            "root is not squashed"
        );
        ensure!(as_root("site")?["total"]["jobs"] == 1);
        let counts = as_root("index")?;
        ensure!(
            counts["jobs"] == 1 && counts["unindexed_jobs"] == 0,
            "{counts}"
        );
        ensure!(as_root(&format!("site {INDEX}"))?["total"]["jobs"] == 1);
        Ok(())
    })
}
