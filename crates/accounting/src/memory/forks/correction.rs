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
    /// Returns by how much it has grown.
    fn advance(&mut self, estimated_bytes: u64, max_bytes: Option<u64>) -> u64 {
        // Which pages were overstated is not known, so a fall may have been of those.
        let earlier_bytes = std::mem::replace(&mut self.estimated_bytes, estimated_bytes);
        let before = (self.bytes).saturating_sub(earlier_bytes.saturating_sub(estimated_bytes));
        self.bytes = match max_bytes {
            Some(max) if estimated_bytes > max.saturating_add(tolerance(max)) => {
                estimated_bytes - max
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
    /// `max_bytes` is the most that a count leaves possible. Returns how much more now comes off the
    /// lower bound, and off the best figure.
    pub fn advance(&mut self, private: Private, max_bytes: Option<u64>) -> [u64; 2] {
        let proven = private.proven;
        let likely_lazy = proven.lazy_bytes
            + if proven.lazy_bytes > 0 {
                proven.lazy_doubt_bytes
            } else {
                0
            };
        [
            self.lower.advance(proven.in_use_bytes(), max_bytes),
            (self.best).advance(private.anon.best.saturating_sub(likely_lazy), max_bytes),
        ]
    }

    pub fn apply(self, private: Private) -> Private {
        private.less(self.lower.bytes, self.best.bytes)
    }
}
