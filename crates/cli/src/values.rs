//! Parsers of single options' values.

use std::ops::RangeInclusive;
use std::time::Duration;

use steptally_core::limit::Margin;
use steptally_core::units::{UnitError, parse_size};
use steptally_linux::signal::{SignalError, WarningSignal};
use steptally_slurm::host_list;
use steptally_slurm::options::{parse_interval, parse_margin};

use crate::fields::Column;
use crate::people;
use crate::span::Span;
use crate::states::StateWord;
use crate::words::{List, list};

pub fn users(text: &str) -> Result<List<u32>, String> {
    list(text, people::parse_user)
}

pub fn states(text: &str) -> Result<List<StateWord>, String> {
    list(text, StateWord::parse)
}

pub fn columns(text: &str) -> Result<List<Vec<Column>>, String> {
    list(text, Column::parse)
}

/// Slurm's `node[1-4,7],gpu1`, or the lines of `scontrol show hostnames`.
pub fn hosts(text: &str) -> Result<List<String>, &'static str> {
    let lists: Option<Vec<_>> = text.split_whitespace().map(host_list::expand).collect();
    let hosts = Vec::from_iter(
        lists
            .into_iter()
            .flatten()
            .flatten()
            .filter(|it| !it.is_empty()),
    );
    (!hosts.is_empty())
        .then_some(List(hosts))
        .ok_or("write up to 65536 nodes as in node[1-4,7],gpu1")
}

/// `4`, `2-8` or `1k-2k`.
pub fn counts(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let count = |text: &str| match text.trim().strip_suffix(['k', 'K']) {
        Some(count) => count.parse::<u32>().ok()?.checked_mul(1024),
        None => text.trim().parse().ok(),
    };
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let range = count(least)
        .zip(count(most))
        .map(|(least, most)| least..=most);
    range
        .filter(|it| !it.is_empty())
        .ok_or("write a number, or a range such as 2-8")
}

pub fn retries(text: &str) -> Result<u32, &'static str> {
    let count = text.trim().parse().ok().filter(|it| *it <= 10);
    count.ok_or("write a number from 0 to 10")
}

/// `5%` or `5`. A bare `0.05` could be either of two shares.
pub fn share(text: &str) -> Result<f64, &'static str> {
    let share = parse_margin(text.trim()).ok().filter(|it| *it <= 1.0);
    share.ok_or("write a percentage from 0% to 100%, such as 5%")
}

/// A cell's own delimiter is written as `\x7c`, which must not begin one.
pub fn delimiter(text: &str) -> Result<String, &'static str> {
    match text.chars().next() {
        Some(first) if first != '\\' && !first.is_ascii_alphanumeric() => Ok(text.into()),
        _ => Err("begin it with a sign, and not a letter, a digit or a backslash; a tab is $'\\t'"),
    }
}

/// The signal, and how it was read if that is in doubt.
pub fn signal(text: &str) -> Result<(WarningSignal, Option<String>), SignalError> {
    Ok((text.parse()?, WarningSignal::reading(text)))
}

pub fn margin(text: &str) -> Result<Margin, String> {
    if text.trim().parse::<f64>().is_ok_and(|it| it.fract() != 0.0) {
        return Err("say whether it is a share or a size, such as 5% or 0.5G".into());
    }
    let margin = match text.contains('%') {
        true => text.replace(' ', "").parse(),
        false => size(text).map(Margin::Bytes),
    };
    margin.map_err(|it| it.to_string())
}

/// Also as we print it: `1.62 GiB`.
pub fn size(text: &str) -> Result<u64, UnitError> {
    match text.trim().split_once(' ') {
        Some((count, unit)) if unit.starts_with(char::is_alphabetic) => {
            parse_size(&format!("{count}{unit}"))
        }
        _ => parse_size(text.trim()),
    }
}

/// Also as we print it: `1 min 5 s`.
pub fn interval(text: &str) -> Result<Duration, String> {
    let ms = Span::parse(text).and_then(Span::exact_ms);
    parse_interval(&ms.map_or(text.into(), |it| format!("{it}ms")))
}

#[cfg(test)]
mod tests {
    use steptally_core::units::{self, GIB, KIB, MIB};

    use super::*;

    #[test]
    fn the_sizes_and_times_that_we_print_read_back() {
        for bytes in [12 * KIB, 812 * MIB, 3 * GIB / 2] {
            assert_eq!(size(&units::size(bytes)), Ok(bytes));
        }
        assert!(size("1 500").is_err());
        assert_eq!(interval(&units::time(65.0)), Ok(Duration::from_secs(65)));
        assert!(interval("1mo").is_err());
    }
}
