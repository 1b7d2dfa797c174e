//! Shared memory that exists whether or not a process holds it: tmpfs files and SysV segments.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::fs::AtFlags;

use super::holdings::{Facts, Key};
use crate::procfs::mounts::{Mount, mounts};
use crate::procfs::node::{SysVRow, sysv_rows};

/// A search of the memory file systems stops after this many entries.
const MOST_ENTRIES: usize = 4096;

/// The memory file systems, and how full those were at the start that a user can write to.
#[derive(Debug)]
pub struct MemoryMounts {
    pub all: Vec<Mount>,
    writable: Vec<(PathBuf, u64)>,
}

impl MemoryMounts {
    pub fn find(uid: u32) -> Self {
        let mut all = mounts();
        all.retain(|it| matches!(it.kind.as_str(), "tmpfs" | "hugetlbfs"));
        let mut devices = Vec::new();
        let mut writable = Vec::new();
        for mount in all.iter().rev() {
            let is_open = std::fs::metadata(&mount.point).is_ok_and(|it| {
                it.is_dir()
                    && it.dev() == mount.device
                    && (it.mode() & 0o002 != 0 || it.uid() == uid)
            });
            if is_open && !devices.contains(&mount.device) {
                devices.push(mount.device);
                writable.push((mount.point.clone(), used_bytes(&mount.point)));
            }
        }
        Self { all, writable }
    }

    /// How much they have gained, from whomever, since they were emptiest.
    pub fn growth_bytes(&mut self) -> u64 {
        let growth = self.writable.iter_mut().map(|(point, least)| {
            let used = used_bytes(point);
            *least = used.min(*least);
            used - *least
        });
        growth.sum()
    }

    /// The user's files that are not older than `since_ms`.
    pub fn new_files(&self, uid: u32, since_ms: u64) -> Vec<(PathBuf, Facts)> {
        let mut folders: Vec<PathBuf> = self
            .writable
            .iter()
            .map(|(point, _)| point.clone())
            .collect();
        let (mut files, mut visited) = (Vec::new(), 0);
        while let Some(folder) = folders.pop() {
            for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
                visited += 1;
                if visited > MOST_ENTRIES {
                    return files;
                }
                let path = entry.path();
                let is_in_memory = |key| {
                    self.all
                        .iter()
                        .any(|it| matches!(key, Key::File { device, .. } if device == it.device))
                };
                match Facts::of(&path, AtFlags::SYMLINK_NOFOLLOW)
                    .filter(|it| it.uid == uid && is_in_memory(it.key))
                {
                    Some(facts) if facts.is_folder => folders.push(path),
                    Some(facts) if facts.is_file && facts.born_ms >= since_ms => {
                        files.push((path, facts))
                    }
                    _ => {}
                }
            }
        }
        files
    }
}

fn used_bytes(point: &PathBuf) -> u64 {
    rustix::fs::statvfs(point).map_or(0, |it| it.f_blocks.saturating_sub(it.f_bfree) * it.f_frsize)
}

#[derive(Debug, Clone, Copy)]
pub struct Segment {
    pub facts: Facts,
    pub creator_pid: u32,
    /// Marked for removal: it goes when the last process detaches.
    pub is_doomed: bool,
}

pub fn sysv_segments() -> Vec<Segment> {
    let table = std::fs::read("/proc/sysvipc/shm").unwrap_or_default();
    let segment = |row: SysVRow| Segment {
        facts: Facts {
            key: Key::SysV { id: row.id },
            bytes: row.bytes,
            uid: row.creator_uid,
            born_ms: row.changed_ms,
            is_file: false,
            is_folder: false,
        },
        creator_pid: row.creator_pid,
        is_doomed: row.is_doomed,
    };
    sysv_rows(&table).map(segment).collect()
}
