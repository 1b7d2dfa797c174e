//! Address spaces that no process shows any more, while the kernel is still taking them down.
//!
//! Until it is done they keep their share of each page, so a scan of the others comes out low.

use std::collections::{BTreeMap, BTreeSet};

use crate::observation::{ExecId, ProcessId};

/// Whose pages such an address space may map.
#[derive(Debug, Clone, Copy)]
pub enum Sharer {
    FormerMember { exec_id: ExecId, anon_bytes: u64 },
    ChildOf(u32),
    Orphan,
}

#[derive(Debug, Clone, Default)]
pub struct Unmapping {
    /// As of the last sample, after which the scan that this one collects was ordered.
    settled: BTreeMap<ProcessId, Sharer>,
    noted: BTreeMap<ProcessId, Sharer>,
}

impl Unmapping {
    pub fn note(&mut self, id: ProcessId, sharer: Sharer) {
        self.noted.insert(id, sharer);
    }

    /// Ends a sample, which found these processes still unmapping.
    pub fn settle(&mut self, unmapping: &[ProcessId]) {
        let Self { settled, noted } = std::mem::take(self);
        let known = |id: &ProcessId| Some((*id, *noted.get(id).or(settled.get(id))?));
        self.settled = unmapping.iter().filter_map(known).collect();
    }

    /// What a group's former members may still map, and whether a process may have such a fork.
    pub fn of(&self, group: ExecId) -> (u64, impl Fn(u32) -> bool) {
        let (mut bytes, mut parents, mut has_orphan) = (0, BTreeSet::new(), false);
        for sharer in self.settled.values() {
            match *sharer {
                Sharer::FormerMember {
                    exec_id,
                    anon_bytes,
                } if exec_id == group => bytes += anon_bytes,
                Sharer::FormerMember { .. } => {}
                Sharer::ChildOf(pid) => parents.extend([pid]),
                Sharer::Orphan => has_orphan = true,
            }
        }
        (bytes, move |pid| has_orphan || parents.contains(&pid))
    }
}
