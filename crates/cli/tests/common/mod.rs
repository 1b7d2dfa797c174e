//! A scratch folder, and the command line run on it.

#![allow(dead_code, reason = "each file of tests uses a part")]

pub mod records;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// It runs in the scratch folder, and sees nothing of a Slurm on this machine.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.isolated(env!("CARGO_BIN_EXE_steptally"));
        command.args(words.split(' ')).env("PATH", self.path("bin"));
        command
    }

    /// A script in the scratch folder, with this machine's programs and `steptally` on its path.
    pub fn shell(&self, script: &str) -> Command {
        let ours = Path::new(env!("CARGO_BIN_EXE_steptally")).parent().unwrap();
        let path = format!("{}:{}", ours.display(), std::env::var("PATH").unwrap());
        let mut command = self.isolated("/bin/sh");
        command.args(["-c", script]).env("PATH", path);
        command
    }

    pub fn run(&self, words: &str) -> Output {
        self.command(words).output().unwrap()
    }

    pub fn json(&self, words: &str) -> Value {
        let output = self.run(&format!("{words} --json"));
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
    }

    fn isolated(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env_clear();
        command
            .env("SLURM_CONF", self.path("slurm.conf"))
            .env("TZ", "UTC0");
        command
    }
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}
