//! The advice for each rule.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;
use steptally_core::advice::{Advice, Replay, Run, Settings};
use steptally_core::record::FORMAT;
use steptally_core::report::Report;
use steptally_core::snakemake;

use crate::rules::{Manager, RuleJob, UNKNOWN_RUN};

/// Nextflow asks for `--signal B:USR2@30`, and ends a task when that comes.
const NEXTFLOW_SIGNAL_SECONDS: u64 = 30;

const GROUP_WARNING: &str = "this may be a group of rules. Snakemake adds up a group's request from \
    its rules', so a profile cannot set it, and what the replay saves on it does not hold";

/// What `advise --group-by rule --json` prints.
#[derive(Serialize, JsonSchema)]
pub struct WorkflowAdvice {
    format: u32,
    /// The runs of workflows that it rests on.
    pub workflows: BTreeSet<String>,
    /// In the order in which they first ran.
    pub rules: Vec<SizedRule>,
    /// The sum over the rules.
    pub replay: Replay,
}

#[derive(Serialize, JsonSchema)]
pub struct SizedRule {
    pub rule: String,
    pub manager: Manager,
    pub jobs: usize,
    pub finished_jobs: usize,
    /// Why it has no advice. It then has none of the other fields.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withheld: Option<String>,
    #[serde(flatten)]
    pub advice: Option<Advice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay: Option<Replay>,
}

/// A job of a rule, with all that advice needs of it.
pub struct RuleRun {
    pub job: RuleJob,
    is_array_task: bool,
    run: Run,
}

impl RuleRun {
    pub fn of(job: RuleJob, report: &Report) -> Self {
        Self {
            job,
            is_array_task: report.job.array.is_some(),
            run: Run::of(report),
        }
    }

    /// As if it were not a workflow's.
    pub fn plain(&self) -> Run {
        self.run.clone()
    }

    pub fn into_run(self) -> Run {
        let RuleJob {
            manager,
            workflow,
            task,
            ..
        } = self.job;
        // An array's tasks all have the name and the comment of its first.
        let work = Some(task).filter(|_| !self.is_array_task);
        let run = self
            .run
            .in_workflow(Some(workflow).filter(|it| it != UNKNOWN_RUN), work);
        match manager {
            Manager::Nextflow => run.ended_by_signal(NEXTFLOW_SIGNAL_SECONDS),
            _ => run,
        }
    }
}

impl WorkflowAdvice {
    pub fn of(runs: Vec<RuleRun>, settings: &Settings) -> Self {
        let workflows = BTreeSet::from_iter(runs.iter().map(|it| &it.job.workflow));
        let workflows = workflows.into_iter().cloned().collect();
        let groups = likely_groups(&runs);
        let mut by_rule = BTreeMap::<_, (usize, Vec<Run>)>::new();
        for (at, run) in runs.into_iter().enumerate() {
            let rule = (run.job.rule.clone(), run.job.manager);
            by_rule
                .entry(rule)
                .or_insert((at, Vec::new()))
                .1
                .push(run.into_run());
        }
        let mut rules = Vec::from_iter(by_rule);
        rules.sort_by_key(|(_, (first, _))| *first);
        let size = |((rule, manager), (_, runs))| SizedRule::of(rule, manager, runs, settings);
        let mut rules: Vec<SizedRule> = rules.into_par_iter().map(size).collect();
        for rule in rules.iter_mut().filter(|it| groups.contains(&it.rule)) {
            rule.advice
                .iter_mut()
                .for_each(|it| it.warnings.push(GROUP_WARNING.into()));
        }
        Self::with_rules(workflows, rules)
    }

    pub fn with_rules(workflows: BTreeSet<String>, rules: Vec<SizedRule>) -> Self {
        let mut replay = Replay::default();
        rules
            .iter()
            .flat_map(|it| &it.replay)
            .for_each(|it| replay.add(it));
        Self {
            format: FORMAT,
            workflows,
            rules,
            replay,
        }
    }
}

impl SizedRule {
    fn of(rule: String, manager: Manager, runs: Vec<Run>, settings: &Settings) -> Self {
        let mut settings = settings.clone();
        settings.is_for_rule = true;
        let finished_jobs = runs.iter().filter(|it| it.has_finished()).count();
        let withheld = Advice::lack_of_runs(&runs, &settings).map(|why| match finished_jobs {
            0 => why,
            count => format!("{why} (--min-runs {count} sizes it anyway)"),
        });
        let is_sized = withheld.is_none();
        Self {
            rule,
            manager,
            jobs: runs.len(),
            finished_jobs,
            withheld,
            advice: is_sized
                .then(|| Advice::with_settings(&runs, &settings))
                .flatten(),
            replay: is_sized.then(|| Replay::of(&runs, &settings)),
        }
    }

    pub fn withhold(&mut self, why: &str) {
        (self.withheld, self.advice, self.replay) = (Some(why.into()), None, None);
    }
}

/// A group's jobs have no wildcards, whereas a rule without any finishes only once in a run.
fn likely_groups(runs: &[RuleRun]) -> BTreeSet<String> {
    let mut seen = BTreeSet::new();
    let finished = runs
        .iter()
        .filter(|it| it.run.has_finished() && !it.is_array_task);
    let bare = finished.map(|it| &it.job).filter(|it| {
        snakemake::is_run_id(&it.workflow) && it.task.strip_prefix("rule_") == Some(&it.rule)
    });
    let repeated = bare.filter(|it| !seen.insert((&it.workflow, &it.rule)));
    repeated.map(|it| it.rule.clone()).collect()
}
