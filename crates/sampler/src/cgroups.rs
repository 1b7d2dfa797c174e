//! The step's cgroups, and the memory cgroup's part of each sample.

use std::path::PathBuf;

use steptally_accounting::observation::CgroupMemory;
use steptally_core::record::{Caveat, CgroupKind, CgroupUse};
use steptally_core::units::SECOND_NS;
use steptally_linux::cgroup::{
    Cgroups, InheritedCgroup, MemoryCgroup, MemoryFiles, OwnCgroup, Parent, Refusal, clear_dead,
};
use steptally_linux::processes::TrackedProcess;
use steptally_linux::procfs::Reader;
use steptally_linux::query;
use steptally_linux::root::Root;

use crate::config::Config;

const VERIFYING_GAP_NS: u64 = SECOND_NS;

/// What counts the step's memory.
#[derive(Default)]
enum Counter {
    /// No task has started.
    #[default]
    Undecided,
    Slurms(MemoryFiles),
    Own(MemoryFiles),
    Inherited(InheritedCgroup),
    /// There never was one, for this reason.
    Absent(String),
    /// There was one until this happened.
    Lost(String),
}

#[derive(Default)]
pub struct StepCgroups {
    /// The memory cgroup whose limits and kills concern the step.
    pub memory: Option<MemoryCgroup>,
    /// It holds this step alone, so any kill in it is the step's.
    pub is_steps_own: bool,
    /// A limit of Slurm's binds the step or its job.
    pub is_limited: bool,
    /// The top of the cgroups that hold the step's processes, and no others.
    pub processes: Option<PathBuf>,
    counter: Counter,
    /// It is kept after it is lost, as moving a running job's processes would hold up a sample.
    own: Option<OwnCgroup>,
    root: Root,
    first_pid: u32,
    verify_at_ns: u64,
}

impl StepCgroups {
    /// Finds them from where the step's first process is, and makes one if there is need.
    pub fn find(config: &Config, pid: u32, reader: &mut Reader) -> Self {
        let mut found = Self {
            root: reader.root().clone(),
            first_pid: pid,
            ..Self::default()
        };
        let counter = if config.role.is_command() {
            found.find_for_command(config, reader)
        } else {
            found.find_for_step(config, reader)
        };
        found.counter = counter.unwrap_or_else(Counter::Absent);
        found.is_limited = found.memory.as_ref().is_some_and(MemoryCgroup::is_limited);
        found
    }

    /// Takes in a task that is still held, the first one too.
    pub fn admit(&mut self, pid: u32) {
        if let Some(own) = self.own.as_ref().filter(|_| pid != self.first_pid)
            && let Err(refusal) = own.admit(pid, &mut Reader::new(self.root.clone()))
        {
            self.give_up(Counter::Absent(refusal.to_string()));
            self.own = None;
        }
    }

    /// Called in each sample, before [`Self::read`].
    pub fn verify(&mut self, now_ns: u64, processes: &[TrackedProcess], reader: &mut Reader) {
        if now_ns < self.verify_at_ns {
            return;
        }
        self.verify_at_ns = now_ns + VERIFYING_GAP_NS;
        if let Err(refusal) = self.check(processes, reader) {
            log::info!("{refusal}; memory is worked out from /proc from now on");
            self.give_up(Counter::Lost(refusal.to_string()));
        }
    }

    /// What is charged to the step alone. A kill can rest on this one reading.
    pub fn read(&self, reader: &mut Reader) -> Option<CgroupMemory> {
        match &self.counter {
            Counter::Slurms(files) | Counter::Own(files) => files.read(reader),
            Counter::Inherited(cgroup) => cgroup.read(reader),
            Counter::Undecided | Counter::Absent(_) | Counter::Lost(_) => None,
        }
    }

    /// The step's own cgroup, if it has pressure files.
    pub fn folder_with_pressure(&self) -> Option<PathBuf> {
        let folder = self.memory.as_ref()?.folder().to_owned();
        Some(folder).filter(|it| self.is_steps_own && it.join("cpu.pressure").exists())
    }

    pub fn description(&self) -> Option<CgroupUse> {
        let (kind, reason) = match &self.counter {
            Counter::Undecided => return None,
            Counter::Slurms(_) => (CgroupKind::Slurm, None),
            Counter::Own(_) => (CgroupKind::Steptally, None),
            Counter::Inherited(it) if !it.has_had_stranger() => (CgroupKind::Inherited, None),
            Counter::Absent(reason) => (CgroupKind::None, Some(reason.clone())),
            Counter::Inherited(_) | Counter::Lost(_) => (
                CgroupKind::None,
                self.loss().map(|it| format!("given up, as {it}")),
            ),
        };
        Some(CgroupUse { kind, reason })
    }

    pub fn caveats(&self) -> Vec<Caveat> {
        let Some(reason) = self.loss() else {
            return Vec::new();
        };
        vec![Caveat {
            code: "cgroup_lost".into(),
            message: format!(
                "The memory cgroup was given up, as {reason}. From then on memory was worked out \
                 from /proc."
            ),
        }]
    }

    /// Removes what was made for the step.
    pub fn close(&mut self) {
        self.own = None;
    }

    fn find_for_step(&mut self, config: &Config, reader: &mut Reader) -> Result<Counter, String> {
        let (job_id, step) = (config.record.job.job_id, &config.record.step);
        let slurms = Cgroups::of_step(&self.root, self.first_pid, job_id, step);
        (self.memory, self.processes) = (slurms.memory, slurms.processes);
        self.is_steps_own = true;
        match &self.memory {
            Some(memory) => (memory.open(reader).map(Counter::Slurms))
                .ok_or_else(|| Refusal::Unreadable(memory.folder().into()).to_string()),
            None if !config.makes_cgroup => Err("plugstack.conf says cgroup=off".into()),
            None if query::own_pid(&self.root) == Some(self.first_pid) => {
                Err("the step has no tasks to put into one".into())
            }
            None => (self.make(Some((job_id, step)), reader)).map_err(|it| it.to_string()),
        }
    }

    fn find_for_command(
        &mut self,
        config: &Config,
        reader: &mut Reader,
    ) -> Result<Counter, String> {
        self.memory = Cgroups::enclosing_memory(&self.root);
        if !config.makes_cgroup {
            return Err("--cgroup off was given".into());
        }
        // Slurm could not remove a job's cgroups if we were killed and left ours in them.
        let is_in_job = Cgroups::is_in_job(&self.root, self.first_pid);
        let unmade = match (!is_in_job).then(|| self.make(None, reader)) {
            Some(Ok(counter)) => return Ok(counter),
            Some(Err(refusal)) => Some(refusal),
            None => None,
        };
        match (InheritedCgroup::find(reader), unmade) {
            (Ok(cgroup), _) => Ok(Counter::Inherited(cgroup)),
            (Err(refusal), None) | (Err(_), Some(refusal)) => Err(refusal.to_string()),
        }
    }

    fn make(&mut self, step: Option<(u64, &str)>, reader: &mut Reader) -> Result<Counter, Refusal> {
        let parent = Parent::of(&self.root, self.first_pid)?;
        let own = OwnCgroup::make(&self.root, &parent, step)?;
        let memory = own.memory();
        let files = (memory.as_ref().and_then(|it| it.open(reader)))
            .ok_or_else(|| Refusal::Unreadable(own.folder().into()))?;
        own.admit(self.first_pid, reader)?;
        clear_dead(&self.root, &parent);
        self.processes.get_or_insert_with(|| own.folder().into());
        (self.memory, self.is_steps_own, self.own) = (memory, true, Some(own));
        Ok(Counter::Own(files))
    }

    /// systemd moves all of a unit's processes at once, and a job's largest matters most, so that
    /// one process stands for the rest.
    fn check(&self, processes: &[TrackedProcess], reader: &mut Reader) -> Result<(), Refusal> {
        let place = match (&self.counter, &self.own) {
            (Counter::Own(_), Some(own)) => own.place(),
            (Counter::Inherited(cgroup), _) => {
                cgroup.check(reader)?;
                cgroup.place()
            }
            _ => return Ok(()),
        };
        let sized =
            (processes.iter()).filter_map(|it| Some((it, it.space()?.footprint.rss_bytes())));
        match sized.max_by_key(|(_, bytes)| *bytes) {
            Some((largest, _)) if place.holds(largest.live_thread, reader) == Some(false) => {
                Err(Refusal::MovedOut(largest.id.pid))
            }
            _ => Ok(()),
        }
    }

    /// A reading can find a stranger before the next verification does.
    fn loss(&self) -> Option<String> {
        match &self.counter {
            Counter::Lost(reason) => Some(reason.clone()),
            Counter::Inherited(it) => {
                (it.has_had_stranger()).then(|| Refusal::Strangers.to_string())
            }
            _ => None,
        }
    }

    fn give_up(&mut self, counter: Counter) {
        self.counter = counter;
        if let Some(own) = &self.own {
            // Its count of kills, and its list of processes, now leave some of the step out.
            self.memory = None;
            self.processes.take_if(|it| it == own.folder());
        }
    }
}
