//! What a host program gives the sampler.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use steptally_accounting::input::Setup;
use steptally_accounting::proof::Proof;
use steptally_accounting::warning::Warning;
use steptally_core::limit::{Limits, Policy};
use steptally_core::record::{Event, Record};
use steptally_linux::cgroup::Handover;
use steptally_linux::clock::monotonic_ns;
use steptally_linux::mark::Mark;
use steptally_linux::procfs::node;
use steptally_linux::root::Root;
use steptally_linux::signal::WarningSignal;

#[derive(Debug, Clone, Copy)]
pub enum Role {
    /// Inside slurmstepd. The extern step has no tasks, and adopts processes instead.
    Step { mark: Option<Mark>, task_count: u32 },
    /// Inside `steptally run`, which is the command's parent and a subreaper.
    Command,
}

impl Role {
    pub(crate) fn is_command(self) -> bool {
        matches!(self, Self::Command)
    }
}

#[derive(Debug, Clone)]
pub struct Config {
    /// What is known before anything is measured.
    pub record: Record,
    pub role: Role,
    pub interval: Duration,
    /// Read only the step's cgroup, on ticks that all nodes share. It needs a cgroup with a peak.
    pub is_quiet: bool,
    /// Whether to make a memory cgroup, if the step has none of its own.
    pub makes_cgroup: bool,
    /// Whether tasks may get perf events, where no cgroup counts in their place.
    pub may_use_perf: bool,
    /// How the tasks can enter a cgroup of ours by themselves, if the host has them try.
    pub handover: Option<Arc<Handover>>,
    pub limits: Limits,
    pub policy: Policy,
    pub warning: Option<WarningSignal>,
    /// After so long an idle time of a GPU, the host is to tell the user.
    pub gpu_idle_notice: Option<Duration>,
}

impl Config {
    pub(crate) fn interval_ns(&self) -> u64 {
        self.interval.as_nanos() as u64
    }

    pub(crate) fn setup(&self) -> Setup {
        let cpus = std::thread::available_parallelism().map_or(1, |it| it.get() as u64);
        Setup {
            started_ns: monotonic_ns(),
            pages: node::page_sizes(&Root::SYSTEM),
            interval_ns: self.interval_ns(),
            cpus: self.record.cpus.map_or(cpus, |it| cpus.min(it.into())),
            cgroup_error_bytes: Proof::batching_error_bytes(
                node::online_cpus(&Root::SYSTEM),
                rustix::param::page_size() as u64,
            ),
            policy: self.policy,
            limits: self.limits,
            warning: (self.warning).map(|it| Warning {
                signal: it.signal.as_raw(),
                share: it.share,
            }),
        }
    }
}

/// Opens the file for a trace. It runs on the trace's own thread, so it may block.
pub type OpenTrace = Box<dyn FnOnce() -> Result<std::fs::File, String> + Send>;

/// What the sampler needs from the program that it runs in. All calls come from its thread.
pub trait Host: Send + 'static {
    /// Makes the folder where the job's steps on this node meet, if there is to be one.
    fn job_state_dir(&mut self) -> Result<Option<PathBuf>, String>;
    /// Stores a running step's record. It must not block.
    fn checkpoint(&mut self, record: &Record);
    /// Tells the user of an event, once.
    fn announce(&mut self, record: &Record, event: &Event);
    /// Tells the user that GPUs are idle, unless another step of the job has.
    fn tell_idle_gpus(&mut self, _line: &str) {}
    /// Asked before samples. Once it is true, nothing more is measured.
    fn is_switched_off(&mut self) -> bool {
        false
    }
    /// Asked before each look.
    fn is_suspended(&mut self) -> bool {
        false
    }
    /// Asked of a step that is over its limit, and that its policy would only warn.
    fn exemption_is_refuted(&mut self) -> bool {
        false
    }
}
