//! What a job is told without being killed: `enforce=warn`, the warning signal, and odd requests.

use anyhow::{Result, ensure};

use super::{expect_said, explain, only_verdict};
use crate::case::{Case, Need, case};
use crate::job::{self, Attached, Batch};
use crate::process;
use crate::rig::{self, eventually, mem, scaled, workload};
use crate::truth::expect_bytes;

const WARN: Need = Need {
    what: "enforce=warn and no ConstrainRAMSpace",
    is_met: || !(rig::ENFORCEMENT.is_met)() && !rig::has_memory_cgroup(),
};
const WOULD: &str = "would have been killed";

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_runaway_is_warned_once_and_runs_on).needs(WARN),
        case!(an_orphan_is_warned_of).needs(WARN),
        case!(copies_on_write_are_warned_of).needs(WARN),
        case!(steps_over_together_are_warned_once).needs(WARN),
        case!(the_warning_signal_comes_at_its_share),
        case!(a_malformed_signal_is_refused),
        case!(a_tighter_rlimit_is_named),
        case!(a_spared_pool_is_told_why_slurms_figure_differs),
    ]
}

fn a_runaway_is_warned_once_and_runs_on() -> Result<()> {
    let job = job::srun(&mem(400), &format!("{} hold 1000", workload()))?.completed()?;
    job.truth()?.expect_memory(&job.report.memory)?;
    let verdict = only_verdict(&job, WOULD)?;
    ensure!(
        verdict.mem_bytes >= Some(scaled(1000)),
        "the advice is below what the job went on to use: {verdict:?}"
    );
    Ok(())
}

fn an_orphan_is_warned_of() -> Result<()> {
    let job = job::srun(&mem(200), &format!("{} orphan", workload()))?.completed()?;
    only_verdict(&job, WOULD).map(drop)
}

/// Only page tables can prove this breach.
fn copies_on_write_are_warned_of() -> Result<()> {
    let job = Attached::srun(&mem(600), &format!("{} --plateau 1000 cow", workload()))?;
    wait_for_warning(&job.id)?;
    process::stdout_of(&format!("scancel {}", job.id))?;
    only_verdict(&job.finish()?, WOULD).map(drop)
}

fn wait_for_warning(id: &str) -> Result<()> {
    eventually(rig::PATIENCE, || {
        ensure!(!explain(id)?.verdicts.is_empty(), "no warning");
        Ok(())
    })
}

fn steps_over_together_are_warned_once() -> Result<()> {
    let done = rig::fresh_path("done");
    let script = format!(
        "mkfifo {done}; {0} --plateau 0 hold 260 srun {0} hold 340 cat {done}",
        workload()
    );
    let job = Batch::submit(&mem(500), &script)?;
    wait_for_warning(&job.id)?;
    std::fs::write(done, "")?;
    let job = job.finish()?.completed()?;
    expect_bytes("the peak", job.report.memory.peak_bytes, scaled(600))?;
    only_verdict(&job, WOULD).map(drop)
}

/// The shell catches the signal. The workload does not, so it must not get it.
fn the_warning_signal_comes_at_its_share() -> Result<()> {
    let script = format!(
        "trap 'echo warned' USR1; {0} hold 300; echo below
        exec 3<&0; {0} pause 700 <&3 & wait; wait",
        workload()
    );
    let launcher = format!("srun {} --tally-signal=USR1@50%", mem(1000));
    let mut job = Attached::start(&launcher, &script)?;
    job.process.expect("below")?;
    job.process.expect("warned")?;
    let job = job.finish()?.completed()?;
    let count = |word| job.output.stdout.matches(word).count();
    ensure!(
        (count("warned"), count("truth ")) == (1, 2),
        "{}",
        job.output
    );
    expect_said(&job.output, "killed", 0)
}

fn a_malformed_signal_is_refused() -> Result<()> {
    for (value, named) in [("KILL", "\"KILL\""), ("USR1@lots", "\"lots\"")] {
        let output = process::run(&format!("srun --tally-signal={value} echo ran"))?;
        ensure!(
            !output.status.success() && output.stdout.is_empty() && output.stderr.contains(named),
            "{output}"
        );
    }
    Ok(())
}

/// As with VSizeFactor, or a limit that srun carries over from the login node.
fn a_tighter_rlimit_is_named() -> Result<()> {
    let launcher = "prlimit --as=2000000000 srun --mem=8G";
    let job = Attached::start(launcher, "exec workload hold 20")?.finish()?;
    let findings = explain(&job.id)?.findings;
    ensure!(
        findings.iter().any(|it| it.starts_with("RLIMIT_AS")),
        "{findings:?}"
    );
    Ok(())
}

fn a_spared_pool_is_told_why_slurms_figure_differs() -> Result<()> {
    let job = job::srun(&mem(2048), &format!("{} pool", workload()))?.completed()?;
    let explanation = explain(&job.id)?;
    let says_why = |it: &String| it.contains("sum of RSS") && it.contains("processes share");
    ensure!(
        explanation.verdicts.is_empty() && explanation.findings.iter().any(says_why),
        "{explanation:?}"
    );
    Ok(())
}
