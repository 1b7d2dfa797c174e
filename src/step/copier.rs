//! Writes the copy of a record that a user asks for with `--tally-copy`.

use std::io;

use steptally_core::name::printable;
use steptally_core::record::Record;
use steptally_linux::sys::{set_own_umask, shed_privileges};
use steptally_linux::worker::Worker;
use steptally_sampler::DEADLINE;
use steptally_store::{Archive, Owner};

use crate::user_options::CopyFolder;

/// Writes copies on a worker of its own, so that a user's folder that hangs cannot hold up dir=.
pub struct Copier {
    worker: Worker<Archive>,
    owner: Owner,
    groups: Vec<u32>,
}

impl Copier {
    pub fn start(CopyFolder(root): CopyFolder, owner: Owner, groups: Vec<u32>) -> io::Result<Self> {
        let worker = Worker::start_steady("tally-copy", || {
            set_own_umask(0o077);
            Archive { root }
        })?;
        Ok(Self {
            worker,
            owner,
            groups,
        })
    }

    /// Writes the copy, and returns what to tell the user if that fails.
    pub fn copy(&self, record: &Record) -> Option<String> {
        let (owner, groups, record) = (self.owner, self.groups.clone(), record.clone());
        let written = (self.worker).call(DEADLINE, move |it| {
            shed_privileges(&groups);
            it.put_in_own(owner, &record)
        });
        let cause = match written {
            Some(written) => printable(&written.err()?.to_string()),
            None => format!("no answer within {} s", DEADLINE.as_secs()),
        };
        Some(format!("--tally-copy wrote no copy: {cause}"))
    }
}
