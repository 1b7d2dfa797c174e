//! What a scan is told about each process.

use steptally_accounting::observation::{Footprint, ProcessId};

#[derive(Debug, Clone, Copy)]
pub struct ScanTarget {
    pub id: ProcessId,
    /// A thread of the process that has not exited.
    pub thread: u32,
    pub footprint: Footprint,
    /// The process has been idle for a while, or the scan is urgent.
    pub may_stall: bool,
    /// Another process may share anonymous pages with this one.
    pub has_relatives: bool,
    pub ran_since_scan: bool,
}
