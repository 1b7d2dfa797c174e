//! Points in time as sacct's `-S` and `-E` take them, and as Unix milliseconds.

use std::sync::LazyLock;

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};

use crate::span::Span;

const HOURS: [(&str, i8); 5] = [
    ("midnight", 0),
    ("elevenses", 11),
    ("noon", 12),
    ("fika", 15),
    ("teatime", 16),
];
const DAYS: [(&str, i64); 3] = [("yesterday", -1), ("today", 0), ("tomorrow", 1)];

static ZONE: LazyLock<TimeZone> = LazyLock::new(|| {
    let named = || posix_zone(&std::env::var("TZ").ok()?);
    (TimeZone::try_system().ok().or_else(named)).unwrap_or(TimeZone::UTC)
});

pub fn parse(text: &str) -> Result<u64, &'static str> {
    let moment = parse_at(text, &now());
    moment.map(|ms| ms.max(0) as u64).ok_or(
        "write a time such as 2026-03-01, 2026-03-01T14:30, 03/01, 14:30, today or now-7days",
    )
}

pub fn now() -> Zoned {
    Timestamp::now().to_zoned(ZONE.clone())
}

/// Writes a Unix time as `2026-03-01T14:30:00`, in local time.
pub fn local(unix_ms: u64) -> Option<String> {
    let moment = Timestamp::from_millisecond(unix_ms.try_into().ok()?).ok()?;
    Some(format!("{:.0}", ZONE.to_datetime(moment)))
}

/// The forms of `TZ` that glibc, and so Slurm, takes and jiff does not: a colon before the rule, and
/// a summer time without its dates, which are then those of the US.
fn posix_zone(rule: &str) -> Option<TimeZone> {
    let rule = rule.strip_prefix(':').unwrap_or(rule);
    let with_dates = |_| TimeZone::posix(&format!("{rule},M3.2.0,M11.1.0"));
    TimeZone::posix(rule).or_else(with_dates).ok()
}

fn parse_at(text: &str, now: &Zoned) -> Option<i64> {
    let text = text.trim().to_ascii_lowercase();
    if let Some(shift) = text.strip_prefix("now").map(str::trim_start) {
        return match shift.split_at_checked(1) {
            None if shift.is_empty() => Some(now.timestamp().as_millisecond()),
            Some(("-", span)) => Span::parse(span)?.from(now, -1),
            Some(("+", span)) => Span::parse(span)?.from(now, 1),
            _ => None,
        };
    }
    if let Some(ms) = unix_ms(&text) {
        return Some(ms);
    }
    if let Ok(with_offset) = text.parse::<Timestamp>() {
        return Some(with_offset.as_millisecond());
    }
    let (date, time) = date_and_time(&text, now.date())?;
    let zoned = date.to_datetime(time).to_zoned(now.time_zone().clone());
    Some(zoned.ok()?.timestamp().as_millisecond())
}

/// Slurm's `uts1772375400`; and without the `uts`, the ten digits of `date +%s` or the 13 of our JSON.
fn unix_ms(text: &str) -> Option<i64> {
    let marked = text.strip_prefix("uts").or(text.strip_prefix('@'));
    let count: i64 = number(marked.unwrap_or(text))?;
    match (marked, text.len()) {
        (Some(_), _) | (_, 10) => count.checked_mul(1000),
        (_, 13) => Some(count),
        _ => None,
    }
}

/// A date, a time of day, or both in either order.
fn date_and_time(text: &str, today: Date) -> Option<(Date, Time)> {
    // None is so long, and each place of the text is tried as the gap.
    const LONGEST: usize = 64;
    if text.len() > LONGEST {
        return None;
    }
    let both = |(place, _): (usize, &str)| {
        let (first, second) = (text[..place].trim_end(), text[place + 1..].trim_start());
        (date(first, today).zip(clock(second))).or_else(|| date(second, today).zip(clock(first)))
    };
    (clock(text).map(|time| (today, time)))
        .or_else(|| Some((date(text, today)?, Time::midnight())))
        .or_else(|| text.match_indices([' ', '-', 't']).find_map(both))
}

fn date(text: &str, today: Date) -> Option<Date> {
    if let Some((_, days)) = DAYS.iter().find(|it| it.0 == text) {
        return today.checked_add(jiff::Span::new().days(*days)).ok();
    }
    let parts: Vec<&str> = match (number::<u32>(text), text.len()) {
        (Some(_), 4) => vec![&text[..2], &text[2..]],
        (Some(_), 6) => vec![&text[..2], &text[2..4], &text[4..]],
        (Some(_), 8) => vec![&text[..4], &text[4..6], &text[6..]],
        _ => text.split(['-', '/', '.']).collect(),
    };
    let parts: Vec<i16> = parts.into_iter().map(number).collect::<Option<_>>()?;
    let (year, month, day) = match parts[..] {
        [year @ 1000..=9999, month, day] => (year, month, day),
        _ if text.contains('-') => return None,
        // As in sacct, a month that is still to come is last year's.
        [month, day] => (
            today.year() - i16::from(month > today.month().into()),
            month,
            day,
        ),
        [month, day, year @ 0..=99] => (2000 + year, month, day),
        [month, day, year] => (year, month, day),
        _ => return None,
    };
    Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()
}

fn clock(text: &str) -> Option<Time> {
    if let Some((_, hour)) = HOURS.iter().find(|it| it.0 == text) {
        return Time::new(*hour, 0, 0, 0).ok();
    }
    let half = [("am", 0), ("pm", 12)];
    let half = (half.iter()).find_map(|(name, hours)| Some((text.strip_suffix(name)?, *hours)));
    let digits = half.map_or(text, |it| it.0.trim_end()).split(':');
    let (hour, minute, second) = match digits.map(number).collect::<Option<Vec<i8>>>()?[..] {
        [hour] if half.is_some() => (hour, 0, 0),
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let hour = match half {
        Some((_, hours)) => (hour <= 12).then_some(hour % 12 + hours)?,
        None => hour,
    };
    Time::new(hour, minute, second, 0).ok()
}

fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    let is_digits = text.bytes().all(|it| it.is_ascii_digit());
    text.parse().ok().filter(|_| is_digits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_forms_are_local_times() {
        let zone = TimeZone::fixed(jiff::tz::offset(2));
        let at = |text: &str| {
            let civil = text.parse::<jiff::civil::DateTime>().unwrap();
            civil.to_zoned(zone.clone()).unwrap()
        };
        let now = at("2026-03-10T15:00");
        for (texts, meant) in [
            (
                "2026-03-01|2026-3-1|0301|030126|03/01|3.1|03.01.26|3/1/2026|20260301",
                "2026-03-01T00:00",
            ),
            (
                "2026-03-01T14:30:05|2026-03-01 14:30:05|2026-03-01-2:30:05PM|0301-14:30:05",
                "2026-03-01T14:30:05",
            ),
            (
                "2026-03-01T12:30:00Z|2026-03-01T13:30+01:00|uts1772368200|1772368200|1772368200000",
                "2026-03-01T14:30",
            ),
            (
                "03/01/25-8:15|03.01.25T08:15 am|8:15 030125",
                "2025-03-01T08:15",
            ),
            ("1227|12/27|12.27", "2025-12-27T00:00"),
            ("03/31", "2026-03-31T00:00"),
            ("9:00|9:00AM|09:00:00 am|9am", "2026-03-10T09:00"),
            ("today|midnight|12:00AM|TODAY-midnight", "2026-03-10T00:00"),
            ("noon|12:00pm|todayTnoon", "2026-03-10T12:00"),
            ("elevenses", "2026-03-10T11:00"),
            ("now|fika|now+0", "2026-03-10T15:00"),
            (
                "tomorrow teatime|teatime tomorrow|now+25hours",
                "2026-03-11T16:00",
            ),
            ("yesterday", "2026-03-09T00:00"),
            (
                "now-7days|now - 1 week|NOW-7d|now-7-00:00:00",
                "2026-03-03T15:00",
            ),
            ("now-90|now-1 min 30 s", "2026-03-10T14:58:30"),
            ("now-3months", "2025-12-10T15:00"),
        ] {
            for text in texts.split('|') {
                let meant = at(meant).timestamp().as_millisecond();
                assert_eq!(parse_at(text, &now), Some(meant), "{text}");
            }
        }
        for bad in
            "|soon|2026-13-01|01-02-03|25:00|13:00pm|now-|nowé|0230|2026|7|27.12|é-é".split('|')
        {
            assert_eq!(parse_at(bad, &now), None, "{bad}");
        }
    }
}
