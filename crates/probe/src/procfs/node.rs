//! Facts about the whole node.

use std::fs::File;

use steptally_core::observation::{NodeCounters, PageSizes};
use steptally_core::units::MIB;

use super::{Reader, number, number_in, values, words};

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
