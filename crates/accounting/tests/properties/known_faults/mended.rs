//! Histories of faults that are mended. These assert the right outcome.

use super::*;

#[test]
fn a_fork_comes_and_goes_during_the_scan() {
    let turns = [
        Act(0, Allocate(10)),
        Act(0, Fork),
        Act(1, Overwrite(10)),
        Sample(0),
        Act(1, Fork),
        Scan(0),
        Scan(0),
        Act(2, Exec),
    ];
    let kill = under_limit(PLAIN, 16, Event::ScanMissedFork, &turns);
    assert_eq!((kill.true_peak, kill.killed_at), (20, Some(20)));
}

#[test]
fn a_step_attaches_to_a_siblings_shared_memory() {
    let mut job = Job::start(TWO_STEPS, |_| Limits::default());
    let turns = [
        Act(0, MapShared(1)),
        Act(0, MapTmpfsFile(9)),
        Act(1, AttachReadOnly(0)),
        Sample(0),
        Sample(1),
        Sample(0),
        Sample(1),
        WAIT,
    ];
    job.play(&turns, |_, _| ());
    let claimed = job.samplers[0].record().job_memory.peak_min_bytes;
    assert_eq!(
        (job.kernel().job_peak.bytes / PAGE, claimed / PAGE),
        (10, 10)
    );
}

#[test]
fn a_step_reads_another_users_new_shared_memory() {
    let turns = [Act(0, OtherUserWrites(5)), Act(0, AttachReadOnly(0))];
    let (truth, claimed) = peak(PLAIN, Event::OtherJobsObjectMapped, &turns);
    assert_eq!((truth, claimed.min), (0, 0));
}

#[test]
fn a_new_process_makes_shared_memory_as_another_jobs_goes() {
    let turns = [
        Act(0, OtherUserWrites(7)),
        Sample(0),
        Act(0, OtherJobUnlinks(0)),
        Act(0, MapShared(7)),
        Act(0, Fork),
        Act(1, Detach),
        Act(1, MapShared(7)),
    ];
    let (truth, claimed) = peak(PLAIN, Event::SharedMemoryRiseMasked, &turns);
    assert_eq!((truth, claimed.max), (14, 14));
}

#[test]
fn a_fork_copies_and_frees_and_then_touches_shared_memory() {
    let turns = [
        Act(0, Allocate(5)),
        Act(0, MapShared(2)),
        Act(0, Fork),
        Act(1, Overwrite(5)),
        Act(1, Free(2)),
        Act(1, TouchShared),
    ];
    let (truth, claimed) = peak(PLAIN, Event::SharedTouchBesideFree, &turns);
    assert_eq!((truth, claimed.max), (12, 12));
}

#[test]
fn a_step_has_written_as_much_as_the_same_users_later_file_holds() {
    let turns = [
        Act(0, WriteTmpfsFile(9)),
        WAIT,
        Act(0, Unlink(0)),
        WAIT,
        Act(0, SameUserWrites(9)),
        Act(0, Allocate(10)),
        WAIT,
    ];
    let (truth, claimed) = peak(PLAIN, Event::OtherJobsObjectMade, &turns);
    assert_eq!((truth, claimed), (10, Bounds::exact(10)));
}

#[test]
fn two_steps_each_write_a_tmpfs_file() {
    let turns = [Act(0, WriteTmpfsFile(9)), Act(1, WriteTmpfsFile(9)), WAIT];
    let (truth, claimed) = peak(TWO_STEPS, Event::TmpfsFileWritten, &turns);
    assert_eq!((truth, claimed.max), (9, 9));
}

#[test]
fn a_step_closes_a_tmpfs_file_that_it_has_filled() {
    let turns = [
        Act(0, MapTmpfsFile(4)),
        WAIT,
        Act(0, Detach),
        WAIT,
        Act(0, Allocate(4)),
    ];
    let kill = under_limit(PLAIN, 6, Event::SharedMemoryMapped, &turns);
    assert_eq!((kill.true_peak, kill.killed_at), (8, Some(8)));
}

#[test]
fn pages_that_were_given_back_leave_the_peak_when_a_scan_finds_them() {
    let turns = [
        Act(0, Allocate(10)),
        WAIT,
        Act(0, LazyFree(10)),
        Act(0, Allocate(10)),
        WAIT,
    ];
    let (truth, claimed) = peak(PLAIN, Event::LazyFreed, &turns);
    assert_eq!((truth, claimed.best), (10, 10));
}
