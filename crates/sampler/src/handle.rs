//! The handle through which a host drives the sampler's thread, never waiting past a deadline.

use std::io;
use std::sync::Arc;
use std::sync::mpsc;
use std::time::Duration;

use parking_lot::Mutex;
use steptally_accounting::account::Account;
use steptally_accounting::observation::{Exit, TaskId};
use steptally_accounting::tracker::Tracker;
use steptally_core::limit::Limits;
use steptally_core::record::Record;
use steptally_linux::waker::Waker;
use steptally_linux::worker::{self, DeadlineCaller, Job};

use crate::config::{Config, Host, OpenTrace};
use crate::engine::Engine;
use crate::gpu_helper::GpuHelper;
use crate::thread;

/// How long the host waits for the sampler, at most, before it carries on without an answer.
pub const DEADLINE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Sampler {
    orders: mpsc::Sender<Job<Engine>>,
    waker: Arc<Waker>,
    tracker: Arc<Mutex<Tracker>>,
    caller: DeadlineCaller,
}

impl Sampler {
    /// Starts the thread. It touches nothing until the first task starts.
    pub fn spawn(
        config: Config,
        host: impl Host,
        trace: Option<OpenTrace>,
        gpus: Option<GpuHelper>,
    ) -> io::Result<Self> {
        let tracker = Arc::new(Mutex::new(Tracker::new(config.setup())));
        let (orders, queue) = mpsc::channel();
        let waker = Arc::new(Waker::new()?);
        let parts = (tracker.clone(), waker.clone());
        worker::spawn("tally-sample", move || {
            let (tracker, waker) = parts;
            thread::run(&queue, &waker.clone(), || {
                Engine::new(config, Box::new(host), trace, gpus, tracker, waker)
            });
        })?;
        Ok(Self {
            orders,
            waker,
            tracker,
            caller: DeadlineCaller::default(),
        })
    }

    /// Task init. The process must not run its program until this returns.
    pub fn start_task(&self, task: TaskId, pid: u32) {
        self.call(move |engine| engine.start_task(task, pid));
    }

    /// Starts on a step that has no tasks of its own.
    pub fn start_adopting(&self) {
        self.call(Engine::start_adopting);
    }

    /// Task exit, once the host has waited for the process.
    pub fn end_task(&self, task: TaskId, exit: Exit) {
        self.call(move |engine| engine.end_task(task, exit));
    }

    /// Takes a sample now.
    pub fn poll(&self) -> bool {
        self.call(Engine::sample).is_some()
    }

    /// Takes a sample and a checkpoint, as the host may be about to be killed.
    pub fn checkpoint_now(&self) {
        self.call(Engine::checkpoint_now);
    }

    pub fn set_limits(&self, limits: Limits) {
        self.call(move |engine| engine.set_limits(limits));
    }

    /// Puts a fault of the host's into the record.
    pub fn note_fault(&self, message: String) {
        self.call(move |engine| engine.fault(message));
    }

    /// Takes a last sample and gives the final record. Nothing is signalled or sampled after it.
    /// It may be called again, once leftover processes are gone.
    pub fn conclude(&self) -> Option<Record> {
        let record = self.call(Engine::conclude);
        // A call of its own, so that a slow disk cannot cost the step its record.
        self.call(Engine::flush_trace);
        record
    }

    /// Removes what was made for the step. Call it last.
    pub fn close(&self) {
        self.call(|engine| engine.collector.cgroups.close());
    }

    /// The lock is never held across a system call.
    pub fn with_account<T>(&self, read: impl FnOnce(&Account) -> T) -> Option<T> {
        (self.tracker.try_lock_for(DEADLINE)).map(|tracker| read(tracker.account()))
    }

    fn call<T: Send + 'static>(
        &self,
        order: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> Option<T> {
        self.caller.call(DEADLINE, order, |order| {
            let _ = self.orders.send(order);
            self.waker.wake();
        })
    }
}
