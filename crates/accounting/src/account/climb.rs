//! Finds where the latest stretch of growth began, to tell a spike from a leak.

use steptally_core::bounds::tolerance;

/// A pause shorter than this never ends a climb.
const SHORTEST_PAUSE_SECONDS: f64 = 0.5;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct PastLevel {
    pub bytes: u64,
    /// When memory was last this low.
    pub seconds: f64,
}

/// The levels rise by a share of their height, so a few hundred reach any size.
#[derive(Debug, Default)]
pub struct Climb {
    levels: Vec<PastLevel>,
}

impl Climb {
    /// Returns whether the level rose by more than noise.
    pub fn advance(&mut self, seconds: f64, bytes: u64) -> bool {
        while self
            .levels
            .last()
            .is_some_and(|it| it.bytes > bytes + tolerance(bytes))
        {
            self.levels.pop();
        }
        match self.levels.last_mut() {
            Some(top) if bytes <= top.bytes + tolerance(top.bytes) / 2 => {
                top.seconds = seconds;
                false
            }
            _ => {
                self.levels.push(PastLevel { bytes, seconds });
                true
            }
        }
    }

    /// Memory has stayed where it was until then.
    pub fn stay(&mut self, seconds: f64) {
        if let Some(top) = self.levels.last_mut() {
            top.seconds = top.seconds.max(seconds);
        }
    }

    /// The climb covers the last fifth of the way, and goes on down to the first long pause.
    pub fn start(&self) -> PastLevel {
        let top = self.levels.last().copied().unwrap_or_default();
        let paused_at_upper = |pair: &&[PastLevel]| {
            let (stay, since) = (
                pair[1].seconds - pair[0].seconds,
                top.seconds - pair[1].seconds,
            );
            pair[1].bytes <= top.bytes / 5 * 4 && stay > (since / 2.0).max(SHORTEST_PAUSE_SECONDS)
        };
        let paused = self
            .levels
            .windows(2)
            .rfind(paused_at_upper)
            .map(|pair| pair[1]);
        paused.or(self.levels.first().copied()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use steptally_core::units::MIB;

    #[test]
    fn a_burst_after_a_plateau_is_a_climb_of_its_own() {
        let mut climb = Climb::default();
        for (seconds, mib) in [
            (0.5, 800),
            (1.0, 1600),
            (60.0, 1600),
            (60.4, 2400),
            (60.8, 3000),
        ] {
            climb.advance(seconds, mib * MIB);
        }
        assert_eq!(
            climb.start(),
            PastLevel {
                bytes: 1600 * MIB,
                seconds: 60.0
            }
        );
    }

    #[test]
    fn a_pause_that_ends_between_two_samples_counts_whole() {
        let mut climb = Climb::default();
        let rise = |climb: &mut Climb, from_seconds: f64, from_mib: u64| {
            for step in 0..=8_u32 {
                let mib = from_mib + 50 * u64::from(step);
                climb.advance(from_seconds + 0.25 * f64::from(step), mib * MIB);
            }
        };
        rise(&mut climb, 0.0, 0);
        climb.advance(2.5, 400 * MIB);
        climb.stay(3.0);
        rise(&mut climb, 3.0, 410);
        assert_eq!(climb.start().bytes, 400 * MIB);
    }

    #[test]
    fn a_slow_leak_is_one_long_climb() {
        let mut climb = Climb::default();
        for second in 0..3600_u32 {
            climb.advance(f64::from(second), (100 + u64::from(second)) * MIB);
        }
        assert!(climb.start().seconds < 60.0, "{:?}", climb.start());
    }
}
