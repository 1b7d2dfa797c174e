//! When a glance may stand in for a sample: many processes run, and their total stands still.
//!
//! A glance changes no figure. It only puts the next sample off, and that sample's faults and
//! high-water marks bound the whole time since the last.

use steptally_core::bounds::tolerance;
use steptally_core::units::SECOND_NS;

use crate::observation::{PageSizes, QuickCheck, Sample};

/// Glances put a sample off by no more than this.
pub const LONGEST_POSTPONEMENT_NS: u64 = 10 * SECOND_NS;
/// With fewer running processes a sample costs little more than a glance.
const FEWEST_RUNNING: usize = 64;

/// What a sample found, as far as a glance is compared with it.
#[derive(Debug, Clone, Copy)]
pub struct Baseline {
    at_ns: u64,
    level_bytes: u64,
    totals: QuickCheck,
    /// Faults a nanosecond since the sample before, if the step was steady.
    steady_rate: Option<f64>,
}

impl Baseline {
    /// `stray_bytes` is the most that processes can have touched which no sample saw.
    pub fn new(before: Option<Self>, sweep: &Sample, level_bytes: u64, stray_bytes: u64) -> Self {
        let totals = QuickCheck::totals_of(sweep);
        let is_steady = |before: &Self| {
            sweep.readings.len() >= FEWEST_RUNNING
                && sweep.gone.is_empty()
                && before.level_bytes.abs_diff(level_bytes) <= noise(level_bytes)
                && stray_bytes <= tolerance(level_bytes)
        };
        let rate = |before: Self| {
            let faults = totals.faults.saturating_sub(before.totals.faults);
            faults as f64 / sweep.at_ns.saturating_sub(before.at_ns).max(1) as f64
        };
        Self {
            at_ns: sweep.at_ns,
            level_bytes,
            totals,
            steady_rate: before.filter(is_steady).map(rate),
        }
    }

    /// Whether to try a glance, if the look after it would come at `next_ns`.
    pub fn invites_glance(&self, next_ns: u64) -> bool {
        self.steady_rate.is_some() && next_ns <= self.at_ns + LONGEST_POSTPONEMENT_NS
    }

    /// Whether nothing has changed. Copies on write show only as faults, so those must keep their
    /// rate, and must all fit into the `room_bytes` under a limit.
    pub fn is_confirmed_by(
        &self,
        (at_ns, glance): (u64, &QuickCheck),
        pages: PageSizes,
        room_bytes: Option<u64>,
    ) -> bool {
        let (then, noise) = (&self.totals, noise(self.level_bytes));
        let faulted_bytes =
            (glance.faults.saturating_sub(then.faults)).saturating_mul(pages.base_bytes);
        let usual_faults =
            self.steady_rate.unwrap_or(0.0) * at_ns.saturating_sub(self.at_ns) as f64;
        let usual_bytes = (usual_faults as u64).saturating_mul(pages.base_bytes);
        glance.resident_change_bytes <= noise
            && glance.outside_bytes.abs_diff(then.outside_bytes) <= noise
            && faulted_bytes <= usual_bytes.saturating_add(usual_bytes / 2 + noise)
            && room_bytes.is_none_or(|room| faulted_bytes < room)
    }
}

fn noise(level_bytes: u64) -> u64 {
    tolerance(level_bytes) / 2
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observation::{Counted, ProcessId, ProcessState, Reading};
    use crate::usage::Usage;
    use steptally_core::name::Name;
    use steptally_core::units::MIB;

    const PAGES: PageSizes = PageSizes {
        base_bytes: 4096,
        huge_bytes: 2 * MIB,
    };
    /// 100 MiB of small pages.
    const FAULTS_A_SECOND: u64 = 25_600;

    /// Samples at one and two seconds.
    fn baseline(running: usize, levels_mib: [u64; 2], stray_mib: u64) -> Baseline {
        let reading = Reading {
            id: ProcessId {
                pid: 1,
                start_ticks: 1,
            },
            parent_pid: 0,
            task: 0,
            name: Name::default(),
            state: ProcessState::Exited,
            own: Usage::default(),
            reaped: Usage::default(),
            gauges: Default::default(),
        };
        let sample = |before, second: u64, mib: u64| {
            let faults = second * FAULTS_A_SECOND;
            let sweep = Sample {
                at_ns: second * SECOND_NS,
                readings: vec![reading; running],
                counted: vec![(0, Counted { cpu_ns: 0, faults })],
                ..Sample::default()
            };
            Baseline::new(before, &sweep, mib * MIB, stray_mib * MIB)
        };
        sample(Some(sample(None, 1, levels_mib[0])), 2, levels_mib[1])
    }

    #[test]
    fn only_a_large_step_at_a_steady_level_is_glanced_at_and_not_for_long() {
        let invites = |it: Baseline, second| it.invites_glance(second * SECOND_NS);
        assert!(invites(baseline(500, [50, 50], 0), 12));
        assert!(!invites(baseline(500, [50, 50], 0), 13));
        assert!(!invites(baseline(5, [50, 50], 0), 4));
        assert!(!invites(baseline(500, [45, 50], 0), 4));
        assert!(!invites(baseline(500, [50, 50], 20), 4));
    }

    #[test]
    fn any_sign_of_change_calls_for_a_sample() {
        let usual = QuickCheck {
            faults: 4 * FAULTS_A_SECOND,
            ..QuickCheck::default()
        };
        let confirms = |glance: QuickCheck, room_mib: u64| {
            let steady = baseline(500, [50, 50], 0);
            steady.is_confirmed_by((4 * SECOND_NS, &glance), PAGES, Some(room_mib * MIB))
        };
        assert!(confirms(usual, 1000));
        assert!(!confirms(usual, 150));
        for changed in [
            QuickCheck {
                resident_change_bytes: 5 * MIB,
                ..usual
            },
            QuickCheck {
                outside_bytes: 5 * MIB,
                ..usual
            },
            QuickCheck {
                faults: 6 * FAULTS_A_SECOND,
                ..usual
            },
        ] {
            assert!(!confirms(changed, 1000), "{changed:?}");
        }
    }
}
