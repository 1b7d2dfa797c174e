//! The memory cgroup that a process is in, as a place for one of ours. This only reads.

use std::path::Path;

use rustix::fs::{Access, access};

use super::place::{Place, entries, listing, lists_memory, names};
use super::refusal::Refusal;
use super::version::Version;
use crate::procfs::mounts::mounts;
use crate::procfs::number_in;
use crate::root::Root;

/// A cgroup whose children count memory, and are bound by its limits.
#[derive(Debug, Clone)]
pub struct Parent(pub(super) Place);

impl Parent {
    pub fn of(root: &Root, pid: u32) -> Result<Self, Refusal> {
        let listing = listing(root, pid);
        let place = Place::find(&listing, &mounts(root), "memory")
            .filter(Place::has_memory)
            .ok_or(Refusal::NoHierarchy)?;
        let file = |name| place.folder.join(name);
        match place.version {
            Version::V1 => {
                // A new cgroup would change the task's CPUs or devices as well.
                let shared = entries(&listing).find(|it| names(it.0, "memory") && it.0 != "memory");
                if let Some((controllers, _)) = shared {
                    return Err(Refusal::SharedHierarchy(controllers.into()));
                }
                // The hierarchy's root has no limits to lose.
                let is_root = file("release_agent").exists();
                if !is_root && number_in(file("memory.use_hierarchy")) == Some(0) {
                    return Err(Refusal::NotHierarchical(place.folder));
                }
            }
            // Only the root can both hold processes and pass the controller on. To make another
            // do so, we would have to move slurmd out of it.
            Version::V2 if !lists_memory(&file("cgroup.subtree_control")) => {
                return Err(Refusal::NotDelegated(place.folder));
            }
            Version::V2 => {}
        }
        Ok(Self(place))
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    /// Whether the caller could make a cgroup in it.
    pub fn check_writable(&self) -> Result<(), Refusal> {
        access(self.folder(), Access::WRITE_OK)
            .map_err(|error| Refusal::CannotMake(self.folder().into(), error.into()))
    }
}
