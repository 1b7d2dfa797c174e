//! Keeps a step's totals up to date from its cgroup, between the samples that say whose they are.

use steptally_core::units::seconds;

use super::state::{Account, Totals};
use crate::observation::{CgroupMemory, PresenceCheck};
use crate::totals::LiveSums;

impl Account {
    /// Enters the births and deaths. The dead are folded into the totals at the next sample.
    pub fn take_presence_check(&mut self, check: &PresenceCheck) {
        self.note_cache(check.cgroup);
        if check.readings.is_empty() {
            return;
        }
        self.memory.begin_between_samples(check.node);
        if self.take_readings(&check.readings) == 0 {
            return;
        }
        let rss_sum = LiveSums::over(&self.table).rss;
        self.rss_sum_peak = self.rss_sum_peak.max(rss_sum);
        // The cgroup is read last, so the sample of the peak can have counted them unseen.
        let follows_peak = self.elapsed_seconds() == self.at_peak.seconds;
        if follows_peak && rss_sum.processes > self.at_peak.process_count {
            self.at_peak
                .take_processes(&self.snapshot(self.at_peak.bytes));
        }
    }

    /// Memory in use has stood still from the last sample until then.
    pub fn note_pause(&mut self, until_ns: u64) {
        self.climb
            .stay(seconds(until_ns.saturating_sub(self.started_ns)));
    }

    pub fn note_cache(&mut self, cgroup: CgroupMemory) {
        self.memory.note_cache(cgroup);
    }

    /// Moves the last sample's level by as much as the cgroup has moved since.
    pub fn note_totals(&mut self, at_ns: u64, cgroup: CgroupMemory, cpu_ns: u64) {
        let level = self.memory.level();
        let then_bytes = level.cgroup.unwrap_or(cgroup).listed_bytes();
        let moved_bytes = (level.total.best + cgroup.listed_bytes()).saturating_sub(then_bytes);
        self.totals = Totals {
            at_ns: at_ns.max(self.totals.at_ns),
            memory_bytes: moved_bytes.min(self.memory.peak().best),
            cpu_ns,
        };
        self.add_point(self.totals.memory_bytes);
    }

    /// Memory in use when the totals were last brought up to date.
    pub fn memory_now_bytes(&self) -> u64 {
        self.totals.memory_bytes
    }
}
