//! From a job id to its report.

mod members;
mod missing;
mod search;
mod selection;
mod subject;

pub use self::members::{Kind, Members};
pub use self::missing::{not_found, sentences};
pub use self::selection::Selection;
pub use self::subject::{Subject, for_each_report, last_job, only, report, report_of, subjects};
