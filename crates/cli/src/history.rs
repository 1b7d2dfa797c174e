//! What Slurm says of a run whose records cannot tell how it stands: its node died, it was requeued,
//! or no step spans its allocation.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use steptally_core::name::escape;
use steptally_core::record::{Job, State};
use steptally_core::report::Report;

use crate::job_spec::{JobSpec, Target};
use crate::places::Places;
use crate::queue;
use crate::queue::Queued;
use crate::slurm_command::{self, MOST_IDS, Unasked, is_possible_id, state_named};

/// Slurm's times are in whole seconds, and by another clock.
const SLACK_SECONDS: u64 = 2;
/// In the order in which [`SlurmsRun::parse`] reads them. Only the last can hold a `|`.
const FIELDS: &str = "JobIDRaw,UID,Start,End,ElapsedRaw,State,NCPUS,NNodes,NodeList,JobName";

/// The runs of some jobs of one cluster.
#[derive(Debug, Default)]
pub struct History {
    runs: Vec<SlurmsRun>,
    has_failed: bool,
}

#[derive(Debug)]
struct SlurmsRun {
    /// Its id, owner, name, nodes and CPUs.
    job: Job,
    from_seconds: u64,
    to_seconds: u64,
    elapsed_seconds: u64,
    state: State,
}

pub fn is_in_doubt(report: &Report) -> bool {
    // Whatever the cause of a requeue, slurmctld no longer has that run's times.
    let is_requeued = (report.slurm.as_ref()).is_some_and(|it| it.started_seconds.is_none());
    report.state == State::Unknown || is_requeued || report.lacks_allocation
}

pub fn settle(places: &Places, report: &mut Report) {
    if is_in_doubt(report) {
        History::of(places, &report.job.cluster, [report.job.job_id]).settle(report);
    }
}

/// The plain id of a SLUID, for a record that does not hold it. `None` for any other id.
pub fn plain_id(spec: &JobSpec) -> Option<JobSpec> {
    let (Target::Sluid(sluid), None) = (&spec.target, &spec.cluster) else {
        return None;
    };
    let queued = || Some(queue::of_job(&spec.target, None).ok()?.pop()?.id.target);
    let accounted = || {
        let arguments = [&format!("--jobs={sluid}"), "-XnP", "--format=JobIDRaw"].map(String::from);
        let id = slurm_command::output("sacct", arguments, None).ok()?;
        id.trim().parse().ok().map(Target::Whole)
    };
    Some(JobSpec {
        target: queued().or_else(accounted)?,
        ..spec.clone()
    })
}

impl History {
    /// From sacct, or else from squeue, which knows a job's last run for some minutes after its end.
    /// An array's id brings all its tasks. Of too many ids, the highest are asked about.
    pub fn of(places: &Places, cluster: &str, ids: impl IntoIterator<Item = u64>) -> Self {
        let possible = ids.into_iter().filter(is_possible_id);
        let ids = Vec::from_iter(
            BTreeSet::from_iter(possible)
                .into_iter()
                .rev()
                .take(MOST_IDS),
        );
        if ids.is_empty() || cluster == "local" {
            return Self::default();
        }
        let list = Vec::from_iter(ids.iter().map(u64::to_string)).join(",");
        let arguments = [
            format!("--jobs={list}"),
            "-XDnP".into(),
            format!("--format={FIELDS}"),
        ];
        let cluster = places.foreign(cluster);
        let output = slurm_command::output("sacct", arguments, cluster);
        let has_failed = output.as_ref().is_err_and(|it| !it.lacks_slurmdbd());
        let mut runs = Vec::from_iter(
            output
                .unwrap_or_default()
                .lines()
                .filter_map(SlurmsRun::parse),
        );
        // slurmdbd hears of a job's start and end some seconds late.
        let ended = BTreeSet::from_iter(
            runs.iter()
                .filter(|it| it.state.has_ended())
                .map(|it| it.job.job_id),
        );
        if ids.iter().any(|it| !ended.contains(it)) {
            let lines = queue::of_ids(&ids, cluster).unwrap_or_default();
            runs.extend(lines.into_iter().filter_map(SlurmsRun::queued));
        }
        Self { runs, has_failed }
    }

    /// Whether Slurm may say something else of the run if it is asked again.
    pub fn may_change(&self, report: &Report) -> bool {
        self.has_failed || self.run_of(report).is_some_and(|it| !it.state.has_ended())
    }

    fn run_of(&self, report: &Report) -> Option<&SlurmsRun> {
        let is_same = |it: &&SlurmsRun| it.holds(&report.job, report.started_ms / 1000);
        self.runs
            .iter()
            .filter(is_same)
            .max_by_key(|it| it.from_seconds)
    }

    pub fn settle(&self, report: &mut Report) {
        match self.run_of(report) {
            Some(run) if report.lacks_allocation => {
                report.take_allocation(&run.job, run.state, run.from_seconds, run.elapsed_seconds);
            }
            Some(run) if is_in_doubt(report) && run.state.has_ended() => {
                report.take_end(run.state, run.elapsed_seconds);
            }
            _ => {}
        }
    }
}

/// Asks about the jobs of many users. A record can name any cluster, and each would cost a call to
/// sacct, so it asks only about those that slurmdbd knows.
pub struct Histories<'a> {
    places: &'a Places,
    clusters: OnceCell<Result<String, Unasked>>,
}

impl<'a> Histories<'a> {
    pub fn new(places: &'a Places) -> Self {
        Self {
            places,
            clusters: OnceCell::new(),
        }
    }

    pub fn of(&self, cluster: &str, ids: impl IntoIterator<Item = u64>) -> History {
        let ask = || {
            let arguments = ["-nP", "list", "cluster", "format=cluster"].map(String::from);
            slurm_command::output("sacctmgr", arguments, None)
        };
        let foreign = self.places.foreign(cluster).filter(|it| *it != "local");
        match foreign.map(|_| self.clusters.get_or_init(ask)) {
            Some(Ok(known)) if !known.lines().any(|it| it.eq_ignore_ascii_case(cluster)) => {
                History::default()
            }
            Some(Err(why)) => History {
                runs: Vec::new(),
                has_failed: !why.lacks_slurmdbd(),
            },
            _ => History::of(self.places, cluster, ids),
        }
    }
}

impl SlurmsRun {
    fn parse(line: &str) -> Option<Self> {
        let fields = Vec::from_iter(line.splitn(FIELDS.split(',').count(), '|'));
        let [
            job_id,
            uid,
            start,
            end,
            elapsed,
            state,
            cpus,
            nodes,
            node_list,
            name,
        ] = fields[..]
        else {
            return None;
        };
        Some(Self {
            job: Job {
                job_id: job_id.parse().ok()?,
                uid: uid.parse().ok()?,
                name: Some(escape(name.as_bytes())),
                node_list: Some(escape(node_list.as_bytes())),
                node_count: nodes.parse().ok(),
                cpus: cpus.parse().ok(),
                ..Job::default()
            },
            from_seconds: start.parse().ok()?,
            to_seconds: end.parse().unwrap_or(u64::MAX),
            elapsed_seconds: elapsed.parse().ok()?,
            state: state_named(state)?,
        })
    }

    fn queued(line: Queued) -> Option<Self> {
        Some(Self {
            from_seconds: line.started_ms? / 1000,
            to_seconds: u64::MAX,
            elapsed_seconds: line.elapsed_seconds,
            state: line.state(),
            job: Job {
                job_id: line.job_id,
                uid: line.uid,
                name: line.name,
                node_list: line.node_list,
                node_count: line.node_count,
                cpus: line.cpus,
                ..Job::default()
            },
        })
    }

    fn holds(&self, job: &Job, moment_seconds: u64) -> bool {
        let from = self.from_seconds.saturating_sub(SLACK_SECONDS);
        (self.job.job_id, self.job.uid) == (job.job_id, job.uid)
            && (from..=self.to_seconds.saturating_add(SLACK_SECONDS)).contains(&moment_seconds)
    }
}

#[cfg(test)]
mod tests {
    use steptally_core::record::{Outcome, Record, SlurmView};

    use super::*;

    fn script(started_seconds: u64, elapsed_seconds: f64, outcome: Outcome) -> Record {
        Record {
            job: Job {
                job_id: 7,
                ..Job::default()
            },
            step: "batch".into(),
            started_ms: started_seconds * 1000,
            elapsed_seconds,
            outcome,
            ..Record::default()
        }
    }

    fn history(lines: &[&str]) -> History {
        History {
            runs: Vec::from_iter(lines.iter().filter_map(|it| SlurmsRun::parse(it))),
            has_failed: false,
        }
    }

    fn report_of(record: Record) -> Report {
        Report::of_runs(vec![record]).remove(0)
    }

    #[test]
    fn a_record_that_stops_early_takes_the_end_of_its_own_run() {
        let lines = [
            "7|0|100|400|300|NODE_FAIL|4|2|n[1-2]|a|b",
            "7|0|900|950|50|CANCELLED by 0|4|2|n[1-2]|a|b",
            "7|5|2000|2100|100|PREEMPTED|4|2|n[1-2]|a|b",
            "7|0|3000|Unknown|9|RUNNING|4|2|n[1-2]|a|b",
        ];
        let history = history(&lines);
        let settled = |started_seconds: u64| {
            let mut report = report_of(script(started_seconds, 20.0, Outcome::Interrupted));
            history.settle(&mut report);
            (report.state, report.elapsed_seconds)
        };
        assert_eq!(settled(130), (State::NodeFail, 300.0));
        assert_eq!(settled(899), (State::Cancelled, 50.0));
        assert_eq!([settled(2000), settled(3000)], [(State::Unknown, 20.0); 2]);
    }

    #[test]
    fn a_requeued_run_ends_when_slurm_says_whatever_the_cause() {
        for (state, name) in [
            (State::Requeued, "REQUEUED"),
            (State::Preempted, "PREEMPTED"),
            (State::NodeFail, "NODE_FAIL"),
        ] {
            let mut report = report_of(Record {
                slurm: Some(SlurmView {
                    state,
                    ..SlurmView::default()
                }),
                ..script(100, 80.0, Outcome::Cancelled)
            });
            history(&[&format!("7|0|100|150|50|{name}|1|1|n1|a")]).settle(&mut report);
            assert_eq!((report.state, report.elapsed_seconds), (state, 50.0));
        }
    }

    #[test]
    fn an_allocation_runs_on_after_its_last_step() {
        let line = "7|0|100|Unknown|60|RUNNING|4|2|n[1-2]|a|b";
        let mut step = script(130, 0.0, Outcome::Completed);
        (step.step, step.job.is_in_allocation) = ("0".into(), true);
        let mut report = report_of(step);
        assert_eq!(report.notes.len(), 1);
        history(&[line]).settle(&mut report);
        let found = (
            report.outcome,
            report.elapsed_seconds,
            report.job.cpus,
            report.job.name.as_deref(),
        );
        assert_eq!(found, (Outcome::Running, 60.0, Some(4), Some("a|b")));
        assert!(report.notes.is_empty());
    }
}
