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
    /// `counted` is what a figure is cut to, and the most that it may be. Returns the excess's growth.
    fn advance(&mut self, estimated_bytes: u64, counted: Option<(u64, u64)>) -> u64 {
        // Which pages were overstated is not known, so a fall may have been of those.
        let earlier_bytes = std::mem::replace(&mut self.estimated_bytes, estimated_bytes);
        let before = (self.bytes).saturating_sub(earlier_bytes.saturating_sub(estimated_bytes));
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
}

impl Correction {
    /// `counted` is what a count found, and that plus all that may have come in since. Returns how
    /// much more now comes off the lower bound, and off the best figure.
    pub fn advance(&mut self, private: Private, counted: Option<(u64, u64)>) -> [u64; 2] {
        let proven = private.proven;
        let likely_lazy = proven.lazy_bytes
            + if proven.lazy_bytes > 0 {
                proven.lazy_doubt_bytes
            } else {
                0
            };
        [
            // What came in around the count may be in it already, so a lower bound cannot add it.
            self.lower.advance(proven.in_use_bytes(), counted),
            self.best.advance(
                private.anon.best.saturating_sub(likely_lazy),
                counted.map(|(_, max)| (max, max)),
            ),
        ]
    }

    pub fn apply(self, private: Private) -> Private {
        private.less(self.lower.bytes, self.best.bytes)
    }
}
