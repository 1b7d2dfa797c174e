//! What is read of the step's processes, in each state that a process can be in.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use steptally_accounting::observation::{AddressSpace, Footprint, ProcessState, Reading};
use steptally_core::units::{KIB, MIB};
use steptally_linux::children::ReapedChildren;
use steptally_linux::counter::Counters;
use steptally_linux::processes::Orphans;
use steptally_linux::procfs::Reader;
use steptally_linux::procfs::process::{Stat, exists, ticks_to_ns};
use steptally_linux::signal;

use crate::fake::{HOST, Node, Process, Step, TASK};

fn space(reading: Reading) -> AddressSpace {
    match reading.state {
        ProcessState::Owner(space) => space,
        other => panic!("{other:?}"),
    }
}

fn holding(anon_kib: u64, process: Process) -> Process {
    Process {
        anon_kib: Some(anon_kib),
        ..process.after_running()
    }
}

#[test]
fn a_process_that_ran_is_read_and_an_idle_one_costs_no_read() {
    let node = Node::new();
    let mut step = Step::start(&node);
    node.put(holding(4096, step.task));
    let reading = step.reading_of(TASK);
    let expected = Footprint {
        anon_bytes: 4 * MIB,
        file_bytes: 512 * KIB,
        page_table_bytes: 48 * KIB,
        high_water_bytes: 9000 * KIB,
        ..Footprint::default()
    };
    assert_eq!(space(reading).footprint, expected);
    assert_eq!(reading.own.cpu_ns, ticks_to_ns(2));
    let reads = step.collector.reader.reads;
    assert_eq!(step.found(), []);
    assert_eq!(step.collector.reader.reads, reads);
}

#[test]
fn a_process_unmaps_then_is_a_zombie_then_is_gone() {
    let node = Node::new();
    let mut step = Step::start(&node);
    let exiting = node.put(Process {
        anon_kib: None,
        ..step.task.after_running()
    });
    let sample = step.sample();
    assert_eq!(sample.readings[0].state, ProcessState::Exited);
    assert_eq!(sample.unmapping, [exiting.id()]);
    node.put(Process {
        state: 'Z',
        ..exiting
    });
    let sample = step.sample();
    assert_eq!((sample.unmapping, sample.gone), (vec![], vec![]));
    node.reap(TASK);
    assert_eq!(step.sample().gone, [exiting.id()]);
    assert_eq!(step.sample().gone, []);
}

#[test]
fn faults_are_never_paired_with_memory_counters_from_before_them() {
    let node = Node::new();
    let mut step = Step::start(&node);
    let running = node.put(holding(4096, step.task));
    let before = step.reading_of(TASK);
    // It exits after `stat` is read, and before `status` is.
    let grown = node.put(Process {
        major_faults: running.major_faults + 1000,
        ..holding(8192, running)
    });
    node.write("proc/100/status", "Name:\ttask\n");
    let torn = step.reading_of(TASK);
    assert_eq!(
        (torn.state, torn.own.faults),
        (before.state, before.own.faults)
    );
    node.put(Process {
        anon_kib: None,
        ..grown.after_running()
    });
    assert_eq!(step.reading_of(TASK).own.faults, before.own.faults + 1000);
}

#[test]
fn a_zombie_leaders_memory_is_read_through_a_live_thread() {
    let node = Node::new();
    let mut step = Step::start(&node);
    let thread = Process {
        pid: 101,
        threads: 2,
        ..holding(8192, step.task)
    };
    let leader = node.put(Process {
        pid: TASK,
        state: 'Z',
        anon_kib: None,
        ..thread
    });
    node.put_in("proc/100/task/100", leader);
    node.put_in("proc/100/task/101", thread);
    node.link("proc/101", "100/task/101".into());
    assert_eq!(space(step.reading_of(TASK)).footprint.anon_bytes, 8 * MIB);
}

#[test]
fn a_process_in_exec_holds_nothing_and_then_has_a_new_exec_id() {
    let node = Node::new();
    let mut step = Step::start(&node);
    let old = node.put(step.task.after_running());
    let old_id = space(step.reading_of(TASK)).exec_id;
    node.put(Process {
        name: b"not read",
        ..old.after_running()
    });
    node.enter_exec(TASK);
    let sample = step.sample();
    assert_eq!(
        sample.readings[0].state,
        ProcessState::Guest { rss_bytes: 0 }
    );
    assert_eq!(sample.readings[0].name.as_bytes(), old.name);
    assert_eq!(sample.unmapping, [old.id()]);
    node.put(Process {
        stack: 0x5000,
        ..holding(64, old)
    });
    let new = space(step.reading_of(TASK));
    assert_ne!(new.exec_id, old_id);
    assert_eq!(new.footprint.anon_bytes, 64 * KIB);
}

#[test]
fn a_task_that_is_still_a_fork_of_the_host_holds_none_of_the_jobs_memory() {
    let node = Node::new();
    let mut step = Step::start(&node);
    node.start(Process::new(HOST, 1).fork(101));
    let reading = step.collector.track_task(101, 1, step.now_ns).unwrap();
    assert_eq!(reading.state, ProcessState::Guest { rss_bytes: 0 });
}

#[test]
fn a_hidden_stack_keeps_forks_together_and_programs_apart() {
    let node = Node::new();
    let mut step = Step::start(&node);
    let hidden = |pid| Process {
        stack: 0,
        ..Process::new(pid, TASK)
    };
    let first = node.start(hidden(101));
    node.start(first.fork(102));
    node.start(hidden(103));
    let readings = step.sample().readings;
    let [first, fork, other] = [0, 1, 2].map(|index| space(readings[index]).exec_id);
    assert_eq!(first, fork);
    assert_ne!(first, other);
}

#[test]
fn a_process_that_hides_its_stack_later_keeps_its_exec_id() {
    let node = Node::new();
    let mut step = Step::start(&node);
    let task = node.put(step.task.after_running());
    let before = space(step.reading_of(TASK)).exec_id;
    node.put(Process {
        stack: 0,
        ..task.after_running()
    });
    assert_eq!(space(step.reading_of(TASK)).exec_id, before);
}

#[test]
fn no_name_forges_a_field() {
    let names: [&[u8]; 5] = [
        b"a) Z 1 (b",
        b"\nRssAnon: 9 kB",
        b"\xff\xfe)",
        b"",
        b") ) ) (",
    ];
    let node = Node::new();
    let mut step = Step::start(&node);
    for (pid, name) in (101..).zip(names) {
        node.start(Process {
            name,
            ..Process::new(pid, TASK)
        });
        let reading = step.reading_of(pid);
        assert_eq!((reading.name.as_bytes(), reading.parent_pid), (name, TASK));
        assert_eq!(space(reading).footprint.anon_bytes, MIB);
    }
}

#[test]
fn without_kcmp_a_vfork_child_is_told_from_a_fork_by_its_counters() {
    let node = Node::new();
    let mut step = Step::start(&node);
    assert!(!step.collector.has_kcmp);
    node.start(Process {
        file_kib: step.task.file_kib,
        ..step.task.fork(101)
    });
    node.start(step.task.fork(102));
    let readings = step.sample().readings;
    assert_eq!(
        readings[0].state,
        ProcessState::Guest {
            rss_bytes: 1536 * KIB
        }
    );
    assert!(space(readings[1]).forked);

    // The child grows its parent's memory while the parent's clock stands still.
    node.put(Process {
        anon_kib: Some(2048),
        ..step.task
    });
    assert_eq!(space(step.reading_of(TASK)).footprint.anon_bytes, 2 * MIB);
}

#[test]
fn a_masked_status_keeps_the_last_size_and_gives_a_newcomer_none() {
    let node = Node::new();
    let mut step = Step::start(&node);
    node.put(holding(4096, step.task));
    node.start(Process::new(101, TASK));
    node.write("proc/100/status", "");
    node.remove("proc/101/status");
    let sample = step.sample();
    assert_eq!((sample.readings.len(), sample.gone), (1, vec![]));
    assert_eq!(space(sample.readings[0]).footprint.anon_bytes, MIB);
}

#[test]
fn io_is_split_from_the_childrens_and_outlasts_a_masked_or_missing_file() {
    let node = Node::new();
    let mut step = Step::start(&node);
    let mut task = Process {
        children_faults: 9,
        ..step.task
    };
    let mut read_bytes = || {
        task = node.put(task.after_running());
        let reading = step.reading_of(TASK);
        (reading.own.read_bytes, reading.reaped.read_bytes)
    };
    node.write("proc/100/io", "rchar: 700\nwchar: 0\n");
    node.write("proc/100/task/100/io", "rchar: 200\nwchar: 0\n");
    assert_eq!(read_bytes(), (200, 500));
    node.write("proc/100/io", "");
    assert_eq!(read_bytes(), (200, 500));
    node.remove("proc/100/io");
    assert_eq!(read_bytes(), (200, 500));
}

#[test]
fn a_quick_check_sums_changes_in_size_and_gives_up_on_a_newcomer() {
    let node = Node::new();
    let mut step = Step::start(&node);
    step.sample();
    let mut check = || step.collector.quick_check(step.now_ns + 1, step.now_ns);
    assert_eq!(check(), Some(0));
    node.put(holding(3072, step.task));
    assert_eq!(check(), Some(2 * MIB));
    node.start(Process::new(101, TASK));
    assert_eq!(check(), None);
}

#[test]
fn what_the_host_has_reaped_is_taken_once() {
    let node = Node::new();
    let reader = &mut node.reader();
    let reap = |children_faults, read_bytes: u64| {
        node.put(Process {
            children_faults,
            ..Process::new(HOST, 1)
        });
        node.write("proc/self/io", format!("rchar: {read_bytes}\nwchar: 0\n"));
    };
    node.write("proc/self/task/50/io", "rchar: 100\nwchar: 0\n");
    reap(10, 150);
    let mut children = ReapedChildren::start(reader);
    reap(40, 950);
    let (usage, largest_bytes) = children.take(reader).unwrap();
    assert_eq!(
        (usage.faults, usage.read_bytes, largest_bytes),
        (30, 800, None)
    );
    assert_eq!(children.take(reader), None);
}

#[test]
fn a_real_process_gets_no_signal_or_counter_because_a_folder_has_its_pid() {
    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let mut real = Reader::default();
    // The child is in exec at first.
    let mut stats = std::iter::repeat_with(|| Stat::of(child.id(), &mut real)).flatten();
    let id = stats.next().unwrap().id(child.id());
    let node = Node::new();
    node.start(Process {
        start_ticks: id.start_ticks,
        ..Process::new(id.pid, HOST)
    });
    assert!(exists(id, &mut node.reader()));
    assert!(!signal::send(id, Signal::KILL, &mut node.reader()));
    assert!(!Counters::default().attach(&node.root(), 0, id.pid));
    assert_eq!(child.wait().unwrap().signal(), None);
}

fn behind_hidepid(node: &Node) -> Step {
    let mut step = Step::with(node, Orphans::Reparented);
    step.collector.expect_hidden(None);
    step
}

/// A folder's CPU clocks come from `stat`, so a hidden process keeps that file.
fn hide(node: &Node, process: Process) -> Process {
    node.put(process);
    node.remove(&format!("proc/{}/statm", process.pid));
    process
}

#[test]
fn a_hidden_process_keeps_its_cpu_time_and_holds_no_memory_until_it_shows_again() {
    let node = Node::new();
    let mut step = behind_hidepid(&node);
    let task = hide(&node, step.task.after_running());
    let reading = step.reading_of(TASK);
    assert_eq!(
        (reading.id, reading.state, reading.own.cpu_ns),
        (
            task.id(),
            ProcessState::Guest { rss_bytes: 0 },
            ticks_to_ns(2)
        )
    );
    node.put(holding(4096, task));
    assert_eq!(space(step.reading_of(TASK)).footprint.anon_bytes, 4 * MIB);
}

#[test]
fn a_process_that_was_found_hidden_counts_its_time_once_when_it_shows() {
    let node = Node::new();
    let mut step = behind_hidepid(&node);
    let process = hide(&node, node.start(Process::new(101, HOST).after_running()));
    let hidden = step.reading_of(101);
    node.put(process.after_running());
    let sample = step.sample();
    let shown = sample.readings[0];
    assert_eq!((shown.id, sample.gone), (process.id(), vec![hidden.id]));
    assert_eq!(
        (shown.own.cpu_ns, shown.reaped.cpu_ns),
        (ticks_to_ns(1), hidden.own.cpu_ns)
    );
}

#[test]
fn a_hidden_parent_is_taken_to_have_waited_for_its_descendants() {
    let node = Node::new();
    let mut step = behind_hidepid(&node);
    hide(&node, step.task.after_running());
    node.start(Process::new(101, TASK));
    node.start(Process::new(102, 101).after_running());
    step.sample();
    node.reap(101);
    node.reap(102);
    assert_eq!(step.reading_of(TASK).reaped.cpu_ns, ticks_to_ns(3));
}

#[test]
fn a_secure_program_is_reported_once_with_what_the_clocks_gained() {
    let node = Node::new();
    let mut step = Step::start(&node);
    let mut run = |process| {
        step.collector.take_activity();
        node.put(process);
        step.sample();
        let activity = step.collector.take_activity().remove(&0).unwrap();
        (activity.has_new_secure_program, activity.clock_gain_ns)
    };
    let auxv = [libc::AT_SECURE as usize, 1].map(usize::to_ne_bytes);
    node.write("proc/100/auxv", auxv.as_flattened());
    let starter = Process {
        stack: 0x1000,
        ..Process::new(TASK, HOST).after_running()
    };
    assert_eq!(run(starter), (true, ticks_to_ns(1)));
    assert_eq!(run(starter.after_running()), (false, ticks_to_ns(1)));
}
