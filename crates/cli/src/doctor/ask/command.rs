//! Runs one of Slurm's commands with a deadline, and if need be with no way to reach a host.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// For this machine's own site.
    Site,
    /// For files that may be another site's. The command can open no socket, not even a local one,
    /// as nscd or sssd would look names up on its behalf.
    NoHost,
}

pub struct Answer {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command, reach: Reach) -> io::Result<Answer> {
    run_within(DEADLINE, command, reach)
}

pub fn run_within(deadline: Duration, command: &mut Command, reach: Reach) -> io::Result<Answer> {
    // Files, as a pipe would have to be read while we wait.
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdin(Stdio::null());
    command
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?);
    // A filter binds only the thread that applies it, and that thread's children.
    let start = || {
        if reach == Reach::NoHost {
            forbid_sockets().map_err(io::Error::other)?;
        }
        command.spawn()
    };
    let started = thread::scope(|scope| scope.spawn(start).join());
    let mut child = started.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    let end = Instant::now() + deadline;
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if Instant::now() < end => thread::sleep(Duration::from_millis(5)),
            None => {
                child.kill().and_then(|()| child.wait())?;
                let cause = format!("no answer in {} s", deadline.as_secs());
                return Err(io::Error::new(io::ErrorKind::TimedOut, cause));
            }
        }
    };
    Ok(Answer {
        status,
        stdout: text_of(stdout)?,
        stderr: text_of(stderr)?,
    })
}

fn forbid_sockets() -> Result<(), seccompiler::Error> {
    let filter = SeccompFilter::new(
        [(libc::SYS_socket, Vec::new())].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EACCES as u32),
        std::env::consts::ARCH.try_into()?,
    )?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}

fn text_of(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_command_with_no_reach_cannot_connect_and_the_next_one_can() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let script = format!(
            ": >/dev/tcp/127.0.0.1/{}",
            listener.local_addr().unwrap().port()
        );
        let connects = |reach| {
            let answer = run(Command::new("bash").args(["-c", &script]), reach).unwrap();
            answer.status.success()
        };
        assert_eq!([Reach::NoHost, Reach::Site].map(connects), [false, true]);
    }

    #[test]
    fn a_command_that_hangs_is_ended() {
        let answer = run_within(
            Duration::ZERO,
            Command::new("sleep").arg("600"),
            Reach::Site,
        );
        assert_eq!(
            answer.err().map(|it| it.kind()),
            Some(io::ErrorKind::TimedOut)
        );
    }
}
