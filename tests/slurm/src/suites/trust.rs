//! What a user controls cannot steer root, and users' records are their own.

use anyhow::{Result, ensure};

use crate::case::{Case, case};
use crate::job::{self, Batch, ROOMY};
use crate::node;
use crate::process::{self, Output, quoted, stdout_of};
use crate::rig::{self, with_plugin_options};
use crate::slurm::{as_admin, as_admin_reading};

const ADMINS: u32 = 61300;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(only_the_owner_and_the_admins_read_a_record),
        case!(planted_links_lead_nowhere),
        case!(names_and_environment_choose_no_path),
        case!(nothing_leaks_into_a_task),
        case!(no_user_can_lock_a_job_out),
        case!(reading_anothers_shared_memory_gets_nobody_killed).needs(rig::ENFORCEMENT),
        case!(giving_pages_back_is_no_cover_for_growth).needs(rig::ENFORCEMENT),
    ];
    cases.map(Case::alone).into()
}

fn only_the_owner_and_the_admins_read_a_record() -> Result<()> {
    for mode in ["2755", "3777"] {
        let dir = rig::fresh_path("dir");
        as_admin(&format!("install -d -m {mode} -g {ADMINS} {dir}"))?;
        with_plugin_options(&format!("dir={dir}"), || {
            let mut job = job::Attached::srun(ROOMY, "workload pause 10")?;
            job.process.expect("at holding")?;
            job::report_when(&job.id, |it| it.node().map(drop))?;
            let read_by = |groups: &str, command: &str| {
                as_admin_reading(&format!(
                    "setpriv --reuid=61235 --regid=61235 {groups} {command} 2>&1 || true"
                ))
            };
            let search = format!("grep -rs peak_bytes {dir} /run/steptally");
            let report = format!("steptally report --json {}", job.id);
            let while_running = read_by("--clear-groups", &search)?;
            job.finish()?.completed()?;
            for seen in [
                while_running,
                read_by("--clear-groups", &search)?,
                read_by("--clear-groups", &report)?,
            ] {
                ensure!(
                    !seen.contains("peak_bytes"),
                    "another user read: {seen:.200}"
                );
            }
            let admins_view = read_by(&format!("--groups={ADMINS}"), &report)?;
            ensure!(
                admins_view.contains("peak_bytes"),
                "mode {mode}: {admins_view}"
            );
            Ok(())
        })?;
    }
    Ok(())
}

/// A folder of root's with one secret in it, and a check that it is still just so.
fn bait() -> Result<(String, impl Fn() -> Result<()>)> {
    let path = rig::fresh_path("bait");
    as_admin(&format!(
        "mkdir -m 700 {path}; echo a-secret >{path}/node1.jsonl"
    ))?;
    let listing = format!("find {path} -printf '%p %s %T@ %u %m\\n'");
    let before = as_admin_reading(&listing)?;
    let is_untouched = move || {
        let after = as_admin_reading(&listing)?;
        ensure!(after == before, "root touched the bait: {after}");
        ensure!(
            as_admin("grep -rq a-secret $RIG_DIR/records").is_err(),
            "root copied the secret"
        );
        Ok(())
    };
    Ok((path, is_untouched))
}

/// Each job replaces part of the way to its own record.
fn planted_links_lead_nowhere() -> Result<()> {
    let (bait, is_untouched) = bait()?;
    job::srun(ROOMY, "true")?.completed()?;
    let plants = [
        format!("ln -s {bait} $folder"),
        format!("mkdir $folder; ln -s {bait}/node1.jsonl $STEPTALLY_RECORD"),
        format!("mkdir $folder; ln -s {bait}/node1.jsonl $folder/.node1.jsonl"),
        "mkdir $folder; mkfifo $STEPTALLY_RECORD".into(),
    ];
    for plant in plants {
        let job = Batch::submit(
            ROOMY,
            &format!("folder=$(dirname $STEPTALLY_RECORD); echo $folder; {plant}"),
        )?;
        let output = job.output()?.succeeded()?;
        ensure!(!output.stderr.contains("a-secret"), "{output}");
        is_untouched()?;
        stdout_of(&format!("rm -r {}", output.stdout))?;
    }
    job::srun(ROOMY, "true")?.completed()?;
    node::expect_empty_spool()
}

fn names_and_environment_choose_no_path() -> Result<()> {
    let (bait, is_untouched) = bait()?;
    let way_out = format!("../../../../../../..{bait}");
    let paths = [
        "SLURM_CLUSTER_NAME",
        "SLURMD_NODENAME",
        "SLURM_JOB_ACCOUNT",
        "STEPTALLY_RECORD",
        "STEPTALLY_DIR",
    ];
    let forged = paths.map(|it| format!("{it}={way_out}")).join(" ");
    let link = rig::fresh_path("link");
    stdout_of(&format!("ln -s {bait} {link}"))?;
    let options =
        format!("{ROOMY} --job-name={way_out} --tally-copy={link} --export=ALL,SLURM_JOB_UID=0");
    let job = job::Attached::start(&format!("env {forged} srun {options}"), "true")?
        .finish()?
        .completed()?;
    ensure!(job.report.node()?.node == "node1", "{:?}", job.report);
    is_untouched()
}

fn nothing_leaks_into_a_task() -> Result<()> {
    // Above signal 31, glibc treats its own two differently once a program has threads.
    let script = quoted(
        r"ls /proc/$$/fd; umask; nice; exec sed -n '/^SigBlk/p; s/^SigIgn:.\{9\}//p' /proc/self/status",
    );
    let view = || process::run(&format!("srun {ROOMY} sh -c {script}"))?.succeeded();
    let (with, without) = (view()?, rig::with_plugstack("", view)?);
    ensure!(
        with.stdout == without.stdout && with.stderr != without.stderr,
        "with: {with}\nwithout: {without}"
    );
    Ok(())
}

fn no_user_can_lock_a_job_out() -> Result<()> {
    let grab = "for path in /run/steptally/rig/node1/$SLURM_JOB_ID*; do flock -s $path echo locked $path; done; true";
    let job = job::Attached::start(&format!("srun {ROOMY}"), grab)?
        .finish()?
        .completed()?;
    let Output { stdout, stderr, .. } = &job.output;
    ensure!(
        !stdout.contains(".lock") && stderr.contains(".lock: Permission denied"),
        "{}",
        job.output
    );
    Ok(())
}

/// The file is newer than the step, and is first root's and then the user's own.
fn reading_anothers_shared_memory_gets_nobody_killed() -> Result<()> {
    for maker in ["", "as-user"] {
        let mut job =
            job::Attached::srun("--mem=50M", "workload --plateau 0.5 reader /dev/shm/table")?;
        job.process.expect("at waiting")?;
        as_admin(&format!("{maker} fallocate -l 200M /dev/shm/table"))?;
        let job = job.finish();
        as_admin("rm /dev/shm/table")?;
        job?.completed()?;
    }
    Ok(())
}

fn giving_pages_back_is_no_cover_for_growth() -> Result<()> {
    job::srun("--mem=2400M", "workload recycler")?
        .report
        .expect_outcome("over_limit")
}
