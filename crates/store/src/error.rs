//! The error of every operation on the store.

use std::io;
use std::path::PathBuf;

use steptally_core::name::printable;
use steptally_core::record::Job;
use steptally_core::units::size;
use steptally_core::view::job_label;

use crate::limits::{FILE_BYTES, JOB_FILES, LINE_BYTES, LINE_OBJECTS, LINE_VALUES};

#[derive(Debug, thiserror::Error)]
#[error("{}: {source}", path.display())]
pub struct StoreError {
    pub path: PathBuf,
    pub source: io::Error,
}

impl StoreError {
    pub(crate) fn refused(path: PathBuf, refusal: Refusal) -> Self {
        let kind = match refusal {
            Refusal::LargeJob { .. } | Refusal::ManyFiles | Refusal::HeavyJob { .. } => {
                io::ErrorKind::FileTooLarge
            }
            _ => io::ErrorKind::Other,
        };
        let source = io::Error::new(kind, refusal);
        Self { path, source }
    }

    /// Why we would not use `path`. `None` if it was the system that failed, or the content is bad.
    pub fn refusal(&self) -> Option<Refusal> {
        self.source.get_ref()?.downcast_ref().copied()
    }

    pub(crate) fn is_of_one_file(&self) -> bool {
        self.path.extension().is_some_and(|it| it == "jsonl")
    }

    /// What to tell a user in place of the summary that this prevents.
    pub fn instead_of_summary(&self, job: &Job) -> String {
        let cause = printable(&self.to_string());
        let remedy = format!("; steptally report {} has higher limits", job_label(job));
        let remedy = if self.refuses_job() { &remedy } else { "" };
        format!("no summary: {cause}{remedy}")
    }

    /// Whether a whole job was refused, so that no part of it may be shown.
    pub fn refuses_job(&self) -> bool {
        self.source.kind() == io::ErrorKind::FileTooLarge && self.refusal().is_some()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "it belongs to uid {owner} and should belong to uid {expected}. If it holds that user's \
         records, as after a restore, root can mend that with chown -R {expected}; if not, move it away"
    )]
    OtherOwner { owner: u32, expected: u32 },
    #[error(
        "line {line} is too long for a record: the limit is {}",
        size(LINE_BYTES)
    )]
    LongLine { line: usize },
    #[error(
        "line {line} holds too much for a record: the limit is {LINE_OBJECTS} objects and \
         {LINE_VALUES} values"
    )]
    CrowdedLine { line: usize },
    #[error("it has {}, and the limit for a file is {}", size(*bytes), size(FILE_BYTES))]
    LargeFile { bytes: u64 },
    #[error("the job's files have more than {}, which is the limit", size(*limit_bytes))]
    LargeJob { limit_bytes: u64 },
    #[error("the job has more than {JOB_FILES} files, which is the limit")]
    ManyFiles,
    #[error(
        "the job's records would take more than {} of memory, which is the limit",
        size(*limit_bytes)
    )]
    HeavyJob { limit_bytes: u64 },
}
