//! A record's totals alone, for scans over many jobs: skipping the detail is several times faster.

use serde::Deserialize;

use super::{Cpu, FORMAT, Job, Memory, Origin, Outcome, Record, RecordError, Task, Writer};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    format: u32,
    origin: Origin,
    job: Job,
    step: String,
    node: String,
    node_count: u32,
    cpus: Option<u32>,
    started_ms: u64,
    elapsed_seconds: f64,
    outcome: Outcome,
    writer: Option<Writer>,
    memory: Memory,
    job_memory: Memory,
    ranks_memory: Option<Memory>,
    cpu: Cpu,
    tasks: Vec<Rank>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rank {
    task: u32,
}

impl Record {
    /// Like [`Record::from_line`], but only with what identifies it and its memory and CPU totals.
    pub fn outline_from_line(line: &[u8]) -> Result<Self, RecordError> {
        let outline = serde_json::from_slice::<Outline>(line).ok();
        let Some(outline) = outline.filter(|it| it.format == FORMAT) else {
            return Self::from_line(line);
        };
        let first_task = outline.tasks.first().map(|it| Task {
            task: it.task,
            ..Task::default()
        });
        Ok(Self {
            format: outline.format,
            origin: outline.origin,
            job: outline.job,
            step: outline.step,
            node: outline.node,
            node_count: outline.node_count,
            cpus: outline.cpus,
            started_ms: outline.started_ms,
            elapsed_seconds: outline.elapsed_seconds,
            outcome: outline.outcome,
            writer: outline.writer,
            memory: outline.memory,
            job_memory: outline.job_memory,
            ranks_memory: outline.ranks_memory,
            cpu: outline.cpu,
            tasks: first_task.into_iter().collect(),
            ..Self::default()
        })
    }
}
