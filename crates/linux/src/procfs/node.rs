//! Facts about the whole node.

use std::fs::File;

use steptally_accounting::observation::{NodeCounters, PageSizes};
use steptally_core::units::MIB;

use super::{Reader, lines, number, number_in, values, words};

pub fn page_sizes() -> PageSizes {
    PageSizes {
        base_bytes: rustix::param::page_size() as u64,
        huge_bytes: number_in("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size")
            .unwrap_or(2 * MIB),
    }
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

/// A shared memory segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SysVRow {
    pub id: u64,
    /// Resident or swapped.
    pub bytes: u64,
    pub creator_uid: u32,
    pub creator_pid: u32,
    pub changed_ms: u64,
    pub is_doomed: bool,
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
            // Kept in whole seconds.
            changed_ms: field(13)?.saturating_mul(1000).saturating_add(999),
            // The mode is printed in octal, and SHM_DEST is 01000.
            is_doomed: field(2)? / 1000 % 2 == 1,
        })
    })
}

/// How many processes and threads have been started since boot.
pub fn forks() -> Option<u64> {
    let stat = File::open("/proc/stat").ok()?;
    values(Reader::default().reread_lines(&stat).ok()?, ["processes"])[0]
}

pub fn memory_bytes() -> u64 {
    let info = rustix::system::sysinfo();
    info.totalram * u64::from(info.mem_unit)
}

pub fn has_swap() -> bool {
    rustix::system::sysinfo().totalswap > 0
}

/// Names this boot and our pid namespace: where a pid and a start time mean one process.
pub fn pid_space() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let namespace = rustix::fs::stat("/proc/self/ns/pid").map_or(0, |it| it.st_ino);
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
    fn a_segment_counts_what_is_resident_or_swapped_and_not_its_size() {
        let table =
            b"key shmid perms size cpid lpid nattch uid gid cuid cgid atime dtime ctime rss swap\n\
                      -5 32769 1600 999999 41 42 1 7 7 8 8 0 0 1700 4096 8192\n";
        let rows: Vec<_> = sysv_rows(table)
            .map(|it| (it.bytes, it.creator_uid, it.creator_pid, it.is_doomed))
            .collect();
        assert_eq!(rows, [(12288, 8, 41, true)]);
    }
}
