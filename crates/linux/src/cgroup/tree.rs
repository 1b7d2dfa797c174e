//! The cgroups and processes below a cgroup.

use std::path::{Path, PathBuf};

use crate::procfs::{number, words};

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
