//! Tells a step that reads a mapped file once, in order, from one that may come back to it.
//!
//! No counter shows a second touch of a mapped page. But a touch takes CPU time, so a step whose
//! mapped pages grew evenly with its CPU time, until it stopped using them, made only one pass.

use steptally_core::units::{KIB, MIB, MILLISECOND_NS};

use crate::usage::Usage;

/// User time is known to a few clock ticks.
const NOISE_NS: u64 = 40 * MILLISECOND_NS;
const LEAST_GROWTH_BYTES: u64 = 256 * KIB;
/// Less than this is a program's own code.
const LEAST_MAPPED_BYTES: u64 = 16 * MIB;

#[derive(Debug, Default)]
pub struct SinglePass {
    /// The mapped size and the user time, each time that the size had grown by a sixteenth.
    marks: Vec<(u64, u64)>,
    /// The same when it last set a peak.
    peak: (u64, u64),
    /// The user time when most of the peak was last seen mapped.
    held_until_ns: u64,
    /// All CPU time, which is exact, at the peak and when all of that was last seen mapped.
    whole_ns: [u64; 2],
    last_bytes: u64,
    growth_bytes: u64,
}

impl SinglePass {
    /// `mapped_bytes` is the most that one process has resident of files.
    pub fn note(&mut self, mapped_bytes: u64, usage: Usage) {
        let user_ns = usage.cpu_ns.saturating_sub(usage.system_ns);
        let growth_bytes = mapped_bytes.saturating_sub(self.last_bytes.max(LEAST_MAPPED_BYTES));
        (self.last_bytes, self.growth_bytes) =
            (mapped_bytes, self.growth_bytes.saturating_add(growth_bytes));
        if mapped_bytes >= self.peak.0.saturating_add(LEAST_GROWTH_BYTES) {
            self.peak = (mapped_bytes, user_ns);
            self.whole_ns[0] = usage.cpu_ns;
        }
        if mapped_bytes >= self.peak.0 {
            self.whole_ns[1] = usage.cpu_ns;
        }
        if mapped_bytes >= self.peak.0 / 2 {
            self.held_until_ns = user_ns;
        }
        match self.marks.last() {
            _ if self.peak.0 < LEAST_MAPPED_BYTES => self.marks = vec![(mapped_bytes, user_ns)],
            Some((bytes, _)) if mapped_bytes <= bytes.saturating_add(bytes / 16) => {}
            _ => self.marks.push((mapped_bytes, user_ns)),
        }
    }

    pub fn is_evident(&self, usage: Usage) -> bool {
        let (peak_bytes, peak_ns) = self.peak;
        let (Some(first), Some(late)) = (
            self.marks.first(),
            self.marks.iter().rfind(|it| it.0 <= peak_bytes / 4 * 3),
        ) else {
            return false;
        };
        let pass_ns = peak_ns.saturating_sub(first.1);
        let late_share =
            (peak_bytes - late.0) as f64 / peak_bytes.saturating_sub(first.0).max(1) as f64;
        // Lookups at random find ever fewer new pages.
        let is_even =
            peak_ns.saturating_sub(late.1) <= NOISE_NS + (1.4 * late_share * pass_ns as f64) as u64;
        let has_stopped = self.held_until_ns.saturating_sub(peak_ns) <= NOISE_NS + pass_ns / 100
            && self.whole_ns[1].saturating_sub(self.whole_ns[0])
                <= 5 * MILLISECOND_NS + self.whole_ns[0] / 100;
        let is_once = self.growth_bytes <= peak_bytes + peak_bytes / 4;
        // The kernel reads ahead of a pass in order. A file that the step wrote spares it that test.
        let is_in_order = usage.major_faults <= 32 + peak_bytes / (8 * MIB)
            && usage.storage_write_bytes < peak_bytes / 4;
        is_even && has_stopped && is_once && is_in_order
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The step has so many MiB mapped after each of 100 tenths of a second of CPU time.
    fn is_single(major_faults: u64, mib_at: impl Fn(u64) -> u64) -> bool {
        let mut pass = SinglePass::default();
        let usage = |tenth: u64| Usage {
            cpu_ns: tenth * 100 * MILLISECOND_NS,
            major_faults,
            ..Usage::default()
        };
        (0..=100).for_each(|tenth| pass.note(mib_at(tenth) * MIB, usage(tenth)));
        pass.is_evident(usage(100))
    }

    #[test]
    fn only_even_growth_to_the_end_of_the_mappings_use_is_one_pass() {
        assert!(is_single(5, |tenth| 10 * tenth));
        assert!(is_single(5, |tenth| if tenth <= 50 {
            20 * tenth
        } else {
            5
        }));
        let mut pass = SinglePass::default();
        let usage = |ms| Usage {
            cpu_ns: ms * MILLISECOND_NS,
            ..Usage::default()
        };
        let verdicts = [(5, 0), (1000, 20), (1000, 40)].map(|(mib, ms)| {
            pass.note(mib * MIB, usage(ms));
            pass.is_evident(usage(ms))
        });
        assert_eq!(verdicts[1..], [true, false], "touched again, briefly");
        assert!(!is_single(5000, |tenth| 10 * tenth), "scattered");
        assert!(
            !is_single(5, |tenth| 10 * tenth.min(95)),
            "loaded, then used"
        );
        assert!(
            !is_single(5, |tenth| 1000 - 1000 / (1 + tenth / 10) + tenth),
            "at random"
        );
        assert!(!is_single(5, |tenth| 20 * (tenth % 50)), "twice");
    }
}
