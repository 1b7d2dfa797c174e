//! Files in memory file systems, which exist whether or not a process holds them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;

use super::object::{ObjectKey, ObjectStat};
use crate::procfs::mounts::{Mount, mounts};
use crate::root::Root;

/// A search of the memory file systems stops after this many entries.
const MOST_ENTRIES: usize = 4096;

/// The memory file systems, and how full those are that the user can write to.
#[derive(Debug)]
pub struct MemoryMounts {
    pub all: Vec<Mount>,
    /// Mount points, each with the least that was seen in use there.
    writable: Vec<(PathBuf, Option<u64>)>,
}

impl MemoryMounts {
    pub fn find(root: &Root, uid: u32) -> Self {
        let mut all = mounts(root);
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

    /// How much the writable ones have gained, from whomever, since they were emptiest.
    pub fn growth_bytes(&mut self) -> u64 {
        let growth = self.writable.iter_mut().filter_map(|(point, least)| {
            let used = used_bytes(point)?;
            Some(used - *least.insert(least.map_or(used, |it| it.min(used))))
        });
        growth.sum()
    }

    /// The user's files that are not older than `since_ms`.
    pub fn new_files(&self, uid: u32, since_ms: u64) -> Vec<(PathBuf, ObjectStat)> {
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
                    self.all.iter().any(
                        |it| matches!(key, ObjectKey::File { device, .. } if device == it.device),
                    )
                };
                match ObjectStat::of(&path, AtFlags::SYMLINK_NOFOLLOW)
                    .filter(|it| it.uid == uid && is_in_memory(it.key))
                {
                    Some(stat) if stat.is_folder => folders.push(path),
                    Some(stat) if stat.is_file && stat.born_ms >= since_ms => {
                        files.push((path, stat))
                    }
                    _ => {}
                }
            }
        }
        files
    }
}

fn used_bytes(point: &Path) -> Option<u64> {
    let usage = rustix::fs::statvfs(point).ok()?;
    Some(usage.f_blocks.saturating_sub(usage.f_bfree) * usage.f_frsize)
}
