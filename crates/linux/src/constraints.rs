//! Settings that bind a step tighter than its request.

use steptally_core::record::Constraint;

use crate::cgroup::MemoryCgroup;
use crate::procfs::process::{soft_limit, status_field};
use crate::procfs::{Reader, kib_to_bytes, lines, number, words};
use crate::query;
use crate::root::Root;

/// `pid` is a task that has started its program, so its limits are final.
pub fn tighter_than(
    root: &Root,
    request_bytes: Option<u64>,
    pid: u32,
    cgroup: Option<&MemoryCgroup>,
) -> Vec<Constraint> {
    let mut reader = Reader::new(root.clone());
    let mut all = cgroup.map(MemoryCgroup::constraints).unwrap_or_default();
    let mut add = |setting: &str, bytes: Option<u64>| {
        all.extend(bytes.map(|bytes| Constraint {
            setting: setting.into(),
            bytes,
        }));
    };
    let limits = reader.read_process(pid, "limits").unwrap_or_default();
    add("RLIMIT_AS", soft_limit(limits, "Max address space"));
    add("RLIMIT_DATA", soft_limit(limits, "Max data size"));
    let status = reader.read_process(pid, "status").unwrap_or_default();
    add(
        "cpuset.mems",
        status_field(status, "Mems_allowed_list").and_then(|list| numa_bytes(root, list)),
    );

    // The kernel rounds limits to pages, and Slurm sets a soft limit just under the hard one.
    let request_bytes = [request_bytes, query::memory_bytes(root)]
        .into_iter()
        .flatten()
        .min()
        .unwrap_or(u64::MAX);
    all.retain(|it| it.bytes < request_bytes - request_bytes / 50);
    all
}

/// The memory of the NUMA nodes in a list such as `0-1,3`.
fn numa_bytes(root: &Root, list: &[u8]) -> Option<u64> {
    let mut total = 0_u64;
    for range in list.split(|byte| *byte == b',') {
        let mut ends = range.split(|byte| *byte == b'-').map(number);
        let first = ends.next()??;
        for numa_node in first..=ends.next().unwrap_or(Some(first))? {
            let path = root.sys(format_args!("devices/system/node/node{numa_node}/meminfo"));
            let info = std::fs::read(path).ok()?;
            let kib = number(words(lines(&info).next()?).nth(3)?)?;
            total = total.saturating_add(kib_to_bytes(kib));
        }
    }
    Some(total)
}
