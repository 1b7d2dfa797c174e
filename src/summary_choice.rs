//! How much of a summary a step or an salloc prints, from what the site and the user have said.

#![forbid(unsafe_code)]

use steptally_slurm::environment::Environment;
use steptally_slurm::options::Summary;

/// The user's variable. It takes the words of `summary=`.
pub const USERS_VARIABLE: &str = "STEPTALLY_SUMMARY";
/// What sbatch, salloc or srun made of that and of `--quiet`. It passes `--export=NONE`.
pub const CLIENTS_VARIABLE: &str = "SLURM_STEPTALLY_SUMMARY";
/// srun sets it to 1 if its stderr is a terminal, and otherwise to 0.
pub const TERMINAL_VARIABLE: &str = "SLURM_STEPTALLY_TERMINAL";

/// What the user has asked for without `--tally-summary`.
pub fn wish(environment: &impl Environment) -> Option<Summary> {
    let of = |name| environment.label(name)?.trim().parse().ok();
    of(CLIENTS_VARIABLE).or_else(|| of(USERS_VARIABLE))
}

/// The site's choice for a step of srun's under `srun_summary=terminal`.
pub fn for_terminal_only(site: Summary, environment: &impl Environment) -> Summary {
    match environment.label(TERMINAL_VARIABLE).as_deref() {
        Some("1") => site,
        _ => quietened(site),
    }
}

/// As with Slurm's own `--quiet`, problems are still told.
pub fn quietened(summary: Summary) -> Summary {
    match summary {
        Summary::Off => Summary::Off,
        _ => Summary::Problems,
    }
}
