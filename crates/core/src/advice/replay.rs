//! What advice would have been worth to past jobs, each sized only from those that started before it.

use serde::Serialize;

use super::output::{Advice, Settings};
use super::run::{Run, with_redoing};
use super::varied::busy_cpus;
use super::varied_memory::least_request_bytes;
use crate::label::{counted, name_jobs};
use crate::record::Outcome;
use crate::units::GIB;

/// Advice is renewed whenever the runs have grown by their number over this, so the work is linear.
const RENEWAL_DIVISOR: usize = 16;
/// One run is too few to size another that may have another input.
const LEAST_RUNS: usize = 2;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Replay {
    /// The jobs that had enough runs before them, and finished or are known to need a retry.
    pub jobs: usize,
    /// What they held, with their earlier attempts that ran out of memory or time.
    pub allocated_gib_hours: f64,
    pub allocated_core_hours: f64,
    /// How much less they would have held. It is negative if they would have held more.
    pub saved_gib_hours: f64,
    pub saved_core_hours: f64,
    /// The jobs that the first attempt would have been too small or too short for.
    pub retried_jobs: Vec<String>,
    /// Those of them that no attempt would have done for. Each also counts as run again as it was.
    pub failed_jobs: Vec<String>,
}

impl Replay {
    pub fn of(runs: &[Run], settings: &Settings) -> Self {
        let judging = Settings {
            is_for_rule: true,
            ..settings.clone()
        };
        let mut replay = Self::default();
        let (mut history, mut finished, mut renewal) = (Vec::new(), 0, 0);
        let mut advice = None;
        for (run, is_redone) in with_redoing(runs, settings) {
            if history.len() >= renewal && finished >= settings.min_runs.max(LEAST_RUNS) {
                advice = Advice::default().add_from(&history, settings);
                renewal = history.len() + 1 + history.len() / RENEWAL_DIVISOR;
            }
            let is_killed = run.memory.after_kill_bytes.is_some();
            match &advice {
                Some(advice) if run.has_finished() => replay.judge(run, advice, &judging),
                Some(_)
                    if is_redone
                        && run.work.is_some()
                        && (is_killed || run.outcome == Outcome::Timeout) =>
                {
                    replay.add_actual(run)
                }
                Some(advice) if is_killed && !is_redone => {
                    replay.judge_killed(run, advice, &judging)
                }
                _ => {}
            }
            // A job is not sized from its own attempts that failed.
            history.extend((run.has_begun_work() && !is_redone).then_some(run));
            finished += usize::from(run.has_finished());
        }
        replay
    }

    pub fn add(&mut self, other: &Self) {
        self.jobs += other.jobs;
        self.allocated_gib_hours += other.allocated_gib_hours;
        self.allocated_core_hours += other.allocated_core_hours;
        self.saved_gib_hours += other.saved_gib_hours;
        self.saved_core_hours += other.saved_core_hours;
        self.retried_jobs.extend_from_slice(&other.retried_jobs);
        self.failed_jobs.extend_from_slice(&other.failed_jobs);
    }

    /// `None` if no job had enough runs before it.
    pub fn words(&self) -> Option<String> {
        let saving = |saved: f64, all: f64, unit: &str| {
            let decimals =
                (2.0 - all.max(saved.abs()).max(0.001).log10().floor()).max(0.0) as usize;
            match format!("{:.decimals$}", saved.abs()) {
                none if none.parse() == Ok(0.0) => {
                    format!("saves none of {all:.decimals$} {unit}")
                }
                more if saved < 0.0 => format!("adds {more} to {all:.decimals$} {unit}"),
                less => format!("saves {less} of {all:.decimals$} {unit}"),
            }
        };
        let fate = |jobs: &[String], what: &str| {
            let labels = Vec::from_iter(jobs.iter().map(String::as_str));
            format!("{} would have {what} ({})", jobs.len(), name_jobs(&labels))
        };
        let (retried, failed) = (&self.retried_jobs[..], &self.failed_jobs[..]);
        let fates = match failed.len() {
            0 if retried.is_empty() => "None would have needed a retry".into(),
            0 => fate(retried, "needed a retry"),
            count if count == retried.len() => {
                fate(failed, "been killed, and needed a retry with more")
            }
            _ => format!(
                "{}, of which {}",
                fate(retried, "needed a retry"),
                fate(failed, "failed every attempt")
            ),
        };
        (self.jobs > 0).then(|| {
            format!(
                "replayed over {}, each sized only from those that started before it, this advice {} and {}. {fates}",
                counted(self.jobs as u64, "past job", "past jobs"),
                saving(self.saved_gib_hours, self.allocated_gib_hours, "GiB-hours"),
                saving(self.saved_core_hours, self.allocated_core_hours, "core-hours"),
            )
        })
    }

    fn add_actual(&mut self, run: &Run) {
        let (gib_hours, core_hours) = as_run(run);
        self.allocated_gib_hours += gib_hours;
        self.allocated_core_hours += core_hours;
        self.saved_gib_hours += gib_hours;
        self.saved_core_hours += core_hours;
    }

    fn add_advised(&mut self, (gib_hours, core_hours): (f64, f64)) {
        self.saved_gib_hours -= gib_hours;
        self.saved_core_hours -= core_hours;
    }

    /// What it would have held is not known, but an attempt that had no more would have failed too.
    fn judge_killed(&mut self, run: &Run, advice: &Advice, settings: &Settings) {
        let least_bytes = least_request_bytes(run, settings);
        let fails = |bytes: Option<&u64>| bytes.is_some_and(|it| *it <= least_bytes);
        let attempts = &advice.mem_attempts_bytes;
        if fails(attempts.first()) {
            self.jobs += 1;
            self.retried_jobs.push(run.label.clone());
            self.failed_jobs
                .extend(fails(attempts.last()).then(|| run.label.clone()));
        }
    }

    /// An attempt that is too small is taken to fail only at its end.
    fn judge(&mut self, run: &Run, advice: &Advice, settings: &Settings) {
        self.jobs += 1;
        self.add_actual(run);
        let layout = &run.profile.layout;
        let slowdown =
            (f64::from(busy_cpus(run)) / f64::from(advice.cpus_per_task.max(1))).max(1.0);
        let needed_seconds = run.elapsed_seconds * slowdown;
        let cpus =
            match (advice.tasks, advice.cpus_per_task) == (layout.tasks, layout.cpus_per_task) {
                true => layout.allocated_cpus,
                false => layout.cpus_given_for(advice.tasks, advice.cpus_per_task),
            };
        let least_bytes = least_request_bytes(run, settings);
        for (at, bytes) in advice.mem_attempts_bytes.iter().enumerate() {
            let limit = advice
                .attempts
                .get(at)
                .map_or(advice.time_seconds, |it| it.time_seconds);
            let limit = limit.map(|it| it.saturating_sub(run.signal_seconds.unwrap_or(0)) as f64);
            let seconds = needed_seconds.min(limit.unwrap_or(f64::MAX));
            self.add_advised(held(run, (*bytes, advice.nodes), cpus, seconds));
            if *bytes >= least_bytes && seconds >= needed_seconds {
                return;
            }
            self.retried_jobs
                .extend((at == 0).then(|| run.label.clone()));
        }
        self.failed_jobs.push(run.label.clone());
        self.add_advised(as_run(run));
    }
}

fn as_run(run: &Run) -> (f64, f64) {
    let bytes = run.memory.limit_bytes.unwrap_or(0);
    held(
        run,
        (bytes, run.profile.layout.nodes),
        run.profile.layout.allocated_cpus,
        run.elapsed_seconds,
    )
}

/// GiB-hours and core-hours. A job that had no memory limit has no memory to save.
fn held(run: &Run, (node_bytes, nodes): (u64, u32), cpus: u32, seconds: f64) -> (f64, f64) {
    let node_gib = run
        .memory
        .limit_bytes
        .map_or(0.0, |_| node_bytes as f64 / GIB as f64);
    let hours = seconds / 3600.0;
    (node_gib * f64::from(nodes) * hours, f64::from(cpus) * hours)
}
