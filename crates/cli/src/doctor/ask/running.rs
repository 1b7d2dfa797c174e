//! What the site's daemons say. Only a run without `--conf` asks them.

use std::process::Command;
use std::time::Duration;

use steptally_slurm::conf::SlurmConf;

use super::command::{Reach, run_within};

/// Slurm's commands try a daemon that is down for far longer.
const DEADLINE: Duration = Duration::from_secs(8);

pub fn controllers_settings() -> Option<SlurmConf> {
    output_of("scontrol", "show config").map(|it| SlurmConf::from_listing(&it))
}

/// The accounts in slurmdbd, which keeps them in lower case.
pub fn accounts() -> Option<Vec<String>> {
    let listing = output_of(
        "sacctmgr",
        "--noheader --parsable2 show account format=account",
    )?;
    // There is always `root`, so an empty list is one that is hidden from us.
    Some(listing.lines().map(str::to_owned).collect()).filter(|it: &Vec<_>| !it.is_empty())
}

fn output_of(program: &str, arguments: &str) -> Option<String> {
    let mut command = Command::new(program);
    // It would make the command speak of another cluster than the files do.
    command
        .args(arguments.split(' '))
        .env_remove("SLURM_CLUSTERS");
    let answer = run_within(DEADLINE, &mut command, Reach::Site).ok()?;
    answer.status.success().then_some(answer.stdout)
}
