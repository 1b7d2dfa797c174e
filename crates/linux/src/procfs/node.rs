//! The files that describe the whole node.

use std::cell::Cell;
use std::fs::File;

use steptally_accounting::observation::{NodeCounters, PageSizes};
use steptally_core::units::SECOND_NS;

use super::reader::{Reader, number_in};
use super::text::{lines, number, values, words};
use crate::clock::monotonic_ns;
use crate::root::Root;

/// Short enough that samples a second apart each read `sockstat`.
const SOCKSTAT_LIFE_NS: u64 = SECOND_NS / 2;

pub fn page_sizes(root: &Root) -> PageSizes {
    page_sizes_from(root, rustix::param::page_size() as u64)
}

fn page_sizes_from(root: &Root, base_bytes: u64) -> PageSizes {
    // A huge page takes the place of a page table, which is one page of 8-byte entries.
    let table_span_bytes = base_bytes / 8 * base_bytes;
    PageSizes {
        base_bytes,
        huge_bytes: number_in(root.sys("kernel/mm/transparent_hugepage/hpage_pmd_size"))
            .unwrap_or(table_span_bytes),
    }
}

/// The highest number of an online CPU, plus one. Where that is hidden, a large node is assumed.
pub fn online_cpus(root: &Root) -> u64 {
    let list = std::fs::read(root.sys("devices/system/cpu/online")).unwrap_or_default();
    let last = list
        .trim_ascii()
        .rsplit(|byte| !byte.is_ascii_digit())
        .next();
    last.and_then(number).map_or(256, |it| it.saturating_add(1))
}

/// `/proc/vmstat`, kept open because every sample reads it, and `/proc/net/sockstat`.
#[derive(Debug)]
pub struct Vmstat {
    file: File,
    pages: PageSizes,
    sockstat: Option<File>,
    /// When `sockstat` is to be read again, and what it last said.
    sockets: Cell<(u64, [u64; 2])>,
}

impl Vmstat {
    pub fn open(root: &Root) -> Option<Self> {
        Some(Self {
            file: File::open(root.proc("vmstat")).ok()?,
            pages: page_sizes(root),
            sockstat: File::open(root.proc("net/sockstat")).ok(),
            sockets: Cell::default(),
        })
    }

    /// `None` if the file is masked.
    pub fn read(&self, reader: &mut Reader) -> Option<NodeCounters> {
        let counters = counters(reader.reread_lines(&self.file).ok()?, self.pages)?;
        let now_ns = monotonic_ns();
        if let Some(file) = self
            .sockstat
            .as_ref()
            .filter(|_| now_ns >= self.sockets.get().0)
        {
            let figures = sockstat(reader.reread_lines(file).unwrap_or_default());
            self.sockets.set((now_ns + SOCKSTAT_LIFE_NS, figures));
        }
        let (_, [sockets, queued_pages]) = self.sockets.get();
        Some(NodeCounters {
            sockets,
            socket_bytes: queued_pages.saturating_mul(self.pages.base_bytes),
            ..counters
        })
    }
}

/// From `/proc/net/sockstat`: the sockets in use, and the pages that TCP and UDP have queued.
pub fn sockstat(text: &[u8]) -> [u64; 2] {
    let after = |key: &[u8]| {
        let value = |line| number(words(line).skip_while(|it| *it != key).nth(1)?);
        lines(text).filter_map(value).fold(0, u64::saturating_add)
    };
    [after(b"used"), after(b"mem")]
}

/// From `/proc/vmstat`.
pub fn counters(vmstat: &[u8], pages: PageSizes) -> Option<NodeCounters> {
    let keys = [
        "nr_shmem",
        "pglazyfree",
        "oom_kill",
        "thp_fault_alloc",
        "thp_collapse_alloc",
    ];
    let [shmem, lazily_freed, oom_kills, huge_faults, collapsed] = values(vmstat, keys);
    let huge = huge_faults
        .unwrap_or(0)
        .saturating_add(collapsed.unwrap_or(0));
    Some(NodeCounters {
        huge_allocated_bytes: huge.saturating_mul(pages.huge_bytes),
        lazily_freed_bytes: lazily_freed?.saturating_mul(pages.base_bytes),
        shmem_bytes: shmem?.saturating_mul(pages.base_bytes),
        oom_kills: oom_kills.unwrap_or(0),
        ..NodeCounters::default()
    })
}

/// From `/proc/loadavg`: the pid that was handed out last.
pub fn last_pid(loadavg: &[u8]) -> Option<u32> {
    // Sandboxes that fake this file say 0.
    words(loadavg)
        .nth(4)
        .and_then(number)
        .filter(|pid| *pid > 0)?
        .try_into()
        .ok()
}

/// From `/proc/loadavg`: how many threads the node has.
pub fn thread_count(loadavg: &[u8]) -> Option<u32> {
    let running_and_all = words(loadavg).nth(3)?;
    number(running_and_all.rsplit(|byte| *byte == b'/').next()?)?
        .try_into()
        .ok()
}

/// A shared memory segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SysVRow {
    pub id: u64,
    /// The memory that is resident or swapped.
    pub bytes: u64,
    pub creator_uid: u32,
    pub creator_pid: u32,
    pub changed_ms: u64,
    /// `SHM_DEST`: the segment goes when the last process detaches.
    pub is_removed: bool,
}

/// From `/proc/sysvipc/shm`.
pub fn sysv_rows(table: &[u8]) -> impl Iterator<Item = SysVRow> {
    lines(table).filter_map(|line| {
        let fields: Vec<&[u8]> = words(line).collect();
        let field = |index: usize| fields.get(index).copied().and_then(number);
        Some(SysVRow {
            id: field(1)?,
            bytes: field(14)?.saturating_add(field(15)?),
            creator_uid: field(9)? as u32,
            creator_pid: field(4)? as u32,
            // The kernel keeps this time in whole seconds.
            changed_ms: field(13)?.saturating_mul(1000).saturating_add(999),
            // The mode is printed in octal, and SHM_DEST is 01000.
            is_removed: field(2)? / 1000 % 2 == 1,
        })
    })
}

/// How many processes and threads have been started since boot.
pub fn forks(root: &Root) -> Option<u64> {
    let stat = File::open(root.proc("stat")).ok()?;
    values(Reader::default().reread_lines(&stat).ok()?, ["processes"])[0]
}

/// Names this boot and our pid namespace: where a pid and a start time mean one process.
pub fn pid_space(root: &Root) -> String {
    let boot = std::fs::read_to_string(root.proc("sys/kernel/random/boot_id")).unwrap_or_default();
    let namespace = rustix::fs::stat(root.proc("self/ns/pid")).map_or(0, |it| it.st_ino);
    format!("{}/{namespace}", boot.trim())
}

pub fn host_name() -> String {
    let name = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    name.split('.').next().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn where_the_kernel_names_no_huge_page_its_size_follows_the_base_pages() {
        let empty = tempfile::tempdir().unwrap();
        let huge_mib =
            |kib: u64| page_sizes_from(&Root::folder(empty.path()), kib << 10).huge_bytes >> 20;
        assert_eq!([4, 16, 64].map(huge_mib), [2, 32, 512]);
    }

    #[test]
    fn a_segment_counts_what_is_resident_or_swapped_and_not_its_size() {
        let table =
            b"key shmid perms size cpid lpid nattch uid gid cuid cgid atime dtime ctime rss swap\n\
                      -5 32769 1600 999999 41 42 1 7 7 8 8 0 0 1700 4096 8192\n";
        let rows: Vec<_> = sysv_rows(table)
            .map(|it| (it.bytes, it.creator_uid, it.creator_pid, it.is_removed))
            .collect();
        assert_eq!(rows, [(12288, 8, 41, true)]);
    }
}
