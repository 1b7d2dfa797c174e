//! Takes the calling process out of a job's cgroups.
//!
//! Slurm waits for every process in them, and drains the node if one cannot be killed.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::name::is_a_jobs;
use super::place::{entries, listing, names};
use crate::procfs::mounts::{Mount, mounts};
use crate::root::Root;

pub fn leave_job_cgroups() -> io::Result<()> {
    let listing = listing(&Root::SYSTEM, std::process::id());
    for folders in destinations(&listing, &mounts(&Root::SYSTEM)) {
        let enter = |folder: &PathBuf| {
            let mut file = fs::File::options()
                .write(true)
                .open(folder.join("cgroup.procs"))?;
            io::Write::write_all(&mut file, b"0")
        };
        let failed = Err(io::ErrorKind::NotFound.into());
        (folders.iter()).fold(failed, |earlier, it| earlier.or_else(|_| enter(it)))?;
    }
    Ok(())
}

/// For each hierarchy in which we are in a job, the places where slurmstepd itself goes at its end:
/// on v2 `system` beside the jobs, and else the root.
fn destinations(listing: &str, mounts: &[Mount]) -> Vec<Vec<PathBuf>> {
    let in_job = entries(listing).filter(|(_, path)| path.split('/').any(is_a_jobs));
    let places = |(controllers, path): (&str, &str)| {
        let mount = mounts
            .iter()
            .rev()
            .find(|it| match controllers.split(',').next() {
                Some("") | None => it.kind == "cgroup2",
                Some(first) => it.kind == "cgroup" && names(&it.options, first),
            })?;
        let folder = (mount.point).join(Path::new(path).strip_prefix(&mount.root).ok()?);
        let is_step = |it: &&Path| {
            it.file_name()
                .is_some_and(|it| it.as_encoded_bytes().starts_with(b"step_"))
        };
        let scope = folder
            .ancestors()
            .find(is_step)
            .and_then(|it| it.ancestors().nth(2));
        let system = scope
            .filter(|_| controllers.is_empty())
            .map(|it| it.join("system"));
        Some(Vec::from_iter(
            system.into_iter().chain([mount.point.clone()]),
        ))
    };
    in_job.map(|it| places(it).unwrap_or_default()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::procfs::mounts::parse;

    #[test]
    fn only_a_jobs_cgroups_are_left() {
        let mounts = parse(
            b"1 1 0:1 / /cg/cpu rw - cgroup none rw,cpu,cpuacct\n\
              2 1 0:2 / /cg/two rw - cgroup2 none rw\n",
        );
        let listing = "3:memory:/system.slice/slurmd.service\n\
                       2:cpu,cpuacct:/slurm/uid_5/job_7\n\
                       1:freezer:/slurm/uid_5/job_7\n\
                       0::/system.slice/slurmstepd.scope/sABC/step_0/slurm\n";
        let expected: [&[&str]; 3] = [
            &["/cg/cpu"],
            &[],
            &["/cg/two/system.slice/slurmstepd.scope/system", "/cg/two"],
        ];
        let expected = expected.map(|it| Vec::from_iter(it.iter().map(PathBuf::from)));
        assert_eq!(destinations(listing, &mounts), expected);
    }
}
