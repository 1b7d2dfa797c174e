//! The range of a cgroup's usage outside which the kernel is to wake the sampler.

use steptally_core::units::MILLISECOND_NS;

/// A climb has ended after a pause of this long.
const CLIMB_NS: u64 = 400 * MILLISECOND_NS;
/// During a climb, the band reaches this many times the noise above the usage.
const CLIMBING_NOISES: u64 = 3;

/// The alarm is to be raised when the cgroup's usage leaves this range.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Band {
    pub low_bytes: u64,
    pub high_bytes: u64,
}

impl Band {
    pub fn contains(self, usage_bytes: u64) -> bool {
        (self.low_bytes..self.high_bytes).contains(&usage_bytes)
    }
}

#[derive(Debug, Default)]
pub(super) struct BandChoice {
    /// The band that the alarm is set to.
    pub(super) current: Option<Band>,
    pub(super) is_for_climb: bool,
    /// The highest usage beside the cache, and until when its last rise counts as a climb.
    highest_bytes: u64,
    climb_end_ns: u64,
}

impl BandChoice {
    pub(super) fn note_usage(&mut self, at_ns: u64, beside_cache_bytes: u64, noise_bytes: u64) {
        if beside_cache_bytes > self.highest_bytes + noise_bytes {
            (self.highest_bytes, self.climb_end_ns) = (beside_cache_bytes, at_ns + CLIMB_NS);
        }
    }

    /// Keeps the current band if it still fits, as setting one is dear. Otherwise there is a new
    /// one only if it `is_worth_setting`.
    pub(super) fn choose(
        &mut self,
        now_ns: u64,
        usage_bytes: u64,
        noise_bytes: u64,
        is_worth_setting: bool,
    ) {
        let is_climbing = now_ns < self.climb_end_ns;
        let was_for_climb = std::mem::replace(&mut self.is_for_climb, is_climbing);
        let kept =
            (self.current).filter(|it| it.contains(usage_bytes) && is_climbing == was_for_climb);
        let noises_above = if is_climbing { CLIMBING_NOISES } else { 1 };
        self.current = kept.or(is_worth_setting.then_some(Band {
            low_bytes: usage_bytes.saturating_sub(noise_bytes),
            high_bytes: usage_bytes + noises_above * noise_bytes,
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_band_is_high_during_a_climb_and_is_kept_while_it_fits() {
        let mut choice = BandChoice::default();
        let bands = [(0, 100), (100, 103), (600, 103), (700, 99)].map(|(ms, usage_bytes)| {
            choice.note_usage(ms * MILLISECOND_NS, usage_bytes, 5);
            choice.choose(ms * MILLISECOND_NS, usage_bytes, 5, true);
            choice
                .current
                .map(|it| (it.low_bytes, it.high_bytes))
                .unwrap()
        });
        assert_eq!(bands, [(95, 115), (95, 115), (98, 108), (98, 108)]);
    }
}
