//! What the host program has collected by waiting for its children.

use steptally_accounting::usage::Usage;
use steptally_core::units::SECOND_NS;

use crate::procfs::{Reader, numbered_entries, process};
use crate::sys;

#[derive(Debug)]
pub struct Reaper {
    seen: Usage,
    largest_before_bytes: u64,
}

impl Reaper {
    /// Counts from now on.
    pub fn start(reader: &mut Reader) -> Self {
        let (usage, largest_before_bytes) = rusage();
        Self {
            seen: usage + children_io(reader),
            largest_before_bytes,
        }
    }

    /// What was collected since the last call, and the largest RSS among all of it.
    pub fn take(&mut self, reader: &mut Reader) -> Option<(Usage, u64)> {
        let (usage, largest_bytes) = rusage();
        if usage.minus(self.seen) == Usage::default() {
            return None;
        }
        let total = (usage + children_io(reader)).higher(self.seen);
        let new = total.minus(std::mem::replace(&mut self.seen, total));
        Some((
            new,
            if largest_bytes > self.largest_before_bytes {
                largest_bytes
            } else {
                0
            },
        ))
    }
}

fn rusage() -> (Usage, u64) {
    let usage = sys::children_rusage();
    let ns = |time: libc::timeval| time.tv_sec as u64 * SECOND_NS + time.tv_usec as u64 * 1000;
    let totals = Usage {
        cpu_ns: ns(usage.ru_utime) + ns(usage.ru_stime),
        system_ns: ns(usage.ru_stime),
        faults: (usage.ru_minflt + usage.ru_majflt) as u64,
        ..Usage::default()
    };
    (totals, usage.ru_maxrss as u64 * 1024)
}

/// The process's I/O includes its children's; its threads' does not.
fn children_io(reader: &mut Reader) -> Usage {
    let mut io = |path: String| process::io(reader.read(path).unwrap_or_default());
    let with_children = io("/proc/self/io".into());
    let threads =
        numbered_entries("/proc/self/task").map(|tid| io(format!("/proc/self/task/{tid}/io")));
    with_children.minus(threads.sum())
}
