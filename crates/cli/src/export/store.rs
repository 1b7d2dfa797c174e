//! `--store`: waits until slurmdbd and `dir=` have all of a job that has ended, and then sets its comment.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use steptally_core::report::Report;
use steptally_linux::clock::unix_ms;
use steptally_slurm::conf::SlurmConf;

use super::figures::Figures;
use super::options::JobstatsOptions;
use super::sacct::{self, Row};
use super::{admin_comment, value};
use crate::lookup::{Backoff, OwnedRecords};
use crate::places::Places;
use crate::slurm_command::Unasked;

/// A job that ended longer ago is an earlier run or holder of the id, and not the one to wait for.
const JUST_NOW_SECONDS: u64 = 60;
/// The wait for a job that has no record at all, as `record_after=` and `partitions=` leave many.
const WAIT_FOR_FIRST_RECORD: Duration = Duration::from_secs(10);

pub fn store(options: &JobstatsOptions) -> Result<ExitCode> {
    let places = Places::find(options.dir.as_deref());
    let foreign = options.cluster().and_then(|it| places.foreign(it));
    let mut code = ExitCode::SUCCESS;
    let rows = ended_rows(options, foreign);
    for row in rows.with_context(|| format!("nothing is stored for job {}", options.job))? {
        if let Err(error) = store_one(&row, options, foreign) {
            log::error!("nothing is stored for job {}: {error:#}", row.id);
            code = ExitCode::FAILURE;
        }
    }
    Ok(code)
}

/// Once the wait is over, the rows are given as they are.
fn ended_rows(options: &JobstatsOptions, foreign: Option<&str>) -> Result<Vec<Row>> {
    let (backoff, wait) = (Backoff::start(), options.wait.unwrap_or_default());
    let since = (unix_ms() / 1000).saturating_sub(JUST_NOW_SECONDS);
    let is_due =
        |it: &Row| it.has_ended() && it.end_seconds >= Some(since) && it.have_steps_ended();
    // slurmdbd cannot have heard yet.
    backoff.pause(wait);
    loop {
        let rows = sacct::rows(&options.job.target, foreign, true).map(|mut rows| {
            rows.retain(|it| options.uid.is_none_or(|uid| uid == it.uid));
            rows
        });
        let is_final = match &rows {
            Ok(rows) => !rows.is_empty() && rows.iter().all(is_due),
            Err(why) => matches!(why, Unasked::Absent(_)) || why.lacks_slurmdbd(),
        };
        if is_final || !backoff.pause(wait) {
            let rows = rows?;
            let whose = options.uid.map(|it| format!(" of uid {it}"));
            ensure!(
                !rows.is_empty(),
                "sacct knows no such job{}",
                whose.unwrap_or_default()
            );
            return Ok(rows);
        }
    }
}

fn store_one(row: &Row, options: &JobstatsOptions, foreign: Option<&str>) -> Result<()> {
    ensure!(
        row.has_ended(),
        "sacct has it as {}, and only a job's last run gets a value, once it has ended",
        row.state.name()
    );
    admin_comment::require_free(row)?;
    let wait = options.wait.unwrap_or_default();
    let records = OwnedRecords::new(options.dir.as_deref(), row.uid, &row.cluster);
    let report = whole_report(row, &records, wait)?;
    let figures = Figures::of(&report, &row.allocation, SlurmConf::find().as_ref());
    let value = value::encode(&figures)?;
    let backoff = Backoff::start();
    loop {
        match admin_comment::set(row, &value, foreign) {
            Err(error) if is_silence(&error) && backoff.pause(wait) => {}
            result => return result,
        }
    }
}

/// Figures that lack a node or a step would get their owner blamed for waste.
fn whole_report(row: &Row, records: &OwnedRecords, wait: Duration) -> Result<Report> {
    let backoff = Backoff::start();
    loop {
        let report = records
            .runs(row.job_id)?
            .into_iter()
            .rfind(|it| row.holds(it));
        match report.map(|it| (row.gap_in(&it), it)) {
            Some((None, report)) => return Ok(report),
            Some((Some(_), _)) if backoff.pause(wait) => {}
            Some((Some(gap), _)) => bail!("{gap}"),
            None if backoff.pause(wait.min(WAIT_FOR_FIRST_RECORD)) => {}
            None => bail!("its last run has no record"),
        }
    }
}

fn is_silence(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Unasked::Silent(_)))
}
