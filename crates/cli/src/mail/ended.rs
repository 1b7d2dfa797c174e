//! Waits for the records of the job that a mail is about. Slurm sends the mail as it decides that
//! the job is over, and a step that it kills may go on for `KillWait`.

use std::time::Duration;

use anyhow::{Context, Result};
use steptally_core::record::{Outcome, Record};
use steptally_core::report::Report;
use steptally_linux::clock::unix_ms;

use super::options::Options;
use super::sections::{self, Sections};
use crate::history;
use crate::lookup::{Backoff, Gap, Kind, OwnedRecords};
use crate::show::group::Group;
use crate::span::DAY_MS;

/// The wait for records of which there is no sign, if Slurm did not end the job. Some jobs leave
/// none, and Slurm sends only 64 mails at once.
const SHORT_WAIT: Duration = Duration::from_secs(5);
/// Records that are older than this are of an earlier job with the same id.
const OLDEST_MS: u64 = DAY_MS;

/// What the records say so far.
#[derive(Default)]
struct Draft {
    sections: Option<Sections>,
    is_whole: bool,
    /// A step has sent a checkpoint, so its last record will follow.
    has_running_step: bool,
}

pub fn await_sections(options: &Options) -> Result<Sections> {
    let records = OwnedRecords::new(options.dir.as_deref(), options.uid, &options.cluster);
    let ended_by_itself = matches!(options.state.as_str(), "COMPLETED" | "FAILED");
    let backoff = Backoff::start();
    loop {
        let draft = match (options.array, options.heterogeneous) {
            (true, _) => of_members(&records, options.job_id, Kind::Array),
            (_, true) => of_members(&records, options.job_id, Kind::Heterogeneous),
            _ => of_job(&records, options),
        }?;
        let wait = match ended_by_itself && !draft.has_running_step {
            true => options.wait.min(SHORT_WAIT),
            false => options.wait,
        };
        if draft.is_whole || !backoff.pause(wait) {
            return draft.sections.context("no record of its end has arrived");
        }
    }
}

fn of_job(records: &OwnedRecords, options: &Options) -> Result<Draft> {
    // After a requeue, the last run on record may be an earlier one. Not every run leaves a
    // record, but an earlier one did not end as the job has now.
    let is_this_run = |it: &Report| {
        is_recent(it) && (it.run > options.restarts as usize || it.state.name() == options.state)
    };
    let Some(mut report) = records.runs(options.job_id)?.pop().filter(is_this_run) else {
        return Ok(Draft::default());
    };
    let is_whole = Gap::of(&report).is_none() && !report.lacks_allocation;
    history::settle(&records.places, &mut report);
    Ok(Draft {
        sections: (report.outcome != Outcome::Running).then(|| sections::of_job(&report)),
        is_whole,
        has_running_step: has_running_step(&report),
    })
}

fn of_members(records: &OwnedRecords, id: u64, kind: Kind) -> Result<Draft> {
    let Some(members) = records.members(id, kind)? else {
        return Ok(Draft::default());
    };
    let (mut has_gap, mut is_running, mut is_any_recent) = (false, false, false);
    let mut each = sections::MemberSections::default();
    members.for_each(|report| {
        has_gap |= Gap::of(&report).is_some();
        is_running |= has_running_step(&report);
        is_any_recent |= is_recent(&report);
        each.add(kind, &report);
        Ok(())
    })?;
    let group = Group::of(&members)?;
    Ok(Draft {
        is_whole: is_any_recent && !has_gap && group.unaccounted() == 0,
        sections: is_any_recent.then(|| sections::of_group(&group, &members.own.job, each)),
        has_running_step: is_running,
    })
}

fn has_running_step(report: &Report) -> bool {
    report.records().any(|it| it.outcome == Outcome::Running)
}

fn is_recent(report: &Report) -> bool {
    let end_ms = (report.started_ms).saturating_add((report.elapsed_seconds * 1000.0) as u64);
    let last_ms = report
        .records()
        .map(Record::updated_ms)
        .fold(end_ms, u64::max);
    unix_ms().saturating_sub(last_ms) < OLDEST_MS
}
