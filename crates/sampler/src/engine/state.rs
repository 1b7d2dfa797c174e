//! The engine's fields, and its host's calls.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use steptally_accounting::input::{Input, Surroundings};
use steptally_accounting::observation::{Exit, TaskId};
use steptally_accounting::tracker::Tracker;
use steptally_core::limit::{Enforce, Limits};
use steptally_core::record::{Enforcer, Event, EventKind, Record};
use steptally_core::units::MILLISECOND_NS;
use steptally_linux::clock::monotonic_ns;
use steptally_linux::root::Root;
use steptally_linux::scan::ScanConfig;
use steptally_linux::siblings::{Participant, SiblingExchange};
use steptally_linux::waker::Waker;

use crate::collector::Collector;
use crate::config::{Config, Host, OpenTrace};
use crate::counts::{Counts, OpenCount};
use crate::details::DetailScans;
use crate::gpu_helper::GpuHelper;
use crate::recording::Recording;
use crate::scans::Scans;
use crate::schedule::Schedule;
use crate::trace_writer::TraceWriter;

/// We share the job's CPUs, and must get one when the job is filling memory on all of them.
const NICENESS: i32 = -10;
/// After this many panics the sampler takes no more samples by itself, and only answers its host.
const MOST_PANICS: u32 = 3;
/// How often the end of a killed step looks again for what its processes forked as they died.
const MOST_KILL_ROUNDS: usize = 20;

pub struct Engine {
    pub collector: Collector,
    pub schedule: Schedule,
    /// When the limit is next to be checked between samples.
    pub check_ns: u64,
    /// `None` for a step with no GPU, and once the step has ended.
    pub gpus: Option<GpuHelper>,
    pub(super) config: Config,
    pub(super) host: Box<dyn Host>,
    /// The host's threads read it, so its lock is never held across a system call.
    pub(super) tracker: Arc<Mutex<Tracker>>,
    pub(super) trace: Option<TraceWriter>,
    pub(super) scans: Scans,
    pub(super) counts: Counts,
    pub(super) details: DetailScans,
    pub(super) open_count: OpenCount,
    /// `None` for a step that cannot meet the others, or has left them.
    pub(super) siblings: Option<SiblingExchange>,
    pub(super) recording: Recording,
    pub(super) first_task: Option<TaskId>,
    /// This thread's CPU time at the end of the last look or check.
    pub(super) spent_ns: u64,
    pub(super) panics: u32,
    pub(super) is_switched_off: bool,
}

impl Engine {
    pub fn new(
        config: Config,
        mut host: Box<dyn Host>,
        trace: Option<OpenTrace>,
        gpus: Option<GpuHelper>,
        tracker: Arc<Mutex<Tracker>>,
        waker: Arc<Waker>,
    ) -> Self {
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        let (at_ns, setup) = (monotonic_ns(), tracker.lock().setup());
        let who = Participant {
            step: config.record.step.clone(),
            started_ms: config.record.started_ms,
            pid: std::process::id(),
        };
        let joined = host.job_state_dir().and_then(|place| {
            let join = |folder: std::path::PathBuf| {
                SiblingExchange::join(&folder, &who)
                    .map_err(|error| format!("cannot use {}: {error}", folder.display()))
            };
            place.map(join).transpose()
        });
        let scan_setup = ScanConfig {
            root: Root::SYSTEM,
            uid: config.record.job.uid,
            started_ms: config.record.started_ms,
            claims: joined.iter().flatten().next().map(|(it, _)| it.claims()),
        };
        let mut engine = Self {
            collector: Collector::new(&config, Root::SYSTEM),
            schedule: Schedule::NEVER,
            gpus,
            tracker,
            trace: trace.and_then(|open| TraceWriter::start(open, setup)),
            check_ns: u64::MAX,
            scans: Scans::new(scan_setup, waker.clone()),
            counts: Counts::new(waker),
            details: DetailScans::new(at_ns),
            open_count: OpenCount::default(),
            siblings: None,
            recording: Recording::new(&config),
            first_task: None,
            spent_ns: 0,
            panics: 0,
            is_switched_off: false,
            config,
            host,
        };
        match joined {
            Ok(Some((siblings, has_siblings))) => {
                engine.siblings = Some(siblings);
                if engine.config.role.is_command() {
                    engine.recording.expect_ranks();
                }
                engine.step(Input::Joined {
                    at_ns,
                    member: who.name(),
                    step: who.step,
                    has_siblings,
                });
            }
            Ok(None) => {}
            Err(cause) => engine.fault(format!("{cause}; the job's steps cannot see each other")),
        }
        engine
    }

    pub fn start_task(&mut self, task: TaskId, pid: u32) {
        if self.first_task.is_none() {
            self.begin(task, pid, None);
        }
        if let Some(root) = self.collector.start_task(&self.config, task, pid) {
            self.step(Input::TaskStarted(root));
            self.share_members();
        }
    }

    pub fn start_adopting(&mut self) {
        let own_pid = std::process::id();
        self.begin(0, own_pid, Some(own_pid));
        self.collector.start_adopting();
    }

    pub fn end_task(&mut self, task: TaskId, exit: Exit) {
        let reaped = self.collector.reaped(task);
        self.step(Input::TaskEnded { task, exit });
        reaped.into_iter().for_each(|it| self.step(it));
    }

    pub fn set_limits(&mut self, limits: Limits) {
        let before = self.tracker.lock().limits();
        if before != limits {
            if before.tightest().is_none() && self.config.policy.enforce == Enforce::Kill {
                self.recording.record.enforcers.push(Enforcer::Steptally);
            }
            self.step(Input::LimitsChanged(limits));
            self.schedule.hurry();
        }
    }

    pub fn conclude(&mut self) -> Record {
        self.step(Input::StopEnforcing);
        self.end_gpus();
        self.collector.processes.is_ending = !self.tracker.lock().has_killed();
        // The last sample of a killed step kills whatever it finds, which may be newly forked.
        let mut signalled = Vec::new();
        for _ in 0..=MOST_KILL_ROUNDS {
            self.take_sample(true);
            let mut targets = self.tracker.lock().kill_targets();
            if targets.iter().all(|id| signalled.binary_search(id).is_ok()) {
                break;
            }
            targets.sort_unstable();
            signalled = targets;
        }
        if !self.is_switched_off {
            self.scan_last_time();
        }
        self.step(Input::Concluded);
        self.collector.cgroups.alarm = None;
        if let Some(mut siblings) = self.siblings.take() {
            siblings.leave();
        }
        self.schedule = Schedule::NEVER;
        self.fill_record();
        self.recording.final_record(&self.tracker.lock())
    }

    pub fn flush_trace(&mut self) {
        self.trace.as_ref().inspect(|it| it.flush());
    }

    /// Marks the record incomplete. Only the first fault is kept: the rest tend to follow from it.
    pub fn fault(&mut self, message: String) {
        if std::mem::replace(&mut self.recording.record.complete, false) {
            log::warn!("{message}");
            self.note(EventKind::Fault { message });
        }
    }

    /// After a panic the figures are in doubt, and nothing is killed on a doubt.
    pub fn recover(&mut self) {
        self.step(Input::StopEnforcing);
        self.panics += 1;
        // A sample after the conclusion sets no schedule, so a retry would repeat without pause.
        let gives_up = self.panics >= MOST_PANICS || self.tracker.lock().has_concluded();
        self.schedule = if gives_up {
            Schedule::NEVER
        } else {
            Schedule::at(monotonic_ns() + self.config.interval_ns())
        };
        self.fault("the sampler panicked, so limits are no longer enforced".into());
    }

    /// Readable when a sibling has joined, or needs to know exactly what this step holds.
    pub fn sibling_questions(&self) -> Option<BorrowedFd<'_>> {
        let siblings = self.siblings.as_ref().filter(|_| !self.is_switched_off);
        siblings.map(SiblingExchange::questions)
    }

    pub fn answer_sibling(&mut self, now_ns: u64) {
        if let Some(siblings) = &mut self.siblings {
            siblings.clear_questions();
            self.step(Input::SiblingAsked);
            self.schedule.insist(now_ns + MILLISECOND_NS);
        }
    }

    fn begin(&mut self, task: TaskId, pid: u32, spared_parent_pid: Option<u32>) {
        self.first_task = Some(task);
        let found = self.collector.begin(&self.config, pid);
        self.details.cgroup = self.collector.cgroups.folder_with_pressure();
        let we_enforce = !found.kernel_enforces
            && self.config.policy.enforce == Enforce::Kill
            && self.config.limits.tightest().is_some();
        let enforcers = &mut self.recording.record.enforcers;
        // A cgroup's limit may be only the node's size, so for a command the configuration must
        // promise a limit too.
        let is_promised = enforcers.contains(&Enforcer::Kernel) && self.config.role.is_command();
        enforcers.retain(|it| *it != Enforcer::Kernel);
        let is_limited = found.kernel_enforces || is_promised && self.collector.cgroups.is_limited;
        enforcers.extend(is_limited.then_some(Enforcer::Kernel));
        enforcers.extend(we_enforce.then_some(Enforcer::Steptally));
        self.step(Input::Began(Surroundings {
            spared_parent_pid,
            ..found
        }));
        self.begin_gpus();
        // The task is still held, so this sample sets the node's counters before it can move them.
        self.sample();
    }

    pub(super) fn note(&mut self, what: EventKind) {
        let seconds = self.tracker.lock().account().elapsed_seconds();
        self.recording.note(Event { seconds, what });
    }

    pub(super) fn fill_record(&mut self) {
        self.recording.fill_figures(&self.tracker.lock());
        self.recording.fill_method(&self.collector);
    }
}
