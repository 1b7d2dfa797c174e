//! A job's state and its times, as sacct has them.

use super::gpus::JobTime;
use super::step::{Step, span};
use crate::record::{ALLOCATION, Outcome, Record, SlurmView, State};

pub(super) struct Timing {
    pub started_ms: u64,
    pub elapsed_seconds: f64,
    pub suspended_seconds: f64,
    /// Whether something saw the whole allocation. If not, the times span only its steps.
    pub is_whole: bool,
    /// It is known that no record speaks for the whole job.
    pub lacks_allocation: bool,
    pub slurm: Option<SlurmView>,
}

impl Timing {
    pub fn of(records: &[Record]) -> Self {
        // An answer that names the job's end, or else the last one.
        let answers = records
            .iter()
            .filter_map(|it| Some((it, it.slurm.as_ref()?)));
        let answer = answers.max_by_key(|(it, slurm)| {
            let has_ended = slurm.state.has_ended();
            (has_ended, it.spans_its_job(), it.updated_ms())
        });
        let answer = answer.filter(|(it, slurm)| slurm.state.has_ended() || it.spans_its_job());
        let slurm = answer.map(|(_, slurm)| slurm.clone());

        // The extern step outlasts the job by its epilog.
        let has_one_step = records.iter().any(|it| it.job.is_one_step);
        let lasting = |step: &str| records.iter().find(|it| it.step == step);
        let (started_ms, wall_seconds) = match lasting(ALLOCATION).or(lasting("batch")) {
            Some(record) if record.has_ended() => (record.started_ms, record.elapsed_seconds),
            // A script that only waits for its steps has the oldest checkpoint.
            Some(record) => {
                let last_ms = records.iter().map(Record::updated_ms).max().unwrap_or(0);
                (
                    record.started_ms,
                    last_ms.saturating_sub(record.started_ms) as f64 / 1000.0,
                )
            }
            None => span(
                records
                    .iter()
                    .filter(|it| it.step != "extern" || !has_one_step),
            ),
        };
        let paused = records.iter().map(Record::suspended_seconds);
        let suspended_seconds = paused.fold(0.0, f64::max);
        let own = Self {
            started_ms,
            elapsed_seconds: (wall_seconds - suspended_seconds).max(0.0),
            suspended_seconds,
            is_whole: records.iter().any(Record::spans_its_job),
            lacks_allocation: lacks_allocation(records),
            slurm: None,
        };
        Self {
            slurm: slurm.clone(),
            ..slurm.and_then(|it| own.corrected(&it)).unwrap_or(own)
        }
    }

    fn corrected(&self, slurm: &SlurmView) -> Option<Self> {
        let started_seconds = slurm.started_seconds?;
        let elapsed_seconds = agreeing(self.elapsed_seconds, slurm.elapsed_seconds?);
        Some(Self {
            started_ms: match self.started_ms / 1000 == started_seconds {
                true => self.started_ms,
                false => started_seconds.saturating_mul(1000),
            },
            // Other nodes may go on after the one that asked.
            elapsed_seconds: match slurm.state.has_ended() {
                true => elapsed_seconds,
                false => elapsed_seconds.max(self.elapsed_seconds),
            },
            suspended_seconds: agreeing(self.suspended_seconds, slurm.suspended_seconds?),
            is_whole: true,
            lacks_allocation: self.lacks_allocation,
            slurm: None,
        })
    }

    /// The time for which the job had its GPUs, around the timeline of its steps. An salloc has
    /// them before its first step, and after its last.
    pub fn with_gpus(&self, start_ms: u64, seconds: f64, allocation: Option<&Record>) -> JobTime {
        let before_seconds = start_ms.saturating_sub(self.started_ms) as f64 / 1000.0;
        let clock_seconds = self.elapsed_seconds + self.suspended_seconds;
        let is_longer = allocation.is_some_and(Record::has_ended);
        let if_longer = |seconds: f64| if is_longer { seconds.max(0.0) } else { 0.0 };
        JobTime {
            start_ms,
            seconds,
            suspended_seconds: self.suspended_seconds,
            before_seconds: if_longer(before_seconds),
            after_seconds: if_longer(clock_seconds - before_seconds - seconds),
        }
    }
}

/// The extern step lasts as long as its job, but knows nothing of it. The components of one srun end
/// together, whenever their own tasks do.
fn lacks_allocation(records: &[Record]) -> bool {
    let speaks_for_job = |it: &Record| {
        let is_part = it.job.is_one_step && it.job.component.is_some();
        it.spans_its_job() && it.step != "extern" && !is_part
    };
    // A step that has not said whose job it is in, as in old records, is taken for the whole.
    let is_known = |it: &Record| it.job.is_in_allocation || it.job.component.is_some();
    let is_idle = records.iter().all(|it| it.step == "extern");
    !records.iter().any(speaks_for_job) && (is_idle || records.iter().any(is_known))
}

/// Slurm counts whole seconds, so our finer figure stands where it agrees with Slurm's.
pub(crate) fn agreeing(ours: f64, slurms: u64) -> f64 {
    match (ours - slurms as f64).abs() < 1.0 {
        true => ours,
        false => slurms as f64,
    }
}

/// What Slurm said, or else what it makes of the job's `outcome`.
pub(super) fn state(outcome: Outcome, steps: &[Step], slurm: Option<&SlurmView>) -> State {
    if let Some(slurm) = slurm.filter(|it| it.state.has_ended()) {
        return slurm.state;
    }
    // To Slurm a script's own end decides, even if memory killed one of its steps.
    let script = steps.iter().find(|it| it.step == "batch");
    match script.map_or(outcome, |it| it.outcome) {
        Outcome::Running if steps.iter().any(Step::is_suspended) => State::Suspended,
        outcome => State::after(outcome),
    }
}
