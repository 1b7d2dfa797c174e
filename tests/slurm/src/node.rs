//! What can be seen on the nodes: slurmd's log, the spool, and slurmstepd's processes.

use anyhow::{Result, ensure};

use crate::rig::{self, eventually};
use crate::slurm::as_admin_reading;

/// Every node's log from some moment on, as Slurm may put a job on any of them.
pub struct Log {
    starts: Vec<usize>,
}

impl Log {
    pub fn from_now() -> Self {
        Self {
            starts: Self::wholes().map(|it| it.len()).collect(),
        }
    }

    fn wholes() -> impl Iterator<Item = String> {
        let paths = (1..).map(|node| rig::path(&format!("node{node}.log")));
        paths.take_while(|it| it.exists()).map(rig::read)
    }

    fn news(&self) -> String {
        let after = |(whole, start): (String, &usize)| whole.get(*start..).map(String::from);
        Self::wholes().zip(&self.starts).filter_map(after).collect()
    }

    /// Waits for a line of ours with these words.
    pub fn expect(&self, words: &str) -> Result<()> {
        eventually(rig::RECORD_PATIENCE, || {
            let news = self.news();
            let is_there = news
                .lines()
                .any(|it| it.contains("steptally:") && it.contains(words));
            ensure!(is_there, "no slurmd's log says '{words}':\n{news}");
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
