//! Job ids, as Slurm's tools take and print them.

mod list;
mod spec;
mod task_set;

pub use self::list::JobList;
pub use self::spec::{JobSpec, Target};
pub use self::task_set::TaskSet;
