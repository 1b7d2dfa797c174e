//! Threads for work that can block. One that misses its deadline is abandoned, never waited for.

#[allow(unsafe_code)]
mod unlisted;

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use rustix::process::{Signal, WaitOptions, kill_process, waitpid};

use crate::sys;

const STACK_BYTES: usize = 512 << 10;

static IGNORES_CHANGES_OF_USER: AtomicBool = AtomicBool::new(false);

/// Threads that start from now on keep our real user's identity, and the host's changes of user do
/// not wait for them, however they are stuck. Each costs a second thread, which only sleeps.
pub fn ignore_changes_of_user() {
    IGNORES_CHANGES_OF_USER.store(true, Ordering::Relaxed);
}

/// Starts a thread that takes no signal, as those belong to the host program.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let builder = std::thread::Builder::new()
        .name(name.into())
        .stack_size(STACK_BYTES);
    let is_unlisted = IGNORES_CHANGES_OF_USER.load(Ordering::Relaxed);
    let body = move || {
        if is_unlisted {
            unlisted::run(STACK_BYTES, Box::new(body))
        } else {
            body()
        }
    };
    sys::with_signals_blocked(|| builder.spawn(body)).map(drop)
}

pub type Job<S> = Box<dyn FnOnce(&mut S) + Send>;

/// Waits for a thread's answers, but never twice for a thread that is stuck.
#[derive(Debug, Clone, Default)]
pub struct DeadlineCaller {
    /// This is set while a job that missed its deadline has not ended.
    is_overdue: Arc<AtomicBool>,
}

impl DeadlineCaller {
    /// `None` if the job is not done in time. `submit` queues a job for the thread.
    pub fn call<S, T: Send + 'static>(
        &self,
        deadline: Duration,
        job: impl FnOnce(&mut S) -> T + Send + 'static,
        submit: impl Fn(Job<S>),
    ) -> Option<T> {
        let (answer, answered) = mpsc::channel();
        let is_overdue = self.is_overdue.clone();
        let was_overdue = is_overdue.load(Ordering::Relaxed);
        submit(Box::new(move |state| drop(answer.send(job(state)))));
        let result = answered.recv_timeout(if was_overdue {
            Duration::ZERO
        } else {
            deadline
        });
        let is_late = matches!(result, Err(RecvTimeoutError::Timeout));
        if is_late && !is_overdue.swap(true, Ordering::Relaxed) {
            submit(Box::new(move |_| {
                is_overdue.store(false, Ordering::Relaxed)
            }));
        }
        result.ok()
    }
}

/// Runs jobs in order, on state that only its thread touches. It ends when dropped.
#[derive(Debug)]
pub struct Worker<S> {
    jobs: Sender<Job<S>>,
    caller: DeadlineCaller,
}

impl<S> Clone for Worker<S> {
    fn clone(&self) -> Self {
        Self {
            jobs: self.jobs.clone(),
            caller: self.caller.clone(),
        }
    }
}

impl<S: 'static> Worker<S> {
    pub fn start(name: &str, make_state: impl FnOnce() -> S + Send + 'static) -> io::Result<Self> {
        Self::start_with(name, make_state, |job| job())
    }

    /// For jobs that write files, during which the thread's identity must not change.
    pub fn start_steady(
        name: &str,
        make_state: impl FnOnce() -> S + Send + 'static,
    ) -> io::Result<Self> {
        Self::start_with(name, make_state, |job| sys::with_steady_identity(job))
    }

    fn start_with(
        name: &str,
        make_state: impl FnOnce() -> S + Send + 'static,
        run: fn(Box<dyn FnOnce() + '_>),
    ) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job<S>>();
        spawn(name, move || {
            let mut state = make_state();
            for job in queue {
                // Whoever waits for a job that panics gets no answer, which says enough.
                let _ = catch_unwind(AssertUnwindSafe(|| run(Box::new(|| job(&mut state)))));
            }
        })?;
        Ok(Self {
            jobs,
            caller: DeadlineCaller::default(),
        })
    }

    pub fn submit(&self, job: impl FnOnce(&mut S) + Send + 'static) {
        let _ = self.jobs.send(Box::new(job));
    }

    /// `None` if the job is not done in time.
    pub fn call<T: Send + 'static>(
        &self,
        deadline: Duration,
        job: impl FnOnce(&mut S) -> T + Send + 'static,
    ) -> Option<T> {
        self.caller.call(deadline, job, |job| self.submit(job))
    }
}

/// Runs a job in a process of its own, which is killed if it misses the deadline. Unlike a stuck
/// thread, a stuck process holds up neither the host's next change of user nor its exit.
pub fn call_in_process(deadline: Duration, job: impl FnOnce() -> String) -> io::Result<String> {
    let (answered, mut answer) = UnixStream::pair()?;
    answered.set_read_timeout(Some(deadline))?;
    let child = sys::fork(move || drop(answer.write_all(job().as_bytes())))?;
    let text = io::read_to_string(answered);
    let options = match text {
        Ok(_) => WaitOptions::empty(),
        Err(_) => {
            let _ = kill_process(child, Signal::KILL);
            WaitOptions::NOHANG
        }
    };
    let status = waitpid(Some(child), options).ok().flatten();
    match text {
        Err(_) => Err(io::ErrorKind::TimedOut.into()),
        Ok(text) if status.is_none_or(|(_, it)| it.exit_status() == Some(0)) => Ok(text),
        Ok(_) => Err(io::Error::other("its process died")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_job_is_abandoned_and_a_panic_spares_the_next() {
        let worker = Worker::start("test", || 7).unwrap();
        let (release, held) = mpsc::channel::<()>();
        assert_eq!(worker.call(Duration::ZERO, move |_| held.recv()), None);
        assert_eq!(worker.call(Duration::MAX, |state| *state), None);
        drop(release);
        worker.submit(|_| panic!("on purpose"));
        let (done, is_done) = mpsc::channel();
        worker.submit(move |_| done.send(()).unwrap());
        is_done.recv().unwrap();
        assert_eq!(worker.call(Duration::MAX, |state| *state), Some(7));
    }
}
