//! Our messages, through Slurm's log. The format is always `%s`, so no text is ever a format.
//!
//! Slurm's log has one lock, and holds it while it waits for the job's stderr. So in a step that is
//! measured, one thread writes all our lines in their order, and no other ever waits for the log.

use std::ffi::{CString, c_char};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use log::{LevelFilter, Log, Metadata, Record};
use once_cell::sync::OnceCell;
use steptally_core::name::printable;
use steptally_linux::worker::Worker;

use super::bindings::{slurm_error, slurm_info, slurm_spank_log};

/// How long the end of a step waits for room in the job's stderr.
const STDERR_DEADLINE: Duration = Duration::from_secs(2);
/// How long it then waits for the remaining lines to reach slurmd's log instead.
const LOG_DEADLINE: Duration = Duration::from_millis(500);
const POLL_MS: i32 = 100;

static WRITER: OnceCell<Worker<()>> = OnceCell::new();
static HAS_QUEUED: AtomicBool = AtomicBool::new(false);
static HAS_GIVEN_UP_ON_STDERR: AtomicBool = AtomicBool::new(false);
static IS_FORKED: AtomicBool = AtomicBool::new(false);

struct SlurmLog;

impl Log for SlurmLog {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    /// In slurmstepd, errors would go to the job's stderr too, so all is logged as information.
    fn log(&self, record: &Record<'_>) {
        let line = record.args().to_string();
        in_turn(move || write(slurm_info, &line));
    }

    fn flush(&self) {}
}

pub fn start() {
    if log::set_logger(&SlurmLog).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

/// From now on a thread of its own writes each line, and [`flush`] must follow the last.
pub fn start_writer() -> io::Result<()> {
    extern "C" fn note_fork() {
        IS_FORKED.store(true, Ordering::Relaxed);
    }
    // SAFETY: the handler only sets a flag, and the library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(note_fork)) };
    WRITER
        .get_or_try_init(|| Worker::start("tally-say", || ()))
        .map(drop)
}

/// Writes a line to the job's stderr and to slurmd's log.
pub fn tell_user(line: &str) {
    let line = line.to_owned();
    if writer().is_none() {
        return write(slurm_spank_log, &line);
    }
    in_turn(move || {
        if wait_for_room() {
            write(slurm_spank_log, &line)
        } else {
            write(slurm_info, &line)
        }
    });
}

/// Logs an error, in slurmd or a client command.
pub fn error(line: &str) {
    write(slurm_error, line);
}

/// Waits for the lines so far. Those that stderr does not take in time go to slurmd's log alone.
pub fn flush() {
    let Some(writer) = writer().filter(|_| HAS_QUEUED.swap(false, Ordering::Relaxed)) else {
        return;
    };
    let (done, is_done) = mpsc::channel::<()>();
    writer.submit(move |()| drop(done));
    let is_late = |deadline| is_done.recv_timeout(deadline) == Err(mpsc::RecvTimeoutError::Timeout);
    if HAS_GIVEN_UP_ON_STDERR.load(Ordering::Relaxed) || is_late(STDERR_DEADLINE) {
        HAS_GIVEN_UP_ON_STDERR.store(true, Ordering::Relaxed);
        is_late(LOG_DEADLINE);
    }
}

/// A forked child has no threads. Slurm sees to it that its log is unlocked there.
fn writer() -> Option<&'static Worker<()>> {
    WRITER.get().filter(|_| !IS_FORKED.load(Ordering::Relaxed))
}

fn in_turn(write_line: impl FnOnce() + Send + 'static) {
    match writer() {
        Some(writer) => {
            writer.submit(|()| write_line());
            HAS_QUEUED.store(true, Ordering::Relaxed);
        }
        None => write_line(),
    }
}

/// Waits outside Slurm's lock, which its own threads need too. Returns whether room came in time.
fn wait_for_room() -> bool {
    let mut stderr = libc::pollfd {
        fd: libc::STDERR_FILENO,
        events: libc::POLLOUT,
        revents: 0,
    };
    while !HAS_GIVEN_UP_ON_STDERR.load(Ordering::Relaxed) {
        // SAFETY: it is told of one entry, and gets one.
        if unsafe { libc::poll(&mut stderr, 1, POLL_MS) } > 0 {
            return true;
        }
    }
    false
}

fn write(function: unsafe extern "C" fn(*const c_char, ...), line: &str) {
    // `printable` escapes NULs, so this cannot fail.
    if let Ok(text) = CString::new(format!("steptally: {}", printable(line))) {
        // SAFETY: the format takes one string, and gets one.
        unsafe { function(c"%s".as_ptr(), text.as_ptr()) };
    }
}
