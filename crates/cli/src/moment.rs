//! Points in time as sacct's `-S` and `-E` take them, and as Unix milliseconds.

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};
use steptally_core::units::parse_time;

pub fn parse(text: &str) -> Result<u64, &'static str> {
    let moment = parse_at(&text.trim().to_ascii_lowercase(), &Zoned::now());
    moment.map(|ms| ms.max(0) as u64).ok_or(
        "write a time such as 2026-03-01, 2026-03-01T14:30, 03/01, 14:30, today or now-7days",
    )
}

/// Parses an age into milliseconds. A bare number is refused, as a mistake about its unit would
/// delete records.
pub fn parse_age(text: &str) -> Result<u64, &'static str> {
    let text = text.to_ascii_lowercase();
    let clock = || parse_time(&text).ok().map(|it| it.as_millis() as i64);
    let age_ms = duration_ms(&text)
        .or_else(clock)
        .filter(|_| text.parse::<f64>().is_err());
    age_ms
        .map(|it| it as u64)
        .ok_or("write an age with its unit, such as 90d, 12weeks or 36h")
}

/// Writes a Unix time as `2026-03-01T14:30:00`, in local time.
pub fn local(unix_ms: u64) -> Option<String> {
    let moment = Timestamp::from_millisecond(unix_ms.try_into().ok()?).ok()?;
    Some(format!("{:.0}", TimeZone::system().to_datetime(moment)))
}

fn parse_at(text: &str, now: &Zoned) -> Option<i64> {
    let now_ms = now.timestamp().as_millisecond();
    let (date, time) = match text {
        "now" => return Some(now_ms),
        "today" | "midnight" => (now.date(), Time::midnight()),
        "yesterday" => (now.date().yesterday().ok()?, Time::midnight()),
        "tomorrow" => (now.date().tomorrow().ok()?, Time::midnight()),
        "noon" => (now.date(), clock("12:00")?),
        _ if text.starts_with("now-") => return now_ms.checked_sub(duration_ms(&text[4..])?),
        _ if text.starts_with("now+") => return now_ms.checked_add(duration_ms(&text[4..])?),
        _ => date_and_time(text, now.date())?,
    };
    let zoned = date.to_datetime(time).to_zoned(now.time_zone().clone());
    Some(zoned.ok()?.timestamp().as_millisecond())
}

fn date_and_time(text: &str, today: Date) -> Option<(Date, Time)> {
    if let Some(time) = clock(text) {
        return Some((today, time));
    }
    // Slurm writes `2026-03-01T14:30`, but `03/01-14:30`.
    let is_american = text.contains('/');
    let separators = [' ', if is_american { '-' } else { 't' }];
    let (date, time) = text.split_once(separators).unwrap_or((text, "0:00"));
    let date = match (is_american, &numbers(date, &['/', '-'])?[..]) {
        (false, &[year @ 1000..=9999, month, day]) => date_of(year, month, day),
        (true, &[month, day]) => date_of(today.year(), month, day),
        (true, &[month, day, year @ 0..=99]) => date_of(2000 + year, month, day),
        (true, &[month, day, year]) => date_of(year, month, day),
        _ => None,
    };
    date.zip(clock(time))
}

fn date_of(year: i16, month: i16, day: i16) -> Option<Date> {
    Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()
}

fn clock(text: &str) -> Option<Time> {
    match numbers(text, &[':'])?[..] {
        [hour, minute] => Time::new(hour, minute, 0, 0).ok(),
        [hour, minute, second] => Time::new(hour, minute, second, 0).ok(),
        _ => None,
    }
}

fn numbers<T: std::str::FromStr>(text: &str, separators: &[char]) -> Option<Vec<T>> {
    text.split(separators).map(|it| it.parse().ok()).collect()
}

/// Parses a span of time: `7days`, `7d`, or a number of seconds.
fn duration_ms(text: &str) -> Option<i64> {
    const UNITS: [(&str, i64); 5] = [
        ("seconds", 1),
        ("minutes", 60),
        ("hours", 3600),
        ("days", 86400),
        ("weeks", 7 * 86400),
    ];
    let (count, unit) = text.split_at(
        text.find(|it: char| !it.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let (_, seconds) = UNITS.iter().find(|(name, _)| name.starts_with(unit))?;
    count.parse::<i64>().ok()?.checked_mul(seconds * 1000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_forms_are_local_times() {
        let zone = TimeZone::fixed(jiff::tz::offset(2));
        let at = |text: &str| {
            text.parse::<jiff::civil::DateTime>()
                .unwrap()
                .to_zoned(zone.clone())
                .unwrap()
        };
        let now = at("2026-03-10T15:00");
        for (text, meant) in [
            ("2026-03-01", "2026-03-01T00:00"),
            ("2026-03-01t14:30:05", "2026-03-01T14:30:05"),
            ("03/01", "2026-03-01T00:00"),
            ("03/01/25-8:15", "2025-03-01T08:15"),
            ("9:30", "2026-03-10T09:30"),
            ("today", "2026-03-10T00:00"),
            ("now-7days", "2026-03-03T15:00"),
            ("now-90", "2026-03-10T14:58:30"),
        ] {
            assert_eq!(
                parse_at(text, &now),
                Some(at(meant).timestamp().as_millisecond()),
                "{text}"
            );
        }
        for bad in [
            "",
            "soon",
            "2026-13-01",
            "01-02-03",
            "25:00",
            "now-",
            "now-3months",
        ] {
            assert_eq!(parse_at(bad, &now), None, "{bad}");
        }
    }

    #[test]
    fn an_age_needs_a_unit() {
        assert_eq!(parse_age("2d"), Ok(172_800_000));
        assert_eq!(parse_age("1-12:00:00"), Ok(129_600_000));
        assert!(parse_age("90").is_err() && parse_age("-1d").is_err());
    }
}
