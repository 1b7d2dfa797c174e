//! The ids in one argument, with what Slurm's tools print around them.

use std::str::FromStr;

use super::spec::JobSpec;

/// What stands before an id in the output of sbatch, scontrol and steptally.
const LEAD_INS: [&str; 7] = [
    "array ",
    "heterogeneous job ",
    "submitted batch job ",
    "job ",
    "step ",
    "jobid=",
    "stepid=",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobList(Vec<JobSpec>);

impl JobList {
    /// Each id once, in the order given.
    pub fn merged<'a>(lists: impl IntoIterator<Item = &'a Self>) -> Vec<JobSpec> {
        let mut seen = std::collections::HashSet::new();
        let all = lists.into_iter().flat_map(|it| &it.0);
        all.filter(|it| seen.insert((it.to_string(), &it.cluster)))
            .cloned()
            .collect()
    }
}

impl FromStr for JobList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut jobs = Vec::new();
        for line in text.trim_start_matches('\u{feff}').lines() {
            // A path may hold spaces and commas.
            let path = || output_file(line.trim()).map(|it| vec![it]);
            jobs.extend(of_line(line).or_else(|error| path().ok_or(error))?);
        }
        if jobs.is_empty() {
            return Err("the job id is empty".into());
        }
        Ok(Self(jobs))
    }
}

fn of_line(line: &str) -> Result<Vec<JobSpec>, String> {
    let line = line.trim();
    let after = |start: &&str| {
        let (first, rest) = line.split_at_checked(start.len())?;
        first.eq_ignore_ascii_case(start).then_some(rest)
    };
    let line = LEAD_INS.iter().find_map(after).unwrap_or(line);
    let line = line.replace(" on cluster ", ";");
    let mut is_in_brackets = false;
    let words = line.split(|letter: char| {
        is_in_brackets = letter == '[' || is_in_brackets && letter != ']';
        !is_in_brackets && (letter.is_whitespace() || matches!(letter, ',' | '|'))
    });
    let of_word = |word: &str| match output_file(word) {
        Some(job) => Ok(job),
        None => word.parse().map_err(|error: &str| match word == line {
            true => String::from(error),
            false => format!("{word:?}: {error}"),
        }),
    };
    words.filter(|it| !it.is_empty()).map(of_word).collect()
}

/// The job of `slurm-123.out`, `logs/slurm-123_4.err` or `123.out`. In any other name a number may
/// be something else.
fn output_file(path: &str) -> Option<JobSpec> {
    let name = path.rsplit('/').next()?;
    let stem = name.strip_suffix(".out").or(name.strip_suffix(".err"))?;
    let id = stem.strip_prefix("slurm");
    let id = id.map_or(Some(stem), |it| it.strip_prefix(['-', '_', '.']))?;
    id.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, String> {
        let written = |it: JobSpec| match &it.cluster {
            Some(cluster) => format!("{it};{cluster}"),
            None => it.to_string(),
        };
        let jobs = JobList::merged([&text.parse()?]).into_iter().map(written);
        Ok(jobs.collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn lists_are_read_as_tools_print_them() {
        for (text, meant) in [
            ("1,2_[1,3],4,", "1 2_[1,3] 4"),
            ("\u{feff}1 \r\n  2.0\t3, 1\n\n", "1 2.0 3"),
            ("1|\n1.batch|\n", "1 1.batch"),
            ("1;rig,1;hive", "1;rig 1;hive"),
            (
                "Submitted batch job 7\nSubmitted batch job 8 on cluster rig",
                "7 8;rig",
            ),
            ("JobId=7", "7"),
            ("a/slurm-1.out /b.c/slurm-2_3.err 4.out", "1 2_3 4"),
            ("/my runs, old/slurm-5.out", "5"),
        ] {
            assert_eq!(read(text).as_deref(), Ok(meant));
        }
    }

    #[test]
    fn what_names_no_job_for_certain_is_refused() {
        for text in ["", " ,\n", "sample7.out", "run-7-123.out", "slurm-.out"] {
            assert!(read(text).is_err(), "{text}");
        }
        assert!(read("1,x,3").unwrap_err().starts_with("\"x\": write"));
    }
}
