//! The sentences that the plugin and the command line share.

mod difference;
mod ending;
mod gpus;
mod ranks;
mod summary;

pub use self::difference::{rss_comparison, rss_difference};
pub use self::ending::{end_label, ending, exit_status};
pub use self::gpus::{energy, gpu_idle_notice, gpu_label, gpu_line, percent};
pub use self::ranks::{busiest_rank, heaviest_rank};
pub use self::summary::{cpu_line, memory_line, step_summary, summary};
pub use crate::label::{counted, job_label, name_jobs, outcome_label, step_label};
pub use crate::profile::{Column, Growth, node_cpus, series, storage_bytes};
pub use crate::report::notes::fault_note;
pub use crate::slurms_count::slurms_count;
pub use crate::verdict::{Verdict, constraint_lines, slurm_kill, verdict, verdicts};
