//! Which processes are the step's.

use steptally_core::units::SECOND_NS;
use steptally_linux::mark::Mark;
use steptally_linux::processes::{Orphans, proc_hides_processes};

use crate::fake::{HOST, Node, PID_MAX, Process, Step, TASK, USER};

fn marked(node: &Node) -> (Step, Mark) {
    let mark = Mark::with_id(1);
    (Step::with(node, Orphans::Marked { mark, uid: USER }), mark)
}

fn with_limit(limit: u64, process: Process) -> Process {
    Process {
        lock_limit: Some(limit),
        ..process
    }
}

#[test]
fn descendants_are_found_ancestors_first_and_strangers_are_not() {
    let node = Node::new();
    let mut step = Step::start(&node);
    node.start(Process::new(101, 103));
    node.start(Process::new(102, 1));
    node.start(Process::new(103, TASK));
    node.start(Process::new(104, HOST));
    assert_eq!(step.found(), [(103, 0), (101, 0)]);
}

#[test]
fn a_child_belongs_to_its_parents_task() {
    let node = Node::new();
    let mut step = Step::start(&node);
    node.start(Process::new(101, HOST));
    step.collector.track_task(101, 5, step.now_ns).unwrap();
    node.start(Process::new(102, 101));
    assert_eq!(step.found(), [(102, 5)]);
}

#[test]
fn an_orphan_is_found_by_its_mark_only_if_the_mark_and_the_user_are_the_steps() {
    let node = Node::new();
    let (mut step, mark) = marked(&node);
    node.start(with_limit(mark.limit(3), Process::new(101, 1)));
    node.start(with_limit(Mark::with_id(2).limit(3), Process::new(102, 1)));
    node.start(Process {
        uid: USER + 1,
        ..with_limit(mark.limit(3), Process::new(103, 1))
    });
    node.start(Process::new(104, 1));
    assert_eq!(step.found(), [(101, 3)]);
}

#[test]
fn a_child_with_another_steps_mark_is_found_by_its_group_or_by_the_next_listing() {
    let node = Node::new();
    let (mut step, _) = marked(&node);
    let child = |pid| with_limit(Mark::with_id(2).limit(0), Process::new(pid, TASK));
    node.start(Process {
        group: TASK,
        ..child(101)
    });
    node.start(child(102));
    assert_eq!(step.found(), [(101, 0)]);
    step.now_ns += 60 * SECOND_NS;
    assert_eq!(step.found(), [(102, 0)]);
}

#[test]
fn a_subreaper_takes_its_own_children_for_the_steps() {
    let node = Node::new();
    let mut step = Step::with(&node, Orphans::Reparented);
    node.start(Process::new(101, HOST));
    node.start(Process::new(102, 1));
    assert_eq!(step.found(), [(101, 0)]);
}

#[test]
fn an_orphan_is_found_in_the_cgroup_but_a_held_task_waits_for_its_rank() {
    let node = Node::new();
    let mut step = Step::start(&node);
    step.collector.cursor.cgroup = Some(node.path("cg/step_0"));
    node.start(Process::new(101, 1));
    node.start(Process::new(102, HOST));
    node.start(Process::new(103, 1));
    node.write("cg/step_0/cgroup.procs", "100\n102\n");
    node.write("cg/step_0/task_0/cgroup.procs", "101\n");
    assert_eq!(step.found(), [(101, 0)]);
}

#[test]
fn a_step_that_adopts_finds_a_process_that_enters_its_cgroup_without_a_fork() {
    let node = Node::new();
    node.start(Process::new(60, 1));
    let mut step = Step::start(&node);
    step.collector.cursor.cgroup = Some(node.path("cg"));
    node.write("cg/cgroup.procs", "60\n");
    assert_eq!(step.found(), []);
    step.collector.cursor.adopts = true;
    assert_eq!(step.found(), [(60, 0)]);
}

#[test]
fn a_stranger_that_reuses_a_members_pid_is_not_the_steps_and_nor_is_its_child() {
    let node = Node::new();
    let mut step = Step::start(&node);
    let member = node.start(Process::new(101, TASK));
    assert_eq!(step.found(), [(101, 0)]);
    node.put(Process {
        parent: 1,
        start_ticks: 900,
        ..member.after_running()
    });
    node.start(Process::new(102, 101));
    let sample = step.sample();
    assert_eq!((sample.gone, sample.readings), (vec![member.id()], vec![]));
    assert_eq!(step.found(), []);
}

#[test]
fn a_member_that_reuses_a_members_pid_is_a_new_process() {
    let node = Node::new();
    let mut step = Step::start(&node);
    let first = node.start(Process::new(101, TASK));
    step.sample();
    let second = node.put(Process {
        start_ticks: 900,
        ..first.after_running()
    });
    assert_eq!(step.sample().gone, [first.id()]);
    assert_eq!(step.reading_of(101).id, second.id());
}

#[test]
fn pids_are_followed_past_pid_max_without_a_listing() {
    let node = Node::new();
    let mut step = Step::start(&node);
    step.collector.cursor.start_after(PID_MAX - 2);
    node.put(Process::new(5000, TASK));
    node.start(Process::new(PID_MAX - 1, TASK));
    node.start(Process::new(3, TASK));
    assert_eq!(step.found(), [(PID_MAX - 1, 0), (3, 0)]);
}

#[test]
fn a_listing_finds_the_child_wherever_the_last_pid_cannot() {
    let causes = [
        ("proc/stat", "processes 40000\n"),
        ("proc/stat", ""),
        ("proc/loadavg", "0.00 0.00 0.00 1/90 20000\n"),
        ("proc/loadavg", "0.00 0.00 0.00 0/0 0\n"),
        ("proc/loadavg", ""),
    ];
    for (file, text) in causes {
        let node = Node::new();
        let mut step = Step::start(&node);
        node.put(Process::new(70, TASK));
        node.start(Process::new(101, 1));
        node.write(file, text);
        assert_eq!(step.found(), [(70, 0)], "{file}: {text}");
    }
}

#[test]
fn a_pid_that_is_handed_out_before_its_process_shows_is_tried_again() {
    let node = Node::new();
    let mut step = Step::start(&node);
    node.start(Process::new(102, 1));
    assert_eq!(step.found(), []);
    node.put(Process::new(101, TASK));
    assert_eq!(step.found(), [(101, 0)]);
}

#[test]
fn a_newcomer_in_exec_and_its_child_are_found_when_the_exec_ends() {
    let node = Node::new();
    let mut step = Step::start(&node);
    let parent = node.start(Process::new(101, TASK));
    node.start(Process::new(102, 101));
    node.enter_exec(101);
    assert_eq!([step.found(), step.found()], [[], []]);
    node.put(parent);
    assert_eq!(step.found(), [(101, 0), (102, 0)]);
}

#[test]
fn a_process_is_found_stuck_in_exec_even_if_it_was_never_read_but_a_stranger_is_not() {
    for (is_ours, was_read) in [(true, true), (true, false), (false, false)] {
        let node = Node::new();
        let (mut step, mark) = marked(&node);
        let process = node.start(match is_ours {
            true => with_limit(mark.limit(0), Process::new(101, TASK)),
            false => Process::new(101, 1),
        });
        if was_read {
            step.sample();
        }
        node.put(Process {
            cpu_ticks: 5,
            ..process
        });
        node.enter_exec(101);
        let stuck = [(); 8].map(|()| {
            step.sample();
            step.collector.exec_watch.stuck_pid
        });
        assert_eq!((stuck[4], stuck[7]), (None, is_ours.then_some(101)));
    }
}

#[test]
fn a_newcomer_whose_parent_has_just_gone_is_found_once_it_is_reparented() {
    let node = Node::new();
    let mut step = Step::with(&node, Orphans::Reparented);
    let orphan = node.start(Process::new(102, 101));
    assert_eq!(step.found(), []);
    node.put(Process {
        parent: HOST,
        ..orphan
    });
    assert_eq!(step.found(), [(102, 0)]);
}

fn behind_hidepid(node: &Node) -> (Step, Mark) {
    let (mut step, mark) = (Step::with(node, Orphans::Reparented), Mark::with_id(1));
    step.collector.expect_hidden(Some(mark));
    (step, mark)
}

/// A folder's CPU clocks come from `stat`, so a hidden process keeps that file.
fn start_hidden(node: &Node, process: Process) -> Process {
    node.start(process);
    node.remove(&format!("proc/{}/statm", process.pid));
    process
}

#[test]
fn only_the_options_of_the_topmost_proc_say_whether_it_hides_processes() {
    let hides = |lower: &str, upper: &str| {
        let node = Node::new();
        let line = |options| format!("1 0 0:5 / /proc rw - proc proc {options}\n");
        node.write("proc/self/mountinfo", line(lower) + &line(upper));
        proc_hides_processes(&node.root())
    };
    assert!(hides("rw", "rw,hidepid=invisible") && hides("rw", "rw,gid=5,hidepid=1"));
    assert!(!hides("rw,hidepid=2", "rw") && !hides("rw", "rw,hidepid=0"));
}

#[test]
fn a_hidden_process_is_found_by_its_parent_or_its_mark_and_a_strangers_is_not() {
    let node = Node::new();
    let (mut step, mark) = behind_hidepid(&node);
    start_hidden(&node, Process::new(101, HOST));
    start_hidden(&node, Process::new(102, TASK));
    node.write("proc/100/task/100/children", "102 ");
    start_hidden(&node, with_limit(mark.limit(0), Process::new(103, 102)));
    start_hidden(&node, Process::new(104, 1));
    node.start(Process::new(105, 102));
    node.start(Process::new(106, 104));
    assert_eq!(step.found(), [(101, 0), (102, 0), (103, 0), (105, 0)]);
    assert!(step.collector.has_met_hidden());
}

#[test]
fn the_child_of_a_hidden_process_that_was_never_found_is_found_by_its_mark() {
    let node = Node::new();
    let (mut step, mark) = behind_hidepid(&node);
    start_hidden(&node, Process::new(101, 1));
    node.start(with_limit(mark.limit(0), Process::new(102, 101)));
    assert_eq!(step.found(), [(102, 0)]);
}

#[test]
fn a_hidden_process_that_shows_its_mark_late_is_still_found() {
    let node = Node::new();
    let (mut step, mark) = behind_hidepid(&node);
    let process = start_hidden(&node, Process::new(101, 1));
    assert_eq!([step.found(), step.found(), step.found()], [[]; 3]);
    node.put(with_limit(mark.limit(0), process));
    assert_eq!(step.found(), [(101, 0)]);
}

#[test]
fn a_hidden_stranger_that_reuses_a_members_pid_is_not_the_steps_and_nor_is_its_child() {
    let node = Node::new();
    let (mut step, _) = behind_hidepid(&node);
    let member = node.start(Process::new(101, TASK));
    step.sample();
    step.collector.cursor.start_after(TASK);
    start_hidden(
        &node,
        Process {
            parent: 1,
            ..member.after_running()
        },
    );
    node.start(Process::new(102, 101));
    let sample = step.sample();
    assert_eq!((sample.gone, sample.readings), (vec![member.id()], vec![]));
}
