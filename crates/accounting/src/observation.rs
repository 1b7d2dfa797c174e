//! What the readers of Linux tell the accounting. Fields carry the kernel's names where it has one.

use serde::{Deserialize, Serialize};
use steptally_core::bounds::Bounds;
use steptally_core::limit::Scope;
use steptally_core::name::Name;
use steptally_core::record::Process;
use steptally_core::units::MILLISECOND_NS;

use crate::gauge::Gauges;
use crate::usage::Usage;

/// The clock of a process on another CPU moves only at scheduler ticks.
pub const CLOCK_LAG_NS: u64 = 12 * MILLISECOND_NS;

/// From this many processes on, reading them all costs far more than waking up to do it.
pub const CROWD: usize = 64;

/// A pid alone may be reused; with the start time it names one process for good.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct ProcessId {
    pub pid: u32,
    pub start_ticks: u64,
}

/// A task's global rank. Processes adopted from outside belong to task 0.
pub type TaskId = u32;

/// Names one run of a program. Fork keeps it and exec changes it, so only processes
/// with the same one can share anonymous pages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ExecId(pub u64);

/// The counters of one address space. Each counts shared pages in full.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Footprint {
    /// `RssAnon` plus `VmSwap`. Includes `MADV_FREE` pages.
    pub anon_bytes: u64,
    /// `VmSwap`.
    pub swap_bytes: u64,
    /// `RssFile`.
    pub file_bytes: u64,
    /// `RssShmem`: only the shared memory that is mapped.
    pub shmem_bytes: u64,
    /// `HugetlbPages`, which no other counter includes.
    pub hugetlb_bytes: u64,
    /// `VmPTE`.
    pub page_table_bytes: u64,
    /// `VmHWM`: the highest RSS since fork or exec, mapped files included.
    pub high_water_bytes: u64,
}

impl Footprint {
    /// What Slurm adds up.
    pub fn rss_bytes(&self) -> u64 {
        self.anon_bytes.saturating_sub(self.swap_bytes) + self.file_bytes + self.shmem_bytes
    }

    /// At least the most anonymous memory that the address space has ever held.
    pub fn largest_anon_bytes(&self) -> u64 {
        (self.high_water_bytes + self.swap_bytes).max(self.anon_bytes)
    }

    /// The size of this process alone, without what the kernel can drop.
    pub fn held_bytes(&self) -> u64 {
        self.anon_bytes + self.shmem_bytes + self.hugetlb_bytes
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressSpace {
    pub exec_id: ExecId,
    /// Forked and not yet exec'd, so some of its pages may be a relative's.
    pub forked: bool,
    pub footprint: Footprint,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcessState {
    /// Alive, in an address space of its own.
    Owner(AddressSpace),
    /// Alive in a space that is counted elsewhere (vfork) or is not the job's (a held task).
    Guest { rss_bytes: u64 },
    /// Every thread has exited, and the parent has not collected it yet.
    Exited,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub id: ProcessId,
    pub parent_pid: u32,
    pub task: TaskId,
    pub name: Name,
    pub state: ProcessState,
    pub own: Usage,
    /// All the descendants that it has waited for, as in `cutime`.
    pub reaped: Usage,
    #[serde(default)]
    pub gauges: Gauges,
}

/// Node-wide counters. Other jobs move them too, so they only ever cap a figure.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeCounters {
    /// Transparent huge pages ever allocated.
    pub huge_allocated_bytes: u64,
    /// `pglazyfree`: pages ever marked with `MADV_FREE`.
    pub lazily_freed_bytes: u64,
    /// Shared memory now resident.
    pub shmem_bytes: u64,
    pub oom_kills: u64,
    /// From `sockstat`, up to a second old: the sockets in use, and what TCP and UDP have queued.
    pub sockets: u64,
    pub socket_bytes: u64,
}

/// The step's memory cgroup, in the same terms for v1 and v2.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CgroupMemory {
    /// Anonymous pages, `MADV_FREE` ones included.
    pub anon_bytes: u64,
    pub shmem_bytes: u64,
    /// The anonymous and unevictable LRU lists, less locked files and the unmapped parts of huge
    /// pages. Pages leave them at `MADV_FREE`, and do not return when they are used again.
    pub unreclaimable_bytes: u64,
    /// Swapped out and no longer in RAM. Not every kernel can tell.
    pub swap_bytes: Option<u64>,
    pub cache_bytes: u64,
    pub kernel_bytes: Option<u64>,
    /// The highest charge so far, cache and kernel memory included, swap not.
    pub peak_bytes: Option<u64>,
    /// The same charge now. It is exact, where the breakdown above can lag by seconds.
    pub usage_bytes: Option<u64>,
    /// The parts of the cache that have been read more than once, and that are mapped.
    pub active_file_bytes: u64,
    pub mapped_file_bytes: u64,
    /// `workingset_refault_file`, which v1 lacks on older kernels.
    pub refault_bytes: Option<u64>,
}

impl CgroupMemory {
    /// What the breakdown lists as certainly in use.
    pub fn listed_bytes(&self) -> u64 {
        self.unreclaimable_bytes + self.swap_bytes.unwrap_or(0)
    }

    /// What is charged beside memory in use.
    pub fn cache_and_kernel_bytes(&self) -> u64 {
        self.cache_bytes + self.kernel_bytes.unwrap_or(0)
    }

    /// The most of the charge that can be memory in use.
    pub fn charged_bytes(&self) -> u64 {
        self.anon_bytes + self.shmem_bytes + self.unlisted_bytes()
    }

    /// What is charged and has yet to show in the breakdown.
    pub fn unlisted_bytes(&self) -> u64 {
        let parts = [
            self.anon_bytes,
            self.shmem_bytes,
            self.cache_bytes,
            self.kernel_bytes.unwrap_or(0),
        ];
        parts
            .into_iter()
            .fold(self.usage_bytes.unwrap_or(0), u64::saturating_sub)
    }
}

/// The kernel's own count over a task and all its descendants, dead or detached.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counted {
    pub cpu_ns: u64,
    pub faults: u64,
}

/// One look at the step. Each source that could not be read is `None`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    /// Monotonic times: when the sampler began, and when its last read was done.
    pub began_ns: u64,
    pub at_ns: u64,
    /// From the first read of a counter to the last.
    pub duration_ns: u64,
    /// Every process was read, even those whose clocks stood still.
    pub is_thorough: bool,
    /// Some process could not be read.
    pub is_partial: bool,
    /// No process was looked at.
    pub is_cgroup_only: bool,
    /// It is taken as the step ends.
    pub is_last: bool,
    /// The kernel's counts, which are read before the processes.
    pub counted: Vec<(TaskId, Counted)>,
    /// The same of the whole step, where its cgroups count in perf's place.
    pub step_counted: Option<Counted>,
    /// New processes and those that have run, ancestors first.
    pub readings: Vec<Reading>,
    /// Processes that no longer exist, each checked after its ancestors were read.
    pub gone: Vec<ProcessId>,
    /// Processes in exit or exec, whose old pages the kernel may not have unmapped yet.
    pub unmapping: Vec<ProcessId>,
    /// The cgroup is read after the processes, and the node last.
    pub cgroup: Option<CgroupMemory>,
    pub node: Option<NodeCounters>,
    /// Slow reads that finished before this sample began.
    pub scan: Option<ScanResult>,
}

impl Sample {
    /// A sample that looked at no process cannot rule it out.
    pub fn job_ran(&self) -> bool {
        !self.readings.is_empty() || !self.gone.is_empty() || self.is_cgroup_only
    }
}

/// A look at the step's totals, at a fraction of a sample's cost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuickCheck {
    pub at_ns: u64,
    /// How far each process's resident size is from its last reading, summed.
    pub resident_change_bytes: u64,
    /// A total that also moves with memory that no process maps: the cgroup's, or else the
    /// node's shared memory.
    pub outside_bytes: u64,
    pub faults: u64,
    #[serde(default)]
    pub cpu_ns: u64,
}

impl QuickCheck {
    pub fn totals_of(sample: &Sample) -> Self {
        let of_node = sample.node.map_or(0, |it| it.shmem_bytes);
        Self {
            at_ns: sample.at_ns,
            resident_change_bytes: 0,
            outside_bytes: sample.cgroup.map_or(of_node, |it| it.charged_bytes()),
            faults: sample.counted.iter().map(|(_, it)| it.faults).sum(),
            cpu_ns: sample.counted.iter().map(|(_, it)| it.cpu_ns).sum(),
        }
    }
}

/// A look at the cgroup and at which processes exist, which reads only the new ones.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PresenceCheck {
    pub at_ns: u64,
    pub cgroup: CgroupMemory,
    pub cpu_ns: u64,
    /// New processes, and those that have ended with the CPU time that they last showed.
    pub readings: Vec<Reading>,
    /// Read only if there are any.
    pub node: Option<NodeCounters>,
}

/// A walk over one process's page tables.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PageDetail {
    /// The anonymous memory, swap included, that the other fields account for.
    pub walked_bytes: u64,
    /// At least the anonymous memory that another process maps too.
    pub shared_bytes: u64,
    /// Its proportional share of anonymous memory, as a range.
    pub proportional_bytes: Option<(u64, u64)>,
    pub lazily_freed_bytes: Option<u64>,
    pub exclusive_hugetlb_bytes: u64,
}

/// The shared memory objects that the step holds, each counted once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedMemory {
    pub bytes: Bounds,
    /// The part that would stay on the node if the step ended now.
    pub named_bytes: u64,
    /// Held, but not in the lower bound.
    pub foreign_bytes: u64,
    /// Huge pages in shared objects. No memory cgroup counts them by default.
    pub hugetlb_bytes: u64,
    /// Some of it is new and in doubt, and another step may yet claim that.
    pub is_unsettled: bool,
    /// Measured on the same pass over the descriptors, when that is due.
    pub sockets: Option<Sockets>,
}

/// The sockets that the step's processes hold, each counted once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sockets {
    pub count: u64,
    /// The kernel memory that is queued in them.
    pub buffer_bytes: u64,
}

impl Sockets {
    /// By default, fewer Unix sockets than this cannot queue more than about 8 MiB.
    pub const MANY: u64 = 40;
}

/// Slow reads that the accounting asks for.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScanRequest {
    /// The fork groups whose page-table scans begin with this request. Later ones may continue them.
    pub groups: Vec<ExecId>,
    /// The processes whose page tables are to be read.
    pub pages: Vec<ProcessId>,
    pub shared_memory: bool,
    /// The upper bound is over the limit, so the scan may stall a large process.
    pub urgent: bool,
}

impl ScanRequest {
    pub fn of_shared_memory() -> Self {
        Self {
            shared_memory: true,
            ..Self::default()
        }
    }
}

/// The answer to a [`ScanRequest`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScanResult {
    /// `None` where the process was gone or the kernel refused.
    pub pages: Vec<(ProcessId, Option<PageDetail>)>,
    pub shared_memory: Option<SharedMemory>,
    /// What the reads cost.
    pub cpu_ns: u64,
}

/// A line of the kernel's log that reports a kill for lack of memory.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoggedKill {
    pub sequence: u64,
    pub at_ns: u64,
    pub by_cgroup: bool,
    pub victim: Process,
}

/// What the kernel says of its kills for lack of memory.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OomEvidence {
    pub cgroup_kills: Option<u64>,
    pub logged: Vec<LoggedKill>,
    /// The cgroup limit that has been reached, if any.
    pub reached_limit: Option<(Scope, u64)>,
}

/// How a task's first process ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

impl Exit {
    pub fn from_wait_status(status: i32) -> Self {
        match status & 0x7f {
            0 => Self::Code((status >> 8) as u8),
            signal => Self::Signal(signal as u8),
        }
    }

    /// As a shell would report it.
    pub fn shell_code(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

/// The sizes of pages on this machine.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PageSizes {
    pub base_bytes: u64,
    pub huge_bytes: u64,
}
