//! Seeded random process trees against their own model. `TEST_SEEDS` says how many.

use anyhow::{Result, ensure};

use crate::case::Case;
use crate::job::{self, ROOMY};
use crate::report::Report;
use crate::rig;
use crate::truth::{Truth, is_tight};

const USUAL_SEEDS: u32 = 10;

pub fn cases() -> Vec<Case> {
    vec![
        Case::new("plugin", || tally("plugin", under_plugin))
            .needs(rig::PLUGIN)
            .alone()
            .undisturbed(),
        Case::new("run", || tally("steptally run", under_run))
            .alone()
            .undisturbed(),
    ]
}

fn under_plugin(command: &str) -> Result<(Truth, Report)> {
    let job = job::srun(ROOMY, command)?.completed()?;
    Ok((job.truth()?, job.report))
}

fn under_run(command: &str) -> Result<(Truth, Report)> {
    let (output, report) = job::measure("", command)?;
    Ok((Truth::in_turn(&output.succeeded()?.stdout)?, report))
}

/// 5% of the seeds. About 2% come out wide, as chance has it, so fewer than 100 seeds are allowed a
/// larger share: 2 of 10, which a sound build exceeds once in 1,000 runs.
fn most_wide(seeds: u32) -> u32 {
    (seeds * 5 / 100).max(2 + seeds * 3 / 100)
}

fn tally(how: &str, measure: fn(&str) -> Result<(Truth, Report)>) -> Result<()> {
    let seeds = rig::setting("TEST_SEEDS").parse().unwrap_or(USUAL_SEEDS);
    let mut outside = Vec::new();
    let mut tight = 0;
    for seed in 1..=seeds {
        let command = format!("{} random {seed}", rig::workload());
        let (truth, report) = measure(&command)?;
        tight += u32::from(is_tight(&report.memory, truth.peak_bytes));
        if let Err(error) = truth.expect_within_bounds(&report.memory) {
            outside.push(format!("{command}: {error}"));
        }
    }
    let inside = seeds as usize - outside.len();
    println!(
        "random trees, {how}: {inside} of {seeds} inside the bounds; {tight} with bounds under 10% + 16 MiB apart"
    );
    ensure!(outside.is_empty(), "{}", outside.join("\n"));
    ensure!(
        seeds - tight <= most_wide(seeds),
        "only {tight} of {seeds} had tight bounds"
    );
    Ok(())
}
