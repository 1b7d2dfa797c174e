//! Notices a process that stays in exec, where it cannot be read.

use steptally_core::units::SECOND_NS;

/// No exec takes this long unless it waits for a file system.
const STUCK_NS: u64 = 5 * SECOND_NS;

#[derive(Debug, Default)]
pub struct ExecWatch {
    /// A process that is in exec, and since when.
    watched: Option<(u32, u64)>,
    is_stuck: bool,
}

impl ExecWatch {
    /// Takes in the pids that a sample found in exec, and logs once for one that is stuck.
    pub fn note_sample(&mut self, in_exec: &[u32], now_ns: u64) {
        let still = self.watched.filter(|(pid, _)| in_exec.contains(pid));
        self.watched = still.or(in_exec.first().map(|pid| (*pid, now_ns)));
        let stuck = still.filter(|(_, since_ns)| now_ns > since_ns + STUCK_NS);
        let was_stuck = std::mem::replace(&mut self.is_stuck, stuck.is_some());
        if let Some((pid, _)) = stuck.filter(|_| !was_stuck) {
            log::warn!("process {pid} is stuck in exec, and is not read until it gets further");
        }
    }

    pub fn stuck_pid(&self) -> Option<u32> {
        self.watched.filter(|_| self.is_stuck).map(|(pid, _)| pid)
    }
}
