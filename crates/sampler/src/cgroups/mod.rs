//! The step's cgroups, and the memory cgroup's part of each sample.

mod largest;
mod own;

use std::path::PathBuf;

use steptally_accounting::observation::{CgroupMemory, Counted};
use steptally_core::record::{Caveat, CgroupKind, CgroupUse};
use steptally_core::units::SECOND_NS;
use steptally_linux::cgroup::{
    Cgroups, CpuFile, InheritedCgroup, MemoryCgroup, MemoryFiles, OwnCgroup, ProcessCgroups,
    Refusal, UsageAlarm,
};
use steptally_linux::procfs::Reader;
use steptally_linux::query;
use steptally_linux::root::Root;

use self::largest::Largest;
use self::own::OwnCgroups;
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
    pub alarm: Option<UsageAlarm>,
    pub largest: Largest,
    /// Slurm counts the step's CPU time in a cgroup, and perhaps each task's.
    pub slurm_counts_cpu: bool,
    counter: Counter,
    /// The step's CPU time, if its cgroups count all that perf would.
    cpu: Option<CpuFile>,
    /// They did, until the step's processes were moved out of one.
    has_lost_counts: bool,
    own: OwnCgroups,
    /// Where the step's first process was before we moved it.
    first: ProcessCgroups,
    /// What Slurm has made for the step.
    slurms: Cgroups,
    /// Slurm names its cgroups by the job's id and the step's name.
    job_id: u64,
    step: String,
    root: Root,
    verify_at_ns: u64,
}

impl StepCgroups {
    /// Finds them from where the step's first process is, and makes a memory cgroup if there is need.
    pub fn find(config: &Config, pid: u32, reader: &mut Reader) -> Self {
        let (root, job_id) = (reader.root().clone(), config.record.job.job_id);
        let first = ProcessCgroups::of(&root, pid);
        let mut found = Self {
            slurms: Cgroups::of_step(&root, &first, job_id, &config.record.step),
            job_id,
            step: config.record.step.clone(),
            root,
            first,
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

    /// Has cgroups count CPU time and faults, if the memory cgroup also keeps a peak: perf's alarm
    /// would wake us for a spike that nothing else records.
    pub fn count_in_perfs_place(&mut self, config: &Config, reader: &mut Reader) {
        let serves = |files: &MemoryFiles| {
            files.read(reader).is_some_and(|it| it.peak_bytes.is_some())
                && files.faults(reader).is_some()
        };
        if !self.has_tasks() || !self.files().is_some_and(serves) {
            return;
        }
        let slurms = self.slurms.step_cpu();
        self.slurm_counts_cpu = slurms.is_some();
        self.cpu = slurms.or_else(|| self.own.make_for_cpu(config, &self.first, reader));
        let memory = self.memory.as_ref().filter(|_| self.cpu.is_some());
        self.alarm = memory.and_then(|it| UsageAlarm::new(it.folder()));
    }

    /// Call it once all cgroups are made, and before the first [`Self::admit`].
    pub fn hand_over(&self, config: &Config) {
        self.own.hand_over(config);
    }

    /// Takes in a task that is still held, the first one too.
    pub fn admit(&mut self, pid: u32) {
        let [for_memory, for_cpu] = self.own.admit(pid, pid == self.first.pid, &self.root);
        if for_memory.is_err() || for_cpu.is_err() {
            self.has_lost_counts |= self.cpu.is_some() && pid != self.first.pid;
            (self.cpu, self.alarm) = (None, None);
        }
        if let Err(refusal) = for_memory {
            self.give_up(Counter::Absent(refusal.to_string()));
            self.own.for_memory = None;
        }
    }

    /// Slurm's count of the CPU time of `pid`'s task. For an only task that is the step's.
    pub fn task_cpu(&self, pid: u32, is_only_task: bool) -> Option<CpuFile> {
        let process = self.first.of_other(&self.root, pid);
        let cgroups = Cgroups::of_step(&self.root, &process, self.job_id, &self.step);
        match is_only_task {
            true => cgroups.step_cpu(),
            false => cgroups.task_cpu(),
        }
    }

    pub fn counts_cpu_time(&self) -> bool {
        self.cpu.is_some()
    }

    /// They count CPU time too, so the step's tasks need no perf events.
    pub fn counts_faults(&self) -> bool {
        self.counts_cpu_time() && self.files().is_some()
    }

    pub fn cpu_ns(&self, reader: &mut Reader) -> Option<u64> {
        self.cpu.as_ref()?.cpu_ns(reader)
    }

    /// A memory cgroup that has been given up counts no faults.
    pub fn count(&self, reader: &mut Reader) -> Option<Counted> {
        Some(Counted {
            cpu_ns: self.cpu_ns(reader)?,
            faults: self.files().and_then(|it| it.faults(reader)).unwrap_or(0),
        })
    }

    /// Called in each look, before [`Self::read`].
    pub fn verify(&mut self, now_ns: u64, reader: &mut Reader) {
        if now_ns < self.verify_at_ns {
            return;
        }
        // The first program that runs is checked at once, as its task may have stayed outside.
        if self.largest.is_chosen() {
            self.verify_at_ns = now_ns + VERIFYING_GAP_NS;
            self.own.clear_dead(&self.root);
        }
        let is_outside = |own: &OwnCgroup| self.largest.check_is_in(own.place(), reader).is_err();
        if self.cpu.is_some() && self.own.for_cpu.as_ref().is_some_and(is_outside) {
            (self.cpu, self.alarm, self.has_lost_counts) = (None, None, true);
        }
        if let Err(refusal) = self.check(reader) {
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
        let of_memory = self.loss().map(|reason| Caveat {
            code: "cgroup_lost".into(),
            message: format!(
                "The memory cgroup was given up, as {reason}. From then on memory was worked out \
                 from /proc."
            ),
        });
        let of_counts = self.has_lost_counts.then(|| Caveat {
            code: "cgroup_counts_lost".into(),
            message:
                "some processes were outside the cgroup that counted in perf's place; CPU time \
                      is a lower bound if short-lived children were never waited for, and a brief \
                      spike of memory can be missing"
                    .into(),
        });
        of_memory.into_iter().chain(of_counts).collect()
    }

    /// Removes what was made for the step.
    pub fn close(&mut self) {
        self.own.clear_dead(&self.root);
        (self.alarm, self.own) = Default::default();
    }

    fn files(&self) -> Option<&MemoryFiles> {
        match &self.counter {
            Counter::Slurms(files) | Counter::Own(files) => Some(files),
            _ => None,
        }
    }

    fn has_tasks(&self) -> bool {
        query::own_pid(&self.root) != Some(self.first.pid)
    }

    fn find_for_step(&mut self, config: &Config, reader: &mut Reader) -> Result<Counter, String> {
        self.memory = self.slurms.memory.clone();
        self.processes = self.slurms.processes.clone();
        self.is_steps_own = true;
        match &self.memory {
            Some(memory) => (memory.open(reader).map(Counter::Slurms))
                .ok_or_else(|| Refusal::Unreadable(memory.folder().into()).to_string()),
            None if !config.makes_cgroup => Err("plugstack.conf says cgroup=off".into()),
            None if !self.has_tasks() => Err("the step has no tasks to put into one".into()),
            None => (self.make(config, reader)).map_err(|it| it.to_string()),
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
        let is_in_job = self.first.is_in_job();
        let unmade = match (!is_in_job).then(|| self.make(config, reader)) {
            Some(Ok(counter)) => return Ok(counter),
            Some(Err(refusal)) => Some(refusal),
            None => None,
        };
        match (InheritedCgroup::find(reader), unmade) {
            (Ok(cgroup), _) => Ok(Counter::Inherited(cgroup)),
            (Err(refusal), None) | (Err(_), Some(refusal)) => Err(refusal.to_string()),
        }
    }

    fn make(&mut self, config: &Config, reader: &mut Reader) -> Result<Counter, Refusal> {
        let (memory, files) = self.own.make_for_memory(config, &self.first, reader)?;
        self.processes.get_or_insert_with(|| memory.folder().into());
        (self.memory, self.is_steps_own) = (Some(memory), true);
        Ok(Counter::Own(files))
    }

    fn check(&self, reader: &mut Reader) -> Result<(), Refusal> {
        let place = match (&self.counter, &self.own.for_memory) {
            (Counter::Own(_), Some(own)) => own.place(),
            (Counter::Inherited(cgroup), _) => {
                cgroup.check(reader)?;
                cgroup.place()
            }
            _ => return Ok(()),
        };
        self.largest.check_is_in(place, reader)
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
        self.has_lost_counts |= self.counts_faults();
        (self.counter, self.alarm) = (counter, None);
        if let Some(own) = &self.own.for_memory {
            // Its count of kills, and its list of processes, now leave some of the step out.
            self.memory = None;
            self.processes.take_if(|it| it == own.folder());
        }
    }
}
