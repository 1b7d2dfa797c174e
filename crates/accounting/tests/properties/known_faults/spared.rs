//! Histories that stay within their limit, and that an estimate from counters puts over it.

use super::*;

fn spared(true_peak: u64) -> Kill {
    Kill {
        true_peak,
        killed_at: None,
    }
}

/// The forks are left with pages that their parent gave back.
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
        assert_eq!(kill, spared(10));
    }
}

/// A fork is left alone with what it inherited, and gives that back.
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
        assert_eq!(kill, spared(10));
    }
}

/// `pglazyfree` counts only a page's first `MADV_FREE`.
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
        assert_eq!(kill, spared(10));
    }
}

/// The page counts in full in the parent's `Pss` and in the child's `SwapPss`.
#[test]
fn a_parent_swaps_in_what_it_shares_with_a_fork() {
    let turns = [
        Act(0, Allocate(10)),
        Act(0, Fork),
        Act(0, SwapOut(10)),
        Act(0, Read(10)),
    ];
    let kill = under_limit(PLAIN, 11, Event::SharedPageSwappedIn, &turns);
    assert_eq!(kill, spared(10));
}

/// The parent's `VmHWM` and `VmSwap` miss swapped pages that it has freed since the forks.
#[test]
fn a_parent_forks_and_then_frees_its_swapped_pages() {
    let turns = [
        vec![Act(0, Allocate(5)), Act(0, SwapOut(1)), Act(0, Allocate(1))],
        vec![Act(0, Fork); 8],
        vec![Act(0, Free(1))],
    ]
    .concat();
    let kill = under_limit(PLAIN, 10, Event::HighWaterMissesSwap, &turns);
    assert_eq!(kill, spared(6));
}

/// Only writing to each page of the user's new file makes it the step's, and only without a cgroup.
#[test]
fn a_step_attaches_to_another_jobs_shared_memory() {
    let attach = |machine, op, event| {
        let turns = [Act(0, Allocate(1)), Act(0, SameUserWrites(10)), Act(0, op)];
        under_limit(machine, 5, event, &turns).killed_at
    };
    let (reads, writes) = (
        Event::OtherJobsObjectMapped,
        Event::OtherJobsObjectMappedAsOwn,
    );
    assert_eq!(attach(PLAIN, AttachReadOnly(0), reads), None);
    assert_eq!(attach(CGROUP, AttachWritable(0), writes), None);
    assert_eq!(attach(PLAIN, AttachWritable(0), writes), Some(11));
}

/// An orphan whose stack address is hidden belongs to no known fork group.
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
    assert_eq!(kill, spared(10));
}

/// Each fork seems to own the one page that its parent's counter lacks.
#[test]
fn a_parent_whose_rss_counter_reads_low_forks_a_pool() {
    let turns = [vec![Act(0, Allocate(7))], vec![Act(0, Fork); 8]].concat();
    let machine = Machine {
        batches_rss: true,
        ..PLAIN
    };
    let kill = under_limit(machine, 10, Event::ForkWithLowCounter, &turns);
    assert_eq!(kill, spared(7));
}

/// The steps' figures are all fresh, but are of different instants.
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
        let kill = under_limit(machine, 10, Event::SiblingHeard, &turns);
        assert_eq!(kill, spared(7));
    }
}
