//! Histories that stay within their limit, and are killed.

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
