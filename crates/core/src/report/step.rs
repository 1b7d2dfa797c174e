//! Merges the records of one step's nodes and ranks.

use std::collections::BTreeMap;

use serde::Serialize;

use super::gpus::{NodeGpus, as_steps_own};
use crate::record::{Cpu, Io, Job, Memory, Outcome, Record};

/// The name of the step through which `steptally top` looks into a job. Its end is not the job's.
pub const WATCHER: &str = "steptally-top";

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Step {
    pub step: String,
    pub outcome: Outcome,
    /// Suspended time is left out.
    pub elapsed_seconds: f64,
    pub memory: Memory,
    pub cpu: Cpu,
    pub io: Io,
    /// How many nodes it ran on. `nodes` has those whose records have arrived.
    pub node_count: u32,
    pub nodes: Vec<Record>,
    /// How many further records have arrived, which a large job's report has only in its totals.
    #[serde(skip)]
    pub folded_nodes: usize,
}

impl Step {
    /// How many of its nodes have sent a record.
    pub fn nodes_heard(&self) -> usize {
        self.nodes.len() + self.folded_nodes
    }

    pub fn is_suspended(&self) -> bool {
        self.nodes.iter().any(Record::is_suspended)
    }

    pub fn is_watcher(&self) -> bool {
        let name = self.nodes.first().and_then(|it| it.job.name.as_deref());
        name == Some(WATCHER) && self.step != "batch"
    }

    pub(super) fn of(records: Vec<Record>) -> Self {
        let mut by_node: BTreeMap<String, Vec<Record>> = BTreeMap::new();
        for record in records {
            by_node.entry(record.node.clone()).or_default().push(record);
        }
        let nodes: Vec<Record> = by_node.into_values().map(merge_ranks).collect();
        let heaviest = nodes.iter().max_by_key(|it| it.memory.peak_bytes);
        let suspended_seconds = nodes
            .iter()
            .map(Record::suspended_seconds)
            .fold(0.0, f64::max);
        Self {
            step: nodes.first().map(|it| it.step.clone()).unwrap_or_default(),
            outcome: nodes.iter().map(|it| it.outcome).max().unwrap_or_default(),
            elapsed_seconds: (span(&nodes).1 - suspended_seconds).max(0.0),
            memory: heaviest.map(|it| it.memory).unwrap_or_default(),
            cpu: nodes.iter().map(|it| it.cpu).sum(),
            io: nodes.iter().map(|it| it.io).sum(),
            node_count: nodes.iter().map(|it| it.node_count).max().unwrap_or(0),
            nodes,
            folded_nodes: 0,
        }
    }
}

pub(super) type StepOrder = (u8, u64, String);

pub(super) fn step_order(step: &str) -> StepOrder {
    match (step, step.parse()) {
        (_, Ok(number)) => (1, number, String::new()),
        ("extern", _) => (2, 0, String::new()),
        _ => (0, 0, step.to_owned()),
    }
}

pub(super) fn is_numbered(order: &StepOrder) -> bool {
    order.0 == 1
}

/// A record as if its step were the whole job.
pub(super) fn alone(record: Record) -> Record {
    Record {
        job_memory: record.memory,
        request: None,
        gpus: record.gpus.into_iter().map(as_steps_own).collect(),
        slurm: None,
        job: Job {
            is_one_step: true,
            ..record.job
        },
        ..record
    }
}

/// Each `steptally run` of a step writes its own record. The heaviest one lends its detail.
pub(super) fn merge_ranks(mut ranks: Vec<Record>) -> Record {
    let (started_ms, elapsed_seconds) = span(&ranks);
    ranks.sort_by_key(|it| it.memory.peak_bytes);
    let has_gpus = ranks.len() > 1 && ranks.iter().any(|it| !it.gpus.is_empty());
    let gpus = has_gpus.then(|| NodeGpus::of(ranks.iter())).flatten();
    let mut merged = ranks.pop().unwrap_or_default();
    if let Some(together) = gpus {
        merged.gpus = together.gpus;
    }
    merged.memory = merged
        .memory
        .higher(merged.ranks_memory.unwrap_or_default());
    for rank in ranks {
        let together = rank.ranks_memory.unwrap_or_default();
        merged.memory = merged.memory.higher(rank.memory).higher(together);
        merged.job_memory = merged.job_memory.higher(rank.job_memory);
        merged.outcome = merged.outcome.max(rank.outcome);
        merged.cpu = [merged.cpu, rank.cpu].into_iter().sum();
        merged.io = [merged.io, rank.io].into_iter().sum();
        // A record does not say how its gauges combine. Each rank's commands keep theirs.
        merged.gauges.clear();
        merged.complete &= rank.complete;
        merged.tasks.extend(rank.tasks);
        merged.commands.extend(rank.commands);
        merged.events.extend(rank.events);
    }
    merged.tasks.sort_by_key(|task| task.task);
    Record {
        started_ms,
        elapsed_seconds,
        ..merged
    }
}

/// The start of the first record, and the time until the end of the last.
pub(super) fn span<'a>(records: impl IntoIterator<Item = &'a Record> + Clone) -> (u64, f64) {
    let starts = records.clone().into_iter().map(|it| it.started_ms);
    let start_ms = starts.min().unwrap_or(0);
    let end_ms = records
        .into_iter()
        .map(Record::updated_ms)
        .max()
        .unwrap_or(0);
    (start_ms, (end_ms - start_ms) as f64 / 1000.0)
}
