//! A memory cgroup's place, its limits and its kills.

use std::path::{Path, PathBuf};

use steptally_core::limit::Scope;
use steptally_core::record::Constraint;

use super::memory_files::MemoryFiles;
use super::name;
use super::tree::subtree;
use super::version::Version;
use crate::procfs::{Reader, number_in, values};
use crate::query;
use crate::root::Root;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MemoryCgroup {
    pub version: Version,
    step: PathBuf,
    /// A limit that is no lower than the node's RAM is no limit.
    node_bytes: Option<u64>,
}

impl MemoryCgroup {
    pub fn at(root: &Root, version: Version, step: PathBuf) -> Option<Self> {
        step.join("memory.stat").exists().then(|| Self {
            version,
            step,
            node_bytes: query::memory_bytes(root),
        })
    }

    pub fn folder(&self) -> &Path {
        &self.step
    }

    pub fn open(&self, reader: &mut Reader) -> Option<MemoryFiles> {
        MemoryFiles::open(self.version, &self.step, reader)
    }

    /// How many of the cgroup's processes the kernel has killed, for whatever shortage.
    pub fn oom_kills(&self) -> Option<u64> {
        let count = |folder: &Path| {
            key_in(
                &folder.join(self.either("memory.oom_control", "memory.events")),
                "oom_kill",
            )
        };
        match self.version {
            // A v1 counter leaves out the cgroups below.
            Version::V1 => subtree(&self.step)
                .iter()
                .filter_map(|it| count(it))
                .reduce(u64::saturating_add),
            Version::V2 => count(&self.step),
        }
    }

    /// The limit that has been reached, if any. A step's that equals its job's is called the job's.
    pub fn reached_limit(&self) -> Option<(Scope, u64)> {
        let limits: Vec<_> = self.limits().collect();
        let (scope, _, bytes) = limits
            .iter()
            .find(|(_, folder, bytes)| match self.version {
                Version::V1 => {
                    number_in(folder.join("memory.max_usage_in_bytes")) >= Some(bytes - bytes / 50)
                }
                Version::V2 => key_in(&folder.join("memory.events"), "oom") > Some(0),
            })?;
        let is_jobs = limits.iter().any(|it| (it.0, it.2) == (Scope::Job, *bytes));
        Some((if is_jobs { Scope::Job } else { *scope }, *bytes))
    }

    /// Whether Slurm has had the kernel limit this step or its job.
    pub fn is_limited(&self) -> bool {
        self.limits().any(|(scope, _, _)| scope != Scope::Parent)
    }

    /// The tightest of each setting that binds, here or above.
    pub fn constraints(&self) -> Vec<Constraint> {
        let hard = self.either("memory.limit_in_bytes", "memory.max");
        let soft = self.either("memory.soft_limit_in_bytes", "memory.high");
        let tightest = |setting: &str| {
            let bytes = self
                .lineage()
                .filter_map(|(_, it)| number_in(it.join(setting)))
                .min()?;
            Some(Constraint {
                setting: setting.into(),
                bytes,
            })
        };
        [hard, soft].into_iter().filter_map(tightest).collect()
    }

    fn limits(&self) -> impl Iterator<Item = (Scope, &Path, u64)> {
        let (name, node_bytes) = (
            self.either("memory.limit_in_bytes", "memory.max"),
            self.node_bytes.unwrap_or(u64::MAX),
        );
        self.lineage().filter_map(move |(scope, folder)| {
            let bytes = number_in(folder.join(name)).filter(|bytes| *bytes < node_bytes)?;
            Some((scope, folder, bytes))
        })
    }

    /// This cgroup and those above it. In v2 the tasks' cgroup is one below the step's.
    fn lineage(&self) -> impl Iterator<Item = (Scope, &Path)> {
        let job_depth = if self.version == Version::V1 { 1 } else { 2 };
        let is_ours = self.step.file_name().is_some_and(name::is_ours);
        let is_slurms = !is_ours
            && self.step.ancestors().take(job_depth).any(|folder| {
                folder
                    .file_name()
                    .is_some_and(|name| name.to_string_lossy().starts_with("step_"))
            });
        let cgroups = self
            .step
            .ancestors()
            .take_while(|it| it.join("cgroup.procs").exists());
        cgroups.enumerate().map(move |(depth, folder)| match depth {
            _ if !is_slurms || depth > job_depth => (Scope::Parent, folder),
            _ if depth == job_depth => (Scope::Job, folder),
            _ => (Scope::Step, folder),
        })
    }

    fn either<'a>(&self, v1: &'a str, v2: &'a str) -> &'a str {
        if self.version == Version::V1 { v1 } else { v2 }
    }
}

fn key_in(path: &Path, key: &str) -> Option<u64> {
    values(Reader::default().read(path).ok()?, [key])[0]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kills_below_a_v1_cgroup_add_up_without_overflow() {
        let step = tempfile::tempdir().unwrap();
        for (folder, kills) in [
            (step.path().into(), u64::MAX),
            (step.path().join("task_0"), 1),
        ] {
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::write(
                folder.join("memory.oom_control"),
                format!("oom_kill {kills}"),
            )
            .unwrap();
        }
        let cgroup = MemoryCgroup {
            version: Version::V1,
            step: step.path().into(),
            node_bytes: None,
        };
        assert_eq!(cgroup.oom_kills(), Some(u64::MAX));
    }
}
