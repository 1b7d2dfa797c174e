//! From a job id to its report.

mod arrival;
mod members;
mod missing;
mod owned;
mod search;
mod selection;
mod subject;

pub use self::arrival::{Backoff, Gap};
pub use self::members::{Kind, Members};
pub use self::missing::{not_found, sentences};
pub use self::owned::OwnedRecords;
pub use self::selection::Selection;
pub use self::subject::{Subject, for_each_report, last_job, only, report, report_of, subjects};
