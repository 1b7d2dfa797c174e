//! Builds the plugin and the mock host, and runs steps on a node that is only a folder.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use steptally_core::record::{Outcome, Record};
use steptally_store::{Archive, Found};
use tempfile::TempDir;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
pub const BATCH: &str = "0xfffffffb";
pub const EXTERN: &str = "0xfffffffc";
/// Holds about 60 MB for good.
pub const HOG: &str =
    "x=$(head -c 60000000 /dev/zero | tr '\\0' x); exec 3<>\"$FIFO\"; read -r y <&3";

/// Cargo builds no cdylib for tests, so this builds the one that gets installed.
pub static PLUGIN: LazyLock<PathBuf> = LazyLock::new(|| {
    succeed(Command::new(env!("CARGO")).args([
        "build",
        "--release",
        "--locked",
        "-p",
        "steptally-plugin",
    ]));
    for program in ["step", "prec"] {
        let include = std::env::var("SLURM_INCLUDE_DIR")
            .ok()
            .filter(|it| !it.is_empty());
        succeed(
            Command::new("cc")
                .args([
                    "-Wall",
                    "-Wextra",
                    "-Werror",
                    "-g",
                    "-rdynamic",
                    "-Iinclude",
                ])
                .args(include.map(|it| format!("-I{it}")))
                .args([program, "host", "spank"].map(|it| format!("tests/mock/{it}.c")))
                .args(["-ldl", "-o", &format!("{SCRATCH}/{program}")]),
        );
    }
    Path::new(SCRATCH).join("../release/libsteptally.so")
});

pub fn succeed(command: &mut Command) -> String {
    let output = command.current_dir(ROOT).output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

pub struct Node(TempDir);

impl Node {
    pub fn new() -> Self {
        let node = Self(tempfile::tempdir().unwrap());
        std::fs::write(node.path("slurm.conf"), "ClusterName=mock\n").unwrap();
        succeed(Command::new("mkfifo").arg(node.path("fifo")));
        node
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn host(&self, program: &str) -> Command {
        let plugin = PLUGIN.clone();
        let mut host = Command::new(Path::new(SCRATCH).join(program));
        host.arg(plugin)
            .args(["dir", "state"].map(|it| format!("{it}={}", self.path(it).display())));
        host.env("SLURM_CONF", self.path("slurm.conf"))
            .env("SLURMD_NODENAME", "n1")
            .env("FIFO", self.path("fifo"));
        host
    }

    pub fn step(&self, settings: &[(&str, &str)], options: &[&str], script: Option<&str>) -> Ran {
        let mut host = self.host("step");
        host.envs(settings.iter().copied())
            .args(options)
            .args(script.iter().flat_map(|it| ["--", "sh", "-c", it]));
        let Output {
            status,
            stdout,
            stderr,
        } = host.output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|it| String::from_utf8(it).unwrap());
        Ran {
            code: status.code().unwrap(),
            stdout,
            stderr,
        }
    }

    pub fn records(&self, job_id: u64) -> Vec<Record> {
        let archive = Archive {
            root: self.path("dir"),
        };
        let mut found = Found::default();
        archive
            .users()
            .into_iter()
            .flatten()
            .for_each(|uid| archive.find(uid, job_id, &mut found));
        assert!(found.problems.is_empty(), "{:?}", found.problems);
        found.records
    }

    pub fn outcomes(&self, job_id: u64) -> Vec<Outcome> {
        self.records(job_id).iter().map(|it| it.outcome).collect()
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}
