//! Shell commands run as the rig's ordinary user, with a deadline.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;

use anyhow::{Context, Result, bail, ensure};

use crate::rig;

pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn succeeded(self) -> Result<Self> {
        ensure!(self.status.success(), "{self}");
        Ok(self)
    }

    pub fn steptally_lines(&self) -> Vec<&str> {
        self.stderr
            .lines()
            .filter(|line| line.contains("steptally:"))
            .collect()
    }
}

impl fmt::Display for Output {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{}\nstdout: {}\nstderr: {}",
            self.status,
            self.stdout.trim_end(),
            self.stderr.trim_end()
        )
    }
}

pub struct Process {
    child: Child,
    lines: Receiver<String>,
    stdout: String,
    stderr_path: String,
}

impl Process {
    /// `command` is one simple command in shell syntax. It replaces the shell, so `pid` is its own.
    pub fn start(command: &str) -> Result<Self> {
        let stderr_path = rig::fresh_path("stderr");
        let mut child = Command::new("as-user")
            .args(["sh", "-c", &format!("exec {command}")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(&stderr_path)?)
            .spawn()
            .with_context(|| format!("starting {command}"))?;
        let stdout = BufReader::new(child.stdout.take().context("no stdout")?);
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = stdout.split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Ok(Self {
            child,
            lines,
            stdout: String::new(),
            stderr_path,
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    fn next_line(&mut self) -> Result<Option<String>> {
        match self.lines.recv_timeout(rig::PATIENCE) {
            Ok(line) => {
                self.stdout.extend([&line, "\n"]);
                Ok(Some(line))
            }
            Err(RecvTimeoutError::Disconnected) => Ok(None),
            Err(RecvTimeoutError::Timeout) => {
                bail!("hung\nstdout: {}\nstderr: {}", self.stdout, self.stderr())
            }
        }
    }

    fn stderr(&self) -> String {
        rig::read(&self.stderr_path)
    }

    /// Waits for a line of output that starts with `word`, and gives the rest of it.
    pub fn expect(&mut self, word: &str) -> Result<String> {
        while let Some(line) = self.next_line()? {
            if let Some(rest) = line.strip_prefix(word) {
                return Ok(rest.trim().to_owned());
            }
        }
        bail!(
            "ended without printing '{word}'\nstdout: {}\nstderr: {}",
            self.stdout,
            self.stderr()
        )
    }

    pub fn send_line(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(
            self.child.stdin.as_ref().context("no stdin")?,
            "{line}"
        )?)
    }

    /// Closes the input, which ends any pause, and waits for the end.
    pub fn finish(mut self) -> Result<Output> {
        drop(self.child.stdin.take());
        while self.next_line()?.is_some() {}
        Ok(Output {
            status: self.child.wait()?,
            stdout: self.stdout.clone(),
            stderr: self.stderr(),
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both do nothing once the child has been waited for.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn run(command: &str) -> Result<Output> {
    Process::start(command)?.finish()
}

/// The trimmed output of a command that must succeed.
pub fn stdout_of(command: &str) -> Result<String> {
    Ok(run(command)?
        .succeeded()
        .with_context(|| command.to_owned())?
        .stdout
        .trim()
        .to_owned())
}

/// `text` as one word of a shell command.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
