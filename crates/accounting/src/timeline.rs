//! Memory and CPU over time, in bounded space.

use steptally_core::record::{Point, Waiting};
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};

const FIRST_WIDTH_NS: u64 = 250 * MILLISECOND_NS;
/// Short steps keep few points, so that their records stay small.
const SHORT_STEP_NS: u64 = 120 * SECOND_NS;
const SHORT_STEP_POINTS: usize = 20;
const MAX_POINTS: usize = 600;

/// One point per span of time. When there are too many, spans double and maxima survive.
#[derive(Debug)]
pub struct Timeline {
    width_ns: u64,
    points: Vec<(u64, Point)>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self {
            width_ns: FIRST_WIDTH_NS,
            points: Vec::new(),
        }
    }
}

impl Timeline {
    pub fn add(&mut self, elapsed_ns: u64, point: Point) {
        self.push(elapsed_ns, point);
        let is_short = elapsed_ns < SHORT_STEP_NS;
        while self.points.len()
            > if is_short {
                SHORT_STEP_POINTS
            } else {
                MAX_POINTS
            }
        {
            self.width_ns *= 2;
            for (elapsed_ns, point) in std::mem::take(&mut self.points) {
                self.push(elapsed_ns, point);
            }
        }
    }

    pub fn cap(&mut self, bytes: u64) {
        for (_, point) in &mut self.points {
            point.memory_bytes = point.memory_bytes.min(bytes);
        }
    }

    pub fn points(&self) -> Vec<Point> {
        self.points.iter().map(|(_, point)| *point).collect()
    }

    fn push(&mut self, elapsed_ns: u64, point: Point) {
        match self.points.last_mut() {
            Some((at_ns, last)) if *at_ns / self.width_ns == elapsed_ns / self.width_ns => {
                let highest = if point.memory_bytes >= last.memory_bytes {
                    point
                } else {
                    *last
                };
                *at_ns = elapsed_ns;
                *last = Point {
                    seconds: point.seconds,
                    cpu_seconds: point.cpu_seconds,
                    rss_sum_bytes: point.rss_sum_bytes.max(last.rss_sum_bytes),
                    waiting: Waiting {
                        threads: point.waiting.threads.max(last.waiting.threads),
                        ..point.waiting
                    },
                    ..highest
                };
            }
            _ => self.points.push((elapsed_ns, point)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_of_samples_stays_small_and_keeps_its_one_spike() {
        let mut timeline = Timeline::default();
        for second in 0..31 * 86400 {
            let point = Point {
                seconds: second as f64,
                memory_bytes: if second == 1_234_567 { 900 } else { 100 },
                ..Point::default()
            };
            timeline.add(second * SECOND_NS, point);
        }
        let points = timeline.points();
        assert!((MAX_POINTS / 2..=MAX_POINTS).contains(&points.len()));
        let spikes: Vec<_> = points.iter().filter(|it| it.memory_bytes == 900).collect();
        assert_eq!(spikes.len(), 1);
        assert!((spikes[0].seconds - 1_234_567.0).abs() < 9000.0);
    }
}
