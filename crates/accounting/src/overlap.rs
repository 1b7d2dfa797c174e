//! The highest simultaneous total of several steps that are sampled at different moments.

use serde::{Deserialize, Serialize};
use steptally_core::bounds::Bounds;
use steptally_core::units::SECOND_NS;

use crate::memory::Interval;

const MAX_SEGMENTS: usize = 128;
/// The joint upper bound of an instant can fall for this long after it. Histories reach back further.
const NARROWING_NS: u64 = 5 * SECOND_NS;

/// One step's memory over a span of the node's monotonic clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub from_ns: u64,
    pub to_ns: u64,
    /// Throughout the span.
    pub held: Bounds,
    /// At some instant of it.
    pub reached: Bounds,
    pub rss_sum_bytes: u64,
}

impl Segment {
    fn joined(&self, next: &Self) -> Self {
        let (min, best) = (
            self.held.min.min(next.held.min),
            self.held.best.min(next.held.best),
        );
        Self {
            from_ns: self.from_ns,
            to_ns: next.to_ns,
            held: Bounds::new(min, best, best),
            reached: self.reached.higher(next.reached),
            rss_sum_bytes: self.rss_sum_bytes.max(next.rss_sum_bytes),
        }
    }

    /// Whether both are flat, at the same level.
    fn is_continued_by(&self, next: &Self) -> bool {
        let figures = |it: &Self| (it.held, it.reached, it.rss_sum_bytes);
        figures(self) == figures(next) && self.held == self.reached
    }

    fn spread(&self) -> u64 {
        self.reached.best.saturating_sub(self.held.best)
    }
}

/// A step's recent past: long enough for the slowest sibling to catch up.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History(Vec<Segment>);

impl History {
    pub fn push(&mut self, (from_ns, to_ns): (u64, u64), interval: &Interval, rss_sum_bytes: u64) {
        let segment = Segment {
            from_ns,
            to_ns,
            held: interval.held,
            reached: interval.reached,
            rss_sum_bytes,
        };
        match self.0.last_mut() {
            Some(last) if last.is_continued_by(&segment) => last.to_ns = to_ns,
            _ => self.0.push(segment),
        }
        if self.0.len() > MAX_SEGMENTS {
            let loss = |index: &usize| self.0[*index].joined(&self.0[index + 1]).spread();
            if let Some(index) = (0..self.0.len() - 1).min_by_key(loss) {
                let next = self.0.remove(index + 1);
                self.0[index] = self.0[index].joined(&next);
            }
        }
    }

    /// No moment was above the step's peak, whose upper bound a scan can lower afterwards.
    pub fn cap(&mut self, max_bytes: u64) {
        for Segment { reached, .. } in &mut self.0 {
            reached.max = reached.max.min(max_bytes).max(reached.best);
        }
    }

    /// Lowers every moment by what a count has taken off the step's peak.
    pub fn retract(&mut self, bytes: u64) {
        for it in &mut self.0 {
            (it.held, it.reached) = (it.held.lowered([bytes; 2]), it.reached.lowered([bytes; 2]));
        }
    }

    pub fn forget_before(&mut self, time_ns: u64) {
        self.0.retain(|segment| segment.to_ns >= time_ns);
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Joint {
    pub peak: Bounds,
    pub rss_sum_bytes: u64,
}

impl Joint {
    pub fn higher(self, other: Self) -> Self {
        Self {
            peak: self.peak.higher(other.peak),
            rss_sum_bytes: self.rss_sum_bytes.max(other.rss_sum_bytes),
        }
    }
}

/// The highest total so far, from the histories as they were heard one time after another.
#[derive(Debug, Clone, Copy, Default)]
pub struct JointPeak {
    settled: Joint,
    /// The upper bound of the last seconds, which the next histories may lower.
    open_max_bytes: u64,
    heard_ns: u64,
}

impl JointPeak {
    pub fn hear<'a>(&mut self, histories: impl Iterator<Item = &'a History>, now_ns: u64) {
        if now_ns > std::mem::replace(&mut self.heard_ns, now_ns) + NARROWING_NS {
            // These histories may not reach back to what was open.
            self.settled = self.joint();
        }
        let (settled, open_max_bytes) = joint_peak(histories, now_ns.saturating_sub(NARROWING_NS));
        (self.settled, self.open_max_bytes) = (self.settled.higher(settled), open_max_bytes);
    }

    /// Lowers the peak by what a count has taken off this step's own.
    pub fn retract(&mut self, bytes: u64) {
        self.settled.peak = self.settled.peak.lowered([bytes; 2]);
    }

    pub fn joint(self) -> Joint {
        let peak = (self.settled.peak).higher(Bounds::new(0, 0, self.open_max_bytes));
        Joint {
            peak,
            ..self.settled
        }
    }
}

/// Peaks from different moments are never added: what one step reached is added only to what
/// the others held throughout. The upper bound adds all that they reached, and is given apart for
/// the time from `open_ns` on.
fn joint_peak<'a>(histories: impl Iterator<Item = &'a History>, open_ns: u64) -> (Joint, u64) {
    let segments: Vec<&Segment> = histories.flat_map(|history| &history.0).collect();
    let mut edges: Vec<u64> = segments
        .iter()
        .flat_map(|it| [it.from_ns, it.to_ns])
        .collect();
    edges.sort_unstable();
    edges.dedup();
    let span = |segment: &Segment| {
        let index = |time_ns| edges.partition_point(|edge| *edge < time_ns);
        index(segment.from_ns)..index(segment.to_ns)
    };

    // Between each two edges: the sums of what was held and, as `max`, of what was reached.
    let mut sums = vec![Joint::default(); edges.len()];
    for segment in &segments {
        let part = Bounds {
            max: segment.reached.max,
            ..segment.held
        };
        for sum in sums.get_mut(span(segment)).unwrap_or_default() {
            sum.peak = sum.peak + part;
            sum.rss_sum_bytes += segment.rss_sum_bytes;
        }
    }
    let mut open_max_bytes = 0;
    for Joint { peak, .. } in &mut sums[edges.partition_point(|edge| *edge < open_ns)..] {
        open_max_bytes = std::mem::replace(&mut peak.max, peak.best).max(open_max_bytes);
    }
    let mut joint = sums.iter().copied().fold(Joint::default(), Joint::higher);
    for segment in &segments {
        let during = sums.get(span(segment)).unwrap_or_default();
        let with_others = |field: fn(&Bounds) -> u64| {
            let least = during.iter().map(|sum| field(&sum.peak)).min().unwrap_or(0);
            least.saturating_sub(field(&segment.held)) + field(&segment.reached)
        };
        let (min, best) = (with_others(|it| it.min), with_others(|it| it.best));
        joint.peak = joint.peak.higher(Bounds::new(min, best, best));
    }
    (joint, open_max_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From (time, level) samples.
    fn history(samples: &[(u64, u64)]) -> History {
        let mut history = History::default();
        for pair in samples.windows(2) {
            let ((from, before), (to, after)) = (pair[0], pair[1]);
            let interval = Interval {
                held: Bounds::exact(before.min(after)),
                reached: Bounds::exact(before.max(after)),
                ..Interval::default()
            };
            history.push((from, to), &interval, after);
        }
        history
    }

    fn peak_of<const N: usize>(histories: [&History; N]) -> Bounds {
        let mut peak = JointPeak::default();
        peak.hear(histories.into_iter(), 0);
        peak.joint().peak
    }

    /// The joint upper bound of two steps that hold 100 and may have held 170, when they are heard
    /// again with this history, at each of these seconds.
    fn max_after(seconds: &[u64], revise: fn(&mut History)) -> u64 {
        let mut doubtful = history(&[(SECOND_NS, 100), (2 * SECOND_NS, 100)]);
        doubtful.0[0].reached.max = 170;
        let mut peak = JointPeak::default();
        peak.hear([&doubtful; 2].into_iter(), 2 * SECOND_NS);
        for (index, second) in seconds.iter().enumerate() {
            if index + 1 == seconds.len() {
                revise(&mut doubtful);
            }
            peak.hear([&doubtful; 2].into_iter(), second * SECOND_NS);
        }
        peak.joint().peak.max
    }

    #[test]
    fn the_upper_bound_narrows_with_the_steps_own_and_is_not_lost_with_their_histories() {
        assert_eq!(max_after(&[3], |it| it.cap(105)), 210);
        let forget = |it: &mut History| it.forget_before(u64::MAX);
        assert_eq!(max_after(&[20], forget), 340);
        assert_eq!(max_after(&[6, 10, 14], forget), 340);
    }

    #[test]
    fn steps_that_hold_memory_together_add_up() {
        let first = history(&[(0, 0), (1, 300), (10, 300), (11, 0)]);
        let second = history(&[(3, 0), (4, 300), (5, 0)]);
        assert_eq!(peak_of([&first, &second]), Bounds::exact(600));
    }

    #[test]
    fn a_late_sample_widens_the_bound_but_adds_nothing() {
        let first = history(&[(0, 0), (1, 300), (2, 300), (9, 0)]);
        let second = history(&[(4, 0), (5, 300), (12, 300)]);
        assert_eq!(peak_of([&first, &second]), Bounds::new(300, 300, 600));
    }

    #[test]
    fn an_idle_step_has_a_short_history() {
        let idle = history(&[(0, 0), (1, 300), (2, 300), (3, 300), (4, 300)]);
        assert_eq!(idle, history(&[(0, 0), (1, 300), (4, 300)]));
    }

    #[test]
    fn a_long_history_is_thinned_without_losing_its_top() {
        let samples: Vec<_> = (0..1000_u64).map(|n| (n, 500 - n.abs_diff(500))).collect();
        let thinned = history(&samples);
        assert_eq!(thinned.0.len(), MAX_SEGMENTS);
        assert_eq!(peak_of([&thinned]).best, 500);
    }
}
