//! The sentences that the plugin and the command line share.

mod difference;
mod ranks;
mod series;
mod summary;

pub use self::difference::rss_difference;
pub use self::ranks::{busiest_rank, heaviest_rank};
pub use self::series::{Column, node_cpus, series};
pub use self::summary::{cpu_line, memory_line, step_summary, summary};
pub use crate::label::{counted, job_label, outcome_label, step_label};
pub use crate::report::notes::fault_note;
pub use crate::verdict::{Verdict, constraint_lines, slurm_kill, verdict, verdicts};
