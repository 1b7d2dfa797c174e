//! What Slurm itself says of a job, and changes to its configuration.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::case::Need;
use crate::process::stdout_of;
use crate::rig::{self, eventually};

pub const SLURMDBD: Need = Need {
    what: "slurmdbd",
    is_met: || is_configured("accounting_storage/slurmdbd"),
};
pub const TASK_ROLE: Need = Need {
    what: "task/steptally",
    is_met: || is_configured("task/steptally"),
};
pub const NO_TASK_ROLE: Need = Need {
    what: "a cluster without task/steptally",
    is_met: || !(TASK_ROLE.is_met)(),
};
pub const GATHER_ROLE: Need = Need {
    what: "jobacct_gather/steptally",
    is_met: || is_configured("jobacct_gather/steptally"),
};
pub const OVER_MEMORY_KILL: Need = Need {
    what: "OverMemoryKill",
    is_met: || is_configured("OverMemoryKill"),
};
pub const FOUR_NODES: Need = Need {
    what: "four nodes",
    is_met: || rig::setting("RIG_NODES").parse().is_ok_and(|n: u32| n >= 4),
};

fn is_configured(text: &str) -> bool {
    conf().contains(text)
}

fn conf() -> String {
    rig::read(rig::path("slurm.conf"))
}

/// The year and the month, as in `(24, 11)`.
pub fn release() -> (u32, u32) {
    let version = stdout_of("sinfo --version").unwrap_or_default();
    let mut numbers = version.split([' ', '.']).filter_map(|it| it.parse().ok());
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// Runs a shell command as root.
pub fn as_admin(command: &str) -> Result<()> {
    as_admin_reading(command).map(drop)
}

/// The same, for its trimmed output.
pub fn as_admin_reading(command: &str) -> Result<String> {
    let output = Command::new("sh").args(["-ec", command]).output()?;
    ensure!(
        output.status.success(),
        "{command}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Replaces lines of slurm.conf by their keys. `Key=` removes one.
pub fn configure(settings: &[&str]) -> Result<()> {
    let key = |line: &str| line.split('=').next().map(str::to_owned);
    let old = conf();
    let kept = old
        .lines()
        .filter(|line| settings.iter().all(|it| key(it) != key(line)));
    let added = settings.iter().copied().filter(|it| !it.ends_with('='));
    let lines: Vec<_> = added.chain(kept).collect();
    Ok(fs::write(rig::path("slurm.conf"), lines.join("\n") + "\n")?)
}

/// Runs `body` on a cluster restarted with these settings. Only for cases that run alone.
pub fn with_settings<T>(settings: &[&str], body: impl FnOnce() -> Result<T>) -> Result<T> {
    let usual = conf();
    configure(settings)?;
    let result = as_admin("restart-slurm").and_then(|()| body());
    fs::write(rig::path("slurm.conf"), usual)?;
    as_admin("restart-slurm")?;
    result
}

pub fn expect_job_state(id: &str, state: &str) -> Result<()> {
    eventually(rig::RECORD_PATIENCE, || {
        let found = stdout_of(&format!("squeue -h -t all -j {id} -o %T"))?;
        ensure!(found == state, "Slurm says {found}, not {state}");
        Ok(())
    })
}

pub fn expect_all_nodes_in_service() -> Result<()> {
    let down = stdout_of("sinfo --noheader --list-reasons")?;
    ensure!(down.is_empty(), "a node is out of service: {down}");
    Ok(())
}

/// Until a step's own end has reached slurmdbd, sacct lends it the job's state.
pub fn expect_sacct_state(step: &str, state: &str) -> Result<()> {
    eventually(rig::RECORD_PATIENCE, || {
        let [found] = sacct(step, ["State"])?;
        ensure!(found == state, "sacct has {step} as {found}, not {state}");
        Ok(())
    })
}

/// Fields of a step such as `7.batch`, once it has ended and all of them have arrived.
pub fn sacct<const N: usize>(step: &str, fields: [&str; N]) -> Result<[String; N]> {
    let format = fields.join(",");
    eventually(rig::RECORD_PATIENCE, || {
        let rows = stdout_of(&format!(
            "sacct -nP --noconvert -j {step} -o JobID,End,{format}"
        ))?;
        let row = rows
            .lines()
            .find_map(|row| row.strip_prefix(&format!("{step}|")))
            .filter(|row| !row.starts_with("Unknown"))
            .with_context(|| format!("sacct has no end of {step}: {rows}"))?;
        let values: Vec<_> = row.split('|').skip(1).map(str::to_owned).collect();
        ensure!(
            values.iter().all(|it| !it.is_empty()),
            "sacct lacks some of {format}: {rows}"
        );
        values.try_into().ok().context("fields are missing")
    })
}

/// A size as sacct and sstat print it.
pub fn bytes(text: &str) -> Option<u64> {
    let digits = text.trim_end_matches(['K', 'M', 'G']);
    let shift = match &text[digits.len()..] {
        "K" => 10,
        "M" => 20,
        "G" => 30,
        _ => 0,
    };
    Some((digits.parse::<f64>().ok()? * f64::from(1 << shift)) as u64)
}

/// `[HH:]MM:SS[.mmm]`.
pub fn seconds(text: &str) -> Result<f64> {
    text.split(':')
        .try_fold(0.0, |sum, part| Ok(sum * 60.0 + part.parse::<f64>()?))
        .map_err(|error: anyhow::Error| error.context(format!("'{text}' is not a time")))
}

/// One entry of a list such as `cpu=00:00:01,mem=100M`.
pub fn tres<'a>(list: &'a str, name: &str) -> Result<&'a str> {
    list.split(',')
        .find_map(|it| it.strip_prefix(name)?.strip_prefix('='))
        .with_context(|| format!("no {name} in '{list}'"))
}
