//! A shared file system that squashes root, counts its requests and can hang: `tests/workloads/share`.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::case::Need;
use crate::rig;
use crate::slurm::as_admin;

pub const FUSE: Need = Need {
    what: "FUSE",
    is_met: || rig::has_program("share") && fs::File::open("/dev/fuse").is_ok(),
};

pub struct Share {
    pub path: String,
    server: Child,
}

impl Share {
    pub fn mount() -> Result<Self> {
        let path = rig::fresh_path("share");
        as_admin(&format!("mkdir -m 1777 {path} {path}.disk"))?;
        let mut server = Command::new("share")
            .args([format!("{path}.disk"), path.clone(), format!("{path}.log")])
            .stdout(Stdio::piped())
            .spawn()?;
        let said = BufReader::new(server.stdout.take().context("no stdout")?)
            .lines()
            .next();
        ensure!(said.is_some(), "the share did not mount");
        Ok(Self { path, server })
    }

    pub fn freeze(&self) -> Result<()> {
        as_admin(&format!("kill -STOP {}", self.server.id()))
    }

    pub fn thaw(&self) -> Result<()> {
        as_admin(&format!("kill -CONT {}", self.server.id()))
    }

    /// How many requests of each kind it has had.
    pub fn requests(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for request in rig::read(format!("{}.log", self.path)).lines() {
            *counts.entry(request.to_owned()).or_default() += 1;
        }
        counts
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
        let _ = as_admin(&format!("umount --lazy --no-canonicalize {}", self.path));
    }
}
