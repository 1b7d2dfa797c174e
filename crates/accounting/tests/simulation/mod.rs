//! A toy kernel that knows the truth: which page frames exist, and how much CPU was ever used.

use std::collections::{BTreeMap, BTreeSet};

use steptally_accounting::observation::*;
use steptally_accounting::usage::Usage;
use steptally_core::name::Name;
use steptally_core::units::{MIB, MILLISECOND_NS};

/// Large pages keep the toy small, and its errors well above every tolerance.
pub const PAGE: u64 = 8 * MIB;
/// So few that pids are reused all the time.
const PIDS: u32 = 12;

#[derive(Debug, Clone, Copy)]
pub enum Action {
    Allocate(usize),
    Free(usize),
    Overwrite(usize),
    Burn(u64),
    Fork,
    Exec,
    Exit,
    /// Its parent will not wait for it.
    ExitUnwaited,
    Wait,
}

#[derive(Debug, Clone)]
struct Process {
    id: ProcessId,
    parent: Option<ProcessId>,
    exec_id: u64,
    forked: bool,
    frames: Vec<u64>,
    high_water: usize,
    is_zombie: bool,
    own: Usage,
    reaped: Usage,
}

#[derive(Debug, Default)]
pub struct Kernel {
    /// Oldest first.
    processes: Vec<Process>,
    last_number: u64,
    last_pid: u32,
    /// What the last sample saw.
    seen: BTreeMap<ProcessId, Reading>,
    pub now_ns: u64,
    pub peak_bytes: u64,
    pub used: Usage,
    pub lost_usage: bool,
}

impl Kernel {
    /// With one process, which never exits.
    pub fn new() -> Self {
        let mut kernel = Self::default();
        let root = Process {
            id: kernel.new_id(),
            parent: None,
            exec_id: kernel.number(),
            forked: false,
            frames: Vec::new(),
            high_water: 0,
            is_zombie: false,
            own: Usage::default(),
            reaped: Usage::default(),
        };
        kernel.processes.push(root);
        kernel
    }

    pub fn bytes_in_use(&self) -> u64 {
        let frames: BTreeSet<_> = self.processes.iter().flat_map(|it| &it.frames).collect();
        frames.len() as u64 * PAGE
    }

    pub fn process_count(&self) -> usize {
        self.processes.len()
    }

    /// The most that a process has held under its present program.
    pub fn high_water_bytes(&self, id: ProcessId) -> Option<u64> {
        let process = self.processes.iter().find(|it| it.id == id)?;
        Some(process.high_water as u64 * PAGE)
    }

    pub fn act(&mut self, who: usize, action: Action) {
        let live: Vec<usize> = (0..self.processes.len())
            .filter(|it| !self.processes[*it].is_zombie)
            .collect();
        let index = live[who % live.len()];
        let id = self.processes[index].id;
        match action {
            Action::Allocate(pages) => {
                for _ in 0..pages {
                    let frame = self.fault(index);
                    self.processes[index].frames.push(frame);
                }
            }
            Action::Free(pages) => {
                let frames = &mut self.processes[index].frames;
                let from = who % frames.len().max(1);
                frames.drain(from.min(frames.len())..(from + pages).min(frames.len()));
            }
            Action::Overwrite(pages) => {
                for page in 0..pages.min(self.processes[index].frames.len()) {
                    if self.sharers(self.processes[index].frames[page]) > 1 {
                        self.processes[index].frames[page] = self.fault(index);
                    }
                }
            }
            Action::Burn(ms) => self.spend(
                index,
                Usage {
                    cpu_ns: ms * MILLISECOND_NS,
                    read_bytes: ms,
                    ..Usage::default()
                },
            ),
            Action::Fork if self.processes.len() < PIDS as usize => {
                let child = Process {
                    id: self.new_id(),
                    parent: Some(id),
                    forked: true,
                    high_water: self.processes[index].frames.len(),
                    own: Usage::default(),
                    reaped: Usage::default(),
                    ..self.processes[index].clone()
                };
                self.processes.push(child);
                // No real process gets anywhere without a fault.
                self.fault(self.processes.len() - 1);
            }
            Action::Exec => {
                let exec_id = self.number();
                let process = &mut self.processes[index];
                (process.exec_id, process.forked, process.high_water) = (exec_id, false, 0);
                process.frames.clear();
            }
            Action::Exit | Action::ExitUnwaited if index > 0 => {
                self.exit(index, matches!(action, Action::Exit))
            }
            Action::Wait => {
                let is_due = |it: &mut Process| it.is_zombie && it.parent == Some(id);
                let collected: Usage = self
                    .processes
                    .extract_if(.., is_due)
                    .map(|it| it.own + it.reaped)
                    .sum();
                self.processes[index].reaped += collected;
            }
            Action::Fork | Action::Exit | Action::ExitUnwaited => {}
        }
        for process in &mut self.processes {
            process.high_water = process.high_water.max(process.frames.len());
        }
        self.peak_bytes = self.peak_bytes.max(self.bytes_in_use());
    }

    /// The sampler loses its CPU after reading `first` processes, and the job acts `meanwhile`.
    pub fn sample(
        &mut self,
        with_counter: bool,
        first: usize,
        meanwhile: &[(usize, Action)],
    ) -> Sample {
        let counted = Counted {
            cpu_ns: self.used.cpu_ns,
            faults: self.used.faults,
        };
        let mut now: Vec<Reading> = self.processes.iter().map(reading).collect();
        let unread = now.split_off(first % (now.len() + 1));
        for (who, action) in meanwhile {
            self.act(*who, *action);
        }
        let is_unread = |it: &&Process| unread.iter().any(|old| old.id == it.id);
        now.extend(self.processes.iter().filter(is_unread).map(reading));

        let before = std::mem::replace(&mut self.seen, now.iter().map(|it| (it.id, *it)).collect());
        let mut gone: Vec<_> = before
            .keys()
            .copied()
            .filter(|id| !self.seen.contains_key(id))
            .collect();
        gone.sort();
        let duration_ns = meanwhile.len() as u64 * 100 * MILLISECOND_NS;
        self.now_ns += 200 * MILLISECOND_NS + duration_ns;
        Sample {
            at_ns: self.now_ns,
            duration_ns,
            readings: now
                .into_iter()
                .filter(|it| before.get(&it.id) != Some(it))
                .collect(),
            gone,
            counted: with_counter.then_some((0, counted)).into_iter().collect(),
            node: Some(NodeCounters::default()),
            ..Sample::default()
        }
    }

    pub fn page_detail(&self, id: ProcessId) -> Option<PageDetail> {
        let process = self
            .processes
            .iter()
            .find(|it| it.id == id && !it.is_zombie)?;
        let sharers = || process.frames.iter().map(|frame| self.sharers(*frame));
        Some(PageDetail {
            walked_bytes: process.frames.len() as u64 * PAGE,
            shared_bytes: sharers().filter(|count| *count > 1).count() as u64 * PAGE,
            proportional_bytes: Some((
                sharers().map(|it| PAGE / it).sum(),
                sharers().map(|it| PAGE.div_ceil(it)).sum(),
            )),
            lazily_freed_bytes: Some(0),
            exclusive_hugetlb_bytes: 0,
        })
    }

    fn exit(&mut self, index: usize, is_waited_for: bool) {
        let process = &mut self.processes[index];
        let id = process.id;
        process.frames.clear();
        process.is_zombie = true;
        if !is_waited_for {
            process.parent = None;
        }
        self.processes
            .iter_mut()
            .filter(|it| it.parent == Some(id))
            .for_each(|it| it.parent = None);
        let count = self.processes.len();
        self.processes
            .retain(|it| !it.is_zombie || it.parent.is_some());
        self.lost_usage |= self.processes.len() < count;
    }

    fn sharers(&self, frame: u64) -> u64 {
        self.processes
            .iter()
            .filter(|it| it.frames.contains(&frame))
            .count() as u64
    }

    fn fault(&mut self, index: usize) -> u64 {
        self.spend(
            index,
            Usage {
                faults: 1,
                ..Usage::default()
            },
        );
        self.number()
    }

    fn spend(&mut self, index: usize, usage: Usage) {
        self.processes[index].own += usage;
        self.used += usage;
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

fn reading(process: &Process) -> Reading {
    let footprint = Footprint {
        anon_bytes: process.frames.len() as u64 * PAGE,
        high_water_bytes: process.high_water as u64 * PAGE,
        ..Footprint::default()
    };
    let space = AddressSpace {
        exec_id: ExecId(process.exec_id),
        forked: process.forked,
        footprint,
    };
    Reading {
        id: process.id,
        parent_pid: process.parent.map_or(0, |it| it.pid),
        task: 0,
        name: Name::new(format!("program-{}", process.exec_id).as_bytes()),
        state: if process.is_zombie {
            ProcessState::Exited
        } else {
            ProcessState::Owner(space)
        },
        own: process.own,
        reaped: process.reaped,
        gauges: Default::default(),
    }
}
