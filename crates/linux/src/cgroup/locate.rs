//! Finds the step's cgroups from where a process of it is. Slurm's paths differ by release.

use std::path::{Path, PathBuf};

use super::cpu::CpuFile;
use super::memory::MemoryCgroup;
use super::place::{Place, ProcessCgroups, listing};
use super::version::Version;
use crate::procfs::mounts::mounts;
use crate::query;
use crate::root::Root;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cgroups {
    pub memory: Option<MemoryCgroup>,
    /// The top of the cgroups that hold the step's processes, and no other step's.
    pub processes: Option<PathBuf>,
    /// The step's CPU cgroup, and that of the process itself.
    cpu: Option<(Version, PathBuf, PathBuf)>,
}

impl Cgroups {
    /// The memory cgroup that we are in, whatever else it holds.
    pub fn enclosing_memory(root: &Root) -> Option<MemoryCgroup> {
        let Place {
            version, folder, ..
        } = Place::find(
            &listing(root, query::own_pid(root)?),
            &mounts(root),
            "memory",
        )?;
        let is_task = folder.file_name()?.to_string_lossy().starts_with("task_");
        let step = if is_task {
            folder.parent()?.to_owned()
        } else {
            folder
        };
        MemoryCgroup::at(root, version, step)
    }

    /// The kind of hierarchy that counts a process's memory, if one does.
    pub fn memory_version(root: &Root, pid: u32) -> Option<Version> {
        let place = Place::find(&listing(root, pid), &mounts(root), "memory")?;
        place.has_memory().then_some(place.version)
    }

    /// The CPU time of all of the step's tasks.
    pub fn step_cpu(&self) -> Option<CpuFile> {
        let (version, step, _) = self.cpu.as_ref()?;
        CpuFile::open(*version, step)
    }

    /// The CPU time of this task, if it has a cgroup of its own.
    pub fn task_cpu(&self) -> Option<CpuFile> {
        let (version, _, own) = self.cpu.as_ref()?;
        let rank = own.file_name()?.to_str()?.strip_prefix("task_")?;
        rank.parse::<u32>().ok()?;
        CpuFile::open(*version, own)
    }

    /// The cgroups of this very step. One that slurmd itself runs in is never taken for them.
    pub fn of_step(root: &Root, process: &ProcessCgroups, job_id: u64, step: &str) -> Self {
        let locate = |controller| {
            let place = Place::find(&process.listing, &process.mounts, controller)?;
            Some((
                place.version,
                step_folder(&place, job_id, step)?,
                place.folder,
            ))
        };
        let memory = locate("memory");
        Self {
            processes: locate("freezer")
                .or(memory.clone())
                .map(|(_, step, _)| step),
            memory: memory.and_then(|(version, step, _)| MemoryCgroup::at(root, version, step)),
            cpu: locate("cpuacct"),
        }
    }
}

fn step_folder(place: &Place, job_id: u64, step: &str) -> Option<PathBuf> {
    let (job_name, step_name) = (format!("job_{job_id}"), format!("step_{step}"));
    let name = |folder: &Path| {
        folder
            .file_name()
            .map(|it| it.to_string_lossy().into_owned())
    };
    // A component of a heterogeneous step is `step_0+1`.
    let is_step =
        |folder: &&Path| name(folder).is_some_and(|it| it.split('+').next() == Some(&step_name));
    let is_job = |folder: &Path| name(folder).is_some_and(|it| it == job_name);
    let near = || place.folder.ancestors().take(3);
    match place.version {
        // slurmstepd is in the job's freezer, and the step's is beside it.
        Version::V1 if is_job(&place.folder) => Some(place.folder.join(step_name)),
        Version::V1 => near()
            .find(is_step)
            .filter(|it| it.parent().is_some_and(is_job))
            .map(Path::to_owned),
        Version::V2 => near().find(is_step).map(|step| step.join("user")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::procfs::mounts::parse;

    const MOUNTS: &[u8] = b"1 1 0:1 / /cg/freezer rw - cgroup none rw,freezer\n\
                            2 1 0:2 /pod /cg/unified rw - cgroup2 none rw\n";

    fn processes(listing: &str, step: &str) -> Option<PathBuf> {
        let process = ProcessCgroups {
            pid: 1,
            listing: listing.into(),
            mounts: parse(MOUNTS).into(),
        };
        Cgroups::of_step(&Root::SYSTEM, &process, 7, step).processes
    }

    #[test]
    fn the_steps_folder_is_found_in_both_versions() {
        let v1 = Some("/cg/freezer/slurm/uid_5/job_7/step_0".into());
        assert_eq!(processes("6:freezer:/slurm/uid_5/job_7/step_0\n", "0"), v1);
        assert_eq!(processes("6:freezer:/slurm/uid_5/job_7\n", "0"), v1);
        let v2 = Some("/cg/unified/scope/sABC/step_batch/user".into());
        assert_eq!(
            processes("0::/pod/scope/sABC/step_batch/user/task_0\n", "batch"),
            v2
        );
        assert_eq!(
            processes("0::/pod/scope/sABC/step_batch/slurm\n", "batch"),
            v2
        );
    }

    #[test]
    fn a_cgroup_that_is_not_the_steps_is_never_used() {
        assert_eq!(
            processes("6:freezer:/slurm/uid_5/job_8/step_0\n", "0"),
            None
        );
        assert_eq!(
            processes("0::/pod/system.slice/slurmd.service\n", "0"),
            None
        );
    }
}
