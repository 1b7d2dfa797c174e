//! Sets one job's AdminComment in slurmdbd. Slurm cannot compare and set in one step, so the
//! comment is read just before, and again after.

use anyhow::{Context, Result, bail, ensure};
use steptally_slurm::release::{YearAndMonth, spell};

use super::sacct::{self, Row};
use super::{libslurm, value};
use crate::slurm_command::{answer, command};

pub fn require_free(row: &Row) -> Result<()> {
    ensure!(
        row.comment.is_empty() || value::is_ours(&row.comment),
        "it has an AdminComment that is not steptally's"
    );
    Ok(())
}

/// `foreign` is the cluster's name, if it is not this one.
pub fn set(row: &Row, value: &str, foreign: Option<&str>) -> Result<()> {
    let release = release()?;
    let is_same_run = |it: &Row| (it.uid, it.start_seconds) == (row.uid, row.start_seconds);
    let before = only_row(row, foreign)?;
    ensure!(is_same_run(&before), "it has been requeued");
    require_free(&before)?;
    if before.comment == value {
        return Ok(());
    }
    write(release, row, value).context("it could not be set, which takes a Slurm operator")?;
    let after = only_row(row, foreign)?;
    if after.comment == value && is_same_run(&after) {
        return Ok(());
    }
    // A value that is cut short or in another case stops the readers for every job in their query.
    let stored = after.comment.to_ascii_lowercase();
    let is_from_us = !stored.is_empty() && value.to_ascii_lowercase().starts_with(&stored);
    ensure!(is_from_us, "sacct does not show the value that was sent");
    write(release, row, "").context("a wrong value is in its AdminComment, and must be cleared")?;
    match is_same_run(&after) {
        true => bail!("Slurm altered the value, so it was cleared again"),
        false => bail!("it has been requeued"),
    }
}

fn only_row(row: &Row, foreign: Option<&str>) -> Result<Row> {
    match <[Row; 1]>::try_from(sacct::rows(&row.id.target, foreign, false)?) {
        Ok([row]) => Ok(row),
        Err(rows) => bail!(
            "sacct has {} rows for that id, as after a resize, and sacctmgr cannot change one alone",
            rows.len()
        ),
    }
}

fn release() -> Result<YearAndMonth> {
    let version = answer("sacctmgr", command("sacctmgr", ["--version".into()], None))?;
    let mut numbers = version.split([' ', '.']).filter_map(|it| it.parse().ok());
    let release = (numbers.next().zip(numbers.next())).context("sacctmgr gives no version")?;
    ensure!(
        release >= libslurm::RELEASE,
        "Slurm {} cannot set the AdminComment of a job that has ended; that needs {}",
        spell(release),
        spell(libslurm::RELEASE)
    );
    Ok(release)
}

/// slurmdbd puts the comment into SQL as it is. Ours has only the letters of base64.
fn write(release: YearAndMonth, row: &Row, comment: &str) -> Result<()> {
    if release == libslurm::RELEASE {
        return libslurm::set_comment(&row.cluster, &row.id.to_string(), comment);
    }
    let words = ["--immediate", "modify", "job", "where"].map(String::from);
    let rest = [
        format!("Cluster={}", row.cluster),
        format!("JobID={}", row.id),
        "set".into(),
        format!("AdminComment={comment}"),
    ];
    answer(
        "sacctmgr",
        command("sacctmgr", words.into_iter().chain(rest), None),
    )?;
    Ok(())
}
