//! A change of user beside a stuck worker. It is the whole process's, so this has a program of its own.

use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{geteuid, getuid};
use steptally_linux::worker::{self, Worker};

/// Only ends a test that hangs.
const PATIENCE: Duration = Duration::from_secs(60);

/// Returns whether the C library's `seteuid` succeeded, or `None` if it hangs.
fn change_user(uid: u32) -> Option<bool> {
    let (done, is_done) = mpsc::channel();
    // SAFETY: it takes only a number.
    std::thread::spawn(move || done.send(unsafe { libc::seteuid(uid) } == 0));
    is_done.recv_timeout(PATIENCE).ok()
}

#[test]
fn a_change_of_user_neither_waits_for_a_worker_nor_changes_it() {
    worker::ignore_changes_of_user();
    let real = getuid();
    let other = if real.is_root() { 4321 } else { real.as_raw() };

    // A steady job takes no signal, just as one that sleeps in the kernel takes none.
    let stuck = Worker::start_steady("stuck", || 7).unwrap();
    let ((entered, has_entered), (release, held)) = (mpsc::channel(), mpsc::channel::<()>());
    stuck.submit(move |_| {
        entered.send(()).unwrap();
        held.recv().unwrap_err();
    });
    has_entered.recv().unwrap();
    let changed = change_user(other);
    drop(release);
    assert_eq!(changed, Some(true));

    let started_meanwhile = Worker::start("later", || 7).unwrap();
    for worker in [stuck, started_meanwhile] {
        worker.submit(|_| panic!("on purpose"));
        let answer = worker.call(PATIENCE, |state| (*state, geteuid()));
        assert_eq!(answer, Some((7, real)));
    }
    assert_eq!(change_user(real.as_raw()), Some(true));

    // Both of a worker's threads end when it is dropped.
    let started = std::time::Instant::now();
    let is_workers = |task: std::fs::DirEntry| {
        let name = std::fs::read_to_string(task.path().join("comm")).unwrap_or_default();
        ["stuck", "later"].contains(&name.trim())
    };
    while (std::fs::read_dir("/proc/self/task").unwrap().flatten()).any(is_workers) {
        assert!(started.elapsed() < PATIENCE, "a thread is left");
        std::thread::yield_now();
    }
}
