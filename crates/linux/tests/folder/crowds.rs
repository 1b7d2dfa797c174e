//! How little is read of a crowd whose totals a cgroup has: at birth, in a presence check and at the end.

use steptally_accounting::observation::{CROWD, ProcessState};
use steptally_core::units::SECOND_NS;
use steptally_linux::procfs::process::ticks_to_ns;

use crate::fake::{Node, Process, Step, TASK};

const LAST: u32 = TASK + CROWD as u32;

/// Returns the step, and how many files its first sample read for each fork.
fn crowd(node: &Node, is_counted_by_cgroup: bool) -> (Step, u64) {
    let mut step = Step::start(node);
    step.collector.is_counted_by_cgroup = is_counted_by_cgroup;
    for pid in TASK + 1..=LAST {
        node.start(step.task.fork(pid));
    }
    let before = step.collector.reader.reads;
    assert_eq!(step.found().len(), CROWD);
    let reads = step.collector.reader.reads - before;
    (step, reads / CROWD as u64)
}

/// The pid, whether it lives, and the CPU time of each reading.
fn check_presence(step: &mut Step) -> Vec<(u32, bool, u64)> {
    step.now_ns += SECOND_NS;
    let readings = step
        .collector
        .presence_check(step.now_ns)
        .unwrap()
        .into_iter();
    (readings.map(|it| (it.id.pid, it.state != ProcessState::Exited, it.own.cpu_ns))).collect()
}

fn after_ticks(cpu_ticks: u64, process: Process) -> Process {
    Process {
        cpu_ticks,
        ..process
    }
}

/// One is of its parent, which stands in for `kcmp` in a folder.
#[test]
fn a_new_fork_costs_three_reads_and_six_without_a_cgroup() {
    assert_eq!([true, false].map(|it| crowd(&Node::new(), it).1), [3, 6]);
}

#[test]
fn a_presence_check_reads_no_process_that_only_ran_and_the_next_sample_does() {
    let node = Node::new();
    let (mut step, _) = crowd(&node, true);
    node.put(after_ticks(50, step.task.fork(LAST)));
    let reads = step.collector.reader.reads;
    assert_eq!(check_presence(&mut step), []);
    assert_eq!(step.collector.reader.reads, reads);
    assert_eq!(step.reading_of(LAST).own.cpu_ns, ticks_to_ns(50));
}

#[test]
fn a_presence_check_finds_births_and_deaths_and_the_dead_keep_their_cpu_time() {
    let node = Node::new();
    let (mut step, _) = crowd(&node, true);
    let dying = node.put(after_ticks(50, step.task.fork(LAST)));
    check_presence(&mut step);
    node.reap(LAST);
    node.start(after_ticks(1, step.task.fork(LAST + 1)));
    let expected = [
        (LAST, false, ticks_to_ns(50)),
        (LAST + 1, true, ticks_to_ns(1)),
    ];
    assert_eq!(check_presence(&mut step), expected);
    assert_eq!(check_presence(&mut step), []);
    assert_eq!(step.sample().gone, [dying.id()]);
}

#[test]
fn a_death_that_the_nodes_count_of_threads_hides_is_found_within_seconds() {
    let node = Node::new();
    let (mut step, _) = crowd(&node, true);
    check_presence(&mut step);
    node.reap(LAST);
    let found = [(); 5].map(|()| check_presence(&mut step).len());
    assert_eq!(found, [0, 0, 0, 0, 1]);
}

#[test]
fn at_the_end_only_those_are_read_that_have_just_been_at_work() {
    let node = Node::new();
    let (mut step, _) = crowd(&node, true);
    node.put(after_ticks(50, step.task.fork(LAST)));
    step.collector.is_ending = true;
    let live = step
        .sample()
        .readings
        .into_iter()
        .filter(|it| it.state != ProcessState::Exited);
    assert_eq!(Vec::from_iter(live.map(|it| it.id.pid)), [LAST]);
}
