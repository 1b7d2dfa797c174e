//! Presence checks and quick checks, which read only the clocks or sizes of known processes.

use steptally_accounting::observation::{ProcessState, Reading};
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};

use super::collector::ProcessCollector;
use super::tracked::{ReadContext, TrackedProcess};
use crate::procfs::process;
use crate::query;
use crate::root::Root;

/// A presence check reads every clock this often, even if no process on the node has come or gone.
const CLOCKS_GAP_NS: u64 = 5 * SECOND_NS;
/// In this much CPU time a process can exit, but fill only a few MiB.
const SMALL_CPU_NS: u64 = 3 * MILLISECOND_NS;

impl ProcessCollector {
    /// How far the processes' resident sizes are from their last readings, summed. `None` if one
    /// has come or gone, or is in a state that only a sample can make sense of.
    pub fn quick_check(&mut self, now_ns: u64, last_sample_ns: u64) -> Option<u64> {
        self.find_newcomers(now_ns, false);
        let context = &mut ReadContext {
            reader: &mut self.reader,
            now_ns,
            is_thorough: false,
            spares_small_changes: false,
            may_hide: self.may_hide,
            spare_descriptors: &mut self.spare_descriptors,
        };
        // Newcomers are last, and one of them ends the check at once.
        let youngest_first = self.members.iter_mut().rev();
        youngest_first
            .map(|it| it.resident_change_bytes(last_sample_ns, context))
            .sum()
    }

    /// Reads the new processes, and finds by their clocks those that have ended. These stay
    /// tracked until a sample finds them gone. `None` where /proc may hide processes.
    pub fn presence_check(&mut self, now_ns: u64) -> Option<Vec<Reading>> {
        if self.may_hide {
            return None;
        }
        let count = self.members.len();
        self.find_newcomers(now_ns, false);
        let mut readings = Vec::new();
        let (census, (then, read_ns)) = (self.cursor.census(), self.clocks_read);
        if census.is_some()
            && census == then
            && self.members.len() == count
            && now_ns < read_ns + CLOCKS_GAP_NS
        {
            return Some(readings);
        }
        self.clocks_read = (census, now_ns);
        for index in 0..self.members.len() {
            let tracked = &mut self.members[index];
            if tracked.reading.is_none() {
                // The next sample meets the same error, and reports it.
                let _ = self.visit(index, now_ns, false, &mut Vec::new());
                readings.extend(self.members[index].reading);
            } else if !tracked.is_present(self.reader.root(), now_ns) {
                readings.extend(tracked.end());
            }
        }
        Some(readings)
    }
}

impl TrackedProcess {
    /// Reads only the CPU clock. Returns whether the process is still there.
    pub fn is_present(&mut self, root: &Root, now_ns: u64) -> bool {
        let clock_ns = query::process_cpu_ns(root, self.id.pid);
        // A clock that has gone back is that of another process with the same pid.
        let Some(clock_ns) = clock_ns.filter(|it| *it >= self.cpu_ns()) else {
            return false;
        };
        if clock_ns > self.cpu_ns() {
            (self.checked_clock_ns, self.ran_ns) = (clock_ns, now_ns);
        }
        true
    }

    /// Whether it is still there, and has used little CPU time since the last look.
    pub fn is_small_and_present(&mut self, root: &Root, now_ns: u64) -> bool {
        let before_ns = self.cpu_ns();
        self.reading.is_some()
            && self.is_present(root, now_ns)
            && self.cpu_ns() < before_ns + SMALL_CPU_NS
    }

    /// Whether a presence check has seen it use CPU time that no reading has.
    pub fn has_unread_cpu_time(&self) -> bool {
        self.checked_clock_ns > self.clock_ns
    }

    /// Notes that the process has ended. Returns the new reading, if that is news.
    pub fn end(&mut self) -> Option<Reading> {
        let cpu_ns = self.cpu_ns().saturating_sub(self.hidden_cpu_ns);
        let reading = (self.reading.as_mut()).filter(|it| it.state != ProcessState::Exited)?;
        (reading.state, reading.own.cpu_ns) = (ProcessState::Exited, cpu_ns);
        Some(*reading)
    }

    /// How far the resident size is from the last reading. `None` if `statm` cannot tell.
    pub fn resident_change_bytes(
        &mut self,
        last_sample_ns: u64,
        context: &mut ReadContext<'_>,
    ) -> Option<u64> {
        let state = self.reading?.state;
        // A process that was running at the last sample has most likely run again.
        if self.ran_ns < last_sample_ns
            && query::process_cpu_ns(context.reader.root(), self.id.pid)? == self.clock_ns
        {
            return Some(0);
        }
        let ProcessState::Owner(space) = state else {
            return None;
        };
        let resident = process::resident_bytes(
            context
                .read(&mut self.statm_file, true, self.id.pid, "statm")
                .ok()?,
        );
        Some(
            resident
                .filter(|it| *it > 0)?
                .abs_diff(space.footprint.rss_bytes()),
        )
    }
}
