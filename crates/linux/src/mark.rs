//! A mark that every descendant of a task inherits, however it detaches.
//!
//! It is a huge number in the soft `RLIMIT_LOCKS`, which Linux has not enforced since 2.4.25
//! and Slurm does not propagate. It survives fork, exec, setsid, new namespaces and `env -i`,
//! and costs a fork nothing.

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};
use steptally_accounting::observation::TaskId;

use crate::procfs::Reader;
use crate::procfs::process::soft_limit;
use crate::query;
use crate::root::Root;

const TAG: u64 = 0x53 << 56;
const TAG_MASK: u64 = 0xff << 56;
const TASK_BITS: u32 = 24;
const TASK_MASK: u64 = (1 << TASK_BITS) - 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark(u64);

/// Whose mark a process has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MarkOwner {
    Ours(TaskId),
    AnotherStep,
    Unmarked,
}

impl Mark {
    /// `None` where a hard limit leaves no room for a mark.
    pub fn new() -> Option<Self> {
        // The pid keeps it apart from running steps, and the time from dead steps' leftovers.
        let unique =
            u64::from(std::process::id()) << 10 | (crate::clock::monotonic_ns() >> 10) & 0x3ff;
        let has_room = getrlimit(Resource::Locks).maximum.is_none();
        has_room.then_some(Self::with_id(unique))
    }

    /// `id` tells one step from another, and must fit in 32 bits.
    pub fn with_id(id: u64) -> Self {
        Self(TAG | id << TASK_BITS)
    }

    /// The soft limit that marks the processes of this task.
    pub fn limit(self, task: TaskId) -> u64 {
        self.0 | u64::from(task) & TASK_MASK
    }

    /// Marks the calling process. It takes no lock and allocates nothing, so a fork may call it.
    pub fn put_on_self(self, task: TaskId) {
        let current = Some(self.limit(task));
        let _ = setrlimit(
            Resource::Locks,
            Rlimit {
                current,
                ..getrlimit(Resource::Locks)
            },
        );
    }

    /// Marks a held child of our own user. Returns whether it did: a limit that the child has
    /// inherited stays, as it may be the mark of the step that we run in.
    pub fn put_on_child(self, root: &Root, pid: u32, task: TaskId) -> bool {
        let marked = Rlimit {
            current: Some(self.limit(task)),
            maximum: None,
        };
        let child = Pid::from_raw(pid as i32).filter(|_| root.is_system());
        child.is_some()
            && query::lock_limit(root, pid) == Some(libc::RLIM_INFINITY)
            && prlimit(child, Resource::Locks, marked).is_ok()
    }

    /// This costs one system call. `None` if it is refused, as it may be to root in a container.
    pub(crate) fn by_prlimit(self, root: &Root, pid: u32) -> Option<MarkOwner> {
        query::lock_limit(root, pid).map(|limit| self.owner_of(limit))
    }

    pub(crate) fn by_limits_file(self, pid: u32, reader: &mut Reader) -> MarkOwner {
        let limits = reader.read_process(pid, "limits").unwrap_or_default();
        soft_limit(limits, "Max file locks")
            .map_or(MarkOwner::Unmarked, |limit| self.owner_of(limit))
    }

    fn owner_of(self, limit: u64) -> MarkOwner {
        match limit {
            _ if limit & !TASK_MASK == self.0 => MarkOwner::Ours((limit & TASK_MASK) as TaskId),
            _ if limit & TAG_MASK == TAG => MarkOwner::AnotherStep,
            _ => MarkOwner::Unmarked,
        }
    }
}
