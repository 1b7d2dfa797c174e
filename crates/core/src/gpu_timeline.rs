//! A GPU's spans in bounded space. Thinning keeps the mean, the peak and the long idle stretches.

use crate::record::GpuSpan;

/// A span with its start.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stretch {
    pub from_seconds: f64,
    pub span: GpuSpan,
}

impl Stretch {
    pub fn unread(from_seconds: f64, to_seconds: f64) -> Self {
        let span = GpuSpan {
            seconds: to_seconds,
            unread_seconds: to_seconds - from_seconds,
            ..GpuSpan::default()
        };
        Self { from_seconds, span }
    }

    pub fn seconds(&self) -> f64 {
        self.span.seconds - self.from_seconds
    }

    pub fn read_seconds(&self) -> f64 {
        (self.seconds() - self.span.unread_seconds.max(0.0)).max(0.0)
    }

    pub fn is_read(&self) -> bool {
        let has_figure = self.span.utilization.is_some() || self.span.memory_bytes.is_some();
        has_figure && self.read_seconds() >= self.seconds() / 2.0
    }

    /// The most that the job can have used.
    pub fn most_utilization(&self) -> Option<f64> {
        Some((self.span.utilization? + self.span.unattributed_utilization).clamp(0.0, 1.0))
    }

    /// Where use cannot be read, only a GPU that holds nothing of the job's is known to be idle.
    pub fn is_idle(&self) -> bool {
        let is_empty = self.span.memory_bytes == Some(0) && self.span.unattributed_bytes == 0;
        self.is_read() && self.most_utilization().map_or(is_empty, |it| it == 0.0)
    }

    /// The same level over a part of its time.
    pub fn part(&self, from_seconds: f64, to_seconds: f64) -> Self {
        let unread_share = 1.0 - self.read_seconds() / self.seconds();
        let span = GpuSpan {
            seconds: to_seconds,
            unread_seconds: unread_share * (to_seconds - from_seconds),
            ..self.span
        };
        Self { from_seconds, span }
    }

    fn joined(&self, later: &Self) -> Self {
        let parts = [self, later];
        let with_use = parts.into_iter().filter(|it| it.span.utilization.is_some());
        let weight: f64 = with_use.clone().map(Self::read_seconds).sum();
        let mean = |of: fn(&GpuSpan) -> f64| {
            let sum: f64 = (with_use.clone().map(|it| of(&it.span) * it.read_seconds())).sum();
            (weight > 0.0).then(|| sum / weight)
        };
        let span = GpuSpan {
            seconds: later.span.seconds,
            unread_seconds: self.span.unread_seconds + later.span.unread_seconds,
            utilization: mean(|it| it.utilization.unwrap_or(0.0)),
            memory_bytes: self.span.memory_bytes.max(later.span.memory_bytes),
            unattributed_utilization: mean(|it| it.unattributed_utilization).unwrap_or(0.0),
            unattributed_bytes: (self.span.unattributed_bytes).max(later.span.unattributed_bytes),
        };
        Self { span, ..*self }
    }

    /// What joining the two would hide, in seconds: 0 if they are alike.
    fn loss(&self, later: &Self) -> f64 {
        let (a, b) = (self.span, later.span);
        let weight = self.seconds() * later.seconds() / (self.seconds() + later.seconds());
        let of_use = |a: f64, b: f64| (a - b).powi(2);
        let of_bytes = |a: u64, b: u64| (a.abs_diff(b) as f64 / a.max(b).max(1) as f64).powi(2);
        let difference = of_use(a.utilization.unwrap_or(0.0), b.utilization.unwrap_or(0.0))
            + of_use(a.unattributed_utilization, b.unattributed_utilization)
            + of_bytes(a.memory_bytes.unwrap_or(0), b.memory_bytes.unwrap_or(0))
            + of_bytes(a.unattributed_bytes, b.unattributed_bytes);
        let of_kind = if self.is_read() != later.is_read() {
            self.seconds().min(later.seconds())
        } else if self.is_idle() != later.is_idle() {
            (if self.is_idle() { self } else { later }).seconds()
        } else {
            0.0
        };
        weight * difference + of_kind
    }
}

/// Leaves out spans that do not move on in time, which only a forged record has.
pub fn stretches(spans: &[GpuSpan]) -> impl Iterator<Item = Stretch> + Clone {
    let mut end_seconds = 0.0;
    spans.iter().filter_map(move |&span| {
        let from_seconds = end_seconds;
        end_seconds = span.seconds.max(from_seconds);
        (span.seconds > from_seconds).then_some(Stretch { from_seconds, span })
    })
}

#[derive(Debug, Clone, Default)]
pub struct GpuTimeline(Vec<Stretch>);

impl GpuTimeline {
    pub fn end_seconds(&self) -> f64 {
        self.0.last().map_or(0.0, |it| it.span.seconds)
    }

    /// `span` begins where the last one ends. No more than `most` stay.
    pub fn add(&mut self, span: GpuSpan, most: usize) {
        let from_seconds = self.end_seconds();
        let next = Stretch { from_seconds, span };
        match self.0.last_mut() {
            _ if span.seconds <= from_seconds => {}
            // Rounding sets joined levels a little apart from equal ones.
            Some(last) if last.loss(&next) < 1e-15 => *last = last.joined(&next),
            _ => self.0.push(next),
        }
        while self.0.len() > most.max(1) {
            self.thin();
        }
    }

    /// Rounded, so that records stay small. Use is rounded up, as 0 means idle.
    pub fn spans(&self) -> Vec<GpuSpan> {
        let time = |seconds: f64| (seconds * 1000.0).round() / 1000.0;
        let share = |share: f64| (share * 10_000.0 - 1e-6).ceil().abs() / 10_000.0;
        let rounded = |it: &Stretch| GpuSpan {
            seconds: time(it.span.seconds),
            unread_seconds: time(it.span.unread_seconds),
            utilization: it.span.utilization.map(share),
            unattributed_utilization: share(it.span.unattributed_utilization),
            ..it.span
        };
        self.0.iter().map(rounded).collect()
    }

    /// Joins the eighth of the neighbours that are most alike.
    fn thin(&mut self) {
        let losses = Vec::from_iter(self.0.windows(2).map(|it| it[0].loss(&it[1])));
        let mut sorted = losses.clone();
        let most = *(sorted.select_nth_unstable_by(losses.len() / 8, f64::total_cmp)).1;
        let (mut thinned, mut at) = (Vec::with_capacity(self.0.len()), 0);
        while let Some(stretch) = self.0.get(at) {
            let joins = losses.get(at).is_some_and(|it| it.total_cmp(&most).is_le());
            thinned.push(match joins {
                true => stretch.joined(&self.0[at + 1]),
                false => *stretch,
            });
            at += 1 + usize::from(joins);
        }
        self.0 = thinned;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_week_keeps_its_mean_its_spike_and_its_idle_hour() {
        let (mut timeline, mut busy_seconds) = (GpuTimeline::default(), 0.0);
        let idle = 300_000..303_600;
        for second in 0..7 * 86400_u64 {
            let is_pause = second % 50 == 25;
            let share = match idle.contains(&second) || is_pause {
                true => 0.0,
                false => (1 + second * 7919 % 100) as f64 / 100.0,
            };
            busy_seconds += share;
            let span = GpuSpan {
                seconds: second as f64 + 1.0,
                utilization: Some(share),
                memory_bytes: Some(if second == 1234 { 900 } else { 100 }),
                ..GpuSpan::default()
            };
            timeline.add(span, 120);
        }
        let spans = timeline.spans();
        assert!((60..=120).contains(&spans.len()));
        let all = stretches(&spans);
        let kept: f64 = (all
            .clone()
            .map(|it| it.seconds() * it.span.utilization.unwrap()))
        .sum();
        assert!((kept / busy_seconds - 1.0).abs() < 0.0003);
        assert_eq!(
            spans.iter().filter_map(|it| it.memory_bytes).max(),
            Some(900)
        );
        let long = all.filter(|it| it.is_idle() && it.seconds() > 10.0);
        let long = Vec::from_iter(long.map(|it| (it.from_seconds, it.span.seconds)));
        assert_eq!(long, [(300_000.0, 303_600.0)]);
    }

    #[test]
    fn unread_time_stays_out_of_the_mean_however_often_it_comes() {
        let mut timeline = GpuTimeline::default();
        for turn in 0..1000 {
            let from_seconds = f64::from(turn) * 20.0;
            timeline.add(Stretch::unread(from_seconds, from_seconds + 10.0).span, 8);
            let span = GpuSpan {
                seconds: from_seconds + 20.0,
                utilization: Some(0.8),
                ..GpuSpan::default()
            };
            timeline.add(span, 8);
        }
        let spans = timeline.spans();
        assert_eq!(
            spans.iter().map(|it| it.unread_seconds).sum::<f64>(),
            10_000.0
        );
        assert!(
            spans
                .iter()
                .all(|it| it.utilization.is_none_or(|it| it == 0.8))
        );
    }
}
