//! The highest memory in use at one instant, from levels at samples and the intervals between them.

use steptally_core::bounds::{Bounds, tolerance};
use steptally_core::record::Doubt;

use super::interval::Interval;

#[derive(Debug, Clone, Default)]
pub struct Peak {
    settled: Bounds,
    settled_doubt: Option<Doubt>,
    /// The peak since the level was last known well. A later measurement can still narrow it.
    open: Bounds,
    open_doubt: Option<Doubt>,
    /// At most this much more was in use, at any instant of the open span, than now.
    drawdown_bytes: u64,
}

impl Peak {
    /// `doubt` is the main reason for the interval's width. `measured` means that a scan has just ended.
    pub fn advance(&mut self, interval: &Interval, doubt: Doubt, measured: bool) {
        let earlier = self.bounds();
        let carried =
            (self.drawdown_bytes + interval.loss_bytes).saturating_sub(interval.gain_bytes);
        self.drawdown_bytes = carried.max(interval.drawdown_bytes);
        if interval.reached.max > self.open.max {
            self.open_doubt = Some(doubt);
        }
        let open = self.open.higher(interval.reached);
        let ceiling = interval.level.max + self.drawdown_bytes;
        self.open = Bounds::new(open.min, open.best, open.max.min(ceiling));

        // Closing the span gives up narrowing it, and spares later samples its drawdown.
        let width = interval.level.width();
        let cannot_narrow = interval.level.min + self.drawdown_bytes >= self.open.max;
        if cannot_narrow
            || measured && width <= self.drawdown_bytes
            || width <= tolerance(interval.level.best) / 4
        {
            self.settled_doubt = self.doubt();
            self.settled = self.bounds();
            self.open = Bounds::default();
            self.drawdown_bytes = 0;
        }

        // A broken invariant panics, which ends enforcement: nothing is killed on a doubt.
        let (peak, level, reached) = (self.bounds(), interval.level, interval.reached);
        assert!(level.min <= level.best && level.best <= level.max);
        assert!(reached.min <= level.min && level.max <= reached.max.min(peak.max));
        assert_eq!(peak.min, earlier.min.max(reached.min));
    }

    /// A scan has shown that the levels since the last one were guessed this much too high.
    pub fn retract(&mut self, bytes: u64) {
        self.open = self.open.lowered([0, bytes]);
    }

    /// A count has shown that the level's lower bound and best figure were this much too high. The
    /// latter is now `level_bytes`. Returns what that takes off the peak's best figure.
    pub fn correct(&mut self, [lower_bytes, best_bytes]: [u64; 2], level_bytes: u64) -> u64 {
        let (before, estimated_bytes) = (self.bounds().best, level_bytes + best_bytes);
        for bounds in [&mut self.settled, &mut self.open] {
            // A higher peak is of another time, and may be true.
            let is_this_level =
                best_bytes > 0 && bounds.best <= estimated_bytes + tolerance(estimated_bytes);
            let best = bounds
                .best
                .min(if is_this_level { level_bytes } else { u64::MAX });
            *bounds = Bounds::new(
                bounds.min.saturating_sub(lower_bytes).min(best),
                best,
                bounds.max,
            );
        }
        before - self.bounds().best
    }

    /// Counts a level that was reached at a moment that no sample saw.
    pub fn raise(&mut self, reached: Bounds) {
        if reached.max > self.bounds().max {
            self.settled_doubt = Some(Doubt::BetweenSamples);
        }
        self.settled = self.settled.higher(reached);
    }

    pub fn bounds(&self) -> Bounds {
        self.settled.higher(self.open)
    }

    /// The main reason why the upper bound is where it is.
    pub fn doubt(&self) -> Option<Doubt> {
        if self.open.max > self.settled.max {
            self.open_doubt
        } else {
            self.settled_doubt
        }
    }
}
