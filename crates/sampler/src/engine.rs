//! The sampler's state, and its part in a step's life cycle.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use steptally_accounting::account::{Account, Exit};
use steptally_accounting::guard::Guard;
use steptally_accounting::observation::{PageSizes, TaskId};
use steptally_accounting::pace::Pace;
use steptally_accounting::steady::Baseline;
use steptally_core::limit::{Enforce, Limits, Policy};
use steptally_core::record::{Enforcer, EventKind, Record, Source};
use steptally_core::units::MILLISECOND_NS;
use steptally_linux::board::{Board, Member};
use steptally_linux::cgroup::{Cgroups, MemoryCgroup, MemoryFiles};
use steptally_linux::clock::monotonic_ns;
use steptally_linux::counter::Counters;
use steptally_linux::inspect::Setup;
use steptally_linux::procfs::node;
use steptally_linux::reaper::Reaper;
use steptally_linux::sweep::{Orphans, Sweeper, Window};

use crate::glance::Lull;
use crate::inspection::Inspections;
use crate::oom::OomWatch;
use crate::recording::Recording;
use crate::thread::{Bell, Schedule};
use crate::watch::Watch;
use crate::{Config, Host, Role};

/// We share the job's CPUs, and must get one when the job is filling memory on all of them.
const NICENESS: i32 = -10;
const SWITCH_CHECK_GAP_NS: u64 = 100 * MILLISECOND_NS;
/// After this many panics the sampler only answers orders.
const MOST_PANICS: u32 = 3;

pub struct Engine {
    pub config: Config,
    pub account: Arc<Mutex<Account>>,
    pub schedule: Schedule,
    pub pace: Pace,
    pub baseline: Option<Baseline>,
    pub lull: Option<Lull>,
    pub counters: Counters,
    pub recording: Recording,
    pub watch: Watch,
    pub board: Option<Board>,
    pub sweeper: Sweeper,
    pub inspections: Inspections,
    pub memory_cgroup: Option<MemoryCgroup>,
    pub pages: PageSizes,
    pub memory_files: Option<MemoryFiles>,
    pub vmstat: Option<std::fs::File>,
    pub oom: OomWatch,
    pub reaper: Reaper,
    pub first_task: Option<TaskId>,
    /// This thread's CPU time at the end of the last sample.
    pub spent_ns: u64,
    panics: u32,
    pub has_concluded: bool,
    pub is_quiet: bool,
    pub is_switched_off: bool,
    next_switch_check_ns: u64,
}

impl Engine {
    pub fn new(
        config: Config,
        mut host: Box<dyn Host>,
        account: Arc<Mutex<Account>>,
        bell: Bell,
    ) -> Self {
        let now_ns = monotonic_ns();
        let interval_ns = config.interval_ns();
        let record = &config.record;
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);

        let member = Member {
            step: record.step.clone(),
            started_ms: record.started_ms,
            pid: std::process::id(),
        };
        let board = host.meeting_place().and_then(|place| {
            let join = |folder: std::path::PathBuf| {
                let board = Board::join(&folder, &member, interval_ns, now_ns);
                board.map_err(|error| format!("cannot use {}: {error}", folder.display()))
            };
            place.map(join).transpose()
        });
        let orphans = match config.role {
            Role::Command => Orphans::Reparented,
            Role::Step {
                mark: Some(mark), ..
            } => Orphans::Marked {
                mark,
                uid: record.job.uid,
            },
            Role::Step { mark: None, .. } => Orphans::Unmarked,
        };
        let mut sweeper = Sweeper::new(Window::new(now_ns, interval_ns), orphans);
        let setup = Setup {
            uid: record.job.uid,
            started_ms: record.started_ms,
            claims: board.iter().flatten().next().map(Board::claims),
        };
        let cpus = std::thread::available_parallelism().map_or(1, |it| it.get() as u64);
        let mut engine = Self {
            account,
            schedule: Schedule::NEVER,
            pace: Pace::new(
                interval_ns,
                record.cpus.map_or(cpus, |it| cpus.min(it.into())),
            ),
            baseline: None,
            lull: None,
            counters: Counters::default(),
            recording: Recording::new(record.clone(), host),
            watch: Watch::new(Guard::new(config.policy, config.limits), config.warning),
            board: None,
            reaper: Reaper::start(&mut sweeper.reader),
            sweeper,
            inspections: Inspections::new(setup, bell),
            memory_cgroup: None,
            pages: node::page_sizes(),
            memory_files: None,
            vmstat: std::fs::File::open("/proc/vmstat").ok(),
            oom: OomWatch::new(None, false, now_ns),
            first_task: None,
            spent_ns: 0,
            panics: 0,
            has_concluded: false,
            is_quiet: false,
            is_switched_off: false,
            next_switch_check_ns: 0,
            config,
        };
        match board {
            Ok(board) => engine.board = board,
            Err(cause) => engine.fault(format!("{cause}; the job's steps cannot see each other")),
        }
        engine
    }

    pub fn start_task(&mut self, task: TaskId, pid: u32) {
        if self.first_task.is_none() {
            self.begin(task, pid);
        }
        if let Some(root) = self.sweeper.follow_root(pid, task, monotonic_ns()) {
            self.account.lock().start_task(&root);
        }
        if self.is_quiet || !self.counters.attach(task, pid) {
            self.count_by_cgroup(task, pid);
        }
    }

    pub fn start_adopting(&mut self) {
        let own_pid = std::process::id();
        self.begin(0, own_pid);
        self.sweeper.window.adopts = true;
        self.count_by_cgroup(0, own_pid);
    }

    pub fn end_task(&mut self, task: TaskId, exit: Exit) {
        let collected = self.reaper.take(&mut self.sweeper.reader);
        let mut account = self.account.lock();
        account.end_task(task, exit);
        if let Some((usage, largest_bytes)) = collected {
            account.collect(task, usage, largest_bytes);
        }
        if account.running_roots().next().is_none() {
            self.watch.stand_down();
        }
    }

    pub fn set_limits(&mut self, limits: Limits) {
        if std::mem::replace(&mut self.watch.guard.limits, limits) != limits {
            self.note(EventKind::LimitChanged {
                limit_bytes: limits.tightest(),
            });
            self.lull = None;
            self.schedule.hurry();
        }
    }

    pub fn sample(&mut self) {
        self.take_sample(false);
    }

    pub fn conclude(&mut self) -> Record {
        self.watch.stand_down();
        self.take_sample(true);
        self.complete_kill();
        if !self.is_switched_off && self.scan_last_time() {
            self.take_sample(true);
        }
        if let Some(board) = self.board.as_mut().filter(|_| !self.has_concluded) {
            board.leave();
        }
        (self.has_concluded, self.schedule) = (true, Schedule::NEVER);
        self.final_record()
    }

    /// Whether an admin has switched us off. Before a sample that `matters`, it is never out of date.
    pub(super) fn heeds_off_switch(&mut self, matters: bool) -> bool {
        let now_ns = monotonic_ns();
        if !self.is_switched_off && (matters || now_ns >= self.next_switch_check_ns) {
            self.next_switch_check_ns = now_ns + SWITCH_CHECK_GAP_NS;
            if self.recording.host.is_switched_off() {
                self.switch_off();
            }
        }
        if self.is_switched_off {
            self.schedule = Schedule::NEVER;
        }
        self.is_switched_off
    }

    /// Lets go of the job for good. Its tasks' exits still reach the record.
    fn switch_off(&mut self) {
        self.watch.stand_down();
        self.is_switched_off = true;
        self.counters = Counters::default();
        self.fault("an admin switched steptally off while it ran".into());
        self.checkpoint_if_due(monotonic_ns(), true);
    }

    /// After a panic the figures are in doubt, and nothing is killed on a doubt.
    pub fn recover(&mut self) {
        self.watch.stand_down();
        self.panics += 1;
        let retry_ns = monotonic_ns() + self.config.interval_ns();
        self.schedule = match self.panics {
            MOST_PANICS.. => Schedule::NEVER,
            _ => Schedule::at(retry_ns),
        };
        self.fault("the sampler panicked, so limits are no longer enforced".into());
    }

    pub fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        self.board
            .as_ref()
            .filter(|_| !self.has_concluded && !self.is_switched_off)
            .map(Board::doorbell)
    }

    /// A sibling has joined, or needs to know exactly what we hold.
    pub fn answer_sibling(&mut self, now_ns: u64) {
        if let Some(board) = &mut self.board {
            board.answer();
            self.watch.wants_thorough_sweep = true;
            self.schedule.insist(now_ns + MILLISECOND_NS);
        }
    }

    /// Finds the step's cgroups from where its first process is.
    fn begin(&mut self, task: TaskId, pid: u32) {
        let now_ns = monotonic_ns();
        self.first_task = Some(task);
        self.sweeper.window.open_after(pid);
        let record = &self.config.record;
        if matches!(self.config.role, Role::Command) {
            self.memory_cgroup = Cgroups::enclosing_memory();
            self.oom = OomWatch::new(self.memory_cgroup.clone(), false, now_ns);
            self.recording.add_source(Source::Subreaper);
        } else {
            let cgroups = Cgroups::of_step(pid, record.job.job_id, &record.step);
            self.memory_files = cgroups
                .memory
                .as_ref()
                .and_then(|it| it.open(&mut self.sweeper.reader));
            self.oom = OomWatch::new(cgroups.memory.clone(), true, now_ns);
            (self.memory_cgroup, self.sweeper.window.cgroup) = (cgroups.memory, cgroups.processes);
        }

        let kernel_enforces = self
            .memory_cgroup
            .as_ref()
            .is_some_and(MemoryCgroup::is_limited);
        let enforcers = &mut self.recording.record.enforcers;
        enforcers.extend(kernel_enforces.then_some(Enforcer::Kernel));
        if kernel_enforces && !matches!(self.config.role, Role::Command) {
            let leave_it = Policy {
                enforce: Enforce::Off,
                ..self.config.policy
            };
            self.watch.guard = Guard::new(leave_it, self.config.limits);
        } else if self.config.policy.enforce == Enforce::Kill
            && self.config.limits.tightest().is_some()
        {
            enforcers.push(Enforcer::Steptally);
        }
        if self.config.is_quiet {
            let memory = self
                .memory_files
                .as_ref()
                .and_then(|it| it.read(&mut self.sweeper.reader));
            // Quiet samples find no processes, so only the kernel could enforce a limit.
            self.is_quiet = kernel_enforces && memory.is_some_and(|it| it.peak_bytes.is_some());
        }
        // The task is still held, so this sample sets the node's counters before it can move them.
        self.sample();
    }

    fn count_by_cgroup(&mut self, task: TaskId, pid: u32) {
        if let Role::Step { task_count, .. } = self.config.role {
            let cgroups =
                Cgroups::of_step(pid, self.config.record.job.job_id, &self.config.record.step);
            if let Some(file) = cgroups.task_cpu(task_count <= 1) {
                self.counters.attach_cgroup(task, file);
            }
        }
    }
}
