//! The highest level that lasted some seconds.

use steptally_core::units::SECOND_NS;

/// A level that lasts twice as long fills a whole span, wherever it begins.
const SPAN_NS: u64 = 5 * SECOND_NS;

#[derive(Debug, Clone, Copy, Default)]
pub struct LastingPeak {
    /// When the present span began, and its lowest level.
    began_ns: u64,
    least_bytes: u64,
    peak_bytes: u64,
}

impl LastingPeak {
    pub fn note(&mut self, at_ns: u64, bytes: u64) {
        self.least_bytes = self.least_bytes.min(bytes);
        if at_ns >= self.began_ns + SPAN_NS {
            self.peak_bytes = self.peak_bytes.max(self.least_bytes);
            (self.began_ns, self.least_bytes) = (at_ns, bytes);
        }
    }

    pub fn bytes(&self) -> u64 {
        self.peak_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a level that is 900 for so many seconds from `first`, and otherwise 100.
    fn peak(first: u64, seconds: u64) -> u64 {
        let mut peak = LastingPeak::default();
        for second in 0..40 {
            let is_high = (first..=first + seconds).contains(&second);
            peak.note(second * SECOND_NS, if is_high { 900 } else { 100 });
        }
        peak.bytes()
    }

    #[test]
    fn ten_seconds_always_count_and_four_never() {
        for first in 0..10 {
            assert_eq!([peak(first, 10), peak(first, 4)], [900, 100], "{first}");
        }
    }
}
