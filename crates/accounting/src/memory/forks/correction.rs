//! What a count of pages has shown the fork groups to overstate.

use steptally_core::bounds::tolerance;

use super::groups::Private;

/// By how much one figure is too high.
#[derive(Debug, Clone, Copy, Default)]
struct Excess {
    bytes: u64,
    /// The figure at the latest sample, uncorrected.
    estimated_bytes: u64,
}

impl Excess {
    /// `counted` is what a figure is cut to, and the most that it may be. `lost_bytes` are known to
    /// have left the figure, though growth may hide that. Returns the excess's growth.
    fn advance(
        &mut self,
        estimated_bytes: u64,
        lost_bytes: u64,
        counted: Option<(u64, u64)>,
    ) -> u64 {
        // Which pages were overstated is not known, so a fall may have been of those.
        let earlier_bytes = std::mem::replace(&mut self.estimated_bytes, estimated_bytes);
        let fall_bytes = earlier_bytes
            .saturating_sub(estimated_bytes)
            .max(lost_bytes);
        let before = self.bytes.saturating_sub(fall_bytes);
        self.bytes = match counted {
            Some((kept, max)) if estimated_bytes > max.saturating_add(tolerance(max)) => {
                estimated_bytes - kept
            }
            Some(_) => 0,
            None => before,
        };
        self.bytes.saturating_sub(before)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Correction {
    lower: Excess,
    best: Excess,
    /// The pages that the best figure took for given back at the latest sample.
    lazy_bytes: u64,
}

impl Correction {
    /// `counted` is what a count found, and that plus all that may have come in since. Returns how
    /// much more now comes off the lower bound, and off the best figure.
    pub fn advance(&mut self, private: Private, counted: Option<(u64, u64)>) -> [u64; 2] {
        let likely_lazy = private.likely_lazy_bytes();
        let found_lazy =
            likely_lazy.saturating_sub(std::mem::replace(&mut self.lazy_bytes, likely_lazy));
        [
            // What came in around the count may be in it already, so a lower bound cannot add it.
            self.lower
                .advance(private.proven.in_use_bytes(), 0, counted),
            self.best.advance(
                private.anon.best.saturating_sub(likely_lazy),
                found_lazy,
                counted.map(|(_, max)| (max, max)),
            ),
        ]
    }

    pub fn apply(self, private: Private) -> Private {
        private.less(self.lower.bytes, self.best.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use steptally_core::bounds::Bounds;
    use steptally_core::units::MIB;

    fn private(mapped_mib: u64, lazy_mib: u64) -> Private {
        let mut private = Private {
            anon: Bounds::exact(mapped_mib * MIB),
            ..Private::default()
        };
        (private.proven.anon_bytes, private.proven.lazy_bytes) = (mapped_mib * MIB, lazy_mib * MIB);
        private
    }

    #[test]
    fn pages_that_a_count_and_then_a_scan_find_given_back_come_off_once_also_in_a_climb() {
        let mut correction = Correction::default();
        correction.advance(private(240, 0), Some((90 * MIB, 90 * MIB)));
        assert_eq!(correction.apply(private(240, 0)).anon.best, 90 * MIB);
        correction.advance(private(290, 150), None);
        // The level takes the 150 off, so the correction must no longer.
        assert_eq!(correction.apply(private(290, 150)).anon.best, 290 * MIB);
    }
}
