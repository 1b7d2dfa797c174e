//! The cgroups that we make for a step: one for memory and one for CPU time, as far as Slurm has none.

use steptally_linux::cgroup::{
    CpuFile, MemoryCgroup, MemoryFiles, OwnCgroup, Parent, ProcessCgroups, Refusal, clear_dead,
};
use steptally_linux::procfs::Reader;
use steptally_linux::root::Root;

use crate::config::Config;

/// Each is kept after it is lost, as moving a running job's processes would hold up a sample.
#[derive(Default)]
pub struct OwnCgroups {
    pub for_memory: Option<OwnCgroup>,
    pub for_cpu: Option<OwnCgroup>,
    /// Where dead steps may have left theirs.
    uncleared: Vec<Parent>,
}

impl OwnCgroups {
    /// Takes in the step's first process too.
    pub fn make_for_memory(
        &mut self,
        config: &Config,
        first: &ProcessCgroups,
        reader: &mut Reader,
    ) -> Result<(MemoryCgroup, MemoryFiles), Refusal> {
        let own = self.make_below(Parent::for_memory(first)?, config, reader.root())?;
        let opened = (own.memory()).and_then(|it| it.open(reader).map(|files| (it, files)));
        let opened = opened.ok_or_else(|| Refusal::Unreadable(own.folder().into()))?;
        own.admit(first.pid, reader)?;
        self.for_memory = Some(own);
        Ok(opened)
    }

    /// A v2 memory cgroup counts CPU time by itself.
    pub fn make_for_cpu(
        &mut self,
        config: &Config,
        first: &ProcessCgroups,
        reader: &mut Reader,
    ) -> Option<CpuFile> {
        if let Some(file) = self.for_memory.as_ref().and_then(OwnCgroup::cpu) {
            return Some(file);
        }
        let parent = Parent::for_cpu_time(first).filter(|_| config.makes_cgroup)?;
        let own = self.make_below(parent, config, reader.root()).ok()?;
        let file = own.cpu()?;
        own.admit(first.pid, reader).ok()?;
        self.for_cpu = Some(own);
        Some(file)
    }

    /// Hands them to the tasks that are to enter by themselves.
    pub fn hand_over(&self, config: &Config) {
        let both = [&self.for_memory, &self.for_cpu].into_iter().flatten();
        let lists: Vec<_> = both.filter_map(OwnCgroup::list).collect();
        if let Some(handover) = config.handover.as_ref().filter(|_| !lists.is_empty()) {
            // If this fails, the first verification finds the task outside.
            let _ = handover.open(&lists);
        }
    }

    /// Takes in a task that is still held. The first must also have been so when they were handed over.
    pub fn admit(&self, pid: u32, is_first: bool, root: &Root) -> [Result<(), Refusal>; 2] {
        [&self.for_memory, &self.for_cpu].map(|own| match own {
            Some(own) if !is_first || own.list().is_some() => {
                own.admit(pid, &mut Reader::new(root.clone()))
            }
            _ => Ok(()),
        })
    }

    /// Removes dead steps' cgroups, once. This can take a while, so no task is held for it.
    pub fn clear_dead(&mut self, root: &Root) {
        for parent in self.uncleared.drain(..) {
            clear_dead(root, &parent);
        }
    }

    fn make_below(
        &mut self,
        parent: Parent,
        config: &Config,
        root: &Root,
    ) -> Result<OwnCgroup, Refusal> {
        let step = (config.record.job.job_id, config.record.step.as_str());
        let step = (!config.role.is_command()).then_some(step);
        let mut own = OwnCgroup::make(root, &parent, step)?;
        if config.handover.is_some() {
            own.let_tasks_enter();
        }
        self.uncleared.push(parent);
        Ok(own)
    }
}
