//! Each gauge is read from the right place, and is absent where the kernel does not tell.

use steptally_accounting::gauge::Gauge;
use steptally_linux::gauges::Source;
use steptally_linux::procfs::process::Stat;
use steptally_linux::procfs::{number, words};

use crate::fake::{Node, Process, Step, TASK};

/// The gauge's value in a sample, after the task has run and come to look like this.
fn sampled(gauge: Gauge, node: &Node, change: fn(Process) -> Process) -> Option<u64> {
    let mut step = Step::start(node);
    node.put(change(step.task.after_running()));
    step.reading_of(TASK).gauges.get(gauge)
}

/// The same, after `text` has been added to one of the task's files.
fn sampled_with(gauge: Gauge, file: &str, text: &str) -> Option<u64> {
    let node = Node::new();
    let mut step = Step::start(&node);
    node.put(step.task.after_running());
    let path = format!("proc/{TASK}/{file}");
    node.write(
        &path,
        std::fs::read_to_string(node.path(&path)).unwrap_or_default() + text,
    );
    step.reading_of(TASK).gauges.get(gauge)
}

#[test]
fn no_gauge_takes_a_value_from_a_line_that_is_not_its_own() {
    for gauge in Gauge::ALL {
        let with = |text| sampled_with(gauge, "status", text);
        assert_eq!(with("Other:\t250\n"), with(""), "{gauge:?}");
    }
}

#[test]
fn major_faults_come_from_stat() {
    let faulted = |it| Process {
        major_faults: 3,
        ..it
    };
    assert_eq!(sampled(Gauge::MajorFaults, &Node::new(), faulted), Some(3));
}

#[test]
fn threads_come_from_stat_unless_the_process_is_being_reaped() {
    let threads = |change| sampled(Gauge::Threads, &Node::new(), change);
    assert_eq!(threads(|it| Process { threads: 6, ..it }), Some(6));
    assert_eq!(threads(|it| Process { threads: 0, ..it }), None);
}

#[test]
fn a_file_that_is_missing_or_masked_gives_no_value() {
    let node = Node::new();
    let source = Source::File("schedstat", |text| words(text).nth(1).and_then(number));
    let read = || source.read(TASK, &Stat::default(), &mut node.reader());
    assert_eq!(read(), None);
    node.write("proc/100/schedstat", "");
    assert_eq!(read(), None);
    node.write("proc/100/schedstat", "900 250 4\n");
    assert_eq!(read(), Some(250));
}
