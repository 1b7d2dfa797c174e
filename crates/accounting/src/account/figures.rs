//! Writes an account's figures into a record.

use std::collections::BTreeMap;

use steptally_core::bounds::tolerance;
use steptally_core::record::{Command, Memory, Now, Record, Task};

use super::sightings::sightings;
use super::state::{Account, TaskAccount};
use crate::enforceable::EnforceableBytes;
use crate::gauge::Gauges;
use crate::observation::{Exit, TaskId};
use crate::totals::Total;
use crate::usage::Usage;

const COMMANDS_KEPT: usize = 24;

/// One task's part of the step.
#[derive(Debug, Clone, Copy, Default)]
pub struct TaskShare {
    /// `None` for processes that were adopted.
    pub root_pid: Option<u32>,
    pub usage: Usage,
    /// Its part of the step's peak. The parts add up to the peak.
    pub peak_bytes: u64,
    /// An even part of the step's enforceable memory. Slurm shows only the mean, and may kill on the sum.
    pub now: EnforceableBytes,
}

impl Account {
    /// Fills in all that the account measures. The limit in `record.memory` stays.
    pub fn fill(&self, record: &mut Record) {
        let peak = self.memory.peak();
        let (live_processes, dead_processes) = self.population();
        record.elapsed_seconds = self.elapsed_seconds();
        record.memory = Memory::new(peak, record.memory.limit_bytes, self.rss_sum_peak.bytes);
        record.rss_sum_processes = self.rss_sum_peak.processes;
        record.rss_sum_file_bytes = self.rss_sum_peak.file_bytes;
        record.doubt = self.memory.peak_doubt().filter(|_| peak.is_wide());
        record.with_kernel_peak_bytes = self.with_kernel_peak_bytes.max(peak.best);
        record.with_unchecked_peak_bytes = Some(self.with_unchecked_peak.bytes().min(peak.max))
            .filter(|it| *it > peak.best + tolerance(peak.best));
        record.peak_seconds = self.at_peak.seconds;
        record.at_peak = self.at_peak.breakdown;
        record.peak_process_count = self.at_peak.process_count;
        record.peak_processes = self.at_peak.tree.clone();
        // Once the tasks have ended no process is listed, so that records stay small.
        let (live, dead) = match self.running_roots().next() {
            Some(_) => sightings(&self.table, &self.memory, &self.recently_dead),
            None => Default::default(),
        };
        record.now = Some(Now {
            memory_bytes: self.totals.memory_bytes,
            live_processes,
            dead_processes,
            live,
            dead,
        });
        record.cpu = self.usage().into();
        record.io = self.usage().into();
        record.tasks = self.task_figures();
        record.commands = self.command_figures();
        record.gauges = self.gauges().by_name();
        record.timeline = self.timeline.points();
        self.details.fill(record, self.usage());
    }

    /// In order of rank.
    pub fn task_shares(&self) -> Vec<TaskShare> {
        let weights = &self.at_peak.task_weights;
        let sum: u64 = weights.values().sum();
        let peak = self.memory.peak();
        let share = |(id, task): (&TaskId, &TaskAccount)| {
            let part = match sum {
                0 => 1.0 / self.tasks.len() as f64,
                _ => weights.get(id).map_or(0.0, |it| *it as f64 / sum as f64),
            };
            TaskShare {
                root_pid: task.root.map(|it| it.pid),
                usage: task.ledger.total(),
                peak_bytes: (peak.best as f64 * part) as u64,
                now: EnforceableBytes::of(&self.memory).divided(self.tasks.len()),
            }
        };
        self.tasks.iter().map(share).collect()
    }

    /// The gauges of all processes, live and dead.
    fn gauges(&self) -> Gauges {
        let departed = self.tasks.values().map(|task| task.departed.gauges);
        let in_table = self.table.iter().map(|prec| prec.gauges);
        (departed.chain(in_table)).fold(Gauges::default(), Gauges::combined)
    }

    fn task_figures(&self) -> Vec<Task> {
        let mut totals: BTreeMap<TaskId, Total> = self
            .tasks
            .iter()
            .map(|(id, task)| (*id, task.departed))
            .collect();
        for prec in self.table.iter() {
            totals.entry(prec.task).or_default().add(prec);
        }
        (self
            .tasks
            .iter()
            .zip(totals.values())
            .zip(self.task_shares()))
        .map(|(((id, task), total), share)| {
            let (exit_code, signal) = match task.exit {
                Some(Exit::Code(code)) => (Some(code), None),
                Some(Exit::Signal(signal)) => (None, Some(signal)),
                None => (None, None),
            };
            Task {
                task: *id,
                count: total.count,
                cpu: task.ledger.total().into(),
                largest_bytes: total.largest_bytes,
                peak_share_bytes: share.peak_bytes,
                io: task.ledger.total().into(),
                exit_code,
                signal,
            }
        })
        .collect()
    }

    fn command_figures(&self) -> Vec<Command> {
        let mut commands = self.commands.clone();
        self.table.iter().for_each(|prec| commands.add(prec));
        let (named, others) = commands.top(COMMANDS_KEPT);
        let seen = others.usage + named.iter().map(|(_, total)| total.usage).sum();
        let unseen = Total {
            usage: self.sampled_usage().minus(seen),
            ..Total::default()
        };
        let named = named
            .into_iter()
            .map(|(name, total)| (name.to_string(), total));
        let sums = [
            (Command::OTHERS.to_owned(), others),
            (Command::UNSEEN.to_owned(), unseen),
        ];
        named
            .chain(
                sums.into_iter()
                    .filter(|(_, total)| *total != Total::default()),
            )
            .map(|(name, total)| Command {
                name,
                count: total.count,
                cpu: total.usage.into(),
                largest_bytes: total.largest_bytes,
                io: total.usage.into(),
                gauges: total.gauges.by_name(),
            })
            .collect()
    }
}
