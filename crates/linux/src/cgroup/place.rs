//! Where a process is in a hierarchy: from its line of `/proc/PID/cgroup` to a folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::name;
use super::version::Version;
use crate::procfs::mounts::{Mount, mounts};
use crate::procfs::process::Stat;
use crate::procfs::{Reader, words};
use crate::root::Root;

/// Where a process is in every hierarchy, and where those are mounted.
#[derive(Debug, Default)]
pub struct ProcessCgroups {
    pub pid: u32,
    /// The text of `/proc/PID/cgroup`.
    pub listing: String,
    pub mounts: Arc<[Mount]>,
}

impl ProcessCgroups {
    pub fn of(root: &Root, pid: u32) -> Self {
        Self {
            pid,
            listing: listing(root, pid),
            mounts: mounts(root).into(),
        }
    }

    /// The same for another process, without reading the mounts again.
    pub fn of_other(&self, root: &Root, pid: u32) -> Self {
        Self {
            pid,
            listing: listing(root, pid),
            mounts: self.mounts.clone(),
        }
    }

    /// Whether the process is in a job's cgroup, in any hierarchy.
    pub fn is_in_job(&self) -> bool {
        entries(&self.listing).any(|(_, path)| path.split('/').any(name::is_a_jobs))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    pub version: Version,
    /// It names the hierarchy.
    controller: &'static str,
    /// As `/proc/PID/cgroup` spells it.
    pub path: PathBuf,
    pub folder: PathBuf,
}

impl Place {
    /// `listing` is the text of `/proc/PID/cgroup`.
    pub fn find(listing: &str, mounts: &[Mount], controller: &'static str) -> Option<Self> {
        let (version, path) = entry(listing, controller)?;
        let mut candidates = mounts.iter().rev().filter(|mount| match version {
            Version::V1 => mount.kind == "cgroup" && names(&mount.options, controller),
            Version::V2 => mount.kind == "cgroup2",
        });
        let folder = candidates
            .find_map(|mount| Some(mount.point.join(path.strip_prefix(&mount.root).ok()?)))?;
        Some(Self {
            version,
            controller,
            path: path.into(),
            folder,
        })
    }

    /// Whether the memory controller counts here or above. A mount stays listed after another has
    /// covered it, and v2 is mounted also where it has no such controller.
    pub fn has_memory(&self) -> bool {
        let mut cgroups =
            (self.folder.ancestors()).take_while(|it| it.join("cgroup.procs").exists());
        cgroups.any(|it| {
            it.join("memory.stat").exists() || lists_memory(&it.join("cgroup.controllers"))
        })
    }

    pub fn child(&self, name: impl AsRef<Path>) -> Self {
        Self {
            version: self.version,
            controller: self.controller,
            path: self.path.join(&name),
            folder: self.folder.join(&name),
        }
    }

    /// Whether a thread is in this cgroup or below it. `None` if that cannot be told.
    pub fn holds(&self, thread: u32, reader: &mut Reader) -> Option<bool> {
        let listing = listing(reader.root(), thread);
        if entry(&listing, self.controller)?.1.starts_with(&self.path) {
            return Some(true);
        }
        // v1 lists a thread as in the root from the moment that it begins to exit.
        (!Stat::of(thread, reader).ok()?.is_exiting).then_some(false)
    }
}

/// Whether a v2 file that lists controllers has this one.
pub fn lists_memory(path: &Path) -> bool {
    words(&std::fs::read(path).unwrap_or_default()).any(|it| it == b"memory")
}

/// Empty for a process that has gone.
pub fn listing(root: &Root, pid: u32) -> String {
    String::from_utf8_lossy(&std::fs::read(root.process(pid, "cgroup")).unwrap_or_default())
        .into_owned()
}

/// Each hierarchy's controllers, and the process's path in it.
pub fn entries(listing: &str) -> impl Iterator<Item = (&str, &str)> {
    (listing.lines()).filter_map(|line| line.split_once(':')?.1.split_once(':'))
}

pub fn names(list: &str, controller: &str) -> bool {
    list.split(',').any(|it| it == controller)
}

/// A controller belongs to v2 unless a v1 hierarchy has it.
fn entry<'a>(listing: &'a str, controller: &str) -> Option<(Version, &'a Path)> {
    let (version, (_, path)) = match entries(listing).find(|it| names(it.0, controller)) {
        Some(entry) => (Version::V1, entry),
        None => (Version::V2, entries(listing).find(|it| it.0.is_empty())?),
    };
    Some((version, Path::new(path)))
}
