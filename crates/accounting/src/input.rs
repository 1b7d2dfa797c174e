//! Everything that goes into the accounting. It is plain data, so a trace can hold it all.

use serde::{Deserialize, Serialize};
use steptally_core::limit::{Limits, Policy};

use crate::count::Count;
use crate::detail::DetailScan;
use crate::gpu::{GpuMessage, GpuSetup};
use crate::limit_check::LimitCheck;
use crate::observation::{
    CgroupMemory, Exit, OomEvidence, PageSizes, PresenceCheck, QuickCheck, Reading, Sample,
    ScanRequest, TaskId,
};
use crate::siblings::Sibling;
use crate::usage::Usage;
use crate::warning::Warning;

/// What is fixed before a step's first task starts.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub started_ns: u64,
    pub pages: PageSizes,
    /// The longest gap between looks.
    pub interval_ns: u64,
    /// How many CPUs the step can fill memory with.
    pub cpus: u64,
    /// How far a memory cgroup's counters can be from the truth.
    #[serde(default)]
    pub cgroup_error_bytes: u64,
    pub policy: Policy,
    pub limits: Limits,
    pub warning: Option<Warning>,
}

/// What the sampler finds out when the step's first process exists.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Surroundings {
    pub at_ns: u64,
    pub memory_cgroup: Option<EnclosingCgroup>,
    /// Slurm has had the kernel limit the step, so the killing is left to the kernel.
    pub kernel_enforces: bool,
    /// The extern step's slurmstepd. Its own children are spared, as the job may end with them.
    pub spared_parent_pid: Option<u32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct EnclosingCgroup {
    /// It holds this step alone, so any kill in it is the step's.
    pub is_steps_own: bool,
    pub oom_kills: Option<u64>,
}

/// A count of pages, and how it went. One that failed has found nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CountResult {
    pub began_ns: u64,
    pub at_ns: u64,
    pub count: Count,
    /// The step's cgroup, before and after.
    pub cgroup: Option<[CgroupMemory; 2]>,
    pub cpu_ns: u64,
    /// For how long processes were stopped.
    pub held_ns: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// The step has entered the folder where the job's steps on the node meet.
    Joined {
        at_ns: u64,
        member: String,
        step: String,
        has_siblings: bool,
    },
    Began(Surroundings),
    /// Task init: the task's first process, while it is still held.
    TaskStarted(Reading),
    /// Task exit, once the host has waited for the process.
    TaskEnded {
        task: TaskId,
        exit: Exit,
    },
    /// What the host has collected by waiting for a task's processes.
    Reaped {
        task: TaskId,
        usage: Usage,
        largest_rss_bytes: u64,
    },
    LimitsChanged(Limits),
    /// Poll.
    Sample(Sample),
    QuickCheck(QuickCheck),
    PresenceCheck(PresenceCheck),
    /// The answer to `Action::CheckLimit` and `Action::SetAlarm`.
    LimitCheck(LimitCheck),
    /// The answer to `Action::Count`.
    Counted(CountResult),
    /// All that a look called for is done, at this cost in CPU time.
    /// `has_alarm` says whether the kernel can wake the sampler when the job's memory moves.
    LookEnded {
        cost_ns: u64,
        has_alarm: bool,
    },
    /// The job has just taken a run of page faults.
    Alarm,
    /// A worker has been given these slow reads. A later sample brings the result.
    ///
    /// The estimator acts on this, and not on its own request, so a trace stays usable when the
    /// rules for ordering scans change.
    ScanStarted {
        at_ns: u64,
        request: ScanRequest,
    },
    /// What a worker found of threads and files. No memory figure or limit depends on it.
    Details(DetailScan),
    /// The GPU helper has been told to begin.
    GpusOrdered(GpuSetup),
    /// What that helper says. No memory figure or limit depends on it.
    Gpus(GpuMessage),
    /// A sibling has joined, or needs to know exactly what this step holds.
    SiblingAsked,
    /// The answer to `Action::Exchange`.
    Siblings(Vec<Sibling>),
    /// The answer to `Action::TakeJobLock`.
    JobLock {
        is_ours: bool,
    },
    /// The answer to `Action::CheckExemption`.
    Exemption {
        is_upheld: bool,
    },
    /// The answer to `Action::ReadOomEvidence`.
    OomEvidence(OomEvidence),
    /// No new kill, report or warning signal may follow: the step is ending, the sampler has
    /// panicked, or an admin has switched steptally off.
    StopEnforcing,
    /// The last samples have been taken.
    Concluded,
}
