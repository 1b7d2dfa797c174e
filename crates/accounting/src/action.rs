//! Everything that the accounting asks the sampler to do. Some actions are answered by an input.

use steptally_core::record::{Event, EventKind};

use crate::by_cgroup::Band;
use crate::gpu::IdleGpus;
use crate::limit_check::NextCheck;
use crate::observation::{ProcessId, ScanRequest};
use crate::pace::Wait;
use crate::siblings::Publication;

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// SIGKILL, in this order: parents first, so that no script starts its next command.
    Kill(Vec<ProcessId>),
    /// The user's warning signal, for those of the processes that handle it.
    Warn {
        signal: i32,
        processes: Vec<ProcessId>,
    },
    /// Put the event into the record.
    Note(EventKind),
    /// Put the event into the record, and tell the user.
    Announce(Event),
    /// Tell the user that GPUs are idle.
    TellIdleGpus(IdleGpus),
    /// Start these slow reads, and answer with `Input::ScanStarted`.
    Scan(ScanRequest),
    /// Count the step's pages, and answer with `Input::Counted`. These processes may be stopped meanwhile.
    Count { hold: Vec<ProcessId> },
    /// Stop these processes for the rest of the count under way.
    Hold(Vec<ProcessId>),
    /// Answer with `Input::LimitCheck` then. It replaces the check that was due, as a `Schedule` does.
    CheckLimit(NextCheck),
    /// Answer with `Input::LimitCheck` once the cgroup's usage leaves this band. `None` turns that off.
    SetAlarm(Option<Band>),
    /// Take a sample by then, whatever the schedule says.
    Sample { by_ns: u64 },
    /// Publish this, read what the siblings have published, and answer with `Input::Siblings`.
    Exchange(Publication),
    /// Ask the siblings for a fresh sample, unless one of them holds the job's lock.
    WakeSiblings,
    /// Try for the lock on the job's limit, keep it, and answer with `Input::JobLock`.
    TakeJobLock,
    /// Find out whether the step is really exempt from kills, and answer with `Input::Exemption`.
    CheckExemption,
    /// Answer with `Input::OomEvidence`. The kernel's log matters only if the cgroup's count is not
    /// `known_kills`, and only its lines about these pids.
    ReadOomEvidence { known_kills: u64, pids: Vec<u32> },
    /// When to look next: after `wait`, but by `due_ns` whatever the budget.
    Schedule { wait: Wait, due_ns: Option<u64> },
}
