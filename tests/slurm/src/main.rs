//! Tests of the installed steptally against real Slurm. This program runs as root inside
//! `tests/rig/cluster` and acts as the rig's ordinary user; `scripts/lib/legs.sh` starts it.
//!
//! It takes libtest's arguments. `TEST_SUITES` (names, separated by spaces) narrows the suites,
//! `TEST_SCALE` divides the workloads' sizes, and `TEST_REPEATS` runs each case that many times.
//! `TEST_UNDISTURBED` (`yes` or `no`) keeps only the cases that are so marked, or only the others.

mod case;
mod job;
mod node;
mod process;
mod report;
mod rig;
mod share;
mod skips;
mod slurm;
mod suites;
mod truth;

use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments = libtest_mimic::Arguments::from_args();
    if !arguments.list && std::env::var_os("RIG_DIR").is_none() {
        eprintln!("these tests run inside tests/rig/cluster; use scripts/test-slurm");
        return ExitCode::from(2);
    }

    let wanted = std::env::var("TEST_SUITES").unwrap_or_default();
    let wanted: Vec<_> = wanted.split_whitespace().collect();
    let suites = suites::all();
    if let Some(unknown) = wanted
        .iter()
        .find(|name| suites.iter().all(|(known, _)| known != *name))
    {
        eprintln!("TEST_SUITES: there is no suite '{unknown}'");
        return ExitCode::from(2);
    }

    let repeats = rig::setting("TEST_REPEATS").parse().unwrap_or(1);
    let mut cases: Vec<_> = (0..repeats)
        .flat_map(|_| suites::all())
        .filter(|(suite, _)| wanted.is_empty() || wanted.contains(suite))
        .flat_map(|(suite, cases)| cases.into_iter().map(move |case| (suite, case)))
        .collect();
    if let Ok(undisturbed) = std::env::var("TEST_UNDISTURBED") {
        cases.retain(|(_, case)| case.runs_undisturbed() == (undisturbed == "yes"));
    }
    cases.sort_by_key(|(_, case)| case.runs_alone());
    let trials = cases
        .into_iter()
        .map(|(suite, case)| case.into_trial(suite))
        .collect();
    libtest_mimic::run(&arguments, trials).exit_code()
}
