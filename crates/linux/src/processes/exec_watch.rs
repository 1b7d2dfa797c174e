//! Notices a process that stays in exec, where it cannot be read.

use steptally_core::units::SECOND_NS;

/// No exec takes this long unless it waits for a file system.
const STUCK_NS: u64 = 5 * SECOND_NS;

#[derive(Debug, Default)]
pub struct ExecWatch {
    /// A process that is in exec, and since when.
    watched: Option<(u32, u64)>,
    /// The watched process, once it has stayed too long.
    pub stuck_pid: Option<u32>,
}

impl ExecWatch {
    /// Takes in the pids that a sample found in exec, and logs once for one that is stuck.
    pub fn note_sample(&mut self, in_exec: &[u32], now_ns: u64) {
        let still = self.watched.filter(|(pid, _)| in_exec.contains(pid));
        self.watched = still.or(in_exec.first().map(|pid| (*pid, now_ns)));
        let stuck = still.filter(|(_, since_ns)| now_ns > since_ns + STUCK_NS);
        let before = std::mem::replace(&mut self.stuck_pid, stuck.map(|(pid, _)| pid));
        if let (None, Some(pid)) = (before, self.stuck_pid) {
            log::warn!("process {pid} is stuck in exec, and is not read until it gets further");
        }
    }
}
