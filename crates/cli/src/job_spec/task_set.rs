//! Some of an array's task ids, such as `1-5,7-15:2%4`.

use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TaskSet(Vec<Stride>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Stride {
    first: u32,
    last: u32,
    step: u32,
}

/// Digits and nothing else: Rust's own parser also takes a `+` before them.
pub(super) fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    let is_digits = text.bytes().all(|it| it.is_ascii_digit());
    text.parse().ok().filter(|_| is_digits)
}

impl TaskSet {
    const ALL: Stride = Stride {
        first: 0,
        last: u32::MAX,
        step: 1,
    };

    pub fn all() -> Self {
        Self(vec![Self::ALL])
    }

    pub fn of(task: u32) -> Self {
        Self(vec![Stride {
            first: task,
            last: task,
            step: 1,
        }])
    }

    /// Parses what `sbatch --array` takes. How many tasks may run at once is dropped.
    pub fn parse(text: &str) -> Option<Self> {
        let (ranges, at_once) = text.split_once('%').unwrap_or((text, "0"));
        number::<u32>(at_once.trim())?;
        let stride = |text: &str| {
            let (range, step) = text.trim().split_once(':').unwrap_or((text.trim(), "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last, step) = (number(first)?, number(last)?, number(step)?);
            (first <= last && step > 0).then_some(Stride { first, last, step })
        };
        let strides = ranges.split(',').map(stride);
        strides.collect::<Option<_>>().map(Self)
    }

    pub fn contains(&self, task: u32) -> bool {
        let has = |it: &Stride| {
            (it.first..=it.last).contains(&task) && (task - it.first).is_multiple_of(it.step)
        };
        self.0.iter().any(has)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        (self.0.iter()).flat_map(|it| (it.first..=it.last).step_by(it.step as usize))
    }

    /// Those of these tasks that `other` has too. It goes through each of these.
    pub fn among(&self, other: &Self) -> Option<Self> {
        if other.0 == [Self::ALL] {
            return Some(self.clone());
        }
        let mut common: Vec<Stride> = Vec::new();
        for task in self.iter().filter(|it| other.contains(*it)) {
            match common.last_mut() {
                Some(run) if run.last.checked_add(1) == Some(task) => run.last = task,
                _ => common.extend(Self::of(task).0),
            }
        }
        (!common.is_empty()).then_some(Self(common))
    }

    /// How many tasks these are, if no two ranges overlap.
    pub fn count(&self) -> u64 {
        let count = |it: &Stride| u64::from((it.last - it.first) / it.step) + 1;
        self.0.iter().map(count).sum()
    }

    /// The task, if there is only one.
    pub fn only(&self) -> Option<u32> {
        (self.count() == 1).then(|| self.0[0].first)
    }
}

/// As it stands after the `_` of an id.
impl fmt::Display for TaskSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == [Self::ALL] {
            return f.write_str("*");
        }
        let written = |&Stride { first, last, step }: &Stride| match step {
            _ if first == last => first.to_string(),
            1 => format!("{first}-{last}"),
            _ => format!("{first}-{last}:{step}"),
        };
        let ranges: Vec<String> = self.0.iter().map(written).collect();
        write!(f, "[{}]", ranges.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_has_the_tasks_that_sbatch_would_make() {
        let set = TaskSet::parse("1-3,7-12:2,20:5%4").unwrap();
        let tasks: Vec<u32> = (0..30).filter(|it| set.contains(*it)).collect();
        assert_eq!((tasks, set.count()), (vec![1, 2, 3, 7, 9, 11, 20], 7));
        let common = |text| Some(set.among(&TaskSet::parse(text)?)?.to_string());
        assert_eq!(common("2-9").as_deref(), Some("[2-3,7,9]"));
        assert_eq!(common("4-6"), None);
        for bad in ["", "3-1", "1-5:0", "1,,2", "1-", "+1", "1%", "4294967296"] {
            assert_eq!(TaskSet::parse(bad), None, "{bad}");
        }
    }
}
