//! The step's processes on one GPU. One that has left holds no memory, and keeps its time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use steptally_core::name::Name;
use steptally_core::record::{Command, Gpu, GpuCommand, GpuLevel, GpuProcess};

use super::message::REMEMBERED_NS;
use crate::observation::ProcessId;

/// Beyond this many that have left, the least important stay only in their commands' totals.
const MOST_DEPARTED: usize = 32;
/// A process that the helper names again after its end must not count as a new one.
const RECENT_SECONDS: f64 = REMEMBERED_NS as f64 / 1e9 + 1.0;
const MOST_COMMANDS: usize = 16;
const PROCESSES_KEPT: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Clients {
    processes: BTreeMap<ProcessId, GpuProcess>,
    /// When each of those was last named, by `clock_seconds`, if that was recently.
    recent: BTreeMap<ProcessId, f64>,
    clock_seconds: f64,
    folded: BTreeMap<String, GpuCommand>,
    /// Work that was done while no process was listed.
    unseen_seconds: f64,
}

impl Clients {
    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    /// Takes in those of a reading that covers `seconds`, each with whether it is live.
    pub fn update(&mut self, seen: &[((ProcessId, Name), bool, GpuLevel)], seconds: f64) {
        self.processes.values_mut().for_each(|it| it.now = None);
        self.clock_seconds += seconds;
        (self.recent).retain(|_, at| *at + RECENT_SECONDS > self.clock_seconds);
        for &((id, name), is_live, level) in seen {
            self.recent.insert(id, self.clock_seconds);
            let process = self.processes.entry(id).or_default();
            (process.pid, process.name) = (id.pid, name.to_string());
            let busy = level.utilization.map(|it| it * seconds);
            let parts = process.busy_seconds.into_iter().chain(busy);
            process.busy_seconds = parts.reduce(|a, b| a + b);
            process.largest_bytes = process.largest_bytes.max(level.memory_bytes);
            process.now = is_live.then_some(level);
        }
        while self.processes.len() > self.recent.len() + MOST_DEPARTED {
            let departed = (self.processes.iter()).filter(|(id, _)| !self.recent.contains_key(id));
            let least = departed.min_by_key(|(_, it)| it.importance());
            let least = least.map(|(id, _)| *id);
            if let Some(process) = least.and_then(|it| self.processes.remove(&it)) {
                fold(&mut self.folded, &process);
            }
        }
    }

    pub fn add_unseen(&mut self, seconds: f64) {
        self.unseen_seconds += seconds;
    }

    pub fn fill(&self, gpu: &mut Gpu, is_running: bool) {
        let mut commands = self.folded.clone();
        let mut processes = Vec::from_iter(self.processes.values().cloned());
        processes
            .iter_mut()
            .for_each(|it| it.now = it.now.filter(|_| is_running));
        processes.sort_by_key(|it| Reverse(it.importance()));
        processes.iter().for_each(|it| fold(&mut commands, it));
        processes.truncate(PROCESSES_KEPT);
        gpu.commands = commands.into_values().collect();
        gpu.commands
            .extend((self.unseen_seconds > 0.0).then(|| GpuCommand {
                name: Command::UNSEEN.into(),
                busy_seconds: Some(self.unseen_seconds),
                ..GpuCommand::default()
            }));
        let busy = gpu.commands.iter().filter_map(|it| it.busy_seconds);
        gpu.busy_seconds = Some(busy.fold(0.0, |a, b| a + b));
        gpu.processes = processes;
        let times = (gpu.commands.iter_mut().map(|it| &mut it.busy_seconds))
            .chain(gpu.processes.iter_mut().map(|it| &mut it.busy_seconds))
            .chain([&mut gpu.busy_seconds]);
        for seconds in times.flatten() {
            *seconds = (*seconds * 1000.0).round() / 1000.0;
        }
    }
}

fn fold(commands: &mut BTreeMap<String, GpuCommand>, process: &GpuProcess) {
    let name = match commands.len() < MOST_COMMANDS || commands.contains_key(&process.name) {
        true => &process.name,
        false => Command::OTHERS,
    };
    let part = GpuCommand {
        name: name.into(),
        count: 1,
        busy_seconds: process.busy_seconds,
        largest_bytes: process.largest_bytes,
    };
    (commands.entry(name.into()).and_modify(|it| it.add(&part))).or_insert(part);
}
