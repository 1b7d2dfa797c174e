//! The memory cgroup that `steptally run` was started in, for as long as it holds nothing else.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs::File;

use steptally_accounting::observation::CgroupMemory;
use steptally_core::units::MIB;

use super::memory::MemoryCgroup;
use super::memory_files::MemoryFiles;
use super::place::{Place, listing};
use super::refusal::Refusal;
use super::tree::processes_under;
use super::version::Version;
use crate::procfs::mounts::mounts;
use crate::procfs::process::{Stat, Unread};
use crate::procfs::{Reader, kib_to_bytes, values};
use crate::query;

/// What the cgroup may be charged for at the start, beyond our own memory. It counts as the job's.
const MOST_OLDER_BYTES: u64 = 2 * MIB;
/// A reading is no more than this above one that was followed by a search for strangers.
const MOST_UNCHECKED_BYTES: u64 = MIB;
/// A longer chain of parents is a loop, which reused pids can make.
const MOST_ANCESTORS: usize = 4096;

#[derive(Debug)]
pub struct InheritedCgroup {
    place: Place,
    files: MemoryFiles,
    own_pid: u32,
    own_status: File,
    /// What comes off the peak. It is fixed, or the peak would seem to rise when we shrink.
    own_bytes_at_start: u64,
    members: RefCell<Members>,
}

#[derive(Debug, Default)]
struct Members {
    descendants: HashSet<u32>,
    has_had_stranger: bool,
    /// The least that has been in use since the last search.
    checked_bytes: u64,
}

impl InheritedCgroup {
    pub fn find(reader: &mut Reader) -> Result<Self, Refusal> {
        let root = reader.root().clone();
        let own_pid = query::own_pid(&root).ok_or(Refusal::NoHierarchy)?;
        let place = Place::find(&listing(&root, own_pid), &mounts(&root), "memory")
            .ok_or(Refusal::NoHierarchy)?;
        let memory = MemoryCgroup::at(&root, place.version, place.folder.clone())
            .ok_or(Refusal::NoHierarchy)?;
        // v1 does not list processes outside our pid namespace, such as a parent that shows as 0.
        let has_parent = Stat::of(own_pid, reader).is_ok_and(|it| it.parent_pid != 0);
        if place.version == Version::V1 && !has_parent {
            return Err(Refusal::Strangers);
        }
        let unreadable = || Refusal::Unreadable(place.folder.clone());
        let mut cgroup = Self {
            files: memory.open(reader).ok_or_else(unreadable)?,
            own_status: File::open(root.process(own_pid, "status")).map_err(|_| unreadable())?,
            place: place.clone(),
            own_pid,
            own_bytes_at_start: 0,
            members: RefCell::default(),
        };
        cgroup.check(reader)?;
        cgroup.own_bytes_at_start = cgroup.own_bytes(reader).ok_or_else(unreadable)?[0];
        if held_bytes(&cgroup.read(reader).ok_or_else(unreadable)?) > MOST_OLDER_BYTES {
            return Err(Refusal::OlderMemory);
        }
        Ok(cgroup)
    }

    pub fn place(&self) -> &Place {
        &self.place
    }

    /// The charge less our own memory. `None` once a stranger has been seen, and memory that has
    /// grown is not reported before a search for one.
    pub fn read(&self, reader: &mut Reader) -> Option<CgroupMemory> {
        let before = self.own_bytes(reader)?;
        let all = self.files.read(reader)?;
        let after = self.own_bytes(reader)?;
        let [anon, swap] = [0, 1].map(|index| before[index].max(after[index]));
        let memory = CgroupMemory {
            anon_bytes: all.anon_bytes.saturating_sub(anon),
            unreclaimable_bytes: all.unreclaimable_bytes.saturating_sub(anon),
            swap_bytes: all.swap_bytes.map(|it| it.saturating_sub(swap)),
            usage_bytes: all.usage_bytes.map(|it| it.saturating_sub(anon)),
            peak_bytes: (all.peak_bytes).map(|it| it.saturating_sub(self.own_bytes_at_start)),
            ..all
        };
        let bytes = held_bytes(&memory).saturating_add(memory.unlisted_bytes());
        let mut members = self.members.borrow_mut();
        if bytes.saturating_sub(members.checked_bytes) > MOST_UNCHECKED_BYTES {
            self.search(&mut members, reader);
            members.checked_bytes = bytes;
        }
        members.checked_bytes = members.checked_bytes.min(bytes);
        (!members.has_had_stranger).then_some(memory)
    }

    /// Fails if the cgroup holds, or has held, a process that does not descend from us.
    pub fn check(&self, reader: &mut Reader) -> Result<(), Refusal> {
        let mut members = self.members.borrow_mut();
        self.search(&mut members, reader);
        if members.has_had_stranger {
            return Err(Refusal::Strangers);
        }
        Ok(())
    }

    pub fn has_had_stranger(&self) -> bool {
        self.members.borrow().has_had_stranger
    }

    fn search(&self, members: &mut Members, reader: &mut Reader) {
        let pids: HashSet<u32> = processes_under(&self.place.folder).into_iter().collect();
        members.descendants.retain(|it| pids.contains(it));
        members.descendants.insert(self.own_pid);
        // A list without us cannot have been read.
        members.has_had_stranger |= !pids.contains(&self.own_pid);
        for pid in pids {
            if members.has_had_stranger {
                return;
            }
            match descends(pid, &members.descendants, reader) {
                Some(true) => drop(members.descendants.insert(pid)),
                Some(false) => members.has_had_stranger = true,
                None => {}
            }
        }
    }

    /// Our anonymous memory, and our swap.
    fn own_bytes(&self, reader: &mut Reader) -> Option<[u64; 2]> {
        let [anon, swap] = values(reader.reread(&self.own_status).ok()?, ["RssAnon", "VmSwap"]);
        Some([anon?, swap.unwrap_or(0)].map(kib_to_bytes))
    }
}

fn held_bytes(memory: &CgroupMemory) -> u64 {
    (memory.anon_bytes.saturating_add(memory.shmem_bytes))
        .saturating_add(memory.swap_bytes.unwrap_or(0))
}

/// `None` if the process or an ancestor is ending or in exec. We are a subreaper, so the chain
/// of a descendant's parents always leads to us.
fn descends(mut pid: u32, known: &HashSet<u32>, reader: &mut Reader) -> Option<bool> {
    for _ in 0..MOST_ANCESTORS {
        if pid == 0 || known.contains(&pid) {
            return Some(pid != 0);
        }
        pid = match Stat::of(pid, reader) {
            Ok(stat) => stat.parent_pid,
            Err(Unread::InExec) => return None,
            // One that still has a clock is hidden from us.
            Err(Unread::Gone) => return query::process_cpu_ns(reader.root(), pid).map(|_| false),
        };
    }
    None
}
