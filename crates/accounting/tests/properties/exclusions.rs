//! The events after which a property is known not to hold, and so is no longer checked.
//!
//! `known_faults/` has a history for each fault. When a fault is mended, its event leaves this file.

use crate::simulation::Event::{self, *};
use crate::simulation::{Cgroup, Kernel};

/// No kill rests on the lower bound, so the properties of kills exclude nothing.
pub fn lower_bound_is_void(kernel: &Kernel) -> bool {
    let always = [ForkWithLazyPages, LazyFreeInFork, LazyFreeUncounted];
    let by_process_counters = [
        SharedPageSwappedIn,
        HighWaterMissesSwap,
        ForkGroupMistaken,
        ForkWithLowCounter,
    ];
    let by_node_counters = [
        OtherJobsObjectMappedAsOwn,
        SharedMemoryFallMasked,
        GuestFaultedAmongForks,
    ];
    // A cgroup's usage caps what process counters claim, but `MADV_FREE` pages and lag raise the cap.
    let is_capped = kernel.machine.cgroup == Cgroup::Exact && !kernel.events.has(LazyFreed);
    kernel.events.has_any(&always)
        || !is_capped && kernel.events.has_any(&by_process_counters)
        || without_cgroup(kernel, &by_node_counters)
}

/// `FleetingTmpfsFile` is no fault: each record names its absence as an assumption.
pub fn upper_bound_is_void(kernel: &Kernel) -> bool {
    let always = [
        FleetingTmpfsFile,
        TmpfsWriteBesideFall,
        ExecUnnoticed,
        HighWaterMissesSwap,
    ];
    let by_cgroup = [
        CacheMovedBesideUnseenFall,
        CacheDroppedWhileLagging,
        BreakdownLaggedBesideSwap,
        UnfoundFallBelowCachePeak,
        LazyPageReclaimed,
        FleetingSwap,
    ];
    let by_processes = [
        UnfoundFork,
        ForkGroupMistaken,
        GuestFaultedAmongForks,
        UnlistedForkKeptPages,
        SharedMemoryRiseMasked,
        UntouchedMappingRefused,
        OwnObjectFreedBesideOthersNew,
        TmpfsWriteUncounted,
        LentFileUnlinked,
    ];
    let by_source: &[Event] = match kernel.machine.cgroup {
        Cgroup::None => &by_processes,
        Cgroup::Exact | Cgroup::Lagging => &by_cgroup,
    };
    kernel.events.has_any(&always) || kernel.events.has_any(by_source)
}

fn without_cgroup(kernel: &Kernel, events: &[Event]) -> bool {
    kernel.machine.cgroup == Cgroup::None && kernel.events.has_any(events)
}
