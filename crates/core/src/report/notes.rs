//! What a reader should know before trusting a report's figures.

use std::collections::BTreeSet;

use super::step::Step;
use super::timing::Timing;
use crate::label::step_label;
use crate::name::printable;
use crate::record::{Doubt, EventKind, Memory, Origin, Outcome, Record, Source};
use crate::units::{MIB, size, time};

/// More notes of one kind than this say nothing new.
const MOST_OF_A_KIND: usize = 3;

pub(crate) const ONLY_STEPS: &str =
    "the elapsed time spans only the steps: the allocation's own length is not on record";

/// What the elapsed time leaves out.
pub(super) fn on_time(timing: &Timing, steps: &[Step]) -> Vec<String> {
    let mut notes = Vec::new();
    if timing.suspended_seconds >= 1.0 {
        notes.push(format!(
            "Slurm {} the job for {}, which the elapsed time leaves out",
            if steps.iter().any(Step::is_suspended) {
                "has so far suspended"
            } else {
                "suspended"
            },
            time(timing.suspended_seconds)
        ));
    }
    if steps.is_empty() {
        notes.push(
            "no step is on record: the allocation ran none, or their records have not arrived"
                .into(),
        );
    } else if !timing.is_whole {
        notes.push(ONLY_STEPS.into());
    }
    notes
}

/// `memory` is that of `peak_node`.
pub(super) fn notes(steps: &[Step], memory: Memory, peak_node: &str) -> Vec<String> {
    let records = || steps.iter().flat_map(|step| &step.nodes);
    let mut notes = Vec::new();
    let short = steps
        .iter()
        .filter(|it| it.nodes_heard() < it.node_count as usize);
    notes.extend(short.take(MOST_OF_A_KIND).map(|step| {
        let (name, heard, due) = (printable(&step.step), step.nodes_heard(), step.node_count);
        format!("the figures for step {name} cover {heard} of {due} nodes")
    }));
    if memory.peak().is_wide() {
        let widest = records()
            .filter(|it| it.node == peak_node)
            .max_by_key(|it| it.memory.peak().width());
        notes.push(format!(
            "the peak's bounds are wide: {}",
            widest.map_or("", why_wide)
        ));
    }
    let kinds: [fn(&Record) -> Option<String>; 4] =
        [left_behind, acquitted, interrupted, fault_note];
    for kind in kinds {
        notes.extend(records().filter_map(kind).take(MOST_OF_A_KIND));
    }
    notes.extend(caveats(records()));
    let lacks_perf = |it: &Record| {
        ![Source::Perf, Source::CgroupCpu]
            .iter()
            .any(|source| it.sources.contains(source))
            && it.step != "extern"
    };
    if let Some(record) = records().find(|it| !it.sources.is_empty() && lacks_perf(it)) {
        let whom = if record.origin == Origin::Run {
            "to this user"
        } else {
            "on this node"
        };
        notes.push(format!(
            "CPU time is a lower bound if short-lived children were never waited for: \
             perf counters are not available {whom}"
        ));
    }
    notes
}

/// One note for each kind, however many steps and nodes have it.
fn caveats<'a>(records: impl Iterator<Item = &'a Record>) -> impl Iterator<Item = String> {
    let mut codes = BTreeSet::new();
    let all = records.flat_map(|record| record.caveats.iter().map(move |it| (record, it)));
    all.filter(move |(_, it)| codes.insert(&it.code))
        .map(|(record, it)| format!("{}: {}", step_label(record), printable(&it.message)))
}

fn why_wide(record: &Record) -> &'static str {
    let has_hidden = (record.caveats.iter()).any(|it| it.code == "processes_hidden");
    match record.doubt {
        Some(Doubt::BetweenSamples) if has_hidden => {
            "processes that could not be read took page faults"
        }
        Some(Doubt::SharedPages | Doubt::LazilyFreed)
            if record.sources.contains(&Source::SmapsDenied) =>
        {
            "the kernel refused to show which pages a non-dumpable process shares"
        }
        Some(Doubt::SharedPages) => {
            "forked processes changed shared pages faster than they could be checked"
        }
        Some(Doubt::SharedMemory) => {
            "shared memory that no process holds and no cgroup lists may or may not be this job's"
        }
        Some(Doubt::LazilyFreed) => {
            "pages given back with MADV_FREE can be used again without a trace"
        }
        Some(Doubt::BetweenSamples) => "memory came and went between two samples",
        Some(Doubt::Unknown) => "a newer steptally can say why",
        None => "steps or ranks that are sampled at different moments may have overlapped",
    }
}

fn left_behind(record: &Record) -> Option<String> {
    let bytes = record.shared_left_bytes.filter(|bytes| *bytes >= MIB)?;
    let (step, bytes) = (step_label(record), size(bytes));
    Some(format!(
        "{step} left {bytes} of shared memory behind (files in /dev/shm, or SysV segments)"
    ))
}

fn acquitted(record: &Record) -> Option<String> {
    let acquittal = record
        .acquittals
        .iter()
        .max_by_key(|it| it.estimated_bytes)?;
    let (step, after) = (step_label(record), time(acquittal.seconds));
    let (estimated, counted) = (
        size(acquittal.estimated_bytes),
        size(acquittal.counted_bytes),
    );
    let why = match acquittal.is_partial {
        true => "; processes that had ended or could not be read count as nothing",
        false => "",
    };
    Some(format!(
        "{step} seemed to be over its limit after {after}, at {estimated}, but a count of its pages \
         proved only {counted}{why}"
    ))
}

fn interrupted(record: &Record) -> Option<String> {
    (record.outcome == Outcome::Interrupted).then(|| {
        let (step, after) = (step_label(record), time(record.elapsed_seconds));
        format!(
            "the record of {step} stops after {after}: its writer was killed or the node went down"
        )
    })
}

pub fn fault_note(record: &Record) -> Option<String> {
    record.events.iter().find_map(|event| match &event.what {
        EventKind::Fault { message } => Some(format!(
            "the record of {} is incomplete: {}",
            step_label(record),
            printable(message)
        )),
        _ => None,
    })
}
