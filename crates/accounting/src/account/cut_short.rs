//! A process that ends at the top of its climb, between two samples. Only the cgroup's peak saw the top.

use steptally_core::bounds::tolerance;

use super::state::Account;
use crate::memory::Interval;
use crate::observation::ProcessId;
use crate::pace::SPARSENESS;
use crate::table::Prec;

impl Account {
    /// Gives the rest of the climb to `climber`, the foremost grower before this sample, if it has
    /// ended. A rest of over four times what the pace aims at is more likely another's, and is left.
    pub(super) fn finish_climb(
        &mut self,
        climber: ProcessId,
        departed: &mut [Prec],
        interval: &Interval,
    ) {
        let (reached, noise) = (interval.reached.best, tolerance(interval.reached.best));
        let rest_bytes = reached.saturating_sub(self.at_top.bytes);
        let has_ended = self.table.get(climber).is_none_or(|it| !it.is_live());
        let is_past = reached > interval.level.best + noise;
        if !has_ended
            || self.births() > 0
            || !is_past
            || !(1..=2 * SPARSENESS * noise).contains(&rest_bytes)
        {
            return;
        }
        let Some(size_bytes) = self.at_top.grow(climber.pid, rest_bytes) else {
            return;
        };
        if self.at_top.bytes > self.at_peak.bytes {
            self.at_peak = self.at_top.clone();
        }
        if let Some(prec) = departed.iter_mut().find(|it| it.id == climber) {
            prec.largest_bytes = prec.largest_bytes.max(size_bytes);
        } else if let Some(zombie) = self.table.get(climber) {
            self.table.raise_largest(zombie.seniority, size_bytes);
        }
    }
}
