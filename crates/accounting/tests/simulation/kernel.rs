//! The processes of one job on one node, and what each op does to them.

use steptally_accounting::observation::ProcessId;
use steptally_accounting::usage::Usage;
use steptally_core::units::MILLISECOND_NS;

use super::cgroup::MemoryCgroup;
use super::coincidences::SinceSample;
use super::events::{Event, Events};
use super::history::{Machine, Op};
use super::pages::{PAGE, Pages, Space};
use super::shmem::{Maker, Shmem};
use super::truth::Truth;

/// So few that pids are reused all the time, also from one step to another.
const PIDS: u32 = 12;
/// A killed process takes this long to die, so siblings sample while it still holds its memory.
const DYING_NS: u64 = 50 * MILLISECOND_NS;

#[derive(Debug, Clone)]
pub struct Process {
    pub id: ProcessId,
    pub step: usize,
    pub parent: Option<ProcessId>,
    /// `None` for a zombie.
    pub space: Option<usize>,
    /// The program that it runs, or ran last.
    pub exec_id: u64,
    pub forked: bool,
    /// It runs in its parent's address space, and the parent sleeps until it leaves.
    pub is_vforked: bool,
    pub is_unfound: bool,
    /// It stands for the CPU clock, which tells the collector whether the process has run.
    pub ops: u64,
    /// The most pages that it has held under its present program. A zombie keeps it.
    pub high_water: u64,
    pub own: Usage,
    pub reaped: Usage,
    dies_ns: Option<u64>,
}

#[derive(Debug, Clone, Default)]
pub struct Step {
    pub now: Truth,
    pub peak: Truth,
    pub used: Usage,
    /// Some process ended with nobody to wait for it.
    pub lost_usage: bool,
    pub cache_pages: u64,
    pub cgroup: MemoryCgroup,
    pub since_sample: SinceSample,
}

#[derive(Debug)]
pub struct Kernel {
    pub machine: Machine,
    /// Oldest first.
    pub processes: Vec<Process>,
    pub pages: Pages,
    pub shmem: Shmem,
    pub steps: Vec<Step>,
    pub job_peak: Truth,
    pub events: Events,
    pub now_ns: u64,
    last_number: u64,
    last_pid: u32,
}

impl Kernel {
    /// Each step has one process, which ends only if it is killed.
    pub fn new(machine: Machine) -> Self {
        let mut kernel = Self {
            machine,
            processes: Vec::new(),
            pages: Pages::default(),
            shmem: Shmem::default(),
            steps: vec![Step::default(); machine.steps],
            job_peak: Truth::default(),
            events: Events::default(),
            now_ns: 0,
            last_number: 0,
            last_pid: 0,
        };
        for step in 0..machine.steps {
            let (id, exec_id) = (kernel.new_id(), kernel.number());
            kernel.processes.push(Process {
                id,
                step,
                parent: None,
                space: Some(kernel.pages.add_space(Space::new(step, exec_id))),
                exec_id,
                forked: false,
                is_vforked: false,
                is_unfound: false,
                ops: 0,
                high_water: 0,
                own: Usage::default(),
                reaped: Usage::default(),
                dies_ns: None,
            });
        }
        kernel
    }

    pub fn process(&self, id: ProcessId) -> Option<&Process> {
        self.processes.iter().find(|it| it.id == id)
    }

    pub fn space(&self, id: ProcessId) -> Option<&Space> {
        Some(&self.pages.spaces[self.process(id)?.space?])
    }

    pub fn act(&mut self, who: usize, op: Op) {
        let can_run = |it: &Process| {
            let is_guest = |child: &Process| child.is_vforked && child.parent == Some(it.id);
            it.space.is_some() && it.dies_ns.is_none() && !self.processes.iter().any(is_guest)
        };
        let runnable: Vec<usize> = (0..self.processes.len())
            .filter(|it| can_run(&self.processes[*it]))
            .collect();
        let Some(&index) = runnable.get(who % runnable.len().max(1)) else {
            return;
        };
        self.pages.cpu = self.machine.batches_rss.then_some(who / 32 % 2);
        if !self.act_on_process(index, op) {
            self.run(index, who, op);
        }
        self.settle();
    }

    pub fn kill(&mut self, id: ProcessId) {
        for process in self.processes.iter_mut().filter(|it| it.id == id) {
            process.dies_ns.get_or_insert(self.now_ns + DYING_NS);
        }
    }

    pub fn advance_to(&mut self, now_ns: u64) {
        self.now_ns = now_ns.max(self.now_ns);
        let is_due = |it: &Process| it.space.is_some() && it.dies_ns.is_some_and(|it| it <= now_ns);
        while let Some(index) = self.processes.iter().position(is_due) {
            self.processes[index].ops += 1;
            self.exit(index, true);
            self.settle();
        }
    }

    /// Carries out an op for which the process does not run. Returns whether it was one.
    fn act_on_process(&mut self, index: usize, op: Op) -> bool {
        let Process { step, space, .. } = self.processes[index];
        let (space, events) = (space.unwrap(), &mut self.events);
        match op {
            Op::Reclaim => self.pages.reclaim(space, events),
            Op::SwapOut(pages) => self.pages.swap_out(space, pages, events),
            Op::DropCache => self.steps[step].cache_pages = 0,
            Op::SameUserWrites(pages) | Op::OtherUserWrites(pages) => {
                let is_same = matches!(op, Op::SameUserWrites(_));
                let maker = if is_same {
                    Maker::SameUser
                } else {
                    Maker::OtherUser
                };
                self.shmem.create(maker, pages, true);
                events.note(Event::OtherJobsObjectMade);
            }
            Op::OtherJobUnlinks(file) => {
                self.shmem.unlink(file, |it| !matches!(it, Maker::Step(_)))
            }
            _ => return false,
        }
        true
    }

    fn run(&mut self, index: usize, who: usize, op: Op) {
        self.processes[index].ops += 1;
        let Process {
            id,
            step,
            space,
            is_vforked,
            ..
        } = self.processes[index];
        let (space, events) = (space.unwrap(), &mut self.events);
        let mut used = Usage::default();
        match op {
            Op::Allocate(pages) => {
                self.pages.allocate(space, pages);
                used.faults = pages as u64;
            }
            Op::Free(pages) => {
                let from = who % self.pages.spaces[space].ptes.len().max(1);
                self.pages.unmap(space, from, pages);
            }
            Op::Overwrite(pages) => used.faults = self.pages.touch(space, pages, true, events),
            Op::Read(pages) => used.faults = self.pages.touch(space, pages, false, events),
            Op::LazyFree(pages) => {
                let before = self.pages.lazily_freed;
                self.pages.lazy_free(space, pages, events);
                let is_fork = self.processes[index].forked;
                events.note_if(
                    is_fork && self.pages.lazily_freed > before,
                    Event::LazyFreeInFork,
                );
            }
            Op::Burn(ms) => (used.cpu_ns, used.read_bytes) = (ms * MILLISECOND_NS, ms),
            Op::SetNonDumpable => self.pages.spaces[space].is_non_dumpable = true,
            Op::MapShared(pages) | Op::MapTmpfsFile(pages) => {
                let is_linked = matches!(op, Op::MapTmpfsFile(_));
                let object = self.shmem.create(Maker::Step(step), pages, is_linked);
                used.faults = self
                    .shmem
                    .map(&mut self.pages.spaces[space], object, true, events);
            }
            Op::WriteTmpfsFile(pages) => {
                let object = self.shmem.create(Maker::Step(step), pages, true);
                self.shmem.objects[object].is_unwitnessed = true;

                used.write_bytes = pages as u64 * PAGE;
                events.note(Event::TmpfsFileWritten);
            }
            Op::AttachReadOnly(file) | Op::AttachWritable(file) => {
                let (space, writes) = (
                    &mut self.pages.spaces[space],
                    op == Op::AttachWritable(file),
                );
                if let Some(object) = self.shmem.file(file, |_| true) {
                    used.faults = self.shmem.map(space, object, writes, events);
                }
            }
            Op::TouchShared => used.faults = self.shmem.touch(&mut self.pages.spaces[space]),
            Op::Detach => {
                let mappings = &mut self.pages.spaces[space].mappings;
                mappings.drain(..mappings.len().min(1));
            }
            Op::Unlink(file) => self.shmem.unlink(file, |it| matches!(it, Maker::Step(_))),
            Op::FillCache(pages) => {
                self.steps[step].cache_pages += pages as u64;
                used.read_bytes = pages as u64 * PAGE;
                events.note(Event::CacheFilled);
            }
            // The child of a vfork may not fork.
            Op::Fork | Op::Vfork | Op::ForkUnfound if !is_vforked => self.fork(index, op),
            Op::Exec => {
                self.leave_space(index);
                let exec_id = self.number();
                let process = &mut self.processes[index];
                process.space = Some(self.pages.add_space(Space::new(step, exec_id)));
                (process.exec_id, process.forked) = (exec_id, false);
            }
            Op::Exit | Op::ExitUnwaited if index >= self.steps.len() => {
                return self.exit(index, op == Op::Exit);
            }
            Op::Wait => {
                let is_due = |it: &mut Process| it.space.is_none() && it.parent == Some(id);
                let children = self.processes.extract_if(.., is_due);
                let collected: Usage = children.map(|it| it.own + it.reaped).sum();
                self.processes[index].reaped += collected;
            }
            _ => {}
        }
        self.note_op(index, op, used.faults);
        self.spend(index, used);
    }

    fn fork(&mut self, index: usize, op: Op) {
        if self.processes.len() >= PIDS as usize {
            return;
        }
        let parent = self.processes[index].clone();
        let is_vforked = op == Op::Vfork;
        let copy = |it| {
            if is_vforked {
                it
            } else {
                self.pages.fork(it, &mut self.events)
            }
        };
        let child = Process {
            space: parent.space.map(copy),
            id: self.new_id(),
            parent: Some(parent.id),
            forked: true,
            is_vforked,
            is_unfound: parent.is_unfound || op == Op::ForkUnfound,
            own: Usage::default(),
            reaped: Usage::default(),
            ..parent
        };
        self.events.note_if(child.is_unfound, Event::UnfoundFork);
        self.processes.push(child);
        // No real process gets anywhere without a fault.
        let fault = Usage {
            faults: 1,
            ..Usage::default()
        };
        self.spend(self.processes.len() - 1, fault);
    }

    fn leave_space(&mut self, index: usize) {
        let process = &mut self.processes[index];
        let (space, parent) = (process.space.take(), process.parent);
        if std::mem::take(&mut process.is_vforked) {
            // The parent returns from vfork.
            let parents = self.processes.iter_mut().filter(|it| Some(it.id) == parent);
            parents.for_each(|it| it.ops += 1);
        }
        if self.processes.iter().all(|it| it.space != space) {
            self.pages.destroy(space.unwrap());
        }
    }

    fn exit(&mut self, index: usize, is_waited_for: bool) {
        self.leave_space(index);
        let Process { id, step, .. } = self.processes[index];
        for process in &mut self.processes {
            if process.parent == Some(id) || process.id == id && !is_waited_for {
                process.parent = None;
            }
        }
        let count = self.processes.len();
        self.processes
            .retain(|it| it.space.is_some() || it.parent.is_some());
        self.steps[step].lost_usage |= self.processes.len() < count;
    }

    fn settle(&mut self) {
        self.shmem.free_unused(&self.pages.spaces, &mut self.events);
        self.pages
            .spaces
            .iter_mut()
            .for_each(Space::update_high_water);
        for process in &mut self.processes {
            process.high_water = process
                .space
                .map_or(process.high_water, |it| self.pages.spaces[it].high_water);
        }
        self.take_stock();
        self.note_coincidences();
    }

    fn spend(&mut self, index: usize, usage: Usage) {
        let process = &mut self.processes[index];
        process.own += usage;
        self.steps[process.step].used += usage;
    }

    fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn new_id(&mut self) -> ProcessId {
        loop {
            self.last_pid = self.last_pid % PIDS + 1;
            if self.processes.iter().all(|it| it.id.pid != self.last_pid) {
                return ProcessId {
                    pid: self.last_pid,
                    start_ticks: self.number(),
                };
            }
        }
    }
}
