//! Where records are kept: an [`Archive`] for good, and a [`Spool`] on the node until then.

mod archive;
mod folder;
mod reader;
mod shelf;
mod spool;

use std::io;
use std::path::PathBuf;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use steptally_core::record::{Outcome, Record, Writer};
use steptally_linux::clock::unix_ms;
use steptally_linux::procfs::process::Stat;
use steptally_linux::procfs::{Reader, node};

pub use self::archive::{Archive, Owner};
pub use self::folder::own_folder;
pub use self::shelf::{Pruned, Shelf};
pub use self::spool::{Carrier, JobFolder, Spool};

#[derive(Debug, thiserror::Error)]
#[error("{}: {source}", path.display())]
pub struct StoreError {
    pub path: PathBuf,
    pub source: io::Error,
}

/// What a search found, and what it could not read.
#[derive(Debug, Default)]
pub struct Found {
    pub records: Vec<Record>,
    pub problems: Vec<StoreError>,
    /// About how much memory the records take.
    weight_bytes: u64,
}

/// A name that is safe as one component of a path.
pub fn file_name(text: &str) -> String {
    let safe = |c: char| {
        if c.is_ascii_alphanumeric() || "-_.".contains(c) {
            c
        } else {
            '_'
        }
    };
    let name: String = text.chars().take(100).map(safe).collect();
    if name.is_empty() || name.starts_with('.') {
        format!("_{name}")
    } else {
        name
    }
}

/// Turns the checkpoints of writers that have died into `interrupted` records.
pub fn mark_interrupted(records: &mut [Record]) {
    let mut running = records
        .iter_mut()
        .filter(|it| it.outcome == Outcome::Running)
        .peekable();
    let pid_space = running
        .peek()
        .map(|_| node::pid_space())
        .unwrap_or_default();
    for record in running {
        if !record
            .writer
            .as_ref()
            .is_some_and(|it| is_alive(it, &pid_space))
        {
            record.outcome = Outcome::Interrupted;
            (record.writer, record.now, record.complete) = (None, None, false);
        }
    }
}

fn is_alive(writer: &Writer, pid_space: &str) -> bool {
    if writer.pid_space != pid_space {
        return unix_ms() < writer.expires_ms;
    }
    match Stat::of(writer.pid, &mut Reader::default()) {
        Ok(stat) => stat.start_ticks == writer.start_ticks && stat.virtual_bytes > 0,
        // /proc may hide other users' processes.
        Err(_) => Pid::from_raw(writer.pid.min(i32::MAX as u32) as i32)
            .is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leaves_its_folder() {
        assert_eq!(file_name("../x/y"), "_.._x_y");
        assert_eq!(file_name(""), "_");
        assert_eq!(file_name("node-7.ib"), "node-7.ib");
    }

    #[test]
    fn a_checkpoint_is_running_only_while_its_writer_may_be() {
        let pid = std::process::id();
        let start_ticks = Stat::of(pid, &mut Reader::default()).unwrap().start_ticks;
        let here = Writer {
            pid_space: node::pid_space(),
            pid,
            start_ticks,
            expires_ms: 0,
        };
        let elsewhere = |expires_ms| Writer {
            pid_space: "other".into(),
            expires_ms,
            ..here.clone()
        };
        let writers = [
            here.clone(),
            Writer {
                start_ticks: 1,
                ..here.clone()
            },
            elsewhere(u64::MAX),
            elsewhere(1),
        ];
        let mut records = writers.map(|writer| Record {
            writer: Some(writer),
            ..Record::default()
        });
        mark_interrupted(&mut records);
        let (running, interrupted) = (Outcome::Running, Outcome::Interrupted);
        assert_eq!(
            records.map(|it| it.outcome),
            [running, interrupted, running, interrupted]
        );
    }
}
