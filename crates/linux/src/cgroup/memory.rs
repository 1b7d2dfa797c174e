//! The files of a memory cgroup.

use std::cell::Cell;
use std::fs::File;
use std::path::{Path, PathBuf};

use steptally_accounting::observation::CgroupMemory;
use steptally_core::limit::Scope;
use steptally_core::record::Constraint;
use steptally_core::units::MIB;

use super::name;
use super::tree::subtree;
use super::version::Version;
use crate::procfs::{Reader, number, number_in, values, words};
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

    /// `None` if the breakdown cannot be read. The other files are optional.
    pub fn open(&self, reader: &mut Reader) -> Option<MemoryFiles> {
        let open = |v1: &str, v2: &str| File::open(self.step.join(self.either(v1, v2))).ok();
        let files = MemoryFiles {
            version: self.version,
            folder: self.step.clone(),
            stall: Cell::default(),
            stat: open("memory.stat", "memory.stat")?,
            peak: open("memory.max_usage_in_bytes", "memory.peak"),
            usage: open("memory.usage_in_bytes", "memory.current"),
            extra: open("memory.kmem.usage_in_bytes", "memory.swap.current"),
        };
        files.read(reader).map(|_| files)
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

/// A memory cgroup's files, kept open because every sample reads them.
#[derive(Debug)]
pub struct MemoryFiles {
    version: Version,
    folder: PathBuf,
    stall: Cell<StallWatch>,
    stat: File,
    peak: Option<File>,
    usage: Option<File>,
    /// The file of kernel memory in v1, and of swap in v2.
    extra: Option<File>,
}

impl MemoryFiles {
    /// `None` once the cgroup has been removed.
    pub fn read(&self, reader: &mut Reader) -> Option<CgroupMemory> {
        let mut single = |file: &Option<File>| {
            words(reader.reread(file.as_ref()?).ok()?)
                .next()
                .and_then(number)
        };
        let [peak_bytes, usage_bytes, extra] =
            [&self.peak, &self.usage, &self.extra].map(&mut single);
        let stat = reader.reread(&self.stat).ok()?;
        let memory = match self.version {
            Version::V1 => parse_v1(stat, extra)?,
            Version::V2 => parse_v2(stat, extra)?,
        };
        let memory = CgroupMemory {
            peak_bytes,
            usage_bytes,
            ..memory
        };
        let mut stall = self.stall.get();
        if stall.has_stalled(memory) {
            for below in subtree(&self.folder).iter().rev() {
                let _ = reader.read(below.join("memory.stat"));
            }
        }
        self.stall.set(stall);
        Some(memory)
    }
}

/// From Linux 6.8, a read can race with a change in a cgroup below, such as a task's. Changes there
/// then stop reaching the breakdown for up to 2 s, or until that cgroup's own breakdown is read.
#[derive(Debug, Clone, Copy, Default)]
struct StallWatch {
    breakdown: [u64; 3],
    /// The usage when the breakdown last moved, or was last found to have stalled.
    usage_bytes: u64,
}

impl StallWatch {
    fn has_stalled(&mut self, memory: CgroupMemory) -> bool {
        let now = Self {
            breakdown: [memory.anon_bytes, memory.shmem_bytes, memory.cache_bytes],
            usage_bytes: memory.usage_bytes.unwrap_or(0),
        };
        let stands_still = now.breakdown == self.breakdown;
        let has_stalled = stands_still && now.usage_bytes.abs_diff(self.usage_bytes) > 8 * MIB;
        if has_stalled || !stands_still {
            *self = now;
        }
        has_stalled
    }
}

/// `None` if no part is there.
fn sum(parts: &[Option<u64>]) -> Option<u64> {
    parts.iter().flatten().copied().reduce(u64::saturating_add)
}

/// What the anonymous and unevictable LRU lists have that is memory in use. `keys` name the five
/// lists, and the mapped pages of files. `owned_bytes` is the anonymous memory and all the files'.
fn unreclaimable_bytes(stat: &[u8], keys: [&str; 6], owned_bytes: u64, cache_bytes: u64) -> u64 {
    let [
        active,
        inactive,
        unevictable,
        active_file,
        inactive_file,
        mapped,
    ] = values(stat, keys).map(|it| it.unwrap_or(0));
    let listed = (active.saturating_add(inactive)).saturating_add(unevictable);
    // The lists keep the whole of a huge page of which a part is unmapped.
    let all_lists = (listed.saturating_add(active_file)).saturating_add(inactive_file);
    let unmapped = all_lists.saturating_sub(owned_bytes);
    let locked_files = unevictable.min(cache_bytes).min(mapped);
    listed.saturating_sub(unmapped).saturating_sub(locked_files)
}

pub fn parse_v1(stat: &[u8], kernel_bytes: Option<u64>) -> Option<CgroupMemory> {
    let [anon, shmem, cache, swap] = values(
        stat,
        ["total_rss", "total_shmem", "total_cache", "total_swap"],
    );
    let lists = [
        "total_active_anon",
        "total_inactive_anon",
        "total_unevictable",
        "total_active_file",
        "total_inactive_file",
        "total_mapped_file",
    ];
    let cache_bytes = cache?.saturating_sub(shmem?);
    Some(CgroupMemory {
        anon_bytes: anon?,
        shmem_bytes: shmem?,
        unreclaimable_bytes: unreclaimable_bytes(
            stat,
            lists,
            anon?.saturating_add(cache?),
            cache_bytes,
        ),
        swap_bytes: swap,
        cache_bytes,
        kernel_bytes,
        peak_bytes: None,
        usage_bytes: None,
    })
}

pub fn parse_v2(stat: &[u8], swap_bytes: Option<u64>) -> Option<CgroupMemory> {
    let keys = [
        "anon",
        "shmem",
        "file",
        "swapcached",
        "kernel",
        "kernel_stack",
        "pagetables",
        "slab",
    ];
    let [anon, shmem, file, swap_cached, kernel, stacks, tables, slab] = values(stat, keys);
    let lists = [
        "active_anon",
        "inactive_anon",
        "unevictable",
        "active_file",
        "inactive_file",
        "file_mapped",
    ];
    let cache_bytes = file?.saturating_sub(shmem?);
    Some(CgroupMemory {
        anon_bytes: anon?,
        shmem_bytes: shmem?,
        unreclaimable_bytes: unreclaimable_bytes(
            stat,
            lists,
            anon?.saturating_add(file?),
            cache_bytes,
        ),
        // A page that is in swap and still in RAM is in both counters.
        swap_bytes: swap_bytes
            .zip(swap_cached)
            .map(|(all, cached)| all.saturating_sub(cached)),
        cache_bytes,
        kernel_bytes: kernel.or(sum(&[stacks, tables, slab])),
        peak_bytes: None,
        usage_bytes: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_breakdown_has_stalled_if_it_stands_still_while_the_usage_moves() {
        let mut watch = StallWatch::default();
        let readings = [
            (10, 10),
            (30, 30),
            (30, 35),
            (30, 40),
            (30, 42),
            (30, 20),
            (20, 20),
        ];
        let stalls = readings.map(|(listed, usage)| {
            watch.has_stalled(CgroupMemory {
                shmem_bytes: listed * MIB,
                usage_bytes: Some(usage * MIB),
                ..CgroupMemory::default()
            })
        });
        assert_eq!(stalls, [false, false, false, true, false, true, false]);
    }

    #[test]
    fn shared_memory_is_no_cache_and_swap_counts_once() {
        let stat = b"anon 100\nfile 900\nshmem 500\nswapcached 30\ninactive_anon 590\nactive_anon 10\nslab 7\n";
        let memory = parse_v2(stat, Some(80)).unwrap();
        assert_eq!((memory.cache_bytes, memory.unreclaimable_bytes), (400, 600));
        assert_eq!(
            (memory.swap_bytes, memory.kernel_bytes),
            (Some(50), Some(7))
        );
        assert_eq!(
            parse_v2(b"anon 1\nfile 1\nshmem 0\n", Some(80))
                .unwrap()
                .swap_bytes,
            None
        );
    }

    /// 60 are in use and 100 were given back. Each of the other two would make up for those.
    #[test]
    fn neither_unmapped_parts_of_huge_pages_nor_locked_files_are_in_use() {
        let in_use = |rest: &str| {
            let stat = format!("anon 160\nshmem 0\ninactive_file 100\n{rest}");
            parse_v2(stat.as_bytes(), None).unwrap().unreclaimable_bytes
        };
        assert_eq!(in_use("file 0\nactive_anon 240\n"), 60);
        assert_eq!(
            in_use("file 90\nfile_mapped 90\nunevictable 90\nactive_anon 60\n"),
            60
        );
        assert_eq!(in_use("file 500\nactive_file 500\nunevictable 60\n"), 60);
    }

    #[test]
    fn v1_is_read_over_the_whole_subtree_and_a_masked_file_is_no_source() {
        let stat = b"rss 1\ncache 1\ntotal_cache 50\ntotal_rss 70\ntotal_shmem 20\n";
        assert_eq!(
            parse_v1(stat, None).map(|it| (it.anon_bytes, it.cache_bytes)),
            Some((70, 30))
        );
        assert_eq!(parse_v1(b"", None), None);
    }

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
