//! The step's cgroups, and the memory cgroup's part of each sample.

use std::path::PathBuf;

use steptally_accounting::observation::CgroupMemory;
use steptally_core::record::{Caveat, CgroupUse};
use steptally_linux::cgroup::{Cgroups, MemoryCgroup, MemoryFiles};
use steptally_linux::processes::TrackedProcess;
use steptally_linux::procfs::Reader;

use crate::config::Config;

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
    files: Option<MemoryFiles>,
}

impl StepCgroups {
    /// Finds them from where the step's first process is.
    pub fn find(config: &Config, pid: u32, reader: &mut Reader) -> Self {
        let root = reader.root().clone();
        let mut found = Self::default();
        if config.role.is_command() {
            found.memory = Cgroups::enclosing_memory(&root);
        } else {
            let record = &config.record;
            let cgroups = Cgroups::of_step(&root, pid, record.job.job_id, &record.step);
            found.files = cgroups.memory.as_ref().and_then(|it| it.open(reader));
            (found.memory, found.processes) = (cgroups.memory, cgroups.processes);
            found.is_steps_own = true;
        }
        found.is_limited = found.memory.as_ref().is_some_and(MemoryCgroup::is_limited);
        found
    }

    /// Takes in a task that is still held, the first one too.
    pub fn admit(&mut self, _pid: u32) {}

    /// Called in each sample, before [`Self::read`].
    pub fn verify(&mut self, _now_ns: u64, _processes: &[TrackedProcess], _reader: &mut Reader) {}

    /// What is charged to the step alone. A kill can rest on this one reading.
    pub fn read(&self, reader: &mut Reader) -> Option<CgroupMemory> {
        self.files.as_ref()?.read(reader)
    }

    pub fn description(&self) -> Option<CgroupUse> {
        None
    }

    pub fn caveats(&self) -> Vec<Caveat> {
        Vec::new()
    }

    /// Removes what was made for the step.
    pub fn close(&mut self) {}
}
