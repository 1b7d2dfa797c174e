//! The truth is between the bounds, for the level at each sample and for the peak.

use super::exclusions::{lower_bound_is_void, upper_bound_is_void};
use super::runner::{Family, PLAIN, Verdict, ensure, for_each_feature, watch, with_perf};
use crate::simulation::{Event, Events, Feature, History};

/// An interrupted sample is of no one instant, so only the peak is held against it.
fn lower_bounds_hold(history: &History) -> Verdict {
    let mut checked = Events::default();
    let job = watch(history, |kernel, sampler| {
        if lower_bound_is_void(kernel) {
            return Ok(());
        }
        checked = kernel.events;
        let (memory, truth) = (
            sampler.tracker.account().memory(),
            &kernel.steps[sampler.step],
        );
        let (level, peak) = (memory.level().total, memory.peak());
        let now = if kernel.events.has(Event::SampleInterrupted) {
            truth.peak
        } else {
            truth.now
        };
        let enforceable = sampler.enforceable_bytes();
        ensure!(
            enforceable <= now.most,
            "enforceable {enforceable} is over {now:?}"
        );

        ensure!(
            kernel.events.has(Event::SampleInterrupted) || level.min <= now.most,
            "level {level:?} is over {now:?}"
        );
        ensure!(
            peak.min <= truth.peak.most,
            "peak {peak:?} is over {:?}",
            truth.peak
        );
        Ok(())
    })?;
    if history.machine.steps > 1 && !lower_bound_is_void(job.kernel()) {
        for sampler in &job.samplers {
            let (min, truth) = (
                sampler.record().job_memory.peak_min_bytes,
                job.kernel().job_peak,
            );
            ensure!(min <= truth.most, "the job's peak {min} is over {truth:?}");
        }
    }
    Ok(checked)
}

/// Without perf, processes that no sample saw leave no trace, so the upper bound needs it.
fn upper_bounds_hold(history: &History) -> Verdict {
    let (mut checked, mut was_interrupted) = (Events::default(), false);
    let job = watch(&with_perf(history, true), |kernel, sampler| {
        if upper_bound_is_void(kernel) {
            return Ok(());
        }
        checked = kernel.events;
        was_interrupted = kernel.events.has(Event::SampleInterrupted);
        let (memory, truth) = (
            sampler.tracker.account().memory(),
            &kernel.steps[sampler.step],
        );
        let (level, peak) = (memory.level().total, memory.peak());
        if !was_interrupted {
            ensure!(
                level.max >= truth.now.least,
                "level {level:?} is under {:?}",
                truth.now
            );
            ensure!(
                peak.max >= truth.peak.least,
                "peak {peak:?} is under {:?}",
                truth.peak
            );
        }
        Ok(())
    })?;
    if !upper_bound_is_void(job.kernel()) {
        for (sampler, truth) in job.samplers.iter().zip(&job.kernel().steps) {
            let peak = sampler.tracker.account().memory().peak();
            ensure!(
                peak.max >= truth.peak.least,
                "last peak {peak:?} is under {:?}",
                truth.peak
            );
        }
    }
    Ok(checked)
}

const INTERRUPTED: Family = Family {
    always: &[Feature::Interruptions],
    sometimes: &[],
    reaches: &[Event::SampleInterrupted, Event::PageTablesScanned],
};

#[test]
fn the_lower_bounds_always_hold() {
    PLAIN.check(2000, lower_bounds_hold);
}

#[test]
fn the_upper_bounds_hold_where_the_kernel_counts_faults() {
    PLAIN.check(2000, upper_bounds_hold);
}

#[test]
fn the_lower_bound_holds_when_samples_are_interrupted() {
    INTERRUPTED.check(2000, |it| lower_bounds_hold(&with_perf(it, true)));
}

#[test]
fn the_upper_bound_holds_when_samples_are_interrupted() {
    INTERRUPTED.check(2000, upper_bounds_hold);
}

for_each_feature!(the_lower_bounds_hold, 400, lower_bounds_hold, (&[], &[]));
for_each_feature!(the_upper_bounds_hold, 400, upper_bounds_hold, (&[], &[]));
