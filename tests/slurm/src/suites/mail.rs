//! The packaged MailProg under slurmctld, with a mailer that only writes files.

use anyhow::{Context, Result, ensure};

use super::jobstats::{SLURM_USER, await_log, await_output, log, submit, with_closed_folder};
use crate::case::{Case, case};
use crate::process::{quoted, stdout_of};
use crate::rig::{self, eventually};

pub fn cases() -> Vec<Case> {
    let all = [
        case!(a_job_that_ends_well_gets_its_summary_and_advice),
        case!(a_job_killed_for_memory_is_told_why).needs(rig::ENFORCEMENT),
        case!(a_cancelled_steps_record_is_waited_for),
        case!(a_requeued_job_is_told_of_its_last_run),
        case!(an_array_gets_one_mail_about_all_tasks),
        case!(each_task_can_get_its_own_mail),
        case!(a_heterogeneous_job_is_told_of_each_component),
        case!(a_job_that_never_started_gets_the_plain_mail),
        case!(a_jobs_name_stays_text),
        case!(a_closed_folder_leaves_the_plain_mail).alone(),
    ];
    Vec::from_iter(all.map(|it| it.needs(SLURM_USER)))
}

#[derive(Debug)]
struct Mail {
    subject: String,
    body: String,
}

impl Mail {
    /// Waits for it. `kind` is Slurm's word, such as `Ended`.
    fn of(id: &str, kind: &str) -> Result<Self> {
        let text = eventually(rig::PATIENCE, || {
            Ok(std::fs::read_to_string(rig::path(&format!(
                "hooks/{id}.{kind}"
            )))?)
        });
        let text =
            text.with_context(|| format!("no {kind} mail of job {id}; the log: {}", log()))?;
        let ["-s", subject, "tester", body] = Vec::from_iter(text.splitn(4, '\n'))[..] else {
            anyhow::bail!("the mailer got other arguments: {text}");
        };
        Ok(Self {
            subject: subject.into(),
            body: body.into(),
        })
    }

    fn expect(&self, phrases: &[&str]) -> Result<()> {
        let text = Vec::from_iter(self.body.split_whitespace()).join(" ");
        for phrase in phrases {
            ensure!(
                text.contains(phrase),
                "no '{phrase}' in {self:?}; the log: {}",
                log()
            );
        }
        Ok(())
    }

    fn expect_plain(&self) -> Result<()> {
        ensure!(
            self.subject.starts_with("Slurm Job_id=") && self.body.is_empty(),
            "{self:?}"
        );
        Ok(())
    }
}

fn a_job_that_ends_well_gets_its_summary_and_advice() -> Result<()> {
    let options = "--mail-type=ALL -J roomy --mem=8G -c4";
    let job = submit(options, "exec workload hold 500 sleep 20")?
        .finish()?
        .completed()?;
    let summary = job
        .output
        .stderr
        .lines()
        .find_map(|it| it.split_once("peak memory "));
    let peak = summary.context("the job printed no summary")?.1;
    let mail = Mail::of(&job.id, "Ended")?;
    mail.expect(&[
        "(roomy): completed",
        peak,
        "6% of the 8 GiB",
        "of 4 CPUs busy",
        "#SBATCH --mem=",
    ])?;
    Mail::of(&job.id, "Began")?.expect_plain()
}

fn a_job_killed_for_memory_is_told_why() -> Result<()> {
    let job = submit(
        "--mail-type=FAIL --mem=300M",
        "sleep 16; exec workload grow 900",
    )?;
    Mail::of(&job.id, "Failed")?.expect(&[
        "peak memory",
        "of the 300 MiB requested",
        "What to do:",
        "--mem=",
    ])
}

/// A checkpoint is there, and the last record comes only `KillWait` after the mail.
fn a_cancelled_steps_record_is_waited_for() -> Result<()> {
    let script =
        "trap '' TERM; sleep 17; exec workload hold 256 sh -c 'echo holding; exec sleep 600'";
    let job = submit("--mail-type=END --mem=1G", script)?;
    await_output(&job, "holding", 1)?;
    stdout_of(&format!("scancel {}", job.id))?;
    Mail::of(&job.id, "Ended")?.expect(&["cancelled after", "25% of the 1 GiB requested"])
}

fn a_requeued_job_is_told_of_its_last_run() -> Result<()> {
    let script = r#"[ -z "$SLURM_RESTART_COUNT" ] || exec workload hold 256 sleep 2
        echo first; exec sleep 600"#;
    let job = submit("--mail-type=END,REQUEUE --requeue --mem=1G", script)?;
    await_output(&job, "first", 1)?;
    stdout_of(&format!("scontrol requeue {}", job.id))?;
    Mail::of(&job.id, "Requeued")?.expect_plain()?;
    Mail::of(&job.id, "Ended")?.expect(&["run 2 of 2: completed", "25% of the 1 GiB"])
}

fn an_array_gets_one_mail_about_all_tasks() -> Result<()> {
    let script = "workload hold 100 sleep 3; [ $SLURM_ARRAY_TASK_ID != 2 ]";
    let job = submit("--mail-type=END,FAIL --array=1-3", script)?;
    let mail = Mail::of(&job.id, "Failed")?;
    ensure!(mail.subject.starts_with("Slurm Array Summary"), "{mail:?}");
    mail.expect(&[
        "has 3 tasks: 2 completed, 1 failed",
        "Peak memory",
        "sbatch --array=2",
    ])
}

/// The last task has the array's own id.
fn each_task_can_get_its_own_mail() -> Result<()> {
    let options = "--mail-type=END,ARRAY_TASKS --array=1-2 --mem=1G";
    let job = submit(
        options,
        "exec workload hold $((256 * SLURM_ARRAY_TASK_ID)) sleep 2",
    )?;
    Mail::of(&job.id, "Ended")?.expect(&[&format!("Job {}_2: peak", job.id), "50% of the 1 GiB"])
}

fn a_heterogeneous_job_is_told_of_each_component() -> Result<()> {
    let script = "srun workload hold 100 sleep 3 : workload hold 512 sleep 3";
    let job = submit("--mail-type=END --mem=1G : --mem=2G", script)?;
    Mail::of(&job.id, "Ended")?.expect(&["has 2 components", "of the 1 GiB", "25% of the 2 GiB"])
}

fn a_job_that_never_started_gets_the_plain_mail() -> Result<()> {
    let job = submit("--mail-type=END --hold", "true")?;
    stdout_of(&format!("scancel {}", job.id))?;
    Mail::of(&job.id, "Ended")?.expect_plain()
}

fn a_jobs_name_stays_text() -> Result<()> {
    let name = quoted("a $(b) `c`\nBcc: d\n~!e\n.\n");
    let job = submit(&format!("--mail-type=END -J {name}"), "sleep 2")?;
    let mail = Mail::of(&job.id, "Ended")?;
    ensure!(
        mail.subject.contains("Name=a $(b) `c` Bcc: d ~!e . "),
        "{mail:?}"
    );
    let acts = |it: &str| it.starts_with(['~', '.']) || it.starts_with("Bcc");
    ensure!(!mail.body.lines().any(acts), "{mail:?}");
    mail.expect(&[r"a $(b) `c`\x0aBcc: d\x0a~!e", "peak memory"])
}

fn a_closed_folder_leaves_the_plain_mail() -> Result<()> {
    with_closed_folder(|| {
        let job = submit("--mail-type=END", "sleep 2")?;
        Mail::of(&job.id, "Ended")?.expect_plain()?;
        await_log(&format!(
            "job {} has no summary: uid 61200 may not read",
            job.id
        ))
    })
}
