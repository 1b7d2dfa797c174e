//! Tells a user who knows nothing of cgroups why memory ended a job, and what to do.

mod snapshot;
mod terms;

use serde::Serialize;

use self::snapshot::{is_sudden, name_victims, snapshot_lines};
use self::terms::Terms;
use crate::label::{job_label, step_label};
use crate::name::printable;
use crate::record::{
    Counting, Enforcer, Event, EventKind, Memory, Outcome, ProcessSnapshot, Record, Scope, State,
};
use crate::report::Report;
use crate::request::need_on_node;
use crate::slurms_count::slurms_count;
use crate::units::{size, time};

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Verdict {
    /// Which limit was hit, when, and who was killed.
    pub headline: String,
    pub details: Vec<String>,
    pub advice: String,
    /// The request that `advice` names, for the whole node.
    pub mem_bytes: Option<u64>,
    /// The step did not show all that it needs, so `mem_bytes` is a figure to try.
    pub is_cut_short: bool,
}

impl Verdict {
    pub fn lines(&self) -> impl Iterator<Item = &String> {
        [&self.headline]
            .into_iter()
            .chain(&self.details)
            .chain([&self.advice])
    }
}

/// Every time that memory ended, or would have ended, something in the job.
pub fn verdicts(report: &Report) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    for record in report.records() {
        let by_slurm = slurm_kill(record);
        // Our warning's figure is for a step that ran on to its end.
        let is_moot = |it: &Event| {
            by_slurm.is_some() && matches!(it.what, EventKind::OverLimit { killed: false, .. })
        };
        let events = record.events.iter().filter(|it| !is_moot(it));
        verdicts.extend(events.filter_map(|it| verdict(record, it)));
        verdicts.extend(by_slurm);
    }
    verdicts
}

/// The verdict on an event, or `None` if it is not about running out of memory.
pub fn verdict(record: &Record, event: &Event) -> Option<Verdict> {
    let (step, after) = (step_label(record), time(event.seconds));
    match &event.what {
        EventKind::OverLimit {
            scope,
            limit_bytes,
            used_bytes,
            killed,
            scene: snapshot,
        } => {
            let fate = if *killed {
                "was killed"
            } else {
                "would have been killed"
            };
            let together = *used_bytes > snapshot.memory_bytes;
            let (limit, used) = (size(*limit_bytes), size(*used_bytes));
            let holder = if together {
                "the job's steps together held"
            } else if *used_bytes < snapshot.memory_bytes / 10 * 9 {
                "it held at least"
            } else {
                "it held"
            };
            let mut headline = format!(
                "{step} {fate} after {after}: {holder} {used}, over {scope} memory limit of {limit}"
            );
            if together {
                headline += ", and it was the largest";
            }
            if !killed {
                headline += " (this site only warns: enforce=warn)";
            }
            // A step that was only warned runs on, and shows what it really needs.
            let seen = (*used_bytes).max(record.job_memory.peak_bytes);
            let is_cut_short = *killed || !record.has_ended();
            let mut verdict = with_snapshot(
                record,
                headline,
                (snapshot, event.seconds),
                seen,
                is_cut_short,
            );
            if !killed && is_cut_short {
                // A figure now would differ from the one at the job's end.
                verdict.advice = format!(
                    "it needs at least {}; once it has ended, steptally advise {} says what to request",
                    size(seen),
                    job_label(&record.job)
                );
            }
            Some(verdict)
        }
        EventKind::KernelOom {
            scope,
            limit_bytes,
            kills,
            victims,
            scene: snapshot,
        } => {
            let whom = name_victims(*kills, victims);
            if *scope == Scope::Node {
                return Some(Verdict {
                    headline: format!(
                        "{step}: the whole node ran out of memory after {after}, and the kernel killed {whom}"
                    ),
                    details: snapshot_lines(snapshot, event.seconds),
                    advice: node_advice(record, snapshot),
                    mem_bytes: None,
                    is_cut_short: true,
                });
            }
            let limit = limit_bytes.map_or(String::new(), |it| format!(" of {}", size(it)));
            let headline = format!(
                "{step} ran out of memory after {after}: it reached {scope} memory limit{limit}, \
                 and the kernel killed {whom}"
            );
            let seen = snapshot.memory_bytes.max(limit_bytes.unwrap_or(0));
            let mut verdict =
                with_snapshot(record, headline, (snapshot, event.seconds), seen, true);
            let requested = record.memory.limit_bytes.unwrap_or(0);
            let as_request = |limit| Terms::of(record).allowing(limit);
            if limit_bytes.is_some_and(|limit| as_request(limit) < requested / 10 * 9) {
                verdict.advice = format!(
                    "that limit is below the {} requested, so a larger request may not help: tell your admin",
                    size(requested)
                );
                verdict.mem_bytes = None;
            }
            Some(verdict)
        }
        _ => None,
    }
}

/// Settings that bind tighter than the request.
pub fn constraint_lines(record: &Record) -> Vec<String> {
    let lines = record.constraints.iter().map(|constraint| {
        let effect = match constraint.setting.as_str() {
            "RLIMIT_AS" => {
                "caps each process's address space (ulimit -v); beyond it allocations fail"
            }
            "RLIMIT_DATA" => "caps each process's heap (ulimit -d); beyond it allocations fail",
            "cpuset.mems" => "is all the memory of the NUMA nodes that the job may use",
            "memory.high" | "memory.soft_limit_in_bytes" => {
                "slows the job or makes it swap beyond that"
            }
            _ => "caps the job's RAM; beyond it the job swaps or is killed",
        };
        let (setting, bytes) = (printable(&constraint.setting), size(constraint.bytes));
        format!("{setting} binds tighter than the request: {bytes} {effect}")
    });
    lines.collect()
}

fn with_snapshot(
    record: &Record,
    headline: String,
    (snapshot, age_seconds): (&ProcessSnapshot, f64),
    seen: u64,
    is_cut_short: bool,
) -> Verdict {
    let need = seen.saturating_add(snapshot.breakdown.kernel_bytes);
    let terms = Terms::of(record);
    let (mem_bytes, option, advice);
    if is_cut_short {
        // A sudden climb is often a copy of what was there, and a copy may be twice as large.
        // Where the copy began is not seen unless the job paused first.
        let doubled = if is_sudden(snapshot) {
            (snapshot.climb_from_bytes.saturating_mul(3)).max(need.saturating_add(need / 4 * 3))
        } else {
            0
        };
        let guess = (need.saturating_add(need / 2)).max(doubled.saturating_add(doubled / 10));
        (mem_bytes, option) = terms.request_for(guess);
        advice = format!(
            "it needs at least {}; how much more is not known. Try {option}",
            size(need)
        );
    } else {
        let need = need_on_node(record).max(seen);
        (mem_bytes, option) = terms.request_for(terms.with_margin(need));
        advice = format!("it needed {}. Request {option}", size(need));
    }
    let mut details = snapshot_lines(snapshot, age_seconds);
    details.extend(constraint_lines(record));
    Verdict {
        headline,
        details,
        advice,
        mem_bytes: Some(mem_bytes),
        is_cut_short,
    }
}

/// Slurm leaves no trace of this kill in the step, so it is inferred: OverMemoryKill is on,
/// what it counts passed the limit, and the step was then killed.
pub fn slurm_kill(record: &Record) -> Option<Verdict> {
    let was_killed = match record.outcome {
        Outcome::Cancelled | Outcome::Interrupted => true,
        Outcome::Failed => record
            .tasks
            .iter()
            .any(|it| matches!(it.signal, Some(9 | 15))),
        _ => false,
    };
    let has_other_cause = record.slurm.as_ref().is_some_and(|it| {
        matches!(
            it.state,
            State::Preempted | State::Requeued | State::NodeFail
        )
    });
    // slurmd looks so rarely that a cancel may have come first, and our own kill always does.
    let is_rare = record
        .site
        .as_ref()
        .is_some_and(|it| it.kills_on == Some(Counting::InUse));
    let we_came_first = is_rare && record.enforcers.contains(&Enforcer::Steptally);
    if !was_killed || has_other_cause || we_came_first {
        return None;
    }
    let passed = |memory: Memory| {
        let count = slurms_count(record, memory)?;
        Some((memory.limit_bytes.filter(|it| count.bytes > *it)?, count))
    };
    let (limit_bytes, count) = passed(record.memory).or_else(|| passed(record.job_memory))?;
    let after = time(record.elapsed_seconds);
    let (step, limit, counted) = (step_label(record), size(limit_bytes), size(count.bytes));
    let peak = record.job_memory.peak().higher(record.memory.peak());
    let (mem_bytes, option) =
        Terms::of(record).request_for(count.bytes.saturating_add(count.bytes / 4));
    let likely = if is_rare { "probably " } else { "" };
    let (finding, advice);
    if peak.best <= limit_bytes {
        finding = format!(
            "it was within its limit: it really used {}",
            size(peak.best)
        );
        advice = format!(
            "ask your admin to replace OverMemoryKill; until then, request {option} or more"
        );
    } else {
        finding = format!(
            "it really used {}, which is over the limit too",
            size(peak.best)
        );
        advice = format!("try {option}; how much more it needs is not known");
    }
    Some(Verdict {
        headline: format!(
            "{step} was {likely}killed by Slurm's OverMemoryKill after {after}: {}, \
             {counted}, passed the limit of {limit}",
            count.what
        ),
        details: vec![finding],
        advice,
        mem_bytes: Some(mem_bytes),
        is_cut_short: true,
    })
}

fn node_advice(record: &Record, snapshot: &ProcessSnapshot) -> String {
    match record.memory.limit_bytes {
        Some(limit) if snapshot.memory_bytes <= limit => format!(
            "this step was within its {}, so something else filled the node: run it again, and tell your admin",
            size(limit)
        ),
        _ => format!(
            "it needs at least {}: request that, or a larger node",
            size(snapshot.memory_bytes)
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bounds::Bounds;
    use crate::record::{Site, SlurmView};

    #[test]
    fn slurmds_own_check_is_blamed_only_where_nothing_else_ended_the_step() {
        let cancelled = Record {
            outcome: Outcome::Cancelled,
            memory: Memory::new(Bounds::exact(200), Some(100), 200),
            site: Some(Site {
                kills_on: Some(Counting::InUse),
                ..Site::default()
            }),
            ..Record::default()
        };
        assert!(
            slurm_kill(&cancelled)
                .unwrap()
                .headline
                .contains("probably killed")
        );
        let under_our_kills = Record {
            enforcers: vec![Enforcer::Steptally],
            ..cancelled.clone()
        };
        let slurm = Some(SlurmView {
            state: State::Preempted,
            ..SlurmView::default()
        });
        assert_eq!(slurm_kill(&under_our_kills), None);
        assert_eq!(slurm_kill(&Record { slurm, ..cancelled }), None);
    }
}
