//! The engine: one thread that samples a step, and the handle through which its host drives it.

mod engine;
mod glance;
mod inspection;
pub mod oom;
mod recording;
mod sample;
mod thread;
mod watch;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc;
use std::time::Duration;

use parking_lot::Mutex;
use steptally_accounting::account::{Account, Exit};
use steptally_accounting::observation::TaskId;
use steptally_core::limit::{Limits, Policy};
use steptally_core::record::{Event, Record};
use steptally_linux::clock::monotonic_ns;
use steptally_linux::mark::Mark;
use steptally_linux::procfs::node;
use steptally_linux::signal::WarningSignal;
use steptally_linux::worker::{Job, Patience};

use self::engine::Engine;
use self::thread::Bell;

/// How long the host waits for the sampler, at most, before it carries on without an answer.
pub const DEADLINE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy)]
pub enum Role {
    /// Inside slurmstepd. The extern step has no tasks, and adopts processes instead.
    Step { mark: Option<Mark>, task_count: u32 },
    /// Inside `steptally run`, which is the command's parent and a subreaper.
    Command,
}

#[derive(Debug, Clone)]
pub struct Config {
    /// What is known before anything is measured.
    pub record: Record,
    pub role: Role,
    pub interval: Duration,
    /// Read only the step's cgroup, on ticks that all nodes share. It needs a cgroup with a peak.
    pub is_quiet: bool,
    pub limits: Limits,
    pub policy: Policy,
    pub warning: Option<WarningSignal>,
}

impl Config {
    fn interval_ns(&self) -> u64 {
        self.interval.as_nanos() as u64
    }
}

/// What the sampler needs from the program that it runs in. All calls come from its thread.
pub trait Host: Send + 'static {
    /// Makes the folder where the job's steps on this node meet, if there is to be one.
    fn meeting_place(&mut self) -> Result<Option<PathBuf>, String>;
    /// Must not block.
    fn checkpoint(&mut self, record: &Record);
    /// Tells the user of an event, once.
    fn announce(&mut self, record: &Record, event: &Event);
    /// Asked before samples. Once it is true, nothing more is measured.
    fn is_switched_off(&mut self) -> bool {
        false
    }
    /// Asked of a step that is over its limit, and that its policy would only warn.
    fn insists_on_kill(&mut self) -> bool {
        false
    }
}

#[derive(Debug)]
pub struct Sampler {
    orders: mpsc::Sender<Job<Engine>>,
    bell: Bell,
    account: Arc<Mutex<Account>>,
    patience: Patience,
}

impl Sampler {
    /// Starts the thread. It touches nothing until the first task starts.
    pub fn spawn(config: Config, host: impl Host) -> io::Result<Self> {
        let account = Arc::new(Mutex::new(Account::new(node::page_sizes(), monotonic_ns())));
        let (orders, queue) = mpsc::channel();
        let bell = Bell::new()?;
        let parts = (account.clone(), bell.clone());
        steptally_linux::worker::spawn("tally-sample", move || {
            let (account, bell) = parts;
            thread::run(&queue, &bell.clone(), || {
                Engine::new(config, Box::new(host), account, bell)
            });
        })?;
        Ok(Self {
            orders,
            bell,
            account,
            patience: Patience::default(),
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
        self.call(Engine::conclude)
    }

    /// The lock is never held across a system call.
    pub fn with_account<T>(&self, read: impl FnOnce(&mut Account) -> T) -> Option<T> {
        self.account
            .try_lock_for(DEADLINE)
            .map(|mut account| read(&mut account))
    }

    fn call<T: Send + 'static>(
        &self,
        order: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> Option<T> {
        self.patience.call(DEADLINE, order, |order| {
            let _ = self.orders.send(order);
            self.bell.ring();
        })
    }
}
