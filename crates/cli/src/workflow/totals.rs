//! What each rule's jobs asked for, used and wasted.

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::record::Outcome;

use crate::list::row::{Job, Usage};
use crate::rules::Manager;
use crate::spread::Spread;
use crate::states;

#[derive(Serialize, JsonSchema)]
pub struct RuleTotals {
    pub rule: String,
    pub manager: Manager,
    /// Each attempt is a job.
    pub jobs: usize,
    pub outcomes: BTreeMap<Outcome, usize>,
    /// Those that have ended and did not complete, by how they ended.
    pub failures: Vec<Failure>,
    /// These two are of the jobs that completed, and null if none did.
    pub peak_bytes: Option<Spread<u64>>,
    pub elapsed_seconds: Option<Spread<f64>>,
    /// What the jobs had: memory on a node, CPUs, and time.
    pub limit_bytes: Option<Spread<u64>>,
    pub cpus: Option<Spread<u32>>,
    pub time_limit_seconds: Option<Spread<u64>>,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Serialize, JsonSchema)]
pub struct Failure {
    pub end: String,
    pub jobs: Vec<String>,
    /// All that they held, used or not.
    pub allocated_gib_hours: Option<f64>,
}

impl RuleTotals {
    /// The rules are in the order of their first jobs.
    pub fn of_each(jobs: &[Job]) -> Vec<Self> {
        let (mut places, mut rules) = (HashMap::new(), Vec::<(_, Vec<&Job>)>::new());
        for (job, found) in jobs
            .iter()
            .filter_map(|it| Some((it, it.in_workflow.as_ref()?)))
        {
            let place = *places
                .entry((&found.rule, found.manager))
                .or_insert_with(|| {
                    rules.push((found, Vec::new()));
                    rules.len() - 1
                });
            rules[place].1.push(job);
        }
        let totals = rules
            .into_iter()
            .map(|(it, jobs)| Self::of(&it.rule, it.manager, &jobs));
        totals.collect()
    }

    fn of(rule: &str, manager: Manager, jobs: &[&Job]) -> Self {
        let (mut outcomes, mut failed) = (BTreeMap::new(), BTreeMap::<_, Vec<&Job>>::new());
        for job in jobs {
            *outcomes.entry(job.outcome).or_default() += 1;
            if !matches!(job.outcome, Outcome::Completed | Outcome::Running) {
                let end = states::label(job.about.state, Some(job.outcome));
                failed.entry(end).or_default().push(job);
            }
        }
        let failure = |(end, jobs): (String, Vec<&Job>)| Failure {
            end,
            jobs: jobs.iter().map(|it| it.about.job.clone()).collect(),
            allocated_gib_hours: Usage::sum(jobs.iter().map(|it| &it.usage)).allocated_gib_hours,
        };
        let completed = || jobs.iter().filter(|it| it.outcome == Outcome::Completed);
        let time_limit = |it: &&Job| it.more.time_limit_seconds.or(it.more.asked_seconds);
        Self {
            rule: rule.into(),
            manager,
            jobs: jobs.len(),
            outcomes,
            failures: failed.into_iter().map(failure).collect(),
            peak_bytes: Spread::of_any(completed().map(|it| it.peak_bytes)),
            elapsed_seconds: Spread::of_any(completed().map(|it| it.elapsed_seconds)),
            limit_bytes: Spread::of_any(jobs.iter().filter_map(|it| it.limit_bytes)),
            cpus: Spread::of_any(jobs.iter().filter_map(|it| it.about.cpus)),
            time_limit_seconds: Spread::of_any(jobs.iter().filter_map(time_limit)),
            usage: Usage::sum(jobs.iter().map(|it| &it.usage)),
        }
    }

    pub fn failed_jobs(&self) -> usize {
        self.failures.iter().map(|it| it.jobs.len()).sum()
    }
}
