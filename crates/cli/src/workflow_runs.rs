//! Which runs of workflows `--workflow` means.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use steptally_core::name::{escape, printable};

use crate::words::{List, items};

pub const LAST: &str = "last";
const ALL: &str = "all";
/// A message names so many runs.
const MOST_NAMED: usize = 5;

/// A job of some run.
#[derive(Clone, Copy)]
pub struct JobOfRun<'a> {
    pub workflow: &'a str,
    pub job: &'a str,
    pub job_id: u64,
    pub started_ms: u64,
}

/// Keeps the jobs of the runs that are wanted, if any are.
pub fn retain<T>(
    jobs: &mut Vec<T>,
    wanted: &[List<String>],
    job_of_run: impl Fn(&T) -> Option<JobOfRun<'_>>,
) -> Result<()> {
    if wanted.is_empty() {
        return Ok(());
    }
    let seen = Vec::from_iter(jobs.iter().filter_map(&job_of_run));
    let mut chosen = BTreeSet::new();
    for word in items(wanted) {
        chosen.extend(
            meant(&escape(word.as_bytes()), &seen)?
                .into_iter()
                .map(String::from),
        );
    }
    jobs.retain(|it| job_of_run(it).is_some_and(|it| chosen.contains(it.workflow)));
    Ok(())
}

fn meant<'a>(word: &str, jobs: &[JobOfRun<'a>]) -> Result<Vec<&'a str>> {
    let mut starts = BTreeMap::<&str, u64>::new();
    for job in jobs {
        let start = starts.entry(job.workflow).or_insert(u64::MAX);
        *start = job.started_ms.min(*start);
    }
    let mut runs = Vec::from_iter(starts.keys().copied());
    runs.sort_by_key(|it| std::cmp::Reverse(starts[it]));
    let is_named = |it: &&JobOfRun<'_>| it.job == word || word.parse() == Ok(it.job_id);
    let of_job = jobs.iter().filter(is_named).max_by_key(|it| it.started_ms);
    // Snakemake's ids may have a prefix of the user's.
    let begins = |id: &&str| {
        id.starts_with(word) || id.rsplit('_').next().is_some_and(|it| it.starts_with(word))
    };
    let found = match starts.get_key_value(word) {
        Some((id, _)) => vec![*id],
        None if word.eq_ignore_ascii_case(ALL) => return Ok(runs),
        None if word.eq_ignore_ascii_case(LAST) => Vec::from_iter(runs.first().copied()),
        None if of_job.is_some() => Vec::from_iter(of_job.map(|it| it.workflow)),
        // A short number is a job's id, even if some run's id begins with it.
        None if word.len() < 8 && word.parse::<u64>().is_ok() => Vec::new(),
        None => runs.iter().copied().filter(begins).collect(),
    };
    let word = printable(word);
    match (&found[..], &runs[..]) {
        ([_], _) => Ok(found),
        ([], []) => bail!(
            "none of these jobs is a workflow's; --pattern finds the rules of managers other than Snakemake and Nextflow"
        ),
        ([], _) => bail!(
            "no run of a workflow has the id or the job {word}. The latest are {}",
            named(&runs)
        ),
        _ => bail!(
            "{word} may mean any of the runs {}; give more of its id",
            named(&found)
        ),
    }
}

pub fn named(runs: &[&str]) -> String {
    let mut names = Vec::from_iter(runs.iter().take(MOST_NAMED).map(|it| printable(it)));
    names
        .extend((runs.len() > MOST_NAMED).then(|| format!("and {} more", runs.len() - MOST_NAMED)));
    names.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_named_by_its_id_its_start_or_one_of_its_jobs() {
        let jobs = [
            ("9a", "7", 7),
            ("pre_ab1", "8_1", 9),
            ("ab2", "10", 10),
            ("9a", "11", 11),
        ];
        let jobs = jobs.map(|(workflow, job, job_id)| JobOfRun {
            workflow,
            job,
            job_id,
            started_ms: job_id,
        });
        let read = |word| meant(word, &jobs).map_or_else(|it| it.to_string(), |it| it.join(" "));
        for (word, expected) in [
            ("9a", "9a"),
            ("LAST", "ab2"),
            ("all", "ab2 pre_ab1 9a"),
            ("11", "9a"),
            ("8_1", "pre_ab1"),
            ("9", "pre_ab1"),
            ("pre", "pre_ab1"),
            ("ab1", "pre_ab1"),
            (
                "ab",
                "ab may mean any of the runs ab2, pre_ab1; give more of its id",
            ),
            (
                "12",
                "no run of a workflow has the id or the job 12. The latest are ab2, pre_ab1, 9a",
            ),
        ] {
            assert_eq!(read(word), expected);
        }
    }
}
