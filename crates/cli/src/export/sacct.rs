//! What slurmdbd has of a job. Its owner cannot alter that, as they can a record.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use steptally_core::record::State;
use steptally_core::report::Report;
use steptally_core::units::parse_size;
use steptally_slurm::host_list;

use super::allocation::Allocation;
use crate::job_spec::{JobSpec, Target};
use crate::lookup::Gap;
use crate::slurm_command::{self, Unasked, state_named};

/// In the order in which [`Row::parse`] reads them.
const FIELDS: [&str; 11] = [
    "JobID",
    "JobIDRaw",
    "Cluster",
    "UID",
    "State",
    "Start",
    "End",
    "ElapsedRaw",
    "NodeList",
    "AllocTRES",
    "AdminComment",
];
/// A node's clock may differ from slurmctld's by so much.
const SLACK_SECONDS: u64 = 5;

/// The last run of a job.
#[derive(Debug, Clone)]
pub struct Row {
    /// The id that means it alone. The plain id of an array or a heterogeneous job means all of it.
    pub id: JobSpec,
    pub job_id: u64,
    pub cluster: String,
    pub uid: u32,
    pub state: State,
    /// Unix time.
    pub start_seconds: Option<u64>,
    pub end_seconds: Option<u64>,
    pub allocation: Allocation,
    pub comment: String,
    steps: Vec<StepRow>,
}

#[derive(Debug, Clone)]
struct StepRow {
    name: String,
    has_ended: bool,
    elapsed_seconds: u64,
}

/// The rows that `sacctmgr modify job` would change for this id. `cluster` is `None` for this one.
pub fn rows(target: &Target, cluster: Option<&str>, with_steps: bool) -> Result<Vec<Row>, Unasked> {
    // A comment may hold any text, newlines included, but not this.
    let delimiter = format!("|{:016x}|", RandomState::new().hash_one(()));
    let arguments = [
        format!("--jobs={}", JobSpec::of(target.clone())),
        format!("--format={}", FIELDS.join(",")),
        format!("--delimiter={delimiter}"),
        "--noconvert".into(),
        if with_steps { "-np" } else { "-Xnp" }.into(),
    ];
    let command = slurm_command::command("sacct", arguments, cluster);
    Ok(parse(&slurm_command::answer("sacct", command)?, &delimiter))
}

fn parse(output: &str, delimiter: &str) -> Vec<Row> {
    let mut rows: Vec<Row> = Vec::new();
    // Each field ends in the delimiter, so a row's newline comes before the next row's id.
    let fields = Vec::from_iter(output.split(delimiter));
    for &fields in fields.as_chunks::<{ FIELDS.len() }>().0 {
        let [_, raw_id, _, _, _, _, end, elapsed, ..] = fields;
        let Some((job_id, step)) = raw_id.split_once('.') else {
            rows.extend(Row::parse(fields));
            continue;
        };
        if let Some(row) = (rows.last_mut()).filter(|it| job_id.parse() == Ok(it.job_id)) {
            row.steps.push(StepRow {
                // A heterogeneous step is `0+1`.
                name: step.split('+').next().unwrap_or_default().into(),
                has_ended: end.parse::<u64>().is_ok(),
                elapsed_seconds: elapsed.parse().unwrap_or(0),
            });
        }
    }
    rows
}

impl Row {
    fn parse(fields: [&str; FIELDS.len()]) -> Option<Self> {
        let [
            id,
            job_id,
            cluster,
            uid,
            state,
            start,
            end,
            elapsed,
            nodes,
            tres,
            comment,
        ] = fields;
        let amount =
            |name: &str| (tres.split(',')).find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
        Some(Self {
            id: id.trim_start().parse().ok()?,
            job_id: job_id.parse().ok()?,
            cluster: cluster.into(),
            uid: uid.parse().ok()?,
            state: state_named(state).unwrap_or_default(),
            start_seconds: start.parse().ok(),
            end_seconds: end.parse().ok(),
            allocation: Allocation {
                nodes: host_list::expand(nodes).unwrap_or_default(),
                elapsed_seconds: elapsed.parse().ok()?,
                cpus: amount("cpu").and_then(|it| it.parse().ok()).unwrap_or(1),
                memory_bytes: amount("mem").and_then(|it| parse_size(it).ok()),
                gpus: amount("gres/gpu").and_then(|it| it.parse().ok()),
            },
            comment: comment.into(),
            steps: Vec::new(),
        })
    }

    /// Whether no further run is known to follow.
    pub fn has_ended(&self) -> bool {
        self.end_seconds.is_some() && self.state.has_ended() && self.state != State::Requeued
    }

    /// A step hands in its records before it tells Slurm of its end.
    pub fn have_steps_ended(&self) -> bool {
        self.steps.iter().all(|it| it.has_ended)
    }

    /// Whether the report is of this run.
    pub fn holds(&self, report: &Report) -> bool {
        let to = (self.end_seconds).map_or(u64::MAX, |it| it.saturating_add(SLACK_SECONDS));
        let during = |from: u64| from.saturating_sub(SLACK_SECONDS)..=to;
        (report.job.job_id, report.job.uid) == (self.job_id, self.uid)
            && (self.start_seconds)
                .is_some_and(|it| during(it).contains(&(report.started_ms / 1000)))
    }

    /// What the report lacks. A step that failed to launch has no record, and the extern step may have none.
    pub fn gap_in(&self, report: &Report) -> Option<Gap> {
        let heard = BTreeSet::from_iter(report.steps.iter().map(|it| &it.step));
        let mut due =
            (self.steps.iter()).filter(|it| it.elapsed_seconds > 1 && it.name != "extern");
        let unheard = due.find(|it| !heard.contains(&it.name));
        Gap::of(report).or(unheard.map(|it| Gap::Unheard(it.name.clone())))
    }
}
