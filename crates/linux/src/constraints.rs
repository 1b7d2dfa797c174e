//! Settings that bind a step tighter than its request.

use steptally_core::record::Constraint;

use crate::cgroup::MemoryCgroup;
use crate::procfs::process::{soft_limit, status_field};
use crate::procfs::{Reader, kib, lines, node, number, words};

/// `pid` is a task that has started its program, so its limits are final.
pub fn tighter_than(
    request_bytes: Option<u64>,
    pid: u32,
    cgroup: Option<&MemoryCgroup>,
) -> Vec<Constraint> {
    let mut reader = Reader::default();
    let mut all = cgroup.map(MemoryCgroup::constraints).unwrap_or_default();
    let mut add = |setting: &str, bytes: Option<u64>| {
        all.extend(bytes.map(|bytes| Constraint {
            setting: setting.into(),
            bytes,
        }));
    };
    let limits = reader
        .read(format!("/proc/{pid}/limits"))
        .unwrap_or_default();
    add("RLIMIT_AS", soft_limit(limits, "Max address space"));
    add("RLIMIT_DATA", soft_limit(limits, "Max data size"));
    let status = reader
        .read(format!("/proc/{pid}/status"))
        .unwrap_or_default();
    add(
        "cpuset.mems",
        status_field(status, "Mems_allowed_list").and_then(numa_bytes),
    );

    // The kernel rounds limits to pages, and Slurm sets a soft limit just under the hard one.
    let request_bytes = request_bytes.unwrap_or(u64::MAX).min(node::memory_bytes());
    all.retain(|it| it.bytes < request_bytes - request_bytes / 50);
    all
}

/// The memory of the NUMA nodes in a list such as `0-1,3`.
fn numa_bytes(list: &[u8]) -> Option<u64> {
    let mut total = 0;
    for range in list.split(|byte| *byte == b',') {
        let mut ends = range.split(|byte| *byte == b'-').map(number);
        let first = ends.next()??;
        for numa_node in first..=ends.next().unwrap_or(Some(first))? {
            let info =
                std::fs::read(format!("/sys/devices/system/node/node{numa_node}/meminfo")).ok()?;
            total += kib(words(lines(&info).next()?).nth(3).and_then(number));
        }
    }
    Some(total)
}
