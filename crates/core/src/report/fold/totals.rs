//! What all of a run's records add up to, for each step, each node and each command.

use std::collections::BTreeMap;

use super::scope::NodeSteps;
use super::source::{Budget, TooHeavy};
use crate::record::{ALLOCATION, Command, Cpu, Io, Memory, Outcome, Record, Waiting};
use crate::report::gpus::NodeGpus;
use crate::report::step::{Step, StepOrder, merge_ranks};
use crate::report::weight::gpu_weight_bytes;

/// Further names count as [`Command::OTHERS`].
const MOST_COMMANDS: usize = 10_000;

#[derive(Debug, Default)]
pub(super) struct Totals {
    pub steps: BTreeMap<StepOrder, StepTotals>,
    pub nodes: BTreeMap<String, (Memory, Cpu)>,
    pub commands: BTreeMap<String, Command>,
    pub waiting: Waiting,
    pub gpus: BTreeMap<String, NodeGpus>,
}

#[derive(Debug)]
pub(super) struct StepTotals {
    pub memory: Memory,
    pub cpu: Cpu,
    /// `None` if a node did not say.
    pub cpus: Option<u32>,
    pub nodes_heard: usize,
    pub outcome: Outcome,
    started_ms: u64,
    updated_ms: u64,
    suspended_seconds: f64,
    io: Io,
    node_count: u32,
}

impl Totals {
    pub fn add(&mut self, steps: &NodeSteps, budget: &mut Budget) -> Result<(), TooHeavy> {
        for (order, ranks) in steps.iter().filter(|(_, it)| it[0].step != ALLOCATION) {
            let (node, figures) = (&ranks[0].node, ranks.iter().map(figures_of));
            let merged = merge_ranks(figures.collect());
            if let Some(step) = self.steps.get_mut(order) {
                step.add(&merged);
            } else {
                budget.spend_on_entry(&order.2)?;
                self.steps.insert(order.clone(), StepTotals::of(&merged));
            }
            if !self.nodes.contains_key(node) {
                budget.spend_on_entry(node)?;
            }
            let (memory, cpu) = self.nodes.entry(node.clone()).or_default();
            *memory = memory.higher(merged.memory).higher(merged.job_memory);
            *cpu = [*cpu, merged.cpu].into_iter().sum();
            self.add_waiting(&merged.waiting);
            for command in ranks.iter().flat_map(|it| &it.commands) {
                self.add_command(command, budget)?;
            }
        }
        Ok(())
    }

    /// `steps` are all of one node's.
    pub fn add_gpus(
        &mut self,
        steps: &NodeSteps,
        is_detailed: bool,
        budget: &mut Budget,
    ) -> Result<(), TooHeavy> {
        let records = steps.values().flatten();
        if let Some((record, mut gpus)) = records.clone().next().zip(NodeGpus::of(records)) {
            if !is_detailed {
                gpus.shorten();
            }
            // The report has a copy of each.
            budget.spend(2 * gpus.gpus.iter().map(gpu_weight_bytes).sum::<usize>() as u64)?;
            self.gpus.insert(record.node.clone(), gpus);
        }
        Ok(())
    }

    fn add_waiting(&mut self, part: &Waiting) {
        let add_seconds = |sum: &mut Option<f64>, part: Option<f64>| {
            *sum = part.map(|it| it + sum.unwrap_or(0.0)).or(*sum);
        };
        let add_bytes = |sum: &mut Option<u64>, part: u64| {
            *sum = Some(part.saturating_add(sum.unwrap_or(0)));
        };
        let total = &mut self.waiting;
        add_seconds(&mut total.cpu_wait_seconds, part.cpu_wait_seconds);
        add_seconds(&mut total.blocked_seconds, part.blocked_seconds);
        if let Some((read, written)) = part.storage_read_bytes.zip(part.storage_write_bytes) {
            add_bytes(&mut total.storage_read_bytes, read);
            add_bytes(&mut total.storage_write_bytes, written);
        }
    }

    fn add_command(&mut self, part: &Command, budget: &mut Budget) -> Result<(), TooHeavy> {
        let has_place =
            self.commands.len() < MOST_COMMANDS || self.commands.contains_key(&part.name);
        let name = if has_place {
            &part.name
        } else {
            Command::OTHERS
        };
        if !self.commands.contains_key(name) {
            budget.spend_on_entry(name)?;
        }
        let total = self.commands.entry(name.into()).or_insert_with(|| Command {
            name: name.into(),
            ..Command::default()
        });
        total.count = total.count.saturating_add(part.count);
        total.cpu = [total.cpu, part.cpu].into_iter().sum();
        total.io = [total.io, part.io].into_iter().sum();
        total.largest_bytes = total.largest_bytes.max(part.largest_bytes);
        Ok(())
    }
}

impl StepTotals {
    fn of(first: &Record) -> Self {
        Self {
            memory: first.memory,
            cpu: [first.cpu].into_iter().sum(),
            cpus: first.cpus,
            nodes_heard: 1,
            outcome: first.outcome,
            started_ms: first.started_ms,
            updated_ms: first.updated_ms(),
            suspended_seconds: first.suspended_seconds().max(0.0),
            io: first.io,
            node_count: first.node_count,
        }
    }

    fn add(&mut self, node: &Record) {
        if node.memory.peak_bytes >= self.memory.peak_bytes {
            self.memory = node.memory;
        }
        self.cpu = [self.cpu, node.cpu].into_iter().sum();
        self.cpus = self.cpus.and_then(|it| it.checked_add(node.cpus?));
        self.nodes_heard += 1;
        self.outcome = self.outcome.max(node.outcome);
        self.started_ms = self.started_ms.min(node.started_ms);
        self.updated_ms = self.updated_ms.max(node.updated_ms());
        self.suspended_seconds = self.suspended_seconds.max(node.suspended_seconds());
        self.io = [self.io, node.io].into_iter().sum();
        self.node_count = self.node_count.max(node.node_count);
    }

    /// Gives a step that was made of some of its records the figures of all.
    pub fn complete(&self, step: &mut Step) {
        let wall_seconds = (self.updated_ms - self.started_ms) as f64 / 1000.0;
        // No `..`, so that a new field of a step cannot be forgotten here.
        *step = Step {
            step: std::mem::take(&mut step.step),
            outcome: self.outcome,
            elapsed_seconds: (wall_seconds - self.suspended_seconds).max(0.0),
            memory: self.memory,
            cpu: self.cpu,
            io: self.io,
            node_count: self.node_count,
            folded_nodes: self.nodes_heard.saturating_sub(step.nodes.len()),
            nodes: std::mem::take(&mut step.nodes),
        };
    }
}

/// What the totals need of a record, none of which is on the heap.
fn figures_of(record: &Record) -> Record {
    Record {
        node_count: record.node_count,
        cpus: record.cpus,
        started_ms: record.started_ms,
        elapsed_seconds: record.elapsed_seconds,
        suspension: record.suspension,
        outcome: record.outcome,
        memory: record.memory,
        job_memory: record.job_memory,
        ranks_memory: record.ranks_memory,
        cpu: record.cpu,
        io: record.io,
        waiting: record.waiting,
        ..Record::default()
    }
}
