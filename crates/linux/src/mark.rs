//! A mark that every descendant of a task inherits, however it detaches.
//!
//! It is a huge number in the soft `RLIMIT_LOCKS`, which Linux has not enforced since 2.4.25
//! and Slurm does not propagate. It survives fork, exec, setsid, new namespaces and `env -i`,
//! and costs a fork nothing.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use steptally_accounting::observation::TaskId;

use crate::procfs::Reader;
use crate::procfs::process::soft_limit;
use crate::sys;

const TAG: u64 = 0x53 << 56;
const TAG_MASK: u64 = 0xff << 56;
const TASK_BITS: u32 = 24;
const TASK_MASK: u64 = (1 << TASK_BITS) - 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark(u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bearer {
    Ours(TaskId),
    AnotherStep,
    Unmarked,
}

impl Mark {
    /// `None` where a hard limit leaves no room for it.
    pub fn new() -> Option<Self> {
        // The pid keeps it apart from running steps, and the time from dead steps' leftovers.
        let unique =
            u64::from(std::process::id()) << 10 | (crate::clock::monotonic_ns() >> 10) & 0x3ff;
        let has_room = getrlimit(Resource::Locks).maximum.is_none();
        has_room.then_some(Self(TAG | unique << TASK_BITS))
    }

    /// Marks the calling process. It takes no lock and allocates nothing, so a fork may call it.
    pub fn put_on_self(self, task: TaskId) {
        let current = Some(self.0 | u64::from(task) & TASK_MASK);
        let _ = setrlimit(
            Resource::Locks,
            Rlimit {
                current,
                ..getrlimit(Resource::Locks)
            },
        );
    }

    /// One system call, but root in a container may lack the right to make it.
    pub(crate) fn glance(self, pid: u32) -> Option<Bearer> {
        sys::lock_limit(pid).ok().map(|limit| self.bearer_of(limit))
    }

    pub(crate) fn look_up(self, pid: u32, reader: &mut Reader) -> Bearer {
        let limits = reader
            .read(format!("/proc/{pid}/limits"))
            .unwrap_or_default();
        soft_limit(limits, "Max file locks").map_or(Bearer::Unmarked, |limit| self.bearer_of(limit))
    }

    fn bearer_of(self, limit: u64) -> Bearer {
        match limit {
            _ if limit & !TASK_MASK == self.0 => Bearer::Ours((limit & TASK_MASK) as TaskId),
            _ if limit & TAG_MASK == TAG => Bearer::AnotherStep,
            _ => Bearer::Unmarked,
        }
    }
}
