//! Files in memory file systems, which exist whether or not a process holds them.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;

use super::object::ObjectStat;
use crate::procfs::mounts::{self, Mount};
use crate::root::Root;

/// A search of the memory file systems stops after this many entries.
pub const MOST_ENTRIES: usize = 200_000;

/// A file system that the user can write to.
#[derive(Debug)]
struct Searched {
    device: u64,
    /// Where we reach it.
    point: PathBuf,
    /// The least that was seen in use there.
    least_bytes: u64,
    /// It is not in our mount namespace.
    is_private: bool,
}

/// The memory file systems, ours and those in the step's own mount namespaces.
#[derive(Debug)]
pub struct MemoryMounts {
    /// Each has the mount point that the processes in its namespace see.
    pub all: Vec<Mount>,
    own_count: usize,
    searched: Vec<Searched>,
}

#[derive(Debug, Default)]
pub struct Search {
    pub files: Vec<(PathBuf, ObjectStat)>,
    /// It stopped at its limit.
    pub is_cut_short: bool,
}

impl MemoryMounts {
    pub fn find(root: &Root, uid: u32) -> Self {
        let mut all = mounts::mounts(root);
        all.retain(is_in_memory);
        let mut searched: Vec<Searched> = Vec::new();
        for mount in all.iter().rev() {
            let is_open = std::fs::metadata(&mount.point).is_ok_and(|it| {
                it.is_dir()
                    && it.dev() == mount.device
                    && (it.mode() & 0o002 != 0 || it.uid() == uid)
            });
            if is_open && searched.iter().all(|it| it.device != mount.device) {
                searched.push(Searched {
                    device: mount.device,
                    point: mount.point.clone(),
                    least_bytes: used_bytes(&mount.point).unwrap_or(0),
                    is_private: false,
                });
            }
        }
        Self {
            own_count: all.len(),
            all,
            searched,
        }
    }

    /// Finds afresh the file systems of these threads' namespaces, where those are not ours.
    pub fn follow(&mut self, root: &Root, threads: impl Iterator<Item = u32>) {
        self.all.truncate(self.own_count);
        self.searched.retain(|it| !it.is_private);
        let own = std::fs::read_link(root.proc("self/ns/mnt")).ok();
        let (mut namespaces, mut own_mounts) = (HashSet::<PathBuf>::from_iter(own), None);
        for thread in threads {
            let namespace = std::fs::read_link(root.process(thread, "ns/mnt"));
            if !namespace.is_ok_and(|it| namespaces.insert(it)) {
                continue;
            }
            let own_mounts = own_mounts.get_or_insert_with(|| mounts::mounts(root));
            let listed = std::fs::read(root.process(thread, "mountinfo")).unwrap_or_default();
            for mount in mounts::parse(&listed).into_iter().filter(is_in_memory) {
                let inside = mount.point.strip_prefix("/").unwrap_or(&mount.point);
                let point = root.process(thread, "root").join(inside);
                let is_new = own_mounts.iter().all(|it| it.device != mount.device)
                    && self.searched.iter().all(|it| it.device != mount.device);
                // A later mount may hide it.
                let is_reached = |it: ObjectStat| it.key.device() == Some(mount.device);
                if is_new && ObjectStat::of(&point, AtFlags::empty()).is_some_and(is_reached) {
                    self.searched.push(Searched {
                        device: mount.device,
                        point,
                        least_bytes: 0,
                        is_private: true,
                    });
                }
                self.all.push(mount);
            }
        }
    }

    pub fn is_private(&self, device: u64) -> bool {
        (self.searched.iter()).any(|it| it.device == device && it.is_private)
    }

    pub fn is_searched(&self, device: u64) -> bool {
        self.searched.iter().any(|it| it.device == device)
    }

    /// What is in use in the searched ones, and how much of it they have gained, from whomever,
    /// since they were emptiest.
    pub fn usage_bytes(&mut self) -> (u64, u64) {
        let (mut total, mut gained) = (0, 0);
        for it in &mut self.searched {
            let Some(used) = used_bytes(&it.point) else {
                continue;
            };
            it.least_bytes = it.least_bytes.min(used);
            (total, gained) = (total + used, gained + used - it.least_bytes);
        }
        (total, gained)
    }

    /// The user's files that are not older than `since_ms`.
    pub fn new_files(&self, uid: u32, since_ms: u64, most_entries: usize) -> Search {
        let mut folders: Vec<(PathBuf, u64)> = (self.searched.iter())
            .map(|it| (it.point.clone(), it.device))
            .collect();
        let (mut search, mut visited) = (Search::default(), 0);
        while let Some((folder, device)) = folders.pop() {
            for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
                visited += 1;
                if visited > most_entries {
                    search.is_cut_short = true;
                    return search;
                }
                let path = entry.path();
                let stat = ObjectStat::of(&path, AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT);
                let Some(stat) = stat.filter(|it| it.key.device() == Some(device)) else {
                    continue;
                };
                // A prolog may have made the user a folder inside one of root's.
                if stat.is_folder && (stat.uid == uid || stat.uid == 0 || stat.is_open_to_others) {
                    folders.push((path, device));
                } else if stat.is_file && stat.uid == uid && stat.born_ms >= since_ms {
                    search.files.push((path, stat));
                }
            }
        }
        search
    }
}

fn is_in_memory(mount: &Mount) -> bool {
    matches!(mount.kind.as_str(), "tmpfs" | "hugetlbfs")
}

fn used_bytes(point: &Path) -> Option<u64> {
    let usage = rustix::fs::statvfs(point).ok()?;
    Some(usage.f_blocks.saturating_sub(usage.f_bfree) * usage.f_frsize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_that_stops_at_its_limit_says_so() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("inner")).unwrap();
        for name in ["a", "inner/b", "inner/c"] {
            std::fs::write(folder.path().join(name), "").unwrap();
        }
        let metadata = folder.path().metadata().unwrap();
        let mounts = MemoryMounts {
            all: Vec::new(),
            own_count: 0,
            searched: vec![Searched {
                device: metadata.dev(),
                point: folder.path().into(),
                least_bytes: 0,
                is_private: false,
            }],
        };
        let found = |uid, most_entries| {
            let search = mounts.new_files(uid, 0, most_entries);
            (search.files.len(), search.is_cut_short)
        };
        assert_eq!(found(metadata.uid(), 4), (3, false));
        assert_eq!(found(metadata.uid(), 3), (2, true));
        assert_eq!(found(metadata.uid() + 1, 4), (0, false));
    }
}
