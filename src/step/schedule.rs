//! When records go from the node to dir=, whose operations are scarce.

use steptally_core::record::{Outcome, Record};
use steptally_store::JobLongStep;

/// A running step delivers after this long, then at doubling gaps up to the longest.
const FIRST_DELIVERY_SECONDS: f64 = 15.0;
const LONGEST_GAP_SECONDS: f64 = 600.0;
/// Away from the script's node, a job's first steps deliver at once, in time for its summary.
const PROMPT_STEPS: u32 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Disposition {
    Deliver,
    /// The record stays on the node for the job-long step to deliver.
    Leave,
    /// The job is too short for a record, provided that all its steps went well.
    Discard,
}

/// What a step that has ended finds on its node.
#[derive(Debug, Clone, Copy)]
pub struct Situation {
    pub job_long_step: Option<JobLongStep>,
    /// Whether the job began and ends with this step. If not, only a job-long step knows its age.
    pub spans_the_job: bool,
    pub seconds_since_delivery: Option<f64>,
    /// The step prints a summary, and other nodes have a part in that.
    pub needs_other_nodes: bool,
}

#[derive(Debug, Clone)]
pub struct DeliverySchedule {
    record_after_seconds: f64,
    next_seconds: f64,
}

impl DeliverySchedule {
    pub fn new(record_after_seconds: f64) -> Self {
        Self {
            record_after_seconds,
            next_seconds: record_after_seconds.max(FIRST_DELIVERY_SECONDS),
        }
    }

    /// Whether a running step should deliver its record now.
    pub fn is_due(&mut self, elapsed_seconds: f64) -> bool {
        let is_due = elapsed_seconds >= self.next_seconds;
        if is_due {
            self.next_seconds = elapsed_seconds + elapsed_seconds.min(LONGEST_GAP_SECONDS);
        }
        is_due
    }

    pub fn at_end(&self, record: &Record, situation: Situation) -> Disposition {
        let Situation {
            job_long_step,
            spans_the_job,
            seconds_since_delivery,
            needs_other_nodes,
        } = situation;
        let job_seconds = record
            .elapsed_seconds
            .max(job_long_step.map_or(0.0, |it| it.age_seconds));
        if job_seconds < self.record_after_seconds
            && (spans_the_job || job_long_step.is_some())
            && seconds_since_delivery.is_none()
            && went_well(record)
        {
            return job_long_step.map_or(Disposition::Discard, |_| Disposition::Leave);
        }
        let (Some(job_long_step), Ok(number)) = (job_long_step, record.step.parse::<u32>()) else {
            return Disposition::Deliver;
        };
        let is_minor = record.elapsed_seconds < FIRST_DELIVERY_SECONDS
            && matches!(record.outcome, Outcome::Completed | Outcome::Failed);
        // The extern step delivers only at its end.
        let would_wait_long = job_long_step.is_extern
            && (number < PROMPT_STEPS
                || seconds_since_delivery.is_none_or(|it| it > LONGEST_GAP_SECONDS));
        if is_minor && !would_wait_long && !needs_other_nodes {
            Disposition::Leave
        } else {
            Disposition::Deliver
        }
    }
}

pub fn went_well(record: &Record) -> bool {
    record.outcome == Outcome::Completed && record.events.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn disposition(
        record_after: f64,
        step: &str,
        outcome: Outcome,
        job_long_is_extern: Option<bool>,
    ) -> Disposition {
        let record = Record {
            step: step.into(),
            elapsed_seconds: 1.0,
            outcome,
            ..Record::default()
        };
        let situation = Situation {
            job_long_step: job_long_is_extern.map(|is_extern| JobLongStep {
                is_extern,
                age_seconds: 30.0,
            }),
            seconds_since_delivery: (record_after == 0.0).then_some(5.0),
            spans_the_job: step == "batch",
            needs_other_nodes: false,
        };
        DeliverySchedule::new(record_after).at_end(&record, situation)
    }

    #[test]
    fn short_steps_leave_their_records_only_to_a_job_long_step() {
        use Outcome::{Completed, Failed, OverLimit};
        assert_eq!(
            disposition(0.0, "0", Failed, Some(false)),
            Disposition::Leave
        );
        assert_eq!(
            disposition(0.0, "9", Completed, Some(true)),
            Disposition::Leave
        );
        assert_eq!(
            disposition(0.0, "0", Completed, Some(true)),
            Disposition::Deliver
        );
        assert_eq!(disposition(0.0, "9", Completed, None), Disposition::Deliver);
        assert_eq!(
            disposition(0.0, "9", OverLimit, Some(false)),
            Disposition::Deliver
        );
        assert_eq!(
            disposition(0.0, "batch", Completed, Some(true)),
            Disposition::Deliver
        );
    }

    #[test]
    fn the_threshold_is_for_the_job_and_its_last_step_decides() {
        use Outcome::{Completed, Failed};
        assert_eq!(
            disposition(60.0, "batch", Completed, None),
            Disposition::Discard
        );
        assert_eq!(
            disposition(60.0, "batch", Completed, Some(true)),
            Disposition::Leave
        );
        assert_eq!(
            disposition(60.0, "7", Completed, None),
            Disposition::Deliver
        );
        assert_eq!(
            disposition(60.0, "batch", Failed, None),
            Disposition::Deliver
        );
        assert_eq!(
            disposition(20.0, "0", Completed, Some(true)),
            Disposition::Deliver
        );
    }

    #[test]
    fn a_day_takes_a_delivery_every_ten_minutes() {
        let mut schedule = DeliverySchedule::new(0.0);
        let due: Vec<u32> = (0..86_400)
            .filter(|it| schedule.is_due(f64::from(*it)))
            .collect();
        assert_eq!(due[..8], [15, 30, 60, 120, 240, 480, 960, 1560]);
        assert_eq!(due.len(), 149);
    }
}
