//! The look that is due: a glance if that shows that nothing has changed, and otherwise a sample.

use steptally_accounting::observation::{QuickCheck, Sample};
use steptally_linux::clock::monotonic_ns;

use crate::engine::Engine;
use crate::thread::Schedule;

/// The last sample left nothing pending, and the budget has room for no extra ones.
#[derive(Debug, Clone, Copy)]
pub struct Lull {
    /// When that sample began.
    pub since_ns: u64,
    /// Under a limit that we watch.
    pub room_bytes: Option<u64>,
}

impl Engine {
    pub fn look(&mut self) {
        match self.glance() {
            Some(at_ns) => {
                self.recording.count_sample(at_ns);
                self.recording.record.effort.glances += 1;
                let cost_ns = self.take_cost_ns();
                self.schedule = Schedule::at(at_ns + self.pace.after_glance(at_ns, cost_ns));
            }
            None => self.sample(),
        }
    }

    /// When it ended, if it confirmed the last sample.
    fn glance(&mut self) -> Option<u64> {
        let (lull, baseline) = self.lull.zip(self.baseline)?;
        let now_ns = monotonic_ns();
        if !baseline.invites_glance(now_ns + self.config.interval_ns())
            || !self.counters.has_perf()
            || self.watch.wants_thorough_sweep
            || self.inspections.is_busy()
            || self.heeds_off_switch(false)
        {
            return None;
        }
        let mut totals = Sample {
            counted: self.counters.read(&mut self.sweeper.reader),
            ..Sample::default()
        };
        let resident_change_bytes = self.sweeper.glance(now_ns, lull.since_ns)?;
        self.read_totals(&mut totals);
        let glance = QuickCheck {
            resident_change_bytes,
            ..QuickCheck::totals_of(&totals)
        };
        baseline
            .is_confirmed_by((totals.at_ns, &glance), self.pages, lull.room_bytes)
            .then_some(totals.at_ns)
    }
}
