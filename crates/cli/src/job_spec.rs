//! Job ids, as Slurm writes them.

use std::fmt;
use std::str::FromStr;

use steptally_core::record::{JOB_LONG_STEPS, Job};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobSpec {
    pub id: u64,
    pub part: Option<Part>,
    pub step: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    ArrayTask(u32),
    /// A component of a heterogeneous job. Their ids follow the first one's.
    Component(u32),
}

impl JobSpec {
    pub fn whole(id: u64) -> Self {
        Self {
            id,
            part: None,
            step: None,
        }
    }

    /// An array's plain id covers all its tasks.
    pub fn covers(&self, job: &Job) -> bool {
        let array = job.array.filter(|it| it.job_id == self.id);
        match self.part {
            None => self.id == job.job_id || array.is_some(),
            Some(Part::Component(offset)) => self.id + u64::from(offset) == job.job_id,
            Some(Part::ArrayTask(task)) => array.is_some_and(|it| it.task_id == task),
        }
    }
}

impl FromStr for JobSpec {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (job, step) = text
                .split_once('.')
                .map_or((text, None), |(job, step)| (job, Some(step)));
            let (id, part) = match (job.split_once('_'), job.split_once('+')) {
                (Some((id, task)), _) => (id, Some(Part::ArrayTask(task.parse().ok()?))),
                (_, Some((id, offset))) => (id, Some(Part::Component(offset.parse().ok()?))),
                _ => (job, None),
            };
            let is_step = |it: &str| it.parse::<u32>().is_ok() || JOB_LONG_STEPS.contains(&it);
            let id = id.parse().ok().filter(|id| *id < u64::MAX / 2)?;
            step.is_none_or(is_step).then(|| Self {
                id,
                part,
                step: step.map(str::to_owned),
            })
        };
        parse().ok_or("write a job id such as 123, 123.0, 123.batch, 123_4 or 123+1")
    }
}

impl fmt::Display for JobSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id)?;
        match self.part {
            Some(Part::ArrayTask(task)) => write!(f, "_{task}")?,
            Some(Part::Component(offset)) => write!(f, "+{offset}")?,
            None => {}
        }
        self.step.iter().try_for_each(|step| write!(f, ".{step}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_forms_read_back_and_others_are_refused() {
        for text in ["123", "123.0", "123.batch", "123_4", "123+1.extern"] {
            assert_eq!(text.parse::<JobSpec>().unwrap().to_string(), text);
        }
        for text in ["", "abc", "123.", "123_", "123.shell", "../1", "1_2+3"] {
            assert!(text.parse::<JobSpec>().is_err(), "{text}");
        }
    }
}
