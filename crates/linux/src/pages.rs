//! What a count of pages reads: `pagemap` and `kpageflags` as root, and `smaps_rollup` as anyone.
//!
//! Reads of a process take its mmap lock, and can block.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use steptally_accounting::count::{Activity, FrameKind, Page, PageSource, Region, Rollup};
use steptally_accounting::observation::ProcessId;

use crate::procfs::maps::{Mapping, page_detail};
use crate::procfs::node::{Vmstat, page_sizes};
use crate::procfs::process::{Stat, footprint};
use crate::procfs::{Reader, kib, lines, values};
use crate::query;
use crate::root::Root;
use crate::scan::OwnObjects;

const FLAGS_PER_READ: u64 = 4096;
/// The one kind of shared hugetlb mapping that no other job can have made.
const ANONYMOUS_HUGETLB: &[u8] = b"/anon_hugepage";

#[derive(Debug)]
pub struct ProcPages {
    reader: Reader,
    /// For each process, a thread that has not exited. Its files show the process's memory.
    threads: HashMap<ProcessId, u32>,
    objects: OwnObjects,
    /// The pid that is being read, for whoever finds that this takes too long.
    reading: Arc<AtomicU32>,
    kpageflags: Option<File>,
    pagemap: Option<(ProcessId, File)>,
    entries: Vec<[u8; 8]>,
}

impl ProcPages {
    pub fn new(
        root: Root,
        threads: HashMap<ProcessId, u32>,
        objects: OwnObjects,
        reading: Arc<AtomicU32>,
    ) -> Self {
        Self {
            kpageflags: File::open(root.proc("kpageflags"))
                .ok()
                .filter(|_| shows_frames(&root)),
            reader: Reader::new(root),
            threads,
            objects,
            reading,
            pagemap: None,
            entries: Vec::new(),
        }
    }

    fn thread(&self, process: ProcessId) -> Option<u32> {
        self.reading.store(process.pid, Ordering::Relaxed);
        self.threads.get(&process).copied()
    }
}

impl PageSource for ProcPages {
    fn shows_frames(&self) -> bool {
        self.kpageflags.is_some()
    }

    fn activity(&mut self, process: ProcessId) -> Option<Activity> {
        self.thread(process)?;
        let stat = Stat::of(process.pid, &mut self.reader).ok()?;
        (stat.id(process.pid) == process).then_some(Activity {
            faults: stat.faults,
            cpu_ns: query::process_cpu_ns(self.reader.root(), process.pid)?,
        })
    }

    fn regions(&mut self, process: ProcessId) -> Option<(Vec<Region>, u64)> {
        let (thread, page_bytes) = (self.thread(process)?, rustix::param::page_size() as u64);
        let size = footprint(self.reader.read_process(thread, "status").ok()?)?;
        let maps = std::fs::read(self.reader.root().process(thread, "maps")).ok()?;
        let may_be_hugetlb =
            |it: &Mapping<'_>| size.hugetlb_bytes > 0 && it.path.starts_with(ANONYMOUS_HUGETLB);
        let regions = (lines(&maps).filter_map(Mapping::parse))
            .filter(|it| {
                if it.is_shared {
                    may_be_hugetlb(it)
                } else {
                    it.path != b"[vsyscall]"
                }
            })
            .map(|it| Region {
                pages: it.start / page_bytes..it.end / page_bytes,
                is_shared: it.is_shared,
            });
        Some((
            regions.collect(),
            (size.anon_bytes + size.hugetlb_bytes) / page_bytes,
        ))
    }

    fn walk(&mut self, process: ProcessId, region: &Region, visit: impl FnMut(Page)) -> Option<()> {
        if self.pagemap.as_ref().is_none_or(|it| it.0 != process) {
            let path = self.reader.root().process(self.thread(process)?, "pagemap");
            self.pagemap = Some((process, File::open(path).ok()?));
        }
        let entries = read_entries(&self.pagemap.as_ref()?.1, &region.pages, &mut self.entries)?;
        entries
            .filter_map(|it| page_of(it, region.is_shared))
            .for_each(visit);
        Some(())
    }

    fn classify(&mut self, frames: Range<u64>, mut visit: impl FnMut(u64, FrameKind)) {
        let Some(file) = &self.kpageflags else { return };
        for start in frames.clone().step_by(FLAGS_PER_READ as usize) {
            let part = start..frames.end.min(start + FLAGS_PER_READ);
            let flags = read_entries(file, &part, &mut self.entries)
                .into_iter()
                .flatten();
            for (frame, flags) in part.zip(flags) {
                kind_of(flags).inspect(|kind| visit(frame, *kind));
            }
        }
    }

    fn rollup(&mut self, process: ProcessId) -> Option<Rollup> {
        let thread = self.thread(process)?;
        rollup(self.reader.read_process(thread, "smaps_rollup").ok()?)
    }

    fn huge_allocated_bytes(&mut self) -> Option<u64> {
        let node = Vmstat::open(self.reader.root()).and_then(|it| it.read(&mut self.reader));
        node.map(|it| it.huge_allocated_bytes)
            .filter(|_| !has_small_huge_pages(self.reader.root()))
    }

    fn swap_cached_bytes(&mut self) -> u64 {
        let meminfo = self.reader.read(self.reader.root().proc("meminfo"));
        let cached = values(meminfo.unwrap_or_default(), ["SwapCached"])[0];
        cached.map_or(u64::MAX, |it| kib(Some(it)))
    }

    fn shared_objects(&mut self) -> BTreeMap<u64, u64> {
        self.objects.measure()
    }
}

/// From Linux 6.8 a site can enable huge pages of further sizes, which `vmstat` does not count.
fn has_small_huge_pages(root: &Root) -> bool {
    let usual = format!("hugepages-{}kB", page_sizes(root).huge_bytes / 1024);
    let sizes = std::fs::read_dir(root.sys("kernel/mm/transparent_hugepage"));
    let others = sizes
        .into_iter()
        .flatten()
        .flatten()
        .filter(|it| it.file_name() != *usual);
    others
        .filter_map(|it| std::fs::read_to_string(it.path().join("enabled")).ok())
        .any(|setting| !setting.contains("[never]"))
}

/// Without `CAP_SYS_ADMIN`, as in many containers, `pagemap` shows even root every frame as 0.
fn shows_frames(root: &Root) -> bool {
    let on_stack = std::hint::black_box(1_u8);
    let page = (&raw const on_stack).addr() as u64 / rustix::param::page_size() as u64;
    let own_page = |file| {
        page_of(
            read_entries(&file, &(page..page + 1), &mut Vec::new())?.next()?,
            false,
        )
    };
    !root.is_system()
        || File::open(root.proc("self/pagemap"))
            .ok()
            .and_then(own_page)
            .is_some()
}

/// Both files are arrays of 64-bit numbers.
fn read_entries<'a>(
    file: &File,
    range: &Range<u64>,
    buffer: &'a mut Vec<[u8; 8]>,
) -> Option<impl Iterator<Item = u64> + use<'a>> {
    buffer.resize((range.end - range.start) as usize, [0; 8]);
    file.read_exact_at(buffer.as_flattened_mut(), range.start.checked_mul(8)?)
        .ok()?;
    Some(buffer.iter().map(|it| u64::from_ne_bytes(*it)))
}

/// From `pagemap`.
fn page_of(entry: u64, takes_files: bool) -> Option<Page> {
    const PRESENT: u64 = 1 << 63;
    const SWAPPED: u64 = 1 << 62;
    const FILE_OR_SHMEM: u64 = 1 << 61;
    const PLACE: u64 = (1 << 55) - 1;
    /// Higher swap types stand for pages in migration or on a GPU, and for guard pages.
    const SWAP_DEVICES: u64 = 16;
    let place =
        Some(entry & PLACE).filter(|it| *it != 0 && (takes_files || entry & FILE_OR_SHMEM == 0))?;
    let (device, offset) = (place & 31, place >> 5);
    match entry & (PRESENT | SWAPPED) {
        PRESENT => Some(Page::Frame(place)),
        SWAPPED if device < SWAP_DEVICES && !takes_files => Some(Page::Slot(device << 50 | offset)),
        _ => None,
    }
}

/// From `kpageflags`.
fn kind_of(flags: u64) -> Option<FrameKind> {
    let [anon, swap_cache, swap_backed, huge] = [12, 13, 14, 17].map(|bit| flags >> bit & 1 == 1);
    match (huge, anon, swap_backed, swap_cache) {
        (true, ..) => Some(FrameKind::Hugetlb),
        (_, false, ..) => None,
        (_, _, false, _) => Some(FrameKind::Lazy),
        (.., true) => Some(FrameKind::SwapCached),
        _ => Some(FrameKind::Anonymous),
    }
}

/// From `smaps_rollup`.
fn rollup(text: &[u8]) -> Option<Rollup> {
    let detail = page_detail(text, true)?;
    let [pss, dirty, swap] = values(text, ["Pss", "Pss_Dirty", "Swap"]);
    let lazy_bytes = detail.lazily_freed_bytes?;
    // `MADV_FREE` pages are clean. Linux tells their share from 6.0.
    let clean_share_bytes = dirty.map_or(u64::MAX, |_| kib(pss).saturating_sub(kib(dirty)));
    Some(Rollup {
        anon_bytes: detail.walked_bytes,
        share_bytes: detail.proportional_bytes?.0,
        lazy_bytes,
        lazy_share_bytes: lazy_bytes.min(clean_share_bytes),
        swap_bytes: kib(swap),
        hugetlb_bytes: detail.exclusive_hugetlb_bytes,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_anonymous_pages_in_ram_or_on_a_swap_device_are_pages() {
        assert_eq!(
            page_of(1 << 63 | 1 << 56 | 77, false),
            Some(Page::Frame(77))
        );
        assert_eq!(
            page_of(1 << 62 | 9 << 5 | 1, false),
            Some(Page::Slot(1 << 50 | 9))
        );
        let (of_file, hidden, on_gpu) = (1 << 63 | 1 << 61 | 77, 1 << 63, 1 << 62 | 9 << 5 | 27);
        assert_eq!(
            [of_file, hidden, on_gpu, 0].map(|it| page_of(it, false)),
            [None; 4]
        );
        assert_eq!(page_of(of_file, true), Some(Page::Frame(77)));
    }

    #[test]
    fn a_fork_loses_only_its_share_of_the_pages_that_were_given_back() {
        let text = b"Rss: 400 kB\nPss: 100 kB\nPss_Dirty: 50 kB\nPss_Anon: 100 kB\nAnonymous: 400 kB\nLazyFree: 200 kB\n";
        let found = rollup(text).unwrap();
        assert_eq!(
            (found.share_bytes, found.lazy_share_bytes),
            (100 << 10, 50 << 10)
        );
    }
}
