//! Finds the step's processes and reads them. Start at [`ProcessCollector::collect`].

mod address_space;
mod collector;
mod membership;
mod pid_cursor;
mod tracked;

pub use self::collector::ProcessCollector;
pub use self::membership::Orphans;
pub use self::pid_cursor::PidCursor;
pub use self::tracked::TrackedProcess;
