//! The cgroups that Slurm has made for the step, v1 or v2. We only ever read them.

mod locate;
mod memory;

use std::fs::File;
use std::path::{Path, PathBuf};

pub use self::locate::Cgroups;
pub use self::memory::{MemoryCgroup, MemoryFiles};
use crate::procfs::{Reader, number, values, words};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    V1,
    V2,
}

/// A cgroup and all below it. Slurm nests them one deep; a job that runs containers, further.
pub fn subtree(top: &Path) -> Vec<PathBuf> {
    const MOST: usize = 4096;
    let mut folders = vec![top.to_owned()];
    let mut next = 0;
    while let Some(folder) = folders.get(next).filter(|_| next < MOST) {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let children = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(children.map(|it| it.path()));
        next += 1;
    }
    folders
}

pub fn processes_under(top: &Path) -> Vec<u32> {
    let mut pids = Vec::new();
    for folder in subtree(top) {
        let list = std::fs::read(folder.join("cgroup.procs")).unwrap_or_default();
        pids.extend(words(&list).filter_map(number).map(|pid| pid as u32));
    }
    pids
}

/// A cgroup's CPU time.
#[derive(Debug)]
pub struct CpuFile(Version, File);

impl CpuFile {
    pub fn open(version: Version, folder: &Path) -> Option<Self> {
        let name = if version == Version::V1 {
            "cpuacct.usage"
        } else {
            "cpu.stat"
        };
        File::open(folder.join(name))
            .ok()
            .map(|file| Self(version, file))
    }

    pub fn cpu_ns(&self, reader: &mut Reader) -> Option<u64> {
        let text = reader.reread(&self.1).ok()?;
        match self.0 {
            Version::V1 => words(text).next().and_then(number),
            Version::V2 => values(text, ["usage_usec"])[0].map(|it| it.saturating_mul(1000)),
        }
    }
}
