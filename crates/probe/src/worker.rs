//! Threads for work that can block. One that misses its deadline is abandoned, never waited for.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use crate::sys;

const STACK_BYTES: usize = 512 << 10;

/// Starts a thread that takes no signal, as those belong to the host program.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let builder = std::thread::Builder::new()
        .name(name.into())
        .stack_size(STACK_BYTES);
    sys::with_signals_blocked(|| builder.spawn(body)).map(drop)
}

type Job<S> = Box<dyn FnOnce(&mut S) + Send>;

/// Runs jobs in order, on state that only its thread touches. It ends when dropped.
#[derive(Debug)]
pub struct Worker<S> {
    jobs: Sender<Job<S>>,
}

impl<S> Clone for Worker<S> {
    fn clone(&self) -> Self {
        Self {
            jobs: self.jobs.clone(),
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
        Ok(Self { jobs })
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
        let (answer, answered) = mpsc::channel();
        self.submit(move |state| drop(answer.send(job(state))));
        answered.recv_timeout(deadline).ok()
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
        drop(release);
        worker.submit(|_| panic!("on purpose"));
        assert_eq!(
            worker.call(Duration::from_secs(60), |state| *state),
            Some(7)
        );
    }
}
