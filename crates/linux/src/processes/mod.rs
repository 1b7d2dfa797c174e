//! Finds the step's processes and reads them. Start at [`ProcessCollector::collect`].

mod activity;
mod address_space;
mod brief_looks;
mod collector;
mod exec_watch;
mod hidden;
mod hidden_process;
mod members;
mod membership;
mod newcomers;
mod pid_cursor;
mod tracked;

pub use self::activity::TaskActivity;
pub use self::collector::ProcessCollector;
pub use self::hidden::proc_hides_processes;
pub use self::membership::Orphans;
pub use self::pid_cursor::PidCursor;
pub use self::tracked::TrackedProcess;
