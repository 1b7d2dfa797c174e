//! Whether an estimate is rising so fast that a count would come too late.

use steptally_core::units::{MIB, seconds};

/// Growth that is no faster than this can wait for a count.
const CALM_BYTES_PER_SECOND: f64 = (16 * MIB) as f64;
/// A surge is growth that has got this far ahead of the calm rate.
const SURGE_BYTES: u64 = 16 * MIB;

#[derive(Debug, Default)]
pub struct Surge {
    /// The latest estimate's time and best figure.
    last: Option<(u64, u64)>,
    /// How far growth is ahead of the calm rate. Capped, so that a surge ends a second after the growth.
    ahead_bytes: u64,
}

impl Surge {
    /// An estimate that is no newer than the last says nothing of the time since.
    pub fn note(&mut self, estimated_ns: u64, bytes: u64) {
        if let Some((then_ns, then_bytes)) = self.last {
            if estimated_ns <= then_ns {
                return;
            }
            let calm_bytes = (CALM_BYTES_PER_SECOND * seconds(estimated_ns - then_ns)) as u64;
            let ahead_bytes = (self.ahead_bytes + bytes).saturating_sub(then_bytes + calm_bytes);
            self.ahead_bytes = ahead_bytes.min(2 * SURGE_BYTES);
        }
        self.last = Some((estimated_ns, bytes));
    }

    pub fn is_on(&self) -> bool {
        self.ahead_bytes > SURGE_BYTES
    }

    /// Only further growth makes another.
    pub fn end(&mut self) {
        self.ahead_bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use steptally_core::units::MILLISECOND_NS;

    use super::*;

    /// From each estimate's millisecond and MiB.
    fn surges(estimates: &[(u64, u64)]) -> bool {
        let mut surge = Surge::default();
        for (ms, mib) in estimates {
            surge.note(ms * MILLISECOND_NS, mib * MIB);
        }
        surge.is_on()
    }

    #[test]
    fn a_surge_is_fast_growth_and_ends_a_second_after_it() {
        assert!(!surges(&[(0, 100), (1000, 130)]));
        assert!(surges(&[(0, 100), (100, 900), (1000, 900)]));
        assert!(!surges(&[(0, 100), (100, 900), (1100, 900)]));
    }

    #[test]
    fn an_old_estimate_between_two_fresh_ones_makes_no_surge() {
        assert!(!surges(&[(0, 100), (2000, 130), (0, 100), (2001, 130)]));
    }
}
