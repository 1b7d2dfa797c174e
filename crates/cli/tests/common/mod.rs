//! A scratch folder, and the command line run on it.

#![allow(dead_code, reason = "each file of tests uses a part")]

pub mod records;

use std::path::PathBuf;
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
        let mut command = Command::new(env!("CARGO_BIN_EXE_steptally"));
        command
            .args(words.split(' '))
            .current_dir(self.0.path())
            .env_clear();
        command
            .env("SLURM_CONF", self.path("slurm.conf"))
            .env("PATH", self.path("bin"));
        command.env("TZ", "UTC0");
        command
    }

    pub fn run(&self, words: &str) -> Output {
        self.command(words).output().unwrap()
    }

    pub fn json(&self, words: &str) -> Value {
        let output = self.run(&format!("{words} --json"));
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
    }
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}
