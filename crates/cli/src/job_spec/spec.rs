//! One id: of a job, of some of an array or a heterogeneous job, or of a step.

use std::fmt;
use std::str::FromStr;

use steptally_core::record::{JOB_LONG_STEPS, Job, SLUID_DIGITS};

use super::task_set::{TaskSet, number};

/// What `%a` becomes in the name of an output file, outside an array.
const NO_TASK: u32 = u32::MAX - 1;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobSpec {
    pub target: Target,
    pub step: Option<String>,
    /// The 1 of `123.0+1`.
    pub step_component: Option<u32>,
    /// What follows the `;` in the output of `sbatch --parsable`.
    pub cluster: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    /// A job, or all of the array or the heterogeneous job that has this id.
    Whole(u64),
    Task(u64, u32),
    Tasks(u64, TaskSet),
    Component(u64, u32),
    /// One run of a job, as Slurm prints it.
    Sluid(String),
}

impl Target {
    /// The number that the id begins with.
    pub fn id(&self) -> Option<u64> {
        match *self {
            Self::Whole(id) | Self::Task(id, _) | Self::Tasks(id, _) | Self::Component(id, _) => {
                Some(id)
            }
            Self::Sluid(_) => None,
        }
    }

    pub fn covers(&self, job: &Job) -> bool {
        let task = |id| job.array.filter(|it| it.job_id == id).map(|it| it.task_id);
        let offset = |id| {
            job.component
                .filter(|it| it.job_id == id)
                .map(|it| it.offset)
        };
        match *self {
            Self::Whole(id) => id == job.job_id || task(id).or(offset(id)).is_some(),
            Self::Task(id, wanted) => task(id) == Some(wanted),
            Self::Tasks(id, ref wanted) => task(id).is_some_and(|it| wanted.contains(it)),
            // A record with no node list may be too old to name its component, whose id then follows the first's.
            Self::Component(id, wanted) if job.component.is_none() => {
                let may_be = wanted == 0 || job.array.is_none() && job.node_list.is_none();
                may_be && id + u64::from(wanted) == job.job_id
            }
            Self::Component(id, wanted) => offset(id) == Some(wanted),
            Self::Sluid(ref wanted) => job.sluid.as_ref() == Some(wanted),
        }
    }

    /// When Slurm made a SLUID, in Unix milliseconds. Its clock may count leap seconds.
    pub fn made_ms(&self) -> Option<u64> {
        let Self::Sluid(sluid) = self else {
            return None;
        };
        let digits = sluid[1..].chars().filter_map(|it| SLUID_DIGITS.find(it));
        let bits = digits.fold(0, |bits, digit| bits << 5 | digit as u64);
        Some(bits >> 10 & ((1 << 42) - 1))
    }

    fn parse(text: &str) -> Option<Self> {
        if let Some(digits) = text.strip_prefix(['s', 'S']) {
            let digits = digits.to_ascii_uppercase();
            let digits = digits.replace('O', "0").replace(['I', 'L'], "1");
            let is_sluid = digits.len() == 13 && digits.chars().all(|it| SLUID_DIGITS.contains(it));
            return is_sluid.then(|| Self::Sluid(format!("s{digits}")));
        }
        let (id, rest) = text.split_at(text.find(['_', '+']).unwrap_or(text.len()));
        let id = number(id).filter(|id| *id < u64::MAX / 2)?;
        let Some(tasks) = rest.strip_prefix('_') else {
            return match rest.strip_prefix('+') {
                Some(offset) => Some(Self::Component(id, number(offset)?)),
                None => Some(Self::Whole(id)),
            };
        };
        let in_brackets = tasks.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
        Some(match (number(tasks), in_brackets.unwrap_or(tasks)) {
            (Some(NO_TASK), _) => Self::Whole(id),
            (Some(task), _) => Self::Task(id, task),
            (_, "*") => Self::Tasks(id, TaskSet::all()),
            (_, ranges) => Self::Tasks(id, TaskSet::parse(ranges)?),
        })
    }
}

impl JobSpec {
    pub fn whole(id: u64) -> Self {
        Self::of(Target::Whole(id))
    }

    pub fn of(target: Target) -> Self {
        Self {
            target,
            step: None,
            step_component: None,
            cluster: None,
        }
    }

    /// The id that means this job and no other, also where it is the first of several.
    pub fn alone(job: &Job) -> Self {
        let target = match (job.array, job.component) {
            (Some(array), _) => Target::Task(array.job_id, array.task_id),
            (_, Some(component)) => Target::Component(component.job_id, component.offset),
            _ => Target::Whole(job.job_id),
        };
        Self {
            cluster: Some(job.cluster.clone()),
            ..Self::of(target)
        }
    }

    pub fn covers(&self, job: &Job) -> bool {
        let other_offset = job.component.zip(self.step_component);
        self.target.covers(job)
            && other_offset.is_none_or(|(component, offset)| component.offset == offset)
            && (self.cluster.as_ref()).is_none_or(|it| it.eq_ignore_ascii_case(&job.cluster))
    }

    fn parse(text: &str) -> Option<Self> {
        let (text, cluster) = match text.split_once(';') {
            Some((_, "")) => return None,
            Some((id, cluster)) => (id, Some(cluster.to_owned())),
            None => (text, None),
        };
        let (job, step, step_component) = match text.split_once('.') {
            None => (text, None, None),
            Some((job, step)) => match step.split_once('+').filter(|it| !it.1.is_empty()) {
                Some((step, offset)) => (job, Some(step_name(step)?), Some(number(offset)?)),
                None => (job, Some(step_name(step)?), None),
            },
        };
        let target = Target::parse(job)?;
        let is_in_doubt = step_component.is_some() && matches!(target, Target::Component(..));
        (!is_in_doubt).then_some(Self {
            target,
            step,
            step_component,
            cluster,
        })
    }
}

/// sacct cuts `12345678.batch` to `12345678.ba+`.
fn step_name(text: &str) -> Option<String> {
    let text = text.to_ascii_lowercase();
    let start = text.strip_suffix('+').filter(|it| !it.is_empty());
    let is_meant = |it: &&str| *it == text || start.is_some_and(|start| it.starts_with(start));
    let named = JOB_LONG_STEPS.into_iter().find(is_meant).map(String::from);
    named.or_else(|| Some(number::<u32>(&text)?.to_string()))
}

impl FromStr for JobSpec {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_cut = text.ends_with('+')
            || text.contains("...")
            || text.contains('[') && !text.contains(']');
        Self::parse(text).ok_or(if is_cut {
            "this id is cut short; have it printed whole, as with sacct -o JobID%40"
        } else {
            "write a job id such as 123, 123.0, 123.batch, 123_4, 123_[1-5], 123+1 or slurm-123.out"
        })
    }
}

/// Without the cluster, as squeue and srun take it.
impl fmt::Display for JobSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Target::Whole(id) => write!(f, "{id}"),
            Target::Task(id, task) => write!(f, "{id}_{task}"),
            Target::Tasks(id, tasks) => write!(f, "{id}_{tasks}"),
            Target::Component(id, offset) => write!(f, "{id}+{offset}"),
            Target::Sluid(sluid) => f.write_str(sluid),
        }?;
        self.step.iter().try_for_each(|it| write!(f, ".{it}"))?;
        (self.step_component.iter()).try_for_each(|it| write!(f, "+{it}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_forms_read_back_and_others_are_refused() {
        let read = |text: &str| text.parse::<JobSpec>().map(|it| it.to_string());
        for text in "123 123.0 123.batch 123_4 123+1.extern 123.0+1 123_* 123_[1-5,7-11:2].batch \
                     s5K1KKYAYG5D00 s5K1KKYAYG5D00.0"
            .split(' ')
        {
            assert_eq!(read(text).as_deref(), Ok(text));
        }
        for (text, meant) in [
            ("123_[1-5,7:2%4]", "123_[1-5,7]"),
            ("123_1-5", "123_[1-5]"),
            ("00123_004.01", "123_4.1"),
            ("123_4294967294", "123"),
            ("12345678.ba+", "12345678.batch"),
            ("123.Batch;rig", "123.batch"),
            ("S5k1kkyayg5doO", "s5K1KKYAYG5D00"),
        ] {
            assert_eq!(read(text).as_deref(), Ok(meant));
        }
        for text in
            " abc +1 123. 123_ 123; 123.shell ../1 1_2+3 1+1.0+1 s5K1 s5K1KKYAYG5D0U".split(' ')
        {
            assert!(read(text).unwrap_err().starts_with("write"), "{text}");
        }
        for text in [
            "123_[1-5+",
            "123_[1,3,...]",
            "123_[1-",
            "12345678901+",
            "1234567890.+",
        ] {
            assert!(read(text).unwrap_err().contains("cut short"), "{text}");
        }
    }

    #[test]
    fn a_sluid_holds_the_time_at_which_it_was_made() {
        let (cluster, made_ms, sequence) = (4095_u64, 1_790_000_000_123_u64, 7);
        let bits = cluster << 52 | made_ms << 10 | sequence;
        let digit =
            |place: u32| SLUID_DIGITS.as_bytes()[(bits >> (5 * place) & 31) as usize] as char;
        let text: String = ['s'].into_iter().chain((0..13).rev().map(digit)).collect();
        assert_eq!(Target::parse(&text).unwrap().made_ms(), Some(made_ms));
    }
}
