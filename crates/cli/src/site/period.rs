//! The period of a report, cut into the intervals of its trend.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use jiff::{Timestamp, ToSpan, Zoned};
use schemars::JsonSchema;
use serde::Serialize;

use crate::moment;
use crate::span::DAY_MS;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Interval {
    Hour,
    Day,
    Week,
    Month,
}

#[derive(Debug, Clone)]
pub struct Period {
    pub interval: Interval,
    /// Its start, each later start of an interval in local time, and its end.
    pub edges_ms: Vec<u64>,
}

impl Period {
    pub fn new(since_ms: Option<u64>, until_ms: Option<u64>, now: &Zoned) -> Result<Self> {
        let now_ms = now.timestamp().as_millisecond() as u64;
        let until_ms = until_ms.map_or(now_ms, |it| it.min(now_ms));
        let since_ms = since_ms.unwrap_or(until_ms.saturating_sub(7 * DAY_MS));
        ensure!(since_ms < now_ms, "--starttime is in the future");
        ensure!(since_ms < until_ms, "--starttime is not before --endtime");
        let start = Timestamp::from_millisecond(since_ms as i64)?.to_zoned(now.time_zone().clone());
        let day = start.start_of_day()?;
        let (interval, first, step) = match (until_ms - since_ms) / DAY_MS {
            ..2 => (Interval::Hour, day, 1.hour()),
            2..63 => (Interval::Day, day, 1.day()),
            63..367 => {
                let monday = day.checked_sub(day.weekday().to_monday_zero_offset().days())?;
                (Interval::Week, monday, 1.week())
            }
            _ => (Interval::Month, day.first_of_month()?, 1.month()),
        };
        let starts = (1..).map_while(|count| first.checked_add(step.checked_mul(count).ok()?).ok());
        let starts = starts.map(|it| it.timestamp().as_millisecond().max(0) as u64);
        let inner = starts
            .skip_while(|it| *it <= since_ms)
            .take_while(|it| *it < until_ms);
        let edges_ms = [since_ms]
            .into_iter()
            .chain(inner)
            .chain([until_ms])
            .collect();
        Ok(Self { interval, edges_ms })
    }

    pub fn span_ms(&self) -> Range<u64> {
        self.edges_ms[0]..self.edges_ms[self.edges_ms.len() - 1]
    }

    /// Each interval that a run was in, with the share of the run's time that fell in it.
    pub fn shares(&self, run_ms: Range<u64>) -> impl Iterator<Item = (usize, f64)> {
        let (from, to) = (run_ms.start, run_ms.end.max(run_ms.start.saturating_add(1)));
        let first = (self.edges_ms.partition_point(|it| *it <= from)).saturating_sub(1);
        let intervals = self.edges_ms.windows(2).enumerate().skip(first);
        intervals
            .take_while(move |it| it.1[0] < to)
            .map(move |(place, edges)| {
                (
                    place,
                    (to.min(edges[1]) - from.max(edges[0])) as f64 / (to - from) as f64,
                )
            })
    }

    /// As sacct's `-S` and `-E` take them: in whole seconds, of which it leaves out the last.
    pub fn ends(&self) -> Result<[String; 2]> {
        let local = |ms| moment::local(ms).context("the period is out of range");
        Ok([
            local(self.span_ms().start)?,
            local(self.span_ms().end.next_multiple_of(1000))?,
        ])
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    const HOUR_MS: u64 = 3_600_000;

    fn period(since: &str, until: &str) -> Period {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let at = |text: &str| {
            text.parse::<jiff::civil::DateTime>()
                .unwrap()
                .to_zoned(zone.clone())
                .unwrap()
        };
        Period::new(
            Some(at(since).timestamp().as_millisecond() as u64),
            None,
            &at(until),
        )
        .unwrap()
    }

    #[test]
    fn intervals_begin_with_the_local_hour_day_week_or_month() {
        let hours =
            |it: Period| Vec::from_iter(it.edges_ms.windows(2).map(|it| (it[1] - it[0]) / HOUR_MS));
        // Summer time begins on the 29th.
        assert_eq!(
            hours(period("2026-03-28T18:00", "2026-03-31T06:00")),
            [6, 23, 24, 6]
        );
        assert_eq!(
            hours(period("2026-03-29T00:00", "2026-03-29T04:00")),
            [1, 1, 1]
        );
        assert_eq!(
            hours(period("2026-04-04T00:00", "2026-07-01T00:00"))[..2],
            [48, 168]
        );
        assert_eq!(
            hours(period("2024-04-30T00:00", "2026-01-01T00:00"))[..2],
            [24, 744]
        );
    }

    #[test]
    fn a_run_counts_only_for_its_time_in_the_period() {
        let period = Period {
            interval: Interval::Hour,
            edges_ms: vec![100, 200, 300],
        };
        let shares = |run| Vec::from_iter(period.shares(run));
        assert_eq!(shares(0..400), [(0, 0.25), (1, 0.25)]);
        assert_eq!(shares(200..200), [(1, 1.0)]);
        assert_eq!([shares(0..100), shares(300..400)], [[], []]);
    }
}
