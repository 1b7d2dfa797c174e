//! A record's totals alone, for scans over many jobs: skipping the detail is several times faster.
//!
//! Only the request, the GPUs and the text before `commands` are parsed, provided that this holds every total.
//! Any other line goes to the full parser, so the order of the fields can change the speed but never
//! the result.

use memchr::memmem;
use serde::Deserialize;

use super::figures::{Cpu, Memory, Task};
use super::gpu::Gpu;
use super::outcome::Outcome;
use super::request::Request;
use super::slurm::{SlurmView, Suspension};
use super::step::{FORMAT, Job, Origin, Record, RecordError, Writer};

/// The keys of [`Outline`]'s optional fields, and the escape that could spell one in another way.
const OPTIONAL_KEYS: [&str; 6] = [
    r#""cpus""#,
    r#""suspension""#,
    r#""slurm":"#,
    r#""writer""#,
    r#""ranks_memory""#,
    r"\u",
];

const REQUEST_KEY: &[u8] = br#""request""#;
/// The request and the site have keys of this name too, but neither holds a list of objects.
const GPUS_KEY: &[u8] = br#""gpus":[{"#;

/// No field has a default, so that parsing fails if one comes after `commands`.
/// An optional field but `request` and `gpus` must be in [`OPTIONAL_KEYS`].
#[derive(Deserialize)]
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
    suspension: Option<Suspension>,
    outcome: Outcome,
    slurm: Option<SlurmView>,
    writer: Option<Writer>,
    memory: Memory,
    job_memory: Memory,
    ranks_memory: Option<Memory>,
    cpu: Cpu,
    tasks: Vec<Rank>,
    request: Option<Request>,
    gpus: Option<Vec<Gpu>>,
}

impl Outline {
    /// `None` if the line is cut short, or if a total may come after `commands`.
    fn from_head(line: &[u8]) -> Option<Self> {
        let (head, tail) = line.split_at(memmem::find(line, br#","commands":["#)?);
        let is_whole = tail.trim_ascii_end().ends_with(b"}}");
        let is_in_tail = |key: &&str| memmem::find(tail, key.as_bytes()).is_some();
        if !is_whole || OPTIONAL_KEYS.iter().any(is_in_tail) {
            return None;
        }
        let head = String::from_utf8([head, b"}"].concat()).ok()?;
        let mut outline: Self = serde_json::from_str(&head).ok()?;
        let mut keys = memmem::find_iter(tail, REQUEST_KEY);
        if let Some(at) = keys.next() {
            let value = tail[at + REQUEST_KEY.len()..].strip_prefix(b":")?;
            let request = Request::deserialize(&mut serde_json::Deserializer::from_slice(value));
            let is_only = keys.next().is_none() && outline.request.is_none();
            outline.request = Some(request.ok().filter(|_| is_only)?);
        }
        if let Some(at) = memmem::find(tail, GPUS_KEY) {
            let mut list = serde_json::Deserializer::from_slice(&tail[at + GPUS_KEY.len() - 2..]);
            outline.gpus = Some(Vec::deserialize(&mut list).ok()?);
        }
        (outline.format == FORMAT).then_some(outline)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rank {
    task: u32,
}

impl Record {
    /// Like [`Record::from_line`], but it may leave out all except what identifies the record,
    /// its request, its GPUs, and its memory and CPU totals.
    pub fn outline_from_line(line: &[u8]) -> Result<Self, RecordError> {
        let Some(outline) = Outline::from_head(line) else {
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
            suspension: outline.suspension,
            outcome: outline.outcome,
            slurm: outline.slurm,
            writer: outline.writer,
            memory: outline.memory,
            job_memory: outline.job_memory,
            ranks_memory: outline.ranks_memory,
            cpu: outline.cpu,
            request: outline.request,
            gpus: outline.gpus.unwrap_or_default(),
            tasks: first_task.into_iter().collect(),
            ..Self::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bounds::Bounds;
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

    #[test]
    fn the_order_of_the_fields_does_not_change_an_outline() {
        let memory = |bytes| Memory::new(Bounds::exact(bytes), Some(9), bytes);
        // No field of an outline has its default here, and there is no detail to leave out.
        let record = Record {
            format: FORMAT,
            origin: Origin::Run,
            job: Job {
                job_id: 7,
                ..Job::default()
            },
            step: "0".into(),
            node: "a".into(),
            node_count: 2,
            cpus: Some(4),
            started_ms: 5,
            elapsed_seconds: 6.0,
            suspension: Some(Suspension::default()),
            outcome: Outcome::Failed,
            slurm: Some(SlurmView::default()),
            writer: Some(Writer::default()),
            request: Some(Request {
                comment: Some(r#""request":{}"#.into()),
                ..Request::default()
            }),
            gpus: vec![Gpu::default()],
            memory: memory(1),
            job_memory: memory(2),
            ranks_memory: Some(memory(3)),
            cpu: Cpu {
                user_seconds: 2.0,
                system_seconds: 1.0,
            },
            tasks: vec![Task {
                task: 3,
                ..Task::default()
            }],
            ..Record::default()
        };
        let serde_json::Value::Object(fields) = serde_json::json!(record) else {
            panic!("a record is an object");
        };
        for (moved, value) in &fields {
            let usual = fields.iter().filter(|(key, _)| *key != moved);
            let (last, first): (Vec<_>, Vec<_>) = usual
                .map(|(key, value)| format!(r#""{key}":{value}"#))
                .partition(|it| it.starts_with(r#""commands""#) || it.starts_with(r#""effort""#));
            let escaped = format!(r"\u{:04x}{}", moved.as_bytes()[0], &moved[1..]);
            let others = [first, last].concat();
            for key in [moved, &escaped] {
                for place in 0..=others.len() {
                    let mut all = others.clone();
                    all.insert(place, format!(r#""{key}":{value}"#));
                    let line = format!("{{{}}}", all.join(","));
                    let outline = Record::outline_from_line(line.as_bytes()).unwrap();
                    assert_eq!(outline, record, "{line}");
                }
            }
        }
    }
}
