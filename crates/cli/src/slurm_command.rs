//! Runs one of Slurm's commands, which wait for as long as their daemon is down.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::process::{Command, Stdio};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use steptally_core::name::printable;
use steptally_core::record::State;

const DEADLINE: Duration = Duration::from_secs(5);

/// How many job ids go into one argument.
pub const MOST_IDS: usize = 1000;

/// squeue and sacct refuse a whole list for one id that Slurm cannot have given.
pub fn is_possible_id(id: &u64) -> bool {
    (1..=i32::MAX as u64).contains(id)
}

/// The state that squeue or sacct prints as `name`.
pub fn state_named(name: &str) -> Option<State> {
    // A state may go on, as in "CANCELLED by 1000".
    let name = name.split(' ').next()?;
    State::ALL.into_iter().find(|it| it.name() == name)
}

/// Why Slurm could not be asked.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Unasked {
    #[error("{0} is not installed here")]
    Absent(&'static str),
    #[error("{0} did not answer in {seconds} s", seconds = DEADLINE.as_secs())]
    Silent(&'static str),
    #[error("{0} failed: {1}")]
    Failed(&'static str, String),
}

impl Unasked {
    /// Whether sacct or sacctmgr said that the site has no slurmdbd, so that asking again is no use.
    pub fn lacks_slurmdbd(&self) -> bool {
        let words = [
            "accounting storage is disabled",
            "accounting_storage/slurmdbd",
        ];
        matches!(self, Self::Failed(_, why) if words.iter().any(|it| why.contains(it)))
    }
}

/// The output of squeue or sacct, with times in Unix seconds. `cluster` is `None` for this one.
pub fn output(
    program: &'static str,
    arguments: impl IntoIterator<Item = String>,
    cluster: Option<&str>,
) -> Result<String, Unasked> {
    /// A command that asks about many jobs waits only once.
    static SILENT: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    if SILENT.lock().is_ok_and(|it| it.contains(program)) {
        return Err(Unasked::Silent(program));
    }
    let answer = answer(program, command(program, arguments, cluster));
    if matches!(answer, Err(Unasked::Silent(_))) {
        let _ = SILENT.lock().map(|mut it| it.insert(program));
    }
    answer
}

/// One of Slurm's programs, set up as [`output`] runs it.
pub fn command(
    program: &str,
    arguments: impl IntoIterator<Item = String>,
    cluster: Option<&str>,
) -> Command {
    let mut command = Command::new(program);
    // The user's own defaults would hide jobs.
    let prefix = format!("{}_", program.to_uppercase());
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(prefix.as_bytes()) || name == "SLURM_CLUSTERS" {
            command.env_remove(name);
        }
    }
    command
        .envs([("SLURM_BITSTR_LEN", "0"), ("SLURM_TIME_FORMAT", "%s")])
        .args(arguments)
        .args(cluster.map(|it| format!("--clusters={it}")));
    command
}

/// The output of `command`, whether or not it was silent before. `program` names it in errors.
pub fn answer(program: &'static str, mut command: Command) -> Result<String, Unasked> {
    let failed = |error: io::Error| match error.kind() {
        ErrorKind::NotFound => Unasked::Absent(program),
        _ => Unasked::Failed(program, error.to_string()),
    };
    let piped = command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = piped.stdin(Stdio::null()).spawn().map_err(failed)?;
    let pid = rustix::process::Pid::from_child(&child);
    let (send, outputs) = mpsc::channel();
    thread::spawn(move || send.send(child.wait_with_output()));
    let Ok(output) = outputs.recv_timeout(DEADLINE) else {
        let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
        return Err(Unasked::Silent(program));
    };
    let output = output.map_err(failed)?;
    let said = String::from_utf8_lossy(&output.stderr);
    if output.status.success() || said.contains("Invalid job id") {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let last_line = said.lines().last().map(printable);
    Err(Unasked::Failed(
        program,
        last_line.unwrap_or(output.status.to_string()),
    ))
}
