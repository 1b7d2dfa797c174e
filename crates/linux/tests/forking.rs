//! The tests that fork. A child shares the pages and the file locks of every test that runs beside
//! it, so these have a program of their own.

use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::Signal;
use steptally_accounting::observation::{ProcessId, Sample};
use steptally_core::units::SECOND_NS;
use steptally_linux::counter::Counters;
use steptally_linux::hold::Hold;
use steptally_linux::processes::TaskActivity;
use steptally_linux::procfs::Reader;
use steptally_linux::procfs::process::{Stat, status_field};
use steptally_linux::root::Root;
use steptally_linux::signal::send;
use steptally_linux::sys::{set_file_identity, with_steady_identity};
use steptally_linux::worker::call_in_process;

#[test]
fn a_process_answers_or_is_given_up() {
    let answer = call_in_process(Duration::from_secs(60), || "done".into());
    assert_eq!(answer.unwrap(), "done");
    let stuck = call_in_process(Duration::from_millis(1), || {
        loop {
            std::thread::sleep(Duration::MAX);
        }
    });
    assert_eq!(stuck.unwrap_err().kind(), io::ErrorKind::TimedOut);
}

#[test]
fn a_process_that_only_has_the_same_pid_is_spared() {
    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let mut reader = Reader::default();
    // It is in exec at first.
    let stat = std::iter::repeat_with(|| Stat::of(child.id(), &mut reader))
        .flatten()
        .next();
    let id = stat.unwrap().id(child.id());
    let namesake = ProcessId {
        start_ticks: id.start_ticks - 1,
        ..id
    };
    assert!(!send(namesake, Signal::KILL, &mut reader));
    assert!(send(id, Signal::TERM, &mut reader));
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
}

/// A process with no terminal that echoes its input.
fn start_echo(reader: &mut Reader) -> (Child, ProcessId) {
    let mut command = Command::new("setsid");
    command
        .arg("cat")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    expect_echo(&mut child);
    let id = Stat::of(child.id(), reader).unwrap().id(child.id());
    (child, id)
}

fn expect_echo(child: &mut Child) {
    child.stdin.as_ref().unwrap().write_all(b"x").unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
}

fn await_stop(id: ProcessId, reader: &mut Reader) {
    while !Stat::of(id.pid, reader).unwrap().is_stopped {
        std::thread::yield_now();
    }
}

#[test]
fn a_held_process_runs_again_when_the_hold_is_dropped() {
    let mut reader = Reader::default();
    let (mut child, id) = start_echo(&mut reader);
    let hold = Hold::start(&[id], &mut reader);
    await_stop(id, &mut reader);
    assert!(Hold::start(&[id], &mut reader).is_empty());
    drop(hold);
    expect_echo(&mut child);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_traced_process_is_not_held() {
    let mut reader = Reader::default();
    let (mut child, id) = start_echo(&mut reader);
    // SAFETY: it takes numbers, and neither stops the child nor touches our memory.
    if unsafe { libc::ptrace(libc::PTRACE_SEIZE, id.pid, 0usize, 0usize) } == 0 {
        assert!(Hold::start(&[id], &mut reader).is_empty());
    } else {
        eprintln!("skipped: ptrace is not allowed here");
    }
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_held_process_runs_again_when_its_holder_is_killed() {
    let (mut child, id) = start_echo(&mut Reader::default());
    let answer = call_in_process(Duration::from_secs(60), || {
        let mut reader = Reader::default();
        let _hold = Hold::start(&[id], &mut reader);
        await_stop(id, &mut reader);
        rustix::process::kill_process(rustix::process::getpid(), Signal::KILL).unwrap();
        "survived".into()
    });
    assert!(!answer.is_ok_and(|it| it == "survived"));
    expect_echo(&mut child);
    assert!(child.wait().unwrap().success());
}

#[test]
fn another_threads_change_of_user_waits_until_we_are_done() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: changing identity needs root");
    }
    let pending = || {
        let status = std::fs::read(Root::SYSTEM.proc("thread-self/status")).unwrap();
        status_field(&status, "SigPnd")
            .unwrap()
            .iter()
            .any(|digit| *digit != b'0')
    };
    let (start, started) = mpsc::channel();
    // SAFETY: it takes a number, and we are root already.
    let changer = std::thread::spawn(move || started.recv().map(|()| unsafe { libc::seteuid(0) }));
    with_steady_identity(|| {
        set_file_identity(4321, 4321).unwrap();
        start.send(()).unwrap();
        while !pending() {
            std::thread::yield_now();
        }
        call_in_process(Duration::from_secs(60), String::new).unwrap();
        assert_eq!(set_file_identity(0, 0).unwrap(), (4321, 4321));
    });
    assert_eq!(changer.join().unwrap(), Ok(0));
}

/// A task of two shells that work on request. Only one of them has the task's perf event.
struct LostProcess {
    counters: Counters,
    covered: Child,
    lost: Child,
}

impl LostProcess {
    fn start() -> Option<Self> {
        let script = "while read n; do while [ $n -gt 0 ]; do n=$((n - 1)); done; echo; done";
        let [covered, lost] = [(); 2].map(|()| {
            let mut shell = Command::new("sh");
            shell
                .args(["-c", script])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped());
            shell.spawn().unwrap()
        });
        let mut counters = Counters::default();
        let has_perf = counters.attach(&Root::SYSTEM, 0, covered.id());
        let mut task = Self {
            counters,
            covered,
            lost,
        };
        work(&mut task.covered);
        has_perf.then_some(task)
    }

    /// The task's CPU time after a sample in which its clocks are said to have gained this much.
    fn review(&mut self, pids: &[u32], clock_gain_ns: u64, is_secure: bool) -> u64 {
        let mut sample = Sample {
            counted: self.counters.read(&mut Reader::default()),
            ..Sample::default()
        };
        let activity = TaskActivity {
            clock_gain_ns,
            has_new_secure_program: is_secure,
            pids: pids.to_vec(),
            ..TaskActivity::default()
        };
        (self.counters).review(&Root::SYSTEM, &mut sample, &[(0, activity)].into());
        sample.counted[0].1.cpu_ns
    }
}

impl Drop for LostProcess {
    fn drop(&mut self) {
        for shell in [&mut self.covered, &mut self.lost] {
            let _ = shell.wait();
        }
    }
}

fn work(shell: &mut Child) {
    writeln!(shell.stdin.as_ref().unwrap(), "30000").unwrap();
    shell.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
}

#[test]
fn a_deficit_is_a_loss_only_if_new_events_count_more_than_the_old() {
    let Some(mut task) = LostProcess::start() else {
        return eprintln!("skipped: needs perf");
    };
    let pids = [task.covered.id(), task.lost.id()];
    work(&mut task.lost);
    task.review(&pids, 100 * SECOND_NS, false);
    work(&mut task.covered);
    assert!(task.review(&pids, 0, false) < 50 * SECOND_NS);
    assert_eq!(task.counters.loss(), None);
    work(&mut task.lost);
    assert!(task.review(&pids, 0, false) > 50 * SECOND_NS);
    assert!(task.counters.loss().unwrap().is_replaced && task.counters.alarm().is_some());
}

#[test]
fn replacements_keep_the_count_and_run_out_and_the_alarm_is_then_not_relied_on() {
    let Some(mut task) = LostProcess::start() else {
        return eprintln!("skipped: needs perf");
    };
    let pids = [task.covered.id(), task.lost.id()];
    let before_ns = task.review(&pids, 0, false);
    assert!(task.review(&pids, 0, true) >= before_ns && before_ns > 0);
    assert!(task.counters.alarm().is_some());
    for _ in 0..20 {
        task.review(&pids, 0, true);
    }
    assert!(!task.counters.has_perf() && task.counters.alarm().is_none());
}
