//! Spans of time, such as `90d`, `3months`, `12 min 5 s` or `1-12:00:00`.

use std::fmt;

use jiff::{SignedDuration, Zoned};
use steptally_core::units::parse_time;
use steptally_core::view::counted;

pub const DAY_MS: u64 = 86_400_000;

/// Each unit's months and milliseconds. Any start of a name means the first unit that begins so.
const UNITS: [(&[&str], u64, u64); 8] = [
    (&["seconds", "secs"], 0, 1000),
    (&["minutes", "mins"], 0, 60_000),
    (&["hours", "hrs"], 0, 3_600_000),
    (&["days"], 0, DAY_MS),
    (&["weeks", "wks"], 0, 7 * DAY_MS),
    (&["months", "mos"], 1, 0),
    (&["years", "yrs"], 12, 0),
    (&["ms"], 0, 1),
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Span {
    /// Of the calendar.
    months: u64,
    ms: u64,
    /// Its unit was a lone `m`, which many take for months.
    pub has_lone_m: bool,
}

impl Span {
    /// A bare number is seconds.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        if let Some(time) = text.contains([':', '-']).then(|| parse_time(&text).ok()) {
            return Some(Self {
                ms: time?.as_millis() as u64,
                ..Self::default()
            });
        }
        let (mut span, mut rest) = (Self::default(), text.as_str());
        loop {
            let (count, more) = split(rest, |it| it.is_ascii_digit() || it == '.');
            let (unit, more) = split(more, |it| it.is_ascii_alphabetic());
            let count = count.parse::<f64>().ok().filter(|it| *it < 1e10)?;
            let is_meant = |names: &[&str]| names.iter().any(|it| it.starts_with(unit));
            let (_, months, ms) = UNITS.iter().find(|it| is_meant(it.0))?;
            let months = count * *months as f64;
            let is_alone = rest.len() == text.len() && more.is_empty();
            if months.fract() != 0.0 || unit.is_empty() && !is_alone {
                return None;
            }
            span.months = span.months.checked_add(months as u64)?;
            span.ms = span.ms.checked_add((count * *ms as f64).round() as u64)?;
            span.has_lone_m = unit == "m" && is_alone;
            rest = more;
            if rest.is_empty() {
                return Some(span);
            }
        }
    }

    /// `None` if it has months, whose lengths differ.
    pub fn exact_ms(self) -> Option<u64> {
        (self.months == 0).then_some(self.ms)
    }

    /// The Unix milliseconds that lie this far from `now`: before it for a `sign` of -1.
    pub fn from(self, now: &Zoned, sign: i64) -> Option<i64> {
        let months = jiff::Span::new().try_months(sign * i64::try_from(self.months).ok()?);
        let rest = SignedDuration::from_millis(sign * i64::try_from(self.ms).ok()?);
        let moved = now.checked_add(months.ok()?).ok()?.checked_add(rest).ok()?;
        Some(moved.timestamp().as_millisecond())
    }
}

fn split(text: &str, is_first: impl Fn(char) -> bool) -> (&str, &str) {
    let (first, rest) = text.split_at(text.find(|it| !is_first(it)).unwrap_or(text.len()));
    (first, rest.trim_start())
}

/// In whole words: `1 day 12 hours`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            (self.months / 12, "year", "years"),
            (self.months % 12, "month", "months"),
            (self.ms / DAY_MS, "day", "days"),
            (self.ms / 3_600_000 % 24, "hour", "hours"),
            (self.ms / 60_000 % 60, "minute", "minutes"),
            (self.ms / 1000 % 60, "second", "seconds"),
        ];
        let parts = parts.into_iter().filter(|it| it.0 > 0);
        let words: Vec<String> = parts.map(|(n, one, many)| counted(n, one, many)).collect();
        match words.is_empty() {
            true => f.write_str("0 seconds"),
            false => f.write_str(&words.join(" ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use steptally_core::units::time;

    use super::*;

    #[test]
    fn units_may_be_cut_short_and_m_is_minutes() {
        for (text, meant) in [
            ("3months", "3 months"),
            ("3mo", "3 months"),
            ("3M", "3 minutes"),
            ("1y", "1 year"),
            ("1.5 Years", "1 year 6 months"),
            ("2w", "14 days"),
            ("1.5d", "1 day 12 hours"),
            ("1-12", "1 day 12 hours"),
            ("1h30m", "1 hour 30 minutes"),
            ("90", "1 minute 30 seconds"),
        ] {
            let span = Span::parse(text).unwrap();
            assert_eq!(
                (span.to_string(), span.has_lone_m),
                (meant.into(), text == "3M")
            );
            assert_eq!(Span::parse(meant).unwrap().to_string(), meant);
        }
        for bad in [
            "",
            "d",
            "-1d",
            "1.5months",
            "1h30",
            "3 moons",
            "1e9d",
            "99999999999y",
        ] {
            assert_eq!(Span::parse(bad), None, "{bad}");
        }
    }

    #[test]
    fn the_times_that_we_print_read_back() {
        for ms in [250, 4200, 725_000, 7_384_000, 97_200_000] {
            let printed = time(ms as f64 / 1000.0);
            assert_eq!(Span::parse(&printed).and_then(Span::exact_ms), Some(ms));
        }
    }
}
