//! Histories whose upper bound is below the truth.

use super::*;

/// Known fault: shared memory counts as growth only if some mapping changed.
#[test]
fn a_step_writes_a_tmpfs_file_and_then_frees_its_buffer() {
    let turns = [
        Act(0, Allocate(8)),
        Act(0, WriteTmpfsFile(8)),
        Act(0, Free(8)),
    ];
    for machine in [PLAIN, CGROUP] {
        let (truth, claimed) = peak(machine, Event::TmpfsWriteBesideFall, &turns);
        assert_eq!((truth, claimed.max), (16, 8));
    }
}

/// Known fault: the cgroup's peak is put down to cache that came only after it.
#[test]
fn shared_memory_goes_and_then_the_cache_grows() {
    let turns = [
        Act(0, WriteTmpfsFile(5)),
        Sample(0),
        Act(0, MapShared(6)),
        Act(0, Unlink(0)),
        Act(0, FillCache(2)),
    ];
    let (truth, claimed) = peak(CGROUP, Event::CacheMovedBesideUnseenFall, &turns);
    assert_eq!((truth, claimed.max), (11, 9));
}

/// Known fault: the cgroup's peak caps the bound, though it lacks swap that no sample saw.
#[test]
fn a_process_is_swapped_out_and_exits_between_samples() {
    let turns = [
        Act(0, Fork),
        Act(1, Allocate(11)),
        Act(1, SwapOut(3)),
        Act(0, Allocate(10)),
        Act(1, Exit),
    ];
    let (truth, claimed) = peak(CGROUP, Event::FleetingSwap, &turns);
    assert_eq!((truth, claimed.max), (21, 18));
}

/// Known fault: the bound on a breakdown that lags leaves out swap.
#[test]
fn a_step_that_uses_swap_copies_pages_while_the_breakdown_lags() {
    let machine = Machine {
        cgroup: Cgroup::Lagging,
        ..PLAIN
    };
    let turns = [
        Act(0, Fork),
        Act(0, Allocate(6)),
        Act(1, Fork),
        Act(2, Allocate(2)),
        Act(2, Fork),
        Act(0, SwapOut(2)),
        Sample(0),
        Act(2, Overwrite(2)),
    ];
    let mut job = Job::start(machine, |_| Limits::default());
    job.play(&turns, |_, _| ());
    job.play(&[Sample(0)], |_, _| ());
    let claimed = job.samplers[0].tracker.account().memory().level().total;
    assert_eq!(
        (job.kernel().steps[0].now.bytes / PAGE, claimed.max / PAGE),
        (10, 8)
    );
}

/// Known fault: another job's file hides the loss of ours, so a later scan narrows the old peak.
#[test]
fn a_tmpfs_file_goes_before_its_scan_and_another_jobs_comes() {
    let turns = [
        Act(0, WriteTmpfsFile(6)),
        Sample(0),
        Act(0, Unlink(0)),
        Scan(0),
        Act(0, SameUserWrites(5)),
    ];
    let (truth, claimed) = peak(PLAIN, Event::OwnObjectFreedBesideOthersNew, &turns);
    assert_eq!((truth, claimed.max), (6, 1));
}

/// Known fault: an unfound process's exit is no loss, and the cgroup's older peak hides the rise.
#[test]
fn an_unfound_process_exits_below_a_peak_that_cache_set() {
    let turns = [
        Act(0, ForkUnfound),
        Act(1, Allocate(7)),
        Act(0, FillCache(11)),
        Act(0, DropCache),
        Sample(0),
        Act(0, Allocate(6)),
        Act(1, Exit),
    ];
    let (truth, claimed) = peak(CGROUP, Event::UnfoundFallBelowCachePeak, &turns);
    assert_eq!((truth, claimed.max), (13, 8));
}

/// Known fault: `RssShmem` stands in for refused mappings, and a fork's starts at 0.
#[test]
fn only_a_non_dumpable_fork_keeps_shared_memory_alive() {
    let turns = [
        Act(0, SetNonDumpable),
        Act(0, MapShared(6)),
        Act(0, Fork),
        WAIT,
        Act(0, Exec),
        WAIT,
        Act(0, Allocate(10)),
    ];
    let (truth, claimed) = peak(PLAIN, Event::UntouchedMappingRefused, &turns);
    assert_eq!((truth, claimed.max), (16, 10));
}

/// Known fault: cache that is still listed, though gone, hides a new charge.
#[test]
fn the_cache_is_dropped_while_the_breakdown_lags() {
    let machine = Machine {
        cgroup: Cgroup::Lagging,
        ..PLAIN
    };
    let turns = [
        Act(0, Fork),
        Act(1, Allocate(5)),
        Act(0, FillCache(1)),
        Act(0, Allocate(2)),
        Sample(0),
        Act(0, Allocate(2)),
        Act(0, DropCache),
    ];
    let mut job = Job::start(machine, |_| Limits::default());
    job.play(&turns, |_, _| ());
    job.play(&[Sample(0)], |_, _| ());
    let claimed = job.samplers[0].tracker.account().memory().level().total;
    assert_eq!(
        (job.kernel().steps[0].now.bytes / PAGE, claimed.max / PAGE),
        (9, 8)
    );
}

/// Known fault: reclaim from an idle process is no loss, so the lower level narrows the old peak.
#[test]
fn the_kernel_reclaims_madv_free_pages_from_a_cgroup() {
    let turns = [
        Act(0, Allocate(11)),
        Act(0, Fork),
        Act(0, Overwrite(3)),
        Act(0, LazyFree(11)),
        Sample(0),
        Act(0, Reclaim),
    ];
    let (truth, claimed) = peak(CGROUP, Event::LazyPageReclaimed, &turns);
    assert_eq!((truth, claimed.max), (14, 11));
}

/// Known fault: a guest's faults are not put down to the address space that it runs in.
#[test]
fn the_child_of_a_vfork_copies_pages_on_write() {
    let turns = [
        Act(0, Allocate(7)),
        Act(0, Fork),
        WAIT,
        Act(0, Vfork),
        Act(1, Overwrite(7)),
        Sample(0),
        Act(0, Allocate(10)),
    ];
    let (truth, claimed) = peak(PLAIN, Event::GuestFaultedAmongForks, &turns);
    assert_eq!((truth, claimed.max), (24, 17));
}

/// Known fault: the new program's `VmHWM` is taken for the old one's.
#[test]
fn a_process_calls_exec_and_becomes_non_dumpable() {
    let turns = [Act(0, Allocate(9)), Act(0, Exec), Act(0, SetNonDumpable)];
    let (truth, claimed) = peak(PLAIN, Event::ExecUnnoticed, &turns);
    assert_eq!((truth, claimed.max), (9, 0));
}

/// Known fault: faults that no process explains count for one interval only.
#[test]
fn a_process_that_no_sample_finds_keeps_its_memory() {
    let turns = [
        Act(0, ForkUnfound),
        Act(1, Allocate(9)),
        WAIT,
        Act(0, Allocate(9)),
    ];
    let (truth, claimed) = peak(PLAIN, Event::UnfoundFork, &turns);
    assert_eq!((truth, claimed.max), (18, 10));
}

/// Known fault: the upper bound is cut to the listed processes' sum, and the fork that turns
/// up later is taken to share all that it has with its parent.
#[test]
fn a_fork_that_is_born_during_a_sample_keeps_the_old_pages() {
    let turns = [
        Act(0, Allocate(8)),
        InterruptedSample(0, 0, vec![(0, Fork), (0, Overwrite(8))]),
        Sample(0),
        Act(0, Allocate(10)),
    ];
    let (truth, claimed) = peak(PLAIN, Event::UnlistedForkKeptPages, &turns);
    assert_eq!((truth, claimed.max), (26, 19));
}

/// Known fault: what a process wrote since the last sample is lost if nobody waits for it. On a
/// real kernel its system time can stand in.
#[test]
fn a_child_writes_a_tmpfs_file_and_nobody_waits_for_it() {
    let turns = [
        Act(0, Fork),
        Sample(0),
        Act(1, WriteTmpfsFile(11)),
        Act(1, ExitUnwaited),
    ];
    let (truth, claimed) = peak(PLAIN, Event::TmpfsWriteUncounted, &turns);
    assert_eq!((truth, claimed.max), (11, 0));
}

/// Known fault: the maker's scan cannot find the file, and so narrows its peak. The sibling counts it.
#[test]
fn a_sibling_maps_a_file_that_is_unlinked_before_its_makers_scan() {
    let turns = [
        Act(0, WriteTmpfsFile(8)),
        Act(1, AttachWritable(0)),
        Sample(0),
        Act(0, Unlink(0)),
        Scan(0),
    ];
    let (truth, claimed) = peak(TWO_STEPS, Event::LentFileUnlinked, &turns);
    assert_eq!((truth, claimed.max), (8, 0));
}

/// Known fault: a file that no process maps shows only in the node's balance.
#[test]
fn a_step_writes_a_tmpfs_file_as_another_jobs_goes() {
    let turns = [
        Act(0, OtherUserWrites(9)),
        WAIT,
        Act(0, OtherJobUnlinks(0)),
        Act(0, WriteTmpfsFile(7)),
    ];
    let (truth, claimed) = peak(PLAIN, Event::SharedMemoryRiseMasked, &turns);
    assert_eq!((truth, claimed.max), (7, 0));
}
