//! Each process's use, from the samples that the driver takes at a pace of its own.

use std::collections::BTreeMap;

use steptally_core::units::SECOND_NS;

/// The driver samples at least once a second, and leaves out idle processes. So no new sample means
/// either that none is due yet or, after this long, that all are idle.
const LONGEST_PERIOD_NS: u64 = 6 * SECOND_NS / 5;

#[derive(Debug, Default)]
pub struct ProcessSamples {
    /// That of the newest sample so far.
    pub last_stamp: u64,
    shares: BTreeMap<u32, f64>,
    sampled_ns: u64,
}

impl ProcessSamples {
    /// `new` has the pid, the stamp and the percentage of each sample since `last_stamp`.
    pub fn shares(
        &mut self,
        new: impl Iterator<Item = (u32, u64, u32)>,
        now_ns: u64,
    ) -> &BTreeMap<u32, f64> {
        let mut totals = BTreeMap::<u32, (u32, f64)>::new();
        // Some drivers fill the rest of the buffer with zeros.
        for (pid, stamp, percent) in new.filter(|it| it.0 != 0) {
            let (count, sum) = totals.entry(pid).or_default();
            (*count, *sum) = (*count + 1, *sum + f64::from(percent.min(100)) / 100.0);
            self.last_stamp = self.last_stamp.max(stamp);
        }
        if let Some(periods) = totals.values().map(|it| it.0).max() {
            let mean = |(pid, (_, sum)): (u32, (u32, f64))| (pid, sum / f64::from(periods));
            (self.shares, self.sampled_ns) = (totals.into_iter().map(mean).collect(), now_ns);
        } else if now_ns > self.sampled_ns + LONGEST_PERIOD_NS {
            self.shares.clear();
        }
        &self.shares
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_last_until_the_next_sample_is_due() {
        let mut samples = ProcessSamples::default();
        let mut at = |tenths: u64, new: &[(u32, u64, u32)]| {
            Vec::from_iter(
                samples
                    .shares(new.iter().copied(), tenths * SECOND_NS / 10)
                    .clone(),
            )
        };
        // The second process was idle in one of the two periods, and one figure is absurd.
        let first = [(1, 10, 4000), (2, 10, 50), (1, 20, 50), (0, 0, 0)];
        assert_eq!(at(0, &first), [(1, 0.75), (2, 0.25)]);
        assert_eq!(at(5, &[]), [(1, 0.75), (2, 0.25)]);
        assert_eq!(at(10, &[(2, 30, 10)]), [(2, 0.1)]);
        assert_eq!(at(30, &[]), []);
        assert_eq!(samples.last_stamp, 30);
    }
}
