//! Which of a job's records belong to one report.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::source::{Budget, TooHeavy};
use crate::record::{self, ALLOCATION, JOB_LONG_STEPS, Origin, Record};
use crate::report::runs::{first_of_each_run, is_plugins};
use crate::report::step::{StepOrder, alone, merge_ranks, step_order};

/// One node's records of one run. A step has several only under `steptally run`, one for each rank.
pub(super) type NodeSteps = BTreeMap<StepOrder, Vec<Record>>;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Scope {
    /// Unix time at which each run but the first begins.
    later_runs_ms: Arc<[u64]>,
    /// `steptally run` measured a part of the job again.
    is_plugin_only: bool,
    /// The one run that is wanted, and the one step.
    run: Option<usize>,
    step: Option<String>,
}

impl Scope {
    pub fn of_run(&self, run: usize) -> Self {
        Self {
            run: Some(run),
            ..self.clone()
        }
    }

    pub fn of_step(&self, step: &str) -> Self {
        Self {
            step: Some(step.into()),
            ..self.clone()
        }
    }

    /// One node's records, by the index of their run.
    pub fn divide(&self, records: Vec<Record>) -> BTreeMap<usize, NodeSteps> {
        let mut runs = BTreeMap::<usize, NodeSteps>::new();
        for record in record::latest(records) {
            let run = (self.later_runs_ms).partition_point(|it| *it <= record.started_ms);
            if (record.origin == Origin::Plugin || !self.is_plugin_only)
                && self.run.is_none_or(|it| it == run)
                && self.step.as_ref().is_none_or(|it| *it == record.step)
            {
                let step = runs.entry(run).or_default().entry(step_order(&record.step));
                step.or_insert_with(|| Vec::with_capacity(1)).push(record);
            }
        }
        if self.step.is_some() {
            for ranks in runs.values_mut().flat_map(|it| it.values_mut()) {
                *ranks = vec![alone(merge_ranks(std::mem::take(ranks)))];
            }
        }
        runs
    }
}

/// The few records of each node that show where a job's runs begin.
#[derive(Default)]
pub(super) struct Landmarks {
    records: Vec<Record>,
    has_plugins: bool,
    has_others: bool,
}

impl Landmarks {
    /// `records` are one node's latest, in order of their starts.
    pub fn add(&mut self, records: &[Record], budget: &mut Budget) -> Result<(), TooHeavy> {
        let has_plugins = records.iter().any(is_plugins);
        let has_others = records.iter().any(|it| it.origin != Origin::Plugin);
        self.has_plugins |= has_plugins;
        self.has_others |= has_others;
        if has_plugins && has_others {
            let plugins = records.iter().filter(|it| it.origin == Origin::Plugin);
            return self.add(&Vec::from_iter(plugins.map(times_of)), budget);
        }
        let firsts = first_of_each_run(records);
        let mut last_of_step = HashMap::new();
        for (index, record) in records.iter().enumerate() {
            let earlier = last_of_step.insert(&record.step, record);
            let is_first = firsts.binary_search(&index).is_ok();
            if is_first || is_job_long(record) {
                // A run may begin because a step comes a second time.
                for mark in earlier.filter(|_| is_first).into_iter().chain([record]) {
                    let mut mark = times_of(mark);
                    budget.spend_on(&mut mark)?;
                    self.records.push(mark);
                }
            }
        }
        Ok(())
    }

    pub fn into_scope(mut self) -> Scope {
        let is_plugin_only = self.has_plugins && self.has_others;
        (self.records).retain(|it| it.origin == Origin::Plugin || !is_plugin_only);
        let records = record::latest(self.records);
        let later = first_of_each_run(&records).into_iter().skip(1);
        Scope {
            later_runs_ms: later.map(|it| records[it].started_ms).collect(),
            is_plugin_only,
            ..Scope::default()
        }
    }
}

pub(super) fn is_job_long(record: &Record) -> bool {
    record.step == ALLOCATION || JOB_LONG_STEPS.contains(&record.step.as_str())
}

fn times_of(record: &Record) -> Record {
    let mut times = Record {
        origin: record.origin,
        step: record.step.clone(),
        node: record.node.clone(),
        started_ms: record.started_ms,
        elapsed_seconds: record.elapsed_seconds,
        outcome: record.outcome,
        ..Record::default()
    };
    times.job.restarts = record.job.restarts;
    times
}
