//! How much of a summary a step or an salloc prints, from what the site and the user have said.

#![forbid(unsafe_code)]

use steptally_slurm::environment::Environment;
use steptally_slurm::options::Summary;

/// The user's variable. It takes the words of `summary=`.
pub const USERS_VARIABLE: &str = "STEPTALLY_SUMMARY";
/// sbatch, salloc and srun copy the user's variable to this one, which passes `--export=NONE`.
pub const CLIENTS_VARIABLE: &str = "SLURM_STEPTALLY_SUMMARY";
/// srun sets it to 1 if its stderr is a terminal, and otherwise to 0.
pub const TERMINAL_VARIABLE: &str = "SLURM_STEPTALLY_TERMINAL";
/// srun and salloc set it to 1 under `--quiet`, and otherwise to 0.
pub const QUIET_VARIABLE: &str = "SLURM_STEPTALLY_QUIET";

/// The site's choice, as the user has changed it by other means than `--tally-summary`.
pub fn wished(site: Summary, environment: &impl Environment) -> Summary {
    let of = |name| environment.label(name)?.trim().parse().ok();
    let summary = of(CLIENTS_VARIABLE)
        .or_else(|| of(USERS_VARIABLE))
        .unwrap_or(site);
    match environment.label(QUIET_VARIABLE).as_deref() {
        Some("1") => quietened(summary),
        _ => summary,
    }
}

/// The site's choice for a step of srun's under `srun_summary=terminal`.
pub fn for_terminal_only(site: Summary, environment: &impl Environment) -> Summary {
    match environment.label(TERMINAL_VARIABLE).as_deref() {
        Some("1") => site,
        _ => quietened(site),
    }
}

/// As with Slurm's own `--quiet`, problems are still told.
fn quietened(summary: Summary) -> Summary {
    match summary {
        Summary::Off => Summary::Off,
        _ => Summary::Problems,
    }
}
