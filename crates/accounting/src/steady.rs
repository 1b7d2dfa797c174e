//! When a quick check may stand in for a sample: many processes run and their total stands still,
//! or many live and none runs.
//!
//! A quick check changes no figure. It only puts the next sample off, and that sample's faults and
//! high-water marks bound the whole time since the last.

use steptally_core::bounds::tolerance;
use steptally_core::units::SECOND_NS;

use crate::memory::Level;
use crate::observation::{CROWD, PageSizes, QuickCheck, Sample};

/// Quick checks put a sample off by no more than this.
pub const LONGEST_POSTPONEMENT_NS: u64 = 10 * SECOND_NS;

#[derive(Debug, Default)]
pub struct SteadyState {
    baseline: Option<Baseline>,
    /// When the last sample began, if it left nothing pending and the budget allows no extra ones.
    since_ns: Option<u64>,
    /// The room under a limit that is being watched.
    room_bytes: Option<u64>,
    /// When a scan is due, which only a sample can order.
    until_ns: Option<u64>,
}

impl SteadyState {
    pub fn note_sample(&mut self, sample: &Sample, level: Level, stray_bytes: u64) {
        self.baseline = Some(Baseline::new(
            self.baseline,
            sample,
            [level.total.best, level.rss_sum.processes],
            stray_bytes,
        ));
        self.end();
    }

    pub fn begin(&mut self, since_ns: u64, until_ns: Option<u64>, room_bytes: Option<u64>) {
        (self.since_ns, self.until_ns) = (Some(since_ns), until_ns);
        self.room_bytes = room_bytes;
    }

    pub fn is_idle(&self) -> bool {
        self.baseline.is_some_and(|it| it.is_idle)
    }

    pub fn end(&mut self) {
        self.since_ns = None;
    }

    /// `None` unless a quick check may be tried, given that the look after it would be at `next_ns`.
    pub fn since_ns(&self, next_ns: u64) -> Option<u64> {
        (self.since_ns).filter(|_| {
            self.until_ns.is_none_or(|it| next_ns <= it)
                && (self.baseline).is_some_and(|it| it.invites_quick_check(next_ns))
        })
    }

    pub fn is_confirmed_by(&self, check: &QuickCheck, pages: PageSizes) -> bool {
        self.since_ns.is_some()
            && (self.baseline).is_some_and(|it| it.is_confirmed_by(check, pages, self.room_bytes))
    }
}

/// What a sample found, as far as a quick check is compared with it.
#[derive(Debug, Clone, Copy)]
struct Baseline {
    at_ns: u64,
    level_bytes: u64,
    totals: QuickCheck,
    is_idle: bool,
    /// Faults a nanosecond since the sample before, if the step was steady.
    steady_rate: Option<f64>,
}

impl Baseline {
    /// `stray_bytes` is the most that processes can have touched which no sample saw.
    fn new(
        before: Option<Self>,
        sample: &Sample,
        [level_bytes, live]: [u64; 2],
        stray_bytes: u64,
    ) -> Self {
        let totals = QuickCheck::totals_of(sample);
        let is_idle = !sample.job_ran() && live >= CROWD as u64;
        let is_steady = |before: &Self| {
            (is_idle || sample.readings.len() >= CROWD)
                && sample.gone.is_empty()
                && before.level_bytes.abs_diff(level_bytes) <= noise(level_bytes)
                && stray_bytes <= tolerance(level_bytes)
        };
        let rate = |before: Self| {
            let faults = totals.faults.saturating_sub(before.totals.faults);
            faults as f64 / sample.at_ns.saturating_sub(before.at_ns).max(1) as f64
        };
        Self {
            at_ns: sample.at_ns,
            level_bytes,
            totals,
            is_idle,
            steady_rate: before.filter(is_steady).map(rate),
        }
    }

    /// Whether to try a quick check, if the look after it would come at `next_ns`.
    fn invites_quick_check(&self, next_ns: u64) -> bool {
        self.steady_rate.is_some() && next_ns <= self.at_ns + LONGEST_POSTPONEMENT_NS
    }

    /// Whether nothing has changed. Copies on write show only as faults, so those must keep their
    /// rate, and must all fit into the `room_bytes` under a limit.
    fn is_confirmed_by(
        &self,
        check: &QuickCheck,
        pages: PageSizes,
        room_bytes: Option<u64>,
    ) -> bool {
        let (then, noise) = (&self.totals, noise(self.level_bytes));
        let faulted_bytes =
            (check.faults.saturating_sub(then.faults)).saturating_mul(pages.base_bytes);
        let usual_faults =
            self.steady_rate.unwrap_or(0.0) * check.at_ns.saturating_sub(self.at_ns) as f64;
        let usual_bytes = (usual_faults as u64).saturating_mul(pages.base_bytes);
        (!self.is_idle || check.cpu_ns == then.cpu_ns)
            && check.resident_change_bytes <= noise
            && check.outside_bytes.abs_diff(then.outside_bytes) <= noise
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
            let sample = Sample {
                at_ns: second * SECOND_NS,
                readings: vec![reading; running],
                counted: vec![(0, Counted { cpu_ns: 0, faults })],
                ..Sample::default()
            };
            Baseline::new(
                before,
                &sample,
                [mib * MIB, running as u64],
                stray_mib * MIB,
            )
        };
        sample(Some(sample(None, 1, levels_mib[0])), 2, levels_mib[1])
    }

    #[test]
    fn only_a_large_step_at_a_steady_level_gets_quick_checks_and_not_for_long() {
        let invites = |it: Baseline, second| it.invites_quick_check(second * SECOND_NS);
        assert!(invites(baseline(500, [50, 50], 0), 12));
        assert!(!invites(baseline(500, [50, 50], 0), 13));
        assert!(!invites(baseline(5, [50, 50], 0), 4));
        assert!(!invites(baseline(500, [45, 50], 0), 4));
        assert!(!invites(baseline(500, [50, 50], 20), 4));
    }

    #[test]
    fn quick_checks_fill_the_wait_for_a_scan_but_do_not_put_it_off() {
        let mut steady = SteadyState {
            baseline: Some(baseline(500, [50, 50], 0)),
            ..SteadyState::default()
        };
        steady.begin(2 * SECOND_NS, Some(6 * SECOND_NS), None);
        let allows = |second| steady.since_ns(second * SECOND_NS).is_some();
        assert_eq!([allows(6), allows(7)], [true, false]);
    }

    #[test]
    fn any_sign_of_change_calls_for_a_sample() {
        let usual = QuickCheck {
            at_ns: 4 * SECOND_NS,
            faults: 4 * FAULTS_A_SECOND,
            ..QuickCheck::default()
        };
        let confirms = |check: QuickCheck, room_mib: u64| {
            let steady = baseline(500, [50, 50], 0);
            steady.is_confirmed_by(&check, PAGES, Some(room_mib * MIB))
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
