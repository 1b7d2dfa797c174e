//! What squeue says of jobs. Only Slurm knows of one that has not started.

use std::hash::{BuildHasher, RandomState};

use steptally_core::name::{escape, printable};
use steptally_core::record::State;
use steptally_core::units::parse_time;

use crate::job_spec::{JobSpec, Target, TaskSet};
pub use crate::slurm_command::Unasked;
use crate::slurm_command::{self, MOST_IDS, is_possible_id, state_named};

/// In the order in which [`Queued::parse`] reads them.
const FIELDS: [&str; 14] = [
    "%i", "%A", "%U", "%T", "%r", "%D", "%C", "%N", "%S", "%M", "%P", "%a", "%q", "%j",
];
/// Slurm allows no larger array.
const MOST_TASKS: u64 = 4_000_001;

/// A line of squeue: a job, or those tasks of an array that still wait together.
#[derive(Debug, Clone)]
pub struct Queued {
    pub id: JobSpec,
    pub job_id: u64,
    pub uid: u32,
    /// squeue's word, which may be a passing one such as `COMPLETING`.
    pub state_name: String,
    pub reason: Option<String>,
    pub node_count: Option<u32>,
    pub cpus: Option<u32>,
    pub node_list: Option<String>,
    /// `None` until it has started.
    pub started_ms: Option<u64>,
    pub elapsed_seconds: u64,
    pub partition: Option<String>,
    pub account: Option<String>,
    pub qos: Option<String>,
    pub name: Option<String>,
}

impl Queued {
    /// The state that sacct gives it meanwhile.
    pub fn state(&self) -> State {
        match self.state_name.as_str() {
            "REQUEUED" | "REQUEUE_FED" | "REQUEUE_HOLD" | "RESV_DEL_HOLD" | "SPECIAL_EXIT"
            | "EXPEDITING" => State::Pending,
            "CONFIGURING" | "COMPLETING" | "RESIZING" | "SIGNALING" | "STAGE_OUT" | "STOPPED" => {
                State::Running
            }
            name => state_named(name).unwrap_or_default(),
        }
    }

    pub fn is_pending(&self) -> bool {
        self.state() == State::Pending
    }

    /// The task ids that the line stands for.
    pub fn tasks(&self) -> Vec<u32> {
        match &self.id.target {
            Target::Task(_, task) => vec![*task],
            Target::Tasks(_, tasks) => tasks.iter().collect(),
            _ => Vec::new(),
        }
    }

    /// How many jobs the line stands for.
    pub fn count(&self) -> u64 {
        match &self.id.target {
            Target::Tasks(_, tasks) => tasks.count(),
            _ => 1,
        }
    }

    /// `job 7 is pending (JobHeldUser)`
    pub fn sentence(&self) -> String {
        let (noun, is, has) = match self.count() {
            1 => ("job", "is", "has"),
            _ => ("jobs", "are", "have"),
        };
        let (id, state) = (&self.id, &self.state_name);
        match (self.state(), &self.reason) {
            (State::Pending, Some(reason)) => format!("{noun} {id} {is} pending ({reason})"),
            (State::Pending, None) => format!("{noun} {id} {is} pending"),
            (it, _) if it.has_ended() && self.started_ms.is_none() => {
                format!("{noun} {id} {has} ended as {state} without starting")
            }
            (it, _) if it.has_ended() => format!("{noun} {id} {has} ended as {state}"),
            _ => format!("{noun} {id} {is} {}", state.to_lowercase()),
        }
    }

    /// The part of this line that `target` means.
    pub fn within(&self, target: &Target) -> Option<Self> {
        let wanted = match target {
            Target::Whole(id) if self.id.target.id() == Some(*id) || self.job_id == *id => {
                return Some(self.clone());
            }
            Target::Component(id, 0) if self.id.target == Target::Whole(*id) => {
                return Some(self.clone());
            }
            Target::Task(_, task) => &TaskSet::of(*task),
            Target::Tasks(_, tasks) => tasks,
            _ => return (self.id.target == *target).then(|| self.clone()),
        };
        let id = target.id().filter(|it| self.id.target.id() == Some(*it))?;
        let tasks = match &self.id.target {
            Target::Task(_, task) => TaskSet::of(*task).among(wanted),
            Target::Tasks(_, tasks) => tasks.among(wanted),
            _ => None,
        }?;
        let target = (tasks.only()).map_or(Target::Tasks(id, tasks), |it| Target::Task(id, it));
        Some(Self {
            id: JobSpec::of(target),
            ..self.clone()
        })
    }

    fn parse(fields: &[&str]) -> Option<Self> {
        let [
            id,
            job_id,
            uid,
            state,
            reason,
            nodes,
            cpus,
            node_list,
            start,
            used,
            partition,
            account,
            qos,
            name,
        ] = *<&[&str; FIELDS.len()]>::try_from(fields).ok()?;
        let label = |it: &str| (!matches!(it, "" | "(null)")).then(|| escape(it.as_bytes()));
        let mut job = Self {
            id: id.trim().parse().ok()?,
            job_id: job_id.parse().ok()?,
            uid: uid.parse().ok()?,
            state_name: printable(state),
            reason: label(reason).filter(|it| it != "None"),
            node_count: nodes.parse().ok(),
            cpus: cpus.parse().ok(),
            node_list: label(node_list),
            started_ms: start
                .parse::<u64>()
                .ok()
                .and_then(|it| it.checked_mul(1000)),
            elapsed_seconds: parse_time(used).map_or(0, |it| it.as_secs()),
            partition: label(partition),
            account: label(account),
            qos: label(qos),
            name: label(name),
        };
        // A pending job's start is a forecast, and Slurm gives one to a job that it ends unstarted.
        let has_run = !job.is_pending() && (job.node_list.is_some() || !job.state().has_ended());
        job.started_ms = job.started_ms.filter(|_| has_run);
        (job.id.target.id().is_some() && job.count() <= MOST_TASKS).then_some(job)
    }
}

/// The lines that one id means. `cluster` is `None` for this one.
pub fn of_job(target: &Target, cluster: Option<&str>) -> Result<Vec<Queued>, Unasked> {
    let Some(id) = target.id() else {
        return ask(
            Some(format!("--jobs={}", JobSpec::of(target.clone()))),
            cluster,
        );
    };
    let lines = of_ids(&[id], cluster)?;
    Ok(lines.iter().filter_map(|it| it.within(target)).collect())
}

/// All of the jobs, arrays and heterogeneous jobs with these ids, and maybe others.
pub fn of_ids(ids: &[u64], cluster: Option<&str>) -> Result<Vec<Queued>, Unasked> {
    let possible = ids.iter().copied().filter(is_possible_id);
    let ids: Vec<String> = possible.map(|it| it.to_string()).collect();
    match ids.len() {
        0 => Ok(Vec::new()),
        1..=MOST_IDS => ask(Some(format!("--jobs={}", ids.join(","))), cluster),
        _ => ask(None, cluster),
    }
}

/// The jobs of one user, or of all.
pub fn of_user(uid: Option<u32>, cluster: Option<&str>) -> Result<Vec<Queued>, Unasked> {
    ask(uid.map(|it| format!("--user={it}")), cluster)
}

fn ask(filter: Option<String>, cluster: Option<&str>) -> Result<Vec<Queued>, Unasked> {
    // A job's name may hold anything, but not a mark that is chosen only now.
    let mark = format!("|{:x}|", RandomState::new().hash_one(()));
    let format = format!("--format={mark}{}{mark}", FIELDS.join(&mark));
    let arguments = ["--noheader", "--all", "--states=all", &format].map(String::from);
    let output = slurm_command::output("squeue", arguments.into_iter().chain(filter), cluster)?;
    let fields: Vec<&str> = output.split(&mark).collect();
    // Before each line's fields stands the end of the line before it.
    let lines = fields.chunks(FIELDS.len() + 1);
    Ok(lines.filter_map(|it| Queued::parse(&it[1..])).collect())
}
