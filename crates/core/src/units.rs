//! Sizes, times and shares, spelled as Slurm spells them.

use std::time::Duration;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const TIB: u64 = 1 << 40;
pub const MILLISECOND_NS: u64 = 1_000_000;
pub const SECOND_NS: u64 = 1_000_000_000;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum UnitError {
    #[error("{0:?} is not a size; write a number with K, M, G or T, such as 500M or 2G")]
    Size(String),
    #[error("{0:?} is not a time; write it like 500ms, 2s, 5m, 1:30 or 1-12:00:00")]
    Time(String),
    #[error("{0:?} is not a share; write a percentage from 0 to 100, such as 90%")]
    Share(String),
}

/// Splits `1.5G` into 1.5 and `g`.
fn number_and_suffix(text: &str) -> Option<(f64, String)> {
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, suffix) = text.split_at(digits.unwrap_or(text.len()));
    Some((number.parse().ok()?, suffix.to_ascii_lowercase()))
}

/// Parses a size into bytes. Suffixes are binary, and a bare number is MiB, as in `--mem`.
pub fn parse_size(text: &str) -> Result<u64, UnitError> {
    let bytes = number_and_suffix(text).and_then(|(number, suffix)| {
        let unit = match suffix.as_str() {
            "k" | "kb" | "kib" => KIB,
            "" | "m" | "mb" | "mib" => MIB,
            "g" | "gb" | "gib" => GIB,
            "t" | "tb" | "tib" => TIB,
            _ => return None,
        };
        Some(number * unit as f64).filter(|bytes| *bytes < i64::MAX as f64)
    });
    bytes
        .map(|bytes| bytes as u64)
        .ok_or_else(|| UnitError::Size(text.into()))
}

/// Parses a time. A bare number is seconds, as in `JobAcctGatherFrequency`.
pub fn parse_time(text: &str) -> Result<Duration, UnitError> {
    let seconds = if text.contains([':', '-']) {
        clock_seconds(text)
    } else {
        number_and_suffix(text).and_then(|(number, suffix)| match suffix.as_str() {
            "ms" => Some(number / 1000.0),
            "" | "s" | "sec" => Some(number),
            "m" | "min" => Some(number * 60.0),
            "h" => Some(number * 3600.0),
            "d" => Some(number * 86400.0),
            _ => None,
        })
    };
    // The cap keeps every time within u64 nanoseconds, with room for sums.
    seconds
        .filter(|seconds| *seconds < 1e9)
        .map(Duration::from_secs_f64)
        .ok_or_else(|| UnitError::Time(text.into()))
}

/// Parses Slurm's `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`.
fn clock_seconds(text: &str) -> Option<f64> {
    let number = |part: &str| part.parse::<u32>().ok().map(f64::from);
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(number(days)?), clock),
        None => (None, text),
    };
    let parts: Vec<f64> = clock.split(':').map(number).collect::<Option<_>>()?;
    let seconds = match (days, parts.as_slice()) {
        (None, [m, s]) => m * 60.0 + s,
        (Some(_), [h]) => h * 3600.0,
        (Some(_), [h, m]) => h * 3600.0 + m * 60.0,
        (_, [h, m, s]) => h * 3600.0 + m * 60.0 + s,
        _ => return None,
    };
    Some(days.unwrap_or(0.0) * 86400.0 + seconds)
}

/// Parses `90%` or `90` as 0.9.
pub fn parse_share(text: &str) -> Result<f64, UnitError> {
    match number_and_suffix(text) {
        Some((number, suffix)) if matches!(suffix.as_str(), "" | "%") && number <= 100.0 => {
            Ok(number / 100.0)
        }
        _ => Err(UnitError::Share(text.into())),
    }
}

/// A size for people to read: `812 MiB`, `1.62 GiB`.
pub fn size(bytes: u64) -> String {
    let (unit, name) = match bytes {
        TIB.. => (TIB, "TiB"),
        GIB.. => (GIB, "GiB"),
        MIB.. => (MIB, "MiB"),
        _ => return format!("{} KiB", bytes.div_ceil(KIB)),
    };
    let value = bytes as f64 / unit as f64;
    let decimals = match value {
        _ if value >= 100.0 || bytes.is_multiple_of(unit) => 0,
        _ if value >= 10.0 || unit == MIB => 1,
        _ => 2,
    };
    format!("{value:.decimals$} {name}")
}

/// Rounds a size up to one that a person would ask for. Never 0, which Slurm takes as the whole
/// node.
pub fn round_request(bytes: u64) -> u64 {
    let mib = match bytes.div_ceil(MIB).max(1) {
        mib if mib > 10 * 1024 || mib % 1024 == 0 => mib.next_multiple_of(1024),
        mib if mib > 1000 => mib.next_multiple_of(100).min(10 * 1024),
        mib => mib.next_multiple_of(10),
    };
    mib.saturating_mul(MIB)
}

/// A size for `--mem`, rounded up: `1300M`, `12G`.
pub fn request(bytes: u64) -> String {
    match round_request(bytes) / MIB {
        mib if mib % 1024 == 0 => format!("{}G", mib / 1024),
        mib => format!("{mib}M"),
    }
}

/// A time for people to read: `4.2 s`, `12:05`, `1-03:00:00`.
pub fn time(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let (hours, minutes, rest) = (whole / 3600 % 24, whole / 60 % 60, whole % 60);
    match whole {
        _ if seconds < 0.995 => format!("{seconds:.2} s"),
        0..60 => format!("{seconds:.1} s"),
        60..3600 => format!("{minutes} min {rest} s"),
        3600..86400 => format!("{hours}:{minutes:02}:{rest:02}"),
        _ => format!("{}-{hours:02}:{minutes:02}:{rest:02}", whole / 86400),
    }
}

/// Nanoseconds as seconds, rounded down to the millisecond, which keeps records short.
pub fn seconds(ns: u64) -> f64 {
    (ns / MILLISECOND_NS) as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_and_default_to_mebibytes() {
        assert_eq!(parse_size("2G"), Ok(2 * GIB));
        assert_eq!(parse_size("1.5gb"), Ok(1536 * MIB));
        assert_eq!(parse_size("300"), Ok(300 * MIB));
        assert_eq!(parse_size("1T"), Ok(TIB));
        assert_eq!(parse_size("0"), Ok(0));
        for bad in ["", "G", "-1G", "2X", "1,5G", "2 G", "99999999999T", "1.2.3"] {
            assert_eq!(parse_size(bad), Err(UnitError::Size(bad.into())));
        }
    }

    #[test]
    fn times_take_suffixes_and_slurm_clocks() {
        for (text, ms) in [
            ("500ms", 500),
            ("2", 2000),
            ("0.25s", 250),
            ("1:30", 90_000),
            ("1:00:00", 3_600_000),
            ("1-12", 129_600_000),
        ] {
            assert_eq!(parse_time(text), Ok(Duration::from_millis(ms)), "{text}");
        }
        for bad in ["", "fast", "-1", "1:2:3:4", "1x", "99999999999d"] {
            assert!(parse_time(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn shares_stop_at_the_whole() {
        assert_eq!(parse_share("90%"), Ok(0.9));
        assert!(parse_share("101%").is_err());
    }

    #[test]
    fn figures_read_well() {
        assert_eq!(size(2 * GIB), "2 GiB");
        assert_eq!(size(1659 * MIB), "1.62 GiB");
        assert_eq!(size(812 * MIB + 5), "812 MiB");
        assert_eq!(request(1201 * MIB), "1300M");
        assert_eq!(request(11 * GIB + 1), "12G");
        assert_eq!(time(725.0), "12 min 5 s");
        assert_eq!(time(97200.0), "1-03:00:00");
    }

    #[test]
    fn a_request_is_never_for_the_whole_node() {
        assert_eq!((round_request(0), request(0)), (10 * MIB, "10M".into()));
    }
}
