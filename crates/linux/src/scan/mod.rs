//! The slow reads: page-table scans and shared-memory scans. They can block, so
//! [`BackgroundScanner`] runs them on a worker thread.

mod background;
mod claims;
mod holdings;
mod object;
mod own_objects;
mod page_tables;
mod position;
mod progress;
mod reach;
mod shared_memory;
mod sockets;
mod sysv;
mod target;
mod tmpfs;

pub use self::background::{BackgroundScanner, ScanConfig, ScanJob, ScanOutcome};
pub use self::own_objects::OwnObjects;
pub use self::progress::{ProgressWatch, STUCK_NS, WatchedThread};
pub use self::target::ScanTarget;
