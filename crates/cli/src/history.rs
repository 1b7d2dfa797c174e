//! How Slurm says that a run ended, where its record cannot: its node died, or it was requeued.

use std::collections::BTreeSet;

use steptally_core::record::{Job, State};
use steptally_core::report::Report;

use crate::job_spec::{JobSpec, Target};
use crate::places::Places;
use crate::{queue, slurm_command};

/// One argument holds only so much. The highest ids are asked about.
const MOST_IDS: usize = 1000;
/// Slurm's times are in whole seconds, and by another clock.
const SLACK_SECONDS: u64 = 2;

/// What sacct has on the runs of some jobs of one cluster.
#[derive(Debug, Default)]
pub struct History(Vec<EndedRun>);

#[derive(Debug)]
struct EndedRun {
    job_id: u64,
    uid: u32,
    from_seconds: u64,
    to_seconds: u64,
    elapsed_seconds: u64,
    state: State,
}

pub fn is_in_doubt(report: &Report) -> bool {
    matches!(report.state, State::Unknown | State::Requeued)
}

/// Asks sacct, and without slurmdbd squeue, which knows a job for some minutes after its end.
pub fn settle(places: &Places, report: &mut Report) {
    if !is_in_doubt(report) {
        return;
    }
    let job = report.job.clone();
    History::of(places, &job.cluster, [job.job_id]).settle(report);
    if report.state == State::Unknown && report.run == report.runs {
        let lines = queue::of_job(&JobSpec::alone(&job).target, places.foreign(&job.cluster));
        let runs = lines.into_iter().flatten().filter_map(|it| {
            let from_seconds = it.started_ms? / 1000;
            it.state().has_ended().then(|| EndedRun {
                job_id: it.job_id,
                uid: it.uid,
                from_seconds,
                to_seconds: u64::MAX,
                elapsed_seconds: it.elapsed_seconds,
                state: it.state(),
            })
        });
        History(runs.collect()).settle(report);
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
    /// It is empty if sacct cannot be asked. An array's id brings all its tasks.
    pub fn of(places: &Places, cluster: &str, ids: impl IntoIterator<Item = u64>) -> Self {
        // sacct refuses the whole list for one id that Slurm cannot have given.
        let ids = BTreeSet::from_iter(
            ids.into_iter()
                .filter(|it| (1..=i32::MAX as u64).contains(it)),
        );
        let ids = Vec::from_iter(ids.iter().rev().take(MOST_IDS).map(u64::to_string));
        if ids.is_empty() || cluster == "local" {
            return Self::default();
        }
        let arguments = [
            format!("--jobs={}", ids.join(",")),
            "-XDnP".into(),
            "--format=JobIDRaw,UID,Start,End,ElapsedRaw,State".into(),
        ];
        let output = slurm_command::output("sacct", arguments, places.foreign(cluster));
        Self(
            output
                .iter()
                .flat_map(|it| it.lines())
                .filter_map(EndedRun::parse)
                .collect(),
        )
    }

    pub fn settle(&self, report: &mut Report) {
        let is_same = |it: &&EndedRun| it.holds(&report.job, report.started_ms / 1000);
        if let Some(run) = self
            .0
            .iter()
            .filter(is_same)
            .max_by_key(|it| it.from_seconds)
            && is_in_doubt(report)
        {
            report.state = run.state;
            report.take_slurms_elapsed(run.elapsed_seconds);
        }
    }
}

impl EndedRun {
    fn parse(line: &str) -> Option<Self> {
        // A state may go on, as in "CANCELLED by 1000".
        let mut fields = line.split(['|', ' ']);
        let mut number = || fields.next()?.parse::<u64>().ok();
        Some(Self {
            job_id: number()?,
            uid: number()?.try_into().ok()?,
            from_seconds: number()?,
            to_seconds: number()?,
            elapsed_seconds: number()?,
            state: fields
                .next()
                .and_then(|name| State::ALL.into_iter().find(|it| it.name() == name))?,
        })
    }

    fn holds(&self, job: &Job, moment_seconds: u64) -> bool {
        let from = self.from_seconds.saturating_sub(SLACK_SECONDS);
        (self.job_id, self.uid) == (job.job_id, job.uid)
            && (from..=self.to_seconds.saturating_add(SLACK_SECONDS)).contains(&moment_seconds)
    }
}

#[cfg(test)]
mod tests {
    use steptally_core::record::{Outcome, Record};

    use super::*;

    #[test]
    fn a_record_that_stops_early_takes_the_end_of_its_own_run() {
        let lines = [
            "7|0|100|400|300|NODE_FAIL",
            "7|0|900|950|50|CANCELLED by 0",
            "7|5|2000|2100|100|PREEMPTED",
            "7|0|3000|Unknown|9|RUNNING",
        ];
        let history = History(lines.into_iter().filter_map(EndedRun::parse).collect());
        let settled = |started_seconds: u64| {
            let mut report = Report::of_runs(vec![Record {
                job: Job {
                    job_id: 7,
                    ..Job::default()
                },
                step: "batch".into(),
                started_ms: started_seconds * 1000,
                elapsed_seconds: 20.0,
                outcome: Outcome::Interrupted,
                ..Record::default()
            }])
            .remove(0);
            history.settle(&mut report);
            (report.state, report.elapsed_seconds)
        };
        assert_eq!(settled(130), (State::NodeFail, 300.0));
        assert_eq!(settled(899), (State::Cancelled, 50.0));
        assert_eq!([settled(2000), settled(3000)], [(State::Unknown, 20.0); 2]);
    }
}
