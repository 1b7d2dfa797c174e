//! The smallest history of each known fault. Outside `mended`, each test asserts a WRONG outcome beside
//! the truth, so mending the fault must flip it. Then its event can leave `exclusions.rs`.
//!
//! All figures are in pages.

use steptally_accounting::action::Action;
use steptally_core::bounds::Bounds;
use steptally_core::limit::Limits;
use steptally_core::record::EventKind;

use crate::simulation::Op::*;
use crate::simulation::Turn::{self, *};
use crate::simulation::{Cgroup, Event, Job, Machine, PAGE};

const PLAIN: Machine = Machine::PLAIN;
const CGROUP: Machine = Machine {
    cgroup: Cgroup::Exact,
    ..PLAIN
};
const TWO_STEPS: Machine = Machine { steps: 2, ..PLAIN };
const WAIT: Turn = Pause(3000);

#[derive(Debug, PartialEq)]
struct Kill {
    true_peak: u64,
    killed_at: Option<u64>,
}

fn killed(true_peak: u64, killed_at: u64) -> Kill {
    Kill {
        true_peak,
        killed_at: Some(killed_at),
    }
}

fn under_limit(machine: Machine, pages: u64, event: Event, turns: &[Turn]) -> Kill {
    let limits = Limits {
        step_bytes: None,
        job_bytes: Some(pages * PAGE),
    };
    let mut job = Job::start(machine, |_| limits);
    job.play(turns, |_, _| ());
    job.play(&[WAIT], |_, _| ());
    assert!(job.kernel().events.has(event), "{event:?} did not happen");
    let mut actions = job.samplers.iter().flat_map(|it| &it.actions);
    Kill {
        true_peak: job.kernel().job_peak.bytes / PAGE,
        killed_at: actions.find_map(|action| match action {
            Action::Announce(event) => match event.what {
                EventKind::OverLimit {
                    used_bytes,
                    killed: true,
                    ..
                } => Some(used_bytes / PAGE),
                _ => None,
            },
            _ => None,
        }),
    }
}

/// The first step's true peak, and the bounds claimed for it after one more sample.
fn peak(machine: Machine, event: Event, turns: &[Turn]) -> (u64, Bounds) {
    let mut job = Job::start(machine, |_| Limits::default());
    job.play(turns, |_, _| ());
    job.play(&[Sample(0)], |_, _| ());
    assert!(job.kernel().events.has(event), "{event:?} did not happen");
    let Bounds { min, best, max } = job.samplers[0].tracker.account().memory().peak();
    (
        job.kernel().steps[0].peak.bytes / PAGE,
        Bounds::new(min / PAGE, best / PAGE, max / PAGE),
    )
}

/// These assert the right outcome.
mod mended {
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
}

mod innocent_and_killed {
    use super::*;

    /// Known fault: only a fork group's eldest has its `MADV_FREE` pages taken off in full.
    #[test]
    fn a_parent_forks_after_madv_free_and_then_unmaps() {
        let turns = [
            Act(0, Allocate(10)),
            Act(0, LazyFree(10)),
            Act(0, Allocate(10)),
            Act(0, Fork),
            Act(0, Fork),
            WAIT,
            Act(0, Free(10)),
        ];
        for machine in [PLAIN, CGROUP] {
            let kill = under_limit(machine, 11, Event::ForkWithLazyPages, &turns);
            assert_eq!(kill, killed(10, 20));
        }
    }

    /// Known fault: the same, where a fork is left alone with what it inherited. A scan would
    /// acquit it, but the kill does not wait for one.
    #[test]
    fn a_fork_calls_madv_free_on_inherited_pages() {
        let turns = [
            Act(0, Fork),
            Act(1, Exec),
            Act(0, Fork),
            Act(2, Allocate(10)),
            Act(2, Fork),
            Act(2, ExitUnwaited),
            Sample(0),
            Act(2, LazyFree(10)),
            Act(1, Allocate(10)),
            Sample(0),
            Sample(0),
        ];
        for machine in [PLAIN, CGROUP] {
            let kill = under_limit(machine, 11, Event::LazyFreeInFork, &turns);
            assert_eq!(kill, killed(10, 20));
        }
    }

    /// Known fault: `pglazyfree` is taken to count every `MADV_FREE`, and counts only a page's first.
    #[test]
    fn madv_free_pages_are_reused_and_freed_again() {
        let turns = [
            Act(0, Allocate(10)),
            Act(0, LazyFree(10)),
            Act(0, Overwrite(10)),
            WAIT,
            Act(0, LazyFree(10)),
            Act(0, Allocate(10)),
        ];
        for machine in [PLAIN, CGROUP] {
            let kill = under_limit(machine, 11, Event::LazyFreeUncounted, &turns);
            assert_eq!(kill, killed(10, 20));
        }
    }

    /// Known fault: the page counts in full in the parent's `Pss` and in the child's `SwapPss`.
    #[test]
    fn a_parent_swaps_in_what_it_shares_with_a_fork() {
        let turns = [
            Act(0, Allocate(10)),
            Act(0, Fork),
            Act(0, SwapOut(10)),
            Act(0, Read(10)),
        ];
        let kill = under_limit(PLAIN, 11, Event::SharedPageSwappedIn, &turns);
        assert_eq!(kill, killed(10, 20));
    }

    /// Known fault: forks inherit at most the parent's `VmHWM` and `VmSwap`, which miss swapped
    /// pages that it has freed since.
    #[test]
    fn a_parent_forks_and_then_frees_its_swapped_pages() {
        let turns = [
            vec![Act(0, Allocate(5)), Act(0, SwapOut(1)), Act(0, Allocate(1))],
            vec![Act(0, Fork); 8],
            vec![Act(0, Free(1))],
        ]
        .concat();
        let kill = under_limit(PLAIN, 10, Event::HighWaterMissesSwap, &turns);
        assert_eq!(kill, killed(6, 13));
    }

    /// Known fault: a writable mapping of the user's new file is taken for the step's own.
    #[test]
    fn a_step_attaches_to_another_jobs_shared_memory() {
        let turns = [
            Act(0, Allocate(1)),
            Act(0, SameUserWrites(10)),
            Act(0, AttachWritable(0)),
        ];
        let kill = under_limit(PLAIN, 5, Event::OtherJobsObjectMappedAsOwn, &turns);
        assert_eq!(kill, killed(1, 11));
    }

    /// Known fault: an orphan whose stack address is hidden is put in a fork group of its own.
    #[test]
    fn a_non_dumpable_process_forks_twice() {
        let turns = [
            Act(0, Allocate(10)),
            Act(0, SetNonDumpable),
            Act(0, Fork),
            Act(1, Fork),
            Act(1, ExitUnwaited),
        ];
        let kill = under_limit(PLAIN, 11, Event::ForkGroupMistaken, &turns);
        assert_eq!(kill, killed(10, 20));
    }

    /// Known fault: each fork seems to own the one page that its parent's counter lacks.
    #[test]
    fn a_parent_whose_rss_counter_reads_low_forks_a_pool() {
        let turns = [vec![Act(0, Allocate(7))], vec![Act(0, Fork); 8]].concat();
        let machine = Machine {
            batches_rss: true,
            ..PLAIN
        };
        let kill = under_limit(machine, 10, Event::ForkWithLowCounter, &turns);
        assert_eq!(kill, killed(7, 14));
    }

    /// Known fault: the steps' figures are all fresh, but are of different instants.
    #[test]
    fn two_steps_take_turns_and_each_is_sampled_at_its_height() {
        let round = [
            Act(0, Allocate(6)),
            Sample(0),
            Act(0, Free(6)),
            Act(1, Allocate(7)),
            Sample(1),
            Act(1, Free(7)),
            Act(1, Free(7)),
        ];
        let turns = [round.clone(), round].concat();
        for machine in [PLAIN, CGROUP] {
            let machine = Machine {
                steps: 2,
                ..machine
            };
            let kill = under_limit(machine, 10, Event::VerdictOnStalePublication, &turns);
            assert_eq!(kill, killed(7, 13));
        }
    }
}

mod guilty_and_missed {
    use super::*;

    /// Known fault: a mapping that moves no counter does not call for a scan.
    #[test]
    fn only_a_fork_that_never_touched_it_maps_a_tmpfs_file() {
        let turns = [
            Act(0, WriteTmpfsFile(7)),
            WAIT,
            Act(0, AttachWritable(0)),
            Act(0, Fork),
            Act(0, Exec),
        ];
        let kill = under_limit(PLAIN, 5, Event::SharedMemoryMapped, &turns);
        assert_eq!((kill.true_peak, kill.killed_at), (7, None));
    }
}

mod lower_bound_too_high {
    use super::*;

    /// Known fault: a scanned object counts until the node's balance falls.
    #[test]
    fn a_sibling_makes_shared_memory_as_the_steps_own_goes() {
        let turns = [
            Act(0, MapShared(8)),
            WAIT,
            Act(0, Detach),
            Act(1, MapShared(8)),
            Act(0, Allocate(8)),
        ];
        let (truth, claimed) = peak(TWO_STEPS, Event::SharedMemoryFallMasked, &turns);
        assert_eq!((truth, claimed.min), (8, 16));
    }
}

mod upper_bound_too_low {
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

    /// Known fault: a new process's shared memory shows only in the node's balance.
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
        assert_eq!((truth, claimed.max), (14, 12));
    }

    /// Known fault: a new fork's `VmHWM` is put down to the shared memory that it maps by now.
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
        assert_eq!((truth, claimed.max), (12, 10));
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
}
