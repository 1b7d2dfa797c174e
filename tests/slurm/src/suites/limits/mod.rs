//! Jobs that outgrow their memory: who ends them, and what they are told.

mod kernel;
mod kills;
mod policy;
mod run;
mod warnings;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::case::Case;
use crate::job::Ended;
use crate::process::{Output, stdout_of};
use crate::rig::{self, workload};

pub use self::run::cases as under_run;

pub fn cases() -> Vec<Case> {
    let ours = kills::cases().into_iter().chain(policy::cases());
    let ours = ours.map(|it| it.needs(rig::NO_KERNEL_LIMIT).needs(rig::ENFORCEMENT));
    let kernels = kernel::cases().into_iter();
    ours.chain(warnings::cases())
        .chain(kernels.map(|it| it.needs(rig::KERNEL_LIMIT)))
        .collect()
}

/// A command that holds `mib` until it is killed, so that no case races against the sampler.
pub fn holds_on(mib: u64) -> String {
    format!("{} hold {mib} sleep 1000", workload())
}

#[derive(Debug, Deserialize)]
pub struct Verdict {
    pub headline: String,
    pub details: Vec<String>,
    pub advice: String,
    pub mem_bytes: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub struct Explanation {
    pub verdicts: Vec<Verdict>,
    pub findings: Vec<String>,
}

pub fn explain(id: &str) -> Result<Explanation> {
    let json = stdout_of(&format!("steptally explain {id} --json"))?;
    serde_json::from_str(&json).with_context(|| format!("not an explanation: {json:.400}"))
}

/// The job's one verdict, which must have `words` both in `explain` and, once, on its stderr.
pub fn only_verdict(job: &Ended, words: &str) -> Result<Verdict> {
    expect_said(&job.output, words, 1)?;
    let mut verdicts = explain(&job.id)?.verdicts;
    ensure!(
        verdicts.len() == 1 && verdicts[0].headline.contains(words),
        "not one verdict with '{words}': {verdicts:?}"
    );
    Ok(verdicts.remove(0))
}

pub fn expect_said(output: &Output, words: &str, times: usize) -> Result<()> {
    let lines = output.steptally_lines();
    let count = lines.iter().filter(|it| it.contains(words)).count();
    ensure!(
        count == times,
        "'{words}' was said {count} times, not {times}: {output}"
    );
    Ok(())
}

pub fn expect_steps(job: &Ended, outcomes: &[(&str, &str)]) -> Result<()> {
    for (step, outcome) in outcomes {
        let found = &job.report.step(step)?.outcome;
        ensure!(
            found == outcome,
            "step {step} is {found}, not {outcome}: {}",
            job.output
        );
    }
    Ok(())
}

impl Verdict {
    pub fn expect_detail(&self, words: &str) -> Result<()> {
        ensure!(
            self.details.iter().any(|it| it.contains(words)),
            "no detail has '{words}': {self:?}"
        );
        Ok(())
    }

    /// The option that the advice names, such as `--mem=2G`.
    pub fn advised_option(&self) -> Result<&str> {
        ensure!(self.mem_bytes.is_some(), "no size is advised: {self:?}");
        let mut words = self.advice.split(' ');
        let option = words.find(|it| it.starts_with("--mem="));
        option.with_context(|| format!("no --mem= in: {}", self.advice))
    }
}
