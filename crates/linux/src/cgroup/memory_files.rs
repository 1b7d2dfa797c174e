//! Reads how much a memory cgroup holds.

use std::cell::Cell;
use std::fs::File;
use std::path::{Path, PathBuf};

use steptally_accounting::observation::CgroupMemory;

use super::tree::subtree;
use super::version::Version;
use crate::procfs::{Reader, number, values, words};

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
    /// `None` if the breakdown cannot be read. The other files are optional.
    pub fn open(version: Version, folder: &Path, reader: &mut Reader) -> Option<Self> {
        let open =
            |v1, v2| File::open(folder.join(if version == Version::V1 { v1 } else { v2 })).ok();
        let files = Self {
            version,
            folder: folder.to_owned(),
            stall: Cell::default(),
            stat: open("memory.stat", "memory.stat")?,
            peak: open("memory.max_usage_in_bytes", "memory.peak"),
            usage: open("memory.usage_in_bytes", "memory.current"),
            extra: open("memory.kmem.usage_in_bytes", "memory.swap.current"),
        };
        files.read(reader).map(|_| files)
    }

    /// The page faults of all processes that have ever been in the cgroup.
    pub fn faults(&self, reader: &mut Reader) -> Option<u64> {
        let key = match self.version {
            Version::V1 => "total_pgfault",
            Version::V2 => "pgfault",
        };
        values(reader.reread(&self.stat).ok()?, [key])[0]
    }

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
    /// The usage can move by this much through batching alone.
    const BATCHED_PAGES: u64 = 2048;

    fn has_stalled(&mut self, memory: CgroupMemory) -> bool {
        let now = Self {
            breakdown: [memory.anon_bytes, memory.shmem_bytes, memory.cache_bytes],
            usage_bytes: memory.usage_bytes.unwrap_or(0),
        };
        let stands_still = now.breakdown == self.breakdown;
        let moved_bytes = now.usage_bytes.abs_diff(self.usage_bytes);
        let has_stalled = stands_still && moved_bytes > pages_to_bytes(Self::BATCHED_PAGES);
        if has_stalled || !stands_still {
            *self = now;
        }
        has_stalled
    }
}

fn pages_to_bytes(pages: u64) -> u64 {
    pages.saturating_mul(rustix::param::page_size() as u64)
}

/// `None` if no part is there.
fn sum(parts: &[Option<u64>]) -> Option<u64> {
    parts.iter().flatten().copied().reduce(u64::saturating_add)
}

/// The breakdown, but for swap and kernel memory. `keys` name the anonymous memory, shared memory and
/// all files, the five LRU lists, and the mapped pages of files.
fn parse_breakdown(stat: &[u8], keys: [&str; 9]) -> Option<CgroupMemory> {
    let [anon, shmem, files, lists @ ..] = values(stat, keys);
    let (anon_bytes, shmem_bytes, file_bytes) = (anon?, shmem?, files?);
    let [
        active,
        inactive,
        unevictable,
        active_file,
        inactive_file,
        mapped,
    ] = lists.map(|it| it.unwrap_or(0));
    let cache_bytes = file_bytes.saturating_sub(shmem_bytes);
    let listed = (active.saturating_add(inactive)).saturating_add(unevictable);
    // The lists keep the whole of a huge page of which a part is unmapped.
    let all_lists = (listed.saturating_add(active_file)).saturating_add(inactive_file);
    let unmapped = all_lists.saturating_sub(anon_bytes.saturating_add(file_bytes));
    let locked_files = unevictable.min(cache_bytes).min(mapped);
    Some(CgroupMemory {
        anon_bytes,
        shmem_bytes,
        unreclaimable_bytes: listed.saturating_sub(unmapped).saturating_sub(locked_files),
        cache_bytes,
        active_file_bytes: active_file,
        // The kernel's count includes the shared memory that is mapped.
        mapped_file_bytes: mapped.saturating_sub(shmem_bytes),
        ..CgroupMemory::default()
    })
}

pub fn parse_v1(stat: &[u8], kernel_bytes: Option<u64>) -> Option<CgroupMemory> {
    let keys = [
        "total_rss",
        "total_shmem",
        "total_cache",
        "total_active_anon",
        "total_inactive_anon",
        "total_unevictable",
        "total_active_file",
        "total_inactive_file",
        "total_mapped_file",
    ];
    let [swap_bytes, refaults] = values(stat, ["total_swap", "total_workingset_refault_file"]);
    Some(CgroupMemory {
        swap_bytes,
        kernel_bytes,
        refault_bytes: refaults.map(pages_to_bytes),
        ..parse_breakdown(stat, keys)?
    })
}

pub fn parse_v2(stat: &[u8], swap_bytes: Option<u64>) -> Option<CgroupMemory> {
    let keys = [
        "anon",
        "shmem",
        "file",
        "active_anon",
        "inactive_anon",
        "unevictable",
        "active_file",
        "inactive_file",
        "file_mapped",
    ];
    let others = ["swapcached", "kernel", "kernel_stack", "pagetables", "slab"];
    let [swap_cached, kernel, kernel_parts @ ..] = values(stat, others);
    // Before Linux 5.9 only files had refaults, under the shorter name.
    let refaults = values(stat, ["workingset_refault_file", "workingset_refault"]);
    Some(CgroupMemory {
        // A page that is in swap and still in RAM is in both counters.
        swap_bytes: swap_bytes
            .zip(swap_cached)
            .map(|(all, cached)| all.saturating_sub(cached)),
        kernel_bytes: kernel.or(sum(&kernel_parts)),
        refault_bytes: sum(&refaults).map(pages_to_bytes),
        ..parse_breakdown(stat, keys)?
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
                shmem_bytes: pages_to_bytes(listed * 256),
                usage_bytes: Some(pages_to_bytes(usage * 256)),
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
}
