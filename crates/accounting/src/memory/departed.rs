//! Address spaces that no process shows any more, while the kernel is still taking them down.
//!
//! Until it is done they keep their share of each page, so a survey of the others comes out low.

use std::collections::{BTreeMap, BTreeSet};

use crate::observation::{ExecId, ProcessId};

/// Whose pages such an address space may map.
#[derive(Debug, Clone, Copy)]
pub enum Kin {
    ForkGroup { exec_id: ExecId, anon_bytes: u64 },
    ChildOf(u32),
    Anyone,
}

/// As of the last sample, after which the reads that this one collects were ordered.
#[derive(Debug, Clone, Default)]
pub struct Departed {
    kin: BTreeMap<ProcessId, Kin>,
    bytes_by_family: BTreeMap<ExecId, u64>,
    parents: BTreeSet<u32>,
    has_orphan: bool,
}

impl Departed {
    pub fn note(&mut self, id: ProcessId, kin: Kin) {
        self.kin.insert(id, kin);
    }

    /// Ends a sample, which found these processes still unmapping.
    pub fn settle(&mut self, unmapping: &[ProcessId]) {
        let mut known = std::mem::take(self).kin;
        for (id, kin) in unmapping.iter().filter_map(|id| known.remove_entry(id)) {
            self.note(id, kin);
            match kin {
                Kin::ForkGroup {
                    exec_id,
                    anon_bytes,
                } => {
                    *self.bytes_by_family.entry(exec_id).or_default() += anon_bytes;
                }
                Kin::ChildOf(pid) => self.parents.extend([pid]),
                Kin::Anyone => self.has_orphan = true,
            }
        }
    }

    /// What a family's former members may still map.
    pub fn bytes_of(&self, family: ExecId) -> u64 {
        self.bytes_by_family.get(&family).copied().unwrap_or(0)
    }

    /// Whether one that no sample saw alive may be this process's fork.
    pub fn may_be_fork_of(&self, pid: u32) -> bool {
        self.has_orphan || self.parents.contains(&pid)
    }
}
