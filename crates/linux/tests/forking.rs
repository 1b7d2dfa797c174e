//! The tests that fork. A child shares the pages and the file locks of every test that runs beside
//! it, so these have a program of their own.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::Signal;
use steptally_accounting::observation::ProcessId;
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
