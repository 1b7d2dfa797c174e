//! A scratch folder, and the command line run on it.

#![allow(dead_code, reason = "each file of tests uses a part")]

pub mod browser;
pub mod records;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        // Even with --dir, a job is looked for in state=, which is /run/steptally by default.
        let site = scratch.path("site");
        let line = format!(
            "optional steptally.so dir={0}/dir state={0}/state",
            site.display()
        );
        fs::create_dir(&site).unwrap();
        fs::write(site.join("slurm.conf"), "").unwrap();
        fs::write(site.join("plugstack.conf"), line).unwrap();
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `steptally` in the scratch folder. It sees nothing of a Slurm on this machine.
    pub fn command(&self, words: &str) -> Command {
        require_own_folder(words);
        let mut command = self.isolated(env!("CARGO_BIN_EXE_steptally"));
        command.args(words.split(' ')).env("PATH", self.path("bin"));
        command
    }

    /// A script in the scratch folder, with this machine's programs and `steptally` on its path.
    pub fn shell(&self, script: &str) -> Command {
        require_own_folder(script);
        let ours = Path::new(env!("CARGO_BIN_EXE_steptally")).parent().unwrap();
        let path = format!("{}:{}", ours.display(), std::env::var("PATH").unwrap());
        let mut command = self.isolated("/bin/sh");
        command.args(["-c", script]).env("PATH", path);
        command
    }

    /// Puts a script in the place of one of Slurm's commands.
    pub fn stand_in(&self, name: &str, script: &str) {
        // Written by another process: while this one holds it open, a fork in another test makes it busy.
        let write = format!(
            r#"mkdir -p bin && printf '#!/bin/sh\n%s\n' "$SCRIPT" >bin/{name} && chmod +x bin/{name}"#
        );
        assert!(
            self.shell(&write)
                .env("SCRIPT", script)
                .status()
                .unwrap()
                .success()
        );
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
            .env("SLURM_CONF", self.path("site/slurm.conf"))
            .env("HOME", self.path("home"))
            .env("TZ", "UTC0");
        command
    }
}

/// Without --dir, readers also take in the caller's folders in /tmp and /var/tmp, which no variable moves.
fn require_own_folder(line: &str) {
    const READERS: [&str; 8] = [
        "report", "explain", "advise", "top", "list", "prune", "site", "index",
    ];
    let words: Vec<&str> = line.split([' ', '\'']).collect();
    let reads = READERS.contains(&words[0])
        || (words.windows(2)).any(|it| it[0] == "steptally" && READERS.contains(&it[1]));
    let is_confined = words.contains(&"--dir") || words.contains(&"--help");
    assert!(!reads || is_confined, "{line} needs --dir");
}

pub fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|it| files_under(&it.unwrap().path()))
            .collect(),
        Err(_) => vec![path.to_owned()],
    }
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}
