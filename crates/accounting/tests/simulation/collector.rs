//! Reads one step's processes by the rules of the real collector.

use steptally_accounting::observation::{
    AddressSpace, ExecId, ProcessId, ProcessState, Reading, Sample,
};
use steptally_core::name::Name;

use super::events::Event;
use super::history::Op;
use super::kernel::{Kernel, Process};
use super::procfs::footprint;

#[derive(Debug)]
struct Followed {
    id: ProcessId,
    /// Its last reading, and its clock then.
    last: Option<(Reading, u64)>,
    /// The process in whose address space it was last seen.
    host: Option<ProcessId>,
}

impl Followed {
    fn space(&self) -> Option<AddressSpace> {
        match self.last?.0.state {
            ProcessState::Owner(space) => Some(space),
            _ => None,
        }
    }
}

#[derive(Debug, Default)]
pub struct Collector {
    /// Ancestors first.
    followed: Vec<Followed>,
    /// A scan of page tables has been under way since the last sample.
    pub is_scanning: bool,
}

impl Collector {
    /// The processes that had an address space of their own when they were last read.
    pub fn owners(&self) -> impl Iterator<Item = (ProcessId, AddressSpace)> {
        self.followed
            .iter()
            .filter_map(|it| Some((it.id, it.space()?)))
    }

    /// The job acts `meanwhile`, after the `first` processes have been read.
    pub fn collect(
        &mut self,
        kernel: &mut Kernel,
        step: usize,
        sample: &mut Sample,
        (first, meanwhile): (usize, &[(usize, Op)]),
    ) {
        self.find_newcomers(kernel, step);
        let entangled = self
            .followed
            .iter()
            .filter_map(|it| Some([it.host?, it.id]));
        let scanned = sample.scan.iter().flat_map(|it| &it.pages).map(|it| it.0);
        let must_read: Vec<ProcessId> = entangled.flatten().chain(scanned).collect();
        let (count, old_frames) = (self.followed.len(), kernel.pages.frames.len());
        for index in 0..=count {
            if index == first % (count + 1) {
                meanwhile.iter().for_each(|(who, op)| kernel.act(*who, *op));
            }
            let Some(&Followed { id, last, .. }) = self.followed.get(index) else {
                break;
            };
            let Some(process) = kernel.process(id).cloned() else {
                sample.gone.push(id);
                continue;
            };
            let has_run = last.is_none_or(|(_, ops)| ops != process.ops);
            if has_run || sample.is_thorough || must_read.contains(&id) {
                let reading = self.read(kernel, index, &process);
                let has_left_group = last.is_none() && (!process.forked || process.space.is_none());
                kernel
                    .events
                    .note_if(self.is_scanning && has_left_group, Event::ScanMissedFork);
                if has_run || last.is_some_and(|it| it.0 != reading) {
                    sample.readings.push(reading);
                }
            }
        }
        self.followed.retain(|it| !sample.gone.contains(&it.id));
        if !meanwhile.is_empty() && self.misses_a_frame_below(old_frames, kernel, step) {
            kernel.events.note(Event::UnlistedForkKeptPages);
        }
    }

    /// Reads the new processes, and notes those that have gone.
    pub fn check_presence(&mut self, kernel: &mut Kernel, step: usize) -> Vec<Reading> {
        self.find_newcomers(kernel, step);
        let mut readings = Vec::new();
        for index in 0..self.followed.len() {
            let followed = &mut self.followed[index];
            match (kernel.process(followed.id).cloned(), &mut followed.last) {
                (Some(process), None) => readings.push(self.read(kernel, index, &process)),
                (None, Some((last, _))) if last.state != ProcessState::Exited => {
                    last.state = ProcessState::Exited;
                    readings.push(*last);
                }
                _ => {}
            }
        }
        readings
    }

    fn find_newcomers(&mut self, kernel: &Kernel, step: usize) {
        let findable = (kernel.processes.iter()).filter(|it| it.step == step && !it.is_unfound);
        for &Process { id, .. } in findable {
            if self.followed.iter().all(|it| it.id != id) {
                self.followed.push(Followed {
                    id,
                    last: None,
                    host: None,
                });
            }
        }
    }

    /// Whether only processes that are yet to be listed map one of the frames below this number.
    fn misses_a_frame_below(&self, end: usize, kernel: &Kernel, step: usize) -> bool {
        let frames = |id| {
            kernel
                .space(id)
                .into_iter()
                .flat_map(|it| &it.ptes)
                .map(|it| it.frame)
        };
        let listed: Vec<usize> = self.followed.iter().flat_map(|it| frames(it.id)).collect();
        let findable = kernel
            .processes
            .iter()
            .filter(|it| it.step == step && !it.is_unfound);
        findable
            .flat_map(|it| frames(it.id))
            .any(|it| it < end && !listed.contains(&it))
    }

    fn read(&mut self, kernel: &mut Kernel, index: usize, process: &Process) -> Reading {
        let state = match process.space.map(|it| &kernel.pages.spaces[it]) {
            None => ProcessState::Exited,
            Some(space) if process.is_vforked => {
                kernel.events.note(Event::GuestRead);
                ProcessState::Guest {
                    rss_bytes: footprint(space).rss_bytes(),
                }
            }
            Some(space) => ProcessState::Owner(AddressSpace {
                exec_id: match space.is_non_dumpable {
                    true => self.guess_exec_id(index, process),
                    false => ExecId(STACKS + space.exec_id),
                },
                forked: process.forked,
                footprint: footprint(space),
            }),
        };
        let reading = Reading {
            id: process.id,
            parent_pid: process.parent.map_or(0, |it| it.pid),
            task: 0,
            name: Name::new(format!("program-{}", process.exec_id).as_bytes()),
            state,
            own: process.own,
            reaped: process.reaped,
            gauges: Default::default(),
        };
        let followed = &mut self.followed[index];
        let is_renamed = followed.last.is_some_and(|it| it.0.name != reading.name);
        let old_exec_id = followed.space().map(|it| it.exec_id);
        followed.last = Some((reading, process.ops));
        followed.host = process.parent.filter(|_| process.is_vforked);
        let is_guessed = kernel.pages.spaces.iter().any(|it| it.is_non_dumpable);
        if let ProcessState::Owner(own) = state {
            kernel.events.note_if(
                is_renamed && old_exec_id == Some(own.exec_id),
                Event::ExecUnnoticed,
            );
            let is_mistaken = self.followed[..index].iter().any(|elder| {
                let pair = elder.space().zip(kernel.space(elder.id));
                pair.is_some_and(|(read, real)| {
                    (read.exec_id == own.exec_id) != (real.exec_id == process.exec_id)
                })
            });
            kernel
                .events
                .note_if(is_mistaken && is_guessed, Event::ForkGroupMistaken);
        }
        reading
    }

    /// The kernel hides a non-dumpable process's stack address, which names its program.
    fn guess_exec_id(&self, index: usize, process: &Process) -> ExecId {
        let parent = self.followed[..index]
            .iter()
            .find(|it| Some(it.id) == process.parent);
        match self.followed[index].space() {
            Some(known) if known.forked == process.forked => known.exec_id,
            _ if process.forked => parent
                .and_then(Followed::space)
                .map_or(ExecId(0), |it| it.exec_id),
            _ => ExecId(process.id.pid.into()),
        }
    }
}

/// Stack addresses are far above any pid.
const STACKS: u64 = 1 << 40;
