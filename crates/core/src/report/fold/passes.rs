//! The two passes over a large job.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::folded::Folded;
use super::kept::{Kept, Survey};
use super::outstanding::has_memory_event;
use super::scope::{Landmarks, Scope};
use super::source::{Budget, Detail, NodeRecords, TooHeavy};
use super::totals::Totals;
use crate::record::{self, Record};

/// The records that were kept, and the totals of all unless those are all.
type Run = (Vec<Record>, Option<Folded>);

/// Each run of the job, oldest first.
pub fn runs(source: &Arc<dyn NodeRecords>) -> Result<Vec<Run>, TooHeavy> {
    // Nearly every job has one run, and then the pass that shows it is the only survey.
    let (mut landmarks, one_run) = (Landmarks::default(), Scope::default());
    let mut surveys = survey(&**source, &one_run, Some(&mut landmarks))?;
    let scope = landmarks.into_scope();
    if scope != one_run {
        surveys = survey(&**source, &scope, None)?;
    }
    fold(source, &scope, surveys)
}

/// One step of a run, as if it were the whole job.
pub fn step(run: &Folded, step: &str) -> Result<Option<Run>, TooHeavy> {
    let scope = run.scope.of_step(step);
    let surveys = survey(&*run.source, &scope, None)?;
    Ok(fold(&run.source, &scope, surveys)?.pop())
}

fn survey(
    source: &dyn NodeRecords,
    scope: &Scope,
    mut landmarks: Option<&mut Landmarks>,
) -> Result<BTreeMap<usize, Survey>, TooHeavy> {
    let mut budget = Budget(source.memory_bytes());
    let mut surveys = BTreeMap::<usize, Survey>::new();
    source.each_node(Detail::Outline, &mut |records| {
        let records = record::latest(records);
        if let Some(landmarks) = &mut landmarks {
            landmarks.add(&records, &mut budget)?;
        }
        let mut runs = scope.divide(records).into_iter();
        runs.try_for_each(|(run, steps)| surveys.entry(run).or_default().add(&steps, &mut budget))
    })?;
    Ok(surveys)
}

fn fold(
    source: &Arc<dyn NodeRecords>,
    scope: &Scope,
    surveys: BTreeMap<usize, Survey>,
) -> Result<Vec<Run>, TooHeavy> {
    let mut budget = Budget(source.memory_bytes());
    let mut runs: BTreeMap<usize, (Kept, Totals)> = (surveys.into_iter())
        .map(|(run, survey)| (run, (survey.into_choice(), Totals::default())))
        .collect();
    source.each_node(Detail::Whole, &mut |records| {
        for (run, steps) in scope.divide(records) {
            let (kept, totals) = runs.entry(run).or_default();
            totals.add(&steps, &mut budget)?;
            totals.add_gpus(&steps, kept.keeps_whole(&steps), &mut budget)?;
            kept.add(steps, &mut budget)?;
        }
        Ok(())
    })?;
    let finish = |(run, (kept, totals)): (usize, (Kept, Totals))| {
        let (is_partial, memory_events) = (kept.is_partial, kept.memory_events);
        let records = kept.into_records();
        let with_events = records.iter().filter(|it| has_memory_event(it));
        let places = HashSet::<_>::from_iter(with_events.map(|it| (&it.step, &it.node)));
        let folded = is_partial.then(|| Folded {
            source: source.clone(),
            scope: scope.of_run(run),
            totals,
            memory_events: (places.len(), memory_events),
        });
        (records, folded)
    };
    Ok(runs
        .into_iter()
        .map(finish)
        .filter(|it| !it.0.is_empty())
        .collect())
}
