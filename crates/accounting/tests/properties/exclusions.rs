//! The events after which a property is known not to hold, and so is no longer checked.

use crate::simulation::Event::{self, *};
use crate::simulation::{Cgroup, Kernel};

pub fn may_kill_the_innocent(kernel: &Kernel) -> bool {
    let always = [
        ForkWithLazyPages,
        LazyFreeInFork,
        LazyFreeUncounted,
        SharedPageSwappedIn,
        ForkGroupMistaken,
        ForkWithLowCounter,
        VerdictOnStalePublication,
    ];
    has_seen(kernel, &always, &[OtherJobsObjectMappedAsOwn])
}

/// The scan that confirms a breach saves the job from these further faults.
pub fn enforceable_is_void(kernel: &Kernel) -> bool {
    may_kill_the_innocent(kernel) || has_seen(kernel, &[], &[SharedMemoryFallMasked])
}

pub fn lower_bound_is_void(kernel: &Kernel) -> bool {
    enforceable_is_void(kernel) || has_seen(kernel, &[], &[OtherJobsObjectMapped])
}

/// `FleetingTmpfsFile` is no fault: each record names its absence as an assumption.
pub fn upper_bound_is_void(kernel: &Kernel) -> bool {
    let always = [FleetingTmpfsFile, TmpfsWriteBesideFall, ExecUnnoticed];
    has_seen(
        kernel,
        &always,
        &[
            UnfoundFork,
            GuestFaultedAmongForks,
            UnlistedForkKeptPages,
            SharedMemoryRiseMasked,
            SharedTouchBesideFree,
        ],
    )
}

fn has_seen(kernel: &Kernel, always: &[Event], without_cgroup: &[Event]) -> bool {
    kernel.events.has_any(always)
        || kernel.machine.cgroup == Cgroup::None && kernel.events.has_any(without_cgroup)
}
