//! What can be seen on the nodes: slurmd's log, the spool, and slurmstepd's processes.

use anyhow::{Result, ensure};

use crate::rig::{self, eventually};
use crate::slurm::as_admin_reading;

/// The first node's log, from some moment on.
pub struct Log {
    start: usize,
}

impl Log {
    pub fn from_now() -> Self {
        Self {
            start: Self::whole().len(),
        }
    }

    fn whole() -> String {
        rig::read(rig::path("node1.log"))
    }

    /// Waits for a line of ours with these words.
    pub fn expect(&self, words: &str) -> Result<()> {
        eventually(rig::RECORD_PATIENCE, || {
            let whole = Self::whole();
            let news = whole.get(self.start..).unwrap_or_default();
            let is_there = news
                .lines()
                .any(|it| it.contains("steptally:") && it.contains(words));
            ensure!(is_there, "slurmd's log does not say '{words}':\n{news}");
            Ok(())
        })
    }
}

/// Waits until every slurmstepd has exited, with all its threads and children.
pub fn expect_no_step() -> Result<()> {
    expect_nothing("grep -slx slurmstepd /proc/[0-9]*/comm || true")
}

pub fn expect_empty_spool() -> Result<()> {
    expect_nothing("find /run/steptally -mindepth 3")
}

fn expect_nothing(search: &str) -> Result<()> {
    eventually(rig::RECORD_PATIENCE, || {
        let found = as_admin_reading(search)?;
        ensure!(found.is_empty(), "left over: {found:.600}");
        Ok(())
    })
}
