//! The figure for `--time`.

use super::output::Advice;
use super::run::{Finished, Run, median, name_runs};
use crate::record::Outcome;
use crate::units::time;

const MARGIN: f64 = 1.25;
const AFTER_TIMEOUT: f64 = 2.0;
/// A node's start-up and a busy file system cost a short job more than any share.
const SLACK_SECONDS: f64 = 60.0;
/// Runs that differ by less are not worth submitting apart.
const NOTABLE_SECONDS: u64 = 600;

pub(super) fn advise(all: &[Run], advice: &mut Advice) {
    let finished = Finished::among(all);
    let is_telling = |run: &&Run| match run.outcome {
        Outcome::Completed => true,
        Outcome::Timeout => !finished
            .redoing(run)
            .any(|it| it.elapsed_seconds >= run.elapsed_seconds),
        _ => false,
    };
    let runs: Vec<&Run> = all.iter().filter(is_telling).collect();
    let Some(longest) = runs.iter().max_by_key(|it| limit_seconds(it)) else {
        let reason = "time: no run has finished, so nothing shows how long one takes";
        advice.reasons.push(reason.into());
        return;
    };
    let (label, took) = (&longest.label, time(longest.elapsed_seconds));
    advice.time_seconds = Some(limit_seconds(longest));
    advice.reasons.push(match longest.outcome {
        Outcome::Timeout => {
            format!("time: job {label} timed out, so it takes at least {took}; try twice that")
        }
        _ => format!("time: job {label} took {took}; the rest is a margin"),
    });

    let typical = median(runs.iter().map(|it| it.elapsed_seconds as u64));
    let threshold = typical.saturating_mul(3).saturating_add(NOTABLE_SECONDS);
    let is_slow = |run: &&Run| run.elapsed_seconds as u64 > threshold;
    if runs.iter().any(is_slow) {
        advice.warnings.push(format!(
            "time varies too much for one figure: half of the runs took {} or less, but {} \
             took over three times as long",
            time(typical as f64),
            name_runs(runs.iter().copied().filter(is_slow))
        ));
    }
}

fn limit_seconds(run: &Run) -> u64 {
    let factor = match run.outcome {
        Outcome::Timeout => AFTER_TIMEOUT,
        _ => MARGIN,
    };
    let seconds = run.elapsed_seconds * factor + SLACK_SECONDS;
    let step = if seconds > 3600.0 { 900.0 } else { 60.0 };
    ((seconds / step).ceil() * step) as u64
}

pub(super) fn option(seconds: u64) -> String {
    let clock = format!("{:02}:{:02}:00", seconds / 3600 % 24, seconds / 60 % 60);
    match seconds / 86400 {
        0 => format!("--time={clock}"),
        days => format!("--time={days}-{clock}"),
    }
}
