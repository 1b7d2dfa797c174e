//! The index's tables. docs/index.md describes the columns of `jobs`.

use anyhow::{Context, Result};
use rusqlite::types::Value;

use super::value::{Stored, sql_type};
use crate::runs::row::RunRow;

/// Raise it when a table changes, or when the same records give other rows. Each index is then rebuilt.
pub const REVISION: u32 = 1;

/// True of each run that `-s would_kill` or `--margin` can choose.
pub const IS_OVER: &str = "would_kill OR over_most_bytes > 0";

/// What an update needs to tell what has changed.
const BOOKKEEPING: &str = "
CREATE TABLE about (
  dir BLOB NOT NULL,
  version TEXT NOT NULL,
  updated_ms INTEGER NOT NULL -- When the last complete update began.
);
CREATE TABLE buckets (
  id INTEGER PRIMARY KEY,
  uid INTEGER NOT NULL,
  name TEXT NOT NULL,
  digest INTEGER, -- Null if it must be listed again.
  written_ms INTEGER NOT NULL DEFAULT 0,
  listed_ms INTEGER NOT NULL DEFAULT 0,
  UNIQUE (uid, name)
);
CREATE TABLE folders (
  id INTEGER PRIMARY KEY AUTOINCREMENT, -- A folder that is read again gets an id that none has had.
  bucket INTEGER NOT NULL REFERENCES buckets ON DELETE CASCADE,
  name TEXT NOT NULL,
  uid INTEGER NOT NULL,
  digest INTEGER,
  untouched_since_ms INTEGER,
  has_rows INTEGER NOT NULL, -- If not, each query reads its records.
  expires_ms INTEGER,
  watched_until_ms INTEGER NOT NULL,
  UNIQUE (bucket, name)
);
CREATE INDEX folders_by_user ON folders (uid, watched_until_ms);
CREATE INDEX folders_without_rows ON folders (id) WHERE NOT has_rows;
";

macro_rules! columns {
    ($($name:ident: $($field:tt).+,)+) => {
        /// The columns of `jobs` that hold a [`RunRow`].
        pub const COLUMNS: &[&str] = &[$(stringify!($name)),+];

        fn types() -> Vec<&'static str> {
            let row = RunRow::default();
            vec![$(sql_type(&row.$($field).+)),+]
        }

        /// `None` if the row has a value that SQLite cannot keep.
        pub fn store(row: &RunRow) -> Option<Vec<Value>> {
            Some(vec![$(row.$($field).+.store()?),+])
        }

        /// From the first columns of `found`, which are [`COLUMNS`].
        pub fn load(found: &rusqlite::Row<'_>) -> Result<RunRow> {
            let (mut row, mut places) = (RunRow::default(), 0..);
            $(
                let value = found.get_ref(places.next().unwrap_or_default())?;
                row.$($field).+ = Stored::load(value).context(concat!("a bad ", stringify!($name)))?;
            )+
            Ok(row)
        }
    };
}

columns! {
    job: job.about.job,
    job_id: job.about.job_id,
    cluster: job.about.cluster,
    uid: job.about.uid,
    gid: job.more.gid,
    account: job.about.account,
    partition: job.about.partition,
    qos: job.about.qos,
    name: job.about.name,
    comment: comment,
    submitter: submitter,
    sluid: job.more.sluid,
    array_job_id: array_job_id,
    het_job_id: het_job_id,
    group_job_id: job.about.place.0,
    member: job.about.place.1,
    members: job.more.members,
    run: job.more.run,
    runs: runs,
    restarts: job.more.restarts,
    state: job.about.state,
    outcome: job.outcome,
    started_ms: job.started_ms,
    elapsed_seconds: job.elapsed_seconds,
    suspended_seconds: job.suspended_seconds,
    whole_seconds: job.more.whole_seconds,
    time_limit_seconds: job.more.time_limit_seconds,
    asked_seconds: job.more.asked_seconds,
    is_unlimited: job.more.is_unlimited,
    node_count: job.about.node_count,
    node_list: job.about.node_list,
    has_slurms_node_list: job.more.has_slurms_node_list,
    cpus: job.about.cpus,
    user_seconds: job.more.cpu.user_seconds,
    system_seconds: job.more.cpu.system_seconds,
    peak_bytes: job.peak_bytes,
    peak_node: job.more.peak_node,
    limit_bytes: job.limit_bytes,
    allocated_bytes: job.more.allocated_bytes,
    memory_efficiency: job.usage.memory_efficiency,
    cpu_efficiency: job.usage.cpu_efficiency,
    gpu_efficiency: job.usage.gpu_efficiency,
    allocated_gib_hours: job.usage.allocated_gib_hours,
    allocated_core_hours: job.usage.allocated_core_hours,
    allocated_gpu_hours: job.usage.allocated_gpu_hours,
    wasted_gib_hours: job.usage.wasted_gib_hours,
    wasted_core_hours: job.usage.wasted_core_hours,
    wasted_gpu_hours: job.usage.wasted_gpu_hours,
    asked_gib_hours: assessment.hours.gib_hours.asked,
    asked_core_hours: assessment.hours.core_hours.asked,
    asked_gpu_hours: assessment.hours.gpu_hours.asked,
    used_gib_hours: assessment.hours.gib_hours.used,
    used_core_hours: assessment.hours.core_hours.used,
    used_gpu_hours: assessment.hours.gpu_hours.used,
    recoverable_gib_hours: assessment.hours.gib_hours.recoverable,
    recoverable_core_hours: assessment.hours.core_hours.recoverable,
    recoverable_gpu_hours: assessment.hours.gpu_hours.recoverable,
    unmeasured_gpu_hours: assessment.unmeasured_gpu_hours,
    shows_need: assessment.shows_need,
    would_kill: assessment.overage.would_kill,
    over_node: assessment.overage.node,
    over_limit_bytes: assessment.overage.limit_bytes,
    over_peak_bytes: assessment.overage.peak_bytes,
    over_most_bytes: assessment.overage.most_bytes,
    findings: assessment.findings,
    nodes: assessment.nodes,
}

/// A time as SQLite can hold it. One that is later is as good as never.
pub fn time(unix_ms: u64) -> i64 {
    unix_ms.try_into().unwrap_or(i64::MAX)
}

pub fn tables() -> String {
    let columns = COLUMNS.iter().zip(types());
    let columns = Vec::from_iter(columns.map(|(name, kind)| format!("\"{name}\" {kind}")));
    format!(
        "{BOOKKEEPING}CREATE TABLE jobs (
  {},
  ended_ms INTEGER,
  folder INTEGER NOT NULL REFERENCES folders ON DELETE CASCADE
);
CREATE INDEX jobs_by_time ON jobs (ended_ms, started_ms);
CREATE INDEX jobs_by_id ON jobs (job_id);
CREATE INDEX jobs_by_group ON jobs (group_job_id);
CREATE INDEX jobs_over_limits ON jobs (ended_ms) WHERE {IS_OVER};
CREATE INDEX jobs_by_folder ON jobs (folder);",
        columns.join(",\n  ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_names_every_column() {
        let manual = include_str!("../../../../docs/index.md");
        for column in COLUMNS.iter().chain(&["ended_ms", "folder"]) {
            assert!(manual.contains(&format!("`{column}`")), "{column}");
        }
    }
}
