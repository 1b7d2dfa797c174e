//! A record's totals alone, for scans over many jobs: skipping the detail is several times faster.

use serde::Deserialize;

use super::figures::{Cpu, Memory, Task};
use super::step::{FORMAT, Job, Origin, Outcome, Record, RecordError, Writer};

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
    tasks: Option<Vec<Rank>>,
}

impl Outline {
    /// We write the totals first and the tasks after them, so the rest need not be parsed.
    /// `None` for a line that is cut short or in another order.
    fn from_head(line: &[u8]) -> Option<Self> {
        let is_whole = line.trim_ascii_end().ends_with(b"}}");
        let end = memchr::memmem::find(line, br#","commands":["#).filter(|_| is_whole)?;
        let head = String::from_utf8([&line[..end], b"}"].concat()).ok()?;
        let outline: Self = serde_json::from_str(&head).ok()?;
        (outline.format == FORMAT && outline.tasks.is_some()).then_some(outline)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rank {
    task: u32,
}

impl Record {
    /// Like [`Record::from_line`], but only with what identifies it and its memory and CPU totals.
    pub fn outline_from_line(line: &[u8]) -> Result<Self, RecordError> {
        let Some(outline) = Outline::from_head(line) else {
            return Self::from_line(line);
        };
        let first_task = outline.tasks.iter().flatten().next().map(|it| Task {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Point;

    #[test]
    fn an_outline_has_the_totals_and_skips_the_detail() {
        let totals = Record {
            format: FORMAT,
            node: r#"a,"commands":["#.into(),
            cpu: Cpu {
                user_seconds: 2.0,
                system_seconds: 1.0,
            },
            ..Record::default()
        };
        let line = Record {
            timeline: vec![Point::default()],
            ..totals.clone()
        }
        .to_line();
        assert_eq!(Record::outline_from_line(line.as_bytes()).unwrap(), totals);
        assert!(Record::outline_from_line(&line.as_bytes()[..line.len() - 9]).is_err());
    }
}
