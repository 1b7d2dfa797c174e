//! The command line and the `--tally` options, as a user of a real cluster meets them.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::case::{Case, Need, case};
use crate::job::{self, Attached, ROOMY};
use crate::process::{self, stdout_of};
use crate::report::Report;
use crate::rig::{self, eventually};

const TMUX: Need = Need {
    what: "tmux",
    is_met: || rig::has_program("tmux"),
};
/// Leaves one dead `workload`, and one that holds 60 MiB until the input ends.
const DEAD_AND_LIVE: &str = "workload hold 30; workload pause 60";

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_summary_ends_with_the_advice),
        case!(a_user_chooses_the_summary),
        case!(a_copy_goes_only_to_the_users_own_folder),
        case!(top_shows_the_live_and_the_dead_here_and_through_slurm),
        case!(top_follows_a_job_to_its_end_in_a_terminal).needs(TMUX),
        case!(doctor_sees_the_plugin_and_that_nothing_enforces).needs(rig::NO_KERNEL_LIMIT),
    ]
}

fn expect_words(text: &str, words: &[&str]) -> Result<()> {
    let squeezed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let absent = words.iter().find(|it| !squeezed.contains(**it));
    ensure!(absent.is_none(), "no {absent:?} in:\n{text}");
    Ok(())
}

fn the_summary_ends_with_the_advice() -> Result<()> {
    let job = job::sbatch("--mem=1G -c4 -J advised", "workload hold 100")?.completed()?;
    let advice = stdout_of("steptally advise --name advised")?;
    let options: Vec<_> = advice
        .lines()
        .filter_map(|it| it.strip_prefix("#SBATCH "))
        .collect();
    ensure!(
        options.len() == 3 && options[1] == "--cpus-per-task=1",
        "{advice}"
    );
    expect_words(&job.output.stderr, &options[..2])?;
    expect_words(
        &stdout_of("steptally list --name advised")?,
        &[&job.id, "advised completed"],
    )
}

fn a_user_chooses_the_summary() -> Result<()> {
    let silent = job::srun(&format!("{ROOMY} --tally-summary=off"), "true")?.completed()?;
    ensure!(
        silent.output.steptally_lines().is_empty(),
        "{}",
        silent.output
    );
    let job = job::sbatch(
        &format!("{ROOMY} --tally-summary=step"),
        "srun true; srun true",
    )?;
    expect_words(&job.output.stderr, &[&format!("step {}.1:", job.id)])
}

fn a_copy_goes_only_to_the_users_own_folder() -> Result<()> {
    let own = rig::fresh_path("copies");
    stdout_of(&format!("mkdir {own}"))?;
    let job = job::sbatch(&format!("{ROOMY} --tally-copy={own}"), "srun true")?.completed()?;
    let copy = Report::parse(&stdout_of(&format!(
        "steptally report {} --json --dir {own}",
        job.id
    ))?)?;
    copy.step("batch").and(copy.step("0"))?;
    let foreign = stdout_of(&format!("find {own} ! -uid {}", rig::setting("RIG_UID")))?;
    ensure!(foreign.is_empty(), "not the user's: {foreign}");

    let roots = rig::path("roots-folder");
    std::fs::create_dir(&roots)?;
    let job =
        job::srun(&format!("{ROOMY} --tally-copy={}", roots.display()), "true")?.completed()?;
    ensure!(
        Path::read_dir(&roots)?.count() == 0,
        "it wrote to root's folder"
    );
    expect_words(
        &job.output.stderr,
        &["--tally-copy wrote no copy", "not yours"],
    )?;
    let refused = process::run("srun --tally-copy=relative true")?;
    ensure!(!refused.status.success(), "{refused}");
    expect_words(&refused.stderr, &["absolute path"])
}

fn paused_job() -> Result<Attached> {
    let mut job = Attached::start("srun --mem=200M -w node1", DEAD_AND_LIVE)?;
    job.process.expect("at ")?;
    Ok(job)
}

fn expect_view(command: &str) -> Result<()> {
    eventually(rig::RECORD_PATIENCE, || {
        let words = [
            "of 200 MiB on node1",
            "workload live 60.",
            "workload dead - - 30.",
        ];
        expect_words(&stdout_of(command)?, &words)
    })
}

fn top_shows_the_live_and_the_dead_here_and_through_slurm() -> Result<()> {
    let job = paused_job()?;
    expect_view(&format!("steptally top {} --once", job.id))?;
    expect_view(&format!("steptally top {} --once --node node1", job.id))?;
    job.finish()?.completed()?.report.step("1").map(drop)
}

fn top_follows_a_job_to_its_end_in_a_terminal() -> Result<()> {
    let job = paused_job()?;
    let tmux = format!("env SHELL=/bin/sh tmux -S {}", rig::fresh_path("tmux"));
    let top = format!("steptally top {}", job.id);
    let script = format!("{top}; echo left $?; {top} -w node1; echo ended $?; read line");
    stdout_of(&format!("{tmux} new-session -d -x 100 -y 24 '{script}'"))?;
    let screen = format!("{tmux} capture-pane -p");
    expect_view(&screen)?;
    stdout_of(&format!("{tmux} send-keys q"))?;
    job::report_when(&job.id, |it| it.step("1").map(drop))?;
    expect_view(&screen)?;
    job.finish()?.completed()?;
    eventually(rig::RECORD_PATIENCE, || {
        expect_words(
            &stdout_of(&screen)?,
            &["left 0", "completed after", "ended 0"],
        )
    })?;
    stdout_of(&format!("{tmux} send-keys Enter")).map(drop)
}

fn doctor_sees_the_plugin_and_that_nothing_enforces() -> Result<()> {
    let output = process::run("steptally doctor")?;
    ensure!(output.status.code() == Some(1), "{output}");
    expect_words(
        &output.stdout,
        &[
            "ok the plugin is on line 1",
            "FAULT nothing enforces memory",
        ],
    )
}
