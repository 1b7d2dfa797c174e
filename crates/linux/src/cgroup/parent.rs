//! A cgroup that a process is in, as a place for one of ours. This only reads.

use std::path::Path;

use rustix::fs::{Access, access};

use super::name;
use super::place::{Place, ProcessCgroups, entries, lists_memory, names};
use super::refusal::Refusal;
use super::version::Version;
use crate::procfs::number_in;

/// No v1 hierarchy has this, so it leads to v2.
const NO_CONTROLLER: &str = "none";

/// A cgroup whose children count memory or CPU time, and are bound by its limits.
#[derive(Debug, Clone)]
pub struct Parent(pub(super) Place);

impl Parent {
    pub fn for_memory(
        ProcessCgroups {
            listing, mounts, ..
        }: &ProcessCgroups,
    ) -> Result<Self, Refusal> {
        let place = Place::find(listing, mounts, "memory")
            .filter(Place::has_memory)
            .ok_or(Refusal::NoHierarchy)?;
        let file = |name| place.folder.join(name);
        match place.version {
            Version::V1 => {
                // A new cgroup would change the task's CPUs or devices as well.
                let shared = entries(listing).find(|it| names(it.0, "memory") && it.0 != "memory");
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

    /// A place where a cgroup counts CPU time and changes nothing else: `cpuacct` if v1 has it apart
    /// from `cpu`, or else a v2 hierarchy that passes no controller on.
    pub fn for_cpu_time(
        ProcessCgroups {
            listing, mounts, ..
        }: &ProcessCgroups,
    ) -> Option<Self> {
        let only_counts = |place: &Place| match place.version {
            Version::V1 => entries(listing).any(|it| it.0 == "cpuacct"),
            Version::V2 => std::fs::read(place.folder.join("cgroup.subtree_control"))
                .is_ok_and(|it| it.trim_ascii().is_empty()),
        };
        // Slurm could not remove a cgroup of its own with ours in it.
        let is_slurms = |place: &Place| {
            place
                .path
                .iter()
                .any(|it| name::is_a_jobs(&it.to_string_lossy()))
        };
        let places = ["cpuacct", NO_CONTROLLER].map(|it| Place::find(listing, mounts, it));
        let usable = |it: &Place| it.folder.exists() && only_counts(it) && !is_slurms(it);
        places.into_iter().flatten().find(usable).map(Self)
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
