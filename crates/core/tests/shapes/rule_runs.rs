//! Builds the many runs of one rule. Sizes are MiB.

use steptally_core::advice::{Run, Settings};
use steptally_core::record::{Event, EventKind, Outcome, ProcessSnapshot, Scope};
use steptally_core::units::MIB;

use crate::jobs::{SECONDS, Shape, mem};

pub fn finished(mib: u64) -> Shape {
    Shape::new(mem(16384), &[1], (mib, 1.0))
}

pub fn killed_at(mib: u64) -> Shape {
    let what = EventKind::KernelOom {
        scope: Scope::Job,
        limit_bytes: Some(mib * MIB),
        kills: 1,
        victims: Vec::new(),
        scene: ProcessSnapshot::default(),
    };
    let shape = Shape::new(mem(mib), &[1], (mib, 1.0)).ending(Outcome::KernelOom);
    shape.with(|it| {
        it.events.push(Event {
            seconds: SECONDS,
            what,
        })
    })
}

/// Each has a sample of its own, and starts after the one before it.
pub fn runs(shapes: impl IntoIterator<Item = Shape>) -> Vec<Run> {
    named_runs((1..).map(|it: u32| it.to_string()).zip(shapes))
}

pub fn named_runs(shapes: impl IntoIterator<Item = (impl Into<String>, Shape)>) -> Vec<Run> {
    let run = |(id, (sample, mut shape)): (u64, (_, Shape))| {
        for record in &mut shape.0 {
            (record.job.job_id, record.started_ms) = (id, id * 1_000_000);
        }
        Run::of(&shape.report()).in_workflow(None, Some(Into::into(sample)))
    };
    (1..).zip(shapes).map(run).collect()
}

pub fn of_peaks(peaks: impl IntoIterator<Item = u64>) -> Vec<Run> {
    runs(peaks.into_iter().map(finished))
}

pub fn settings(retries: u32) -> Settings {
    let mut settings = Settings::default();
    (settings.is_for_rule, settings.retries, settings.min_runs) = (true, retries, 2);
    settings
}
