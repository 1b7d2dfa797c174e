//! Findings about memory that the next run may need more of.

use crate::profile::Profile;
use crate::record::Outcome;
use crate::report::Report;
use crate::runtime::Runtime;
use crate::units::{size, time};

pub fn memory_growing(report: &Report, profile: &Profile) -> Option<String> {
    let growth = profile.growth?;
    let until_limit = (report.memory.limit_bytes)
        .and_then(|limit| Some((size(limit), time(growth.seconds_until(limit)?))))
        .filter(|_| !matches!(report.outcome, Outcome::KernelOom | Outcome::OverLimit))
        .map(|(limit, left)| format!(", a rate at which it reaches its {limit} in {left} more"));
    Some(format!(
        "its memory was still growing: from {} to {} in the last {}{}. A longer run needs more, \
         unless that is a leak that you can fix",
        size(growth.from_bytes),
        size(growth.to_bytes),
        time(growth.seconds),
        until_limit.unwrap_or_default()
    ))
}

/// A runtime that was more than a small part of the job.
#[derive(Debug, Clone, Copy)]
pub struct SelfSizedHeap {
    pub runtime: &'static Runtime,
    /// `None` if some process of it had no size set, or ended before a scan saw it.
    pub max_bytes: Option<u64>,
}

impl SelfSizedHeap {
    pub fn of(report: &Report) -> Option<Self> {
        let of_records = report.records().filter_map(|record| {
            let max_bytes = record.heaps.and_then(|it| it.max_bytes);
            let large = record.commands.iter().filter(|it| {
                let all_bytes = it.largest_bytes.saturating_mul(it.count);
                all_bytes.max(max_bytes.unwrap_or(0)) >= report.memory.peak_bytes / 10
            });
            let runtime = large
                .into_iter()
                .find_map(|it| Runtime::named(it.name.as_bytes()))?;
            Some(Self { runtime, max_bytes })
        });
        of_records.max_by_key(|it| it.max_bytes.unwrap_or(u64::MAX))
    }
}

pub fn self_sized_heap(report: &Report, _: &Profile) -> Option<String> {
    let heap = SelfSizedHeap::of(report)?;
    let (name, setting) = (heap.runtime.command, heap.runtime.setting);
    let Some(max_bytes) = heap.max_bytes else {
        return Some(format!(
            "{name} sizes its own heap, and no {setting} was seen, so this run does not show what \
             the next one takes. Set {setting}, and ask for a little more memory than that"
        ));
    };
    let remedy = match report.memory.limit_bytes.filter(|it| *it <= max_bytes) {
        Some(limit) => format!(
            "That does not fit in its {}, so a longer run may be killed: lower {setting}, or ask for more",
            size(limit)
        ),
        None if report.outcome == Outcome::Failed => {
            format!("If it ran out of heap, raise {setting}, and the job's memory with it")
        }
        None => format!("To ask for less, lower {setting} first"),
    };
    Some(format!(
        "{name} sizes its own heap, and {setting} lets it grow to {}. {remedy}",
        size(max_bytes)
    ))
}
