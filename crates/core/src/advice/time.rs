//! The figure for `--time`.

use super::attempts::LAST_FACTOR;
use super::output::{Advice, Settings, time_option};
use super::run::{Run, median, name_runs, needs_other_partition, roomiest};
use crate::record::{Outcome, Request};
use crate::units::time;

const DEFAULT_MARGIN: f64 = 0.25;
pub(super) const AFTER_TIMEOUT: f64 = 2.0;
/// A node's start-up and a busy file system cost a short job more than any share.
const SLACK_SECONDS: f64 = 60.0;
/// Runs that differ by less are not worth submitting apart.
const NOTABLE_SECONDS: u64 = 600;
/// A limit that is shorter by less gets a job no earlier start.
const WORTHWHILE_SECONDS: u64 = 3600;

pub(super) fn advise(all: &[&Run], latest: &Run, settings: &Settings, advice: &mut Advice) {
    let margin = settings.margins.time.unwrap_or(DEFAULT_MARGIN);
    let is_telling = |run: &&Run| matches!(run.outcome, Outcome::Completed | Outcome::Timeout);
    let runs: Vec<&Run> = all.iter().copied().filter(is_telling).collect();
    let Some(longest) = longest(&runs, margin) else {
        let reason = "time: no run has completed, so nothing shows how long one takes";
        advice.reasons.push(reason.into());
        return;
    };
    let (label, took) = (&longest.label, time(longest.elapsed_seconds));
    let had = latest.time_limit_seconds();
    let mut wanted = limit_seconds(longest, margin);
    if let Some(most) = latest.most_seconds().filter(|it| *it < wanted) {
        wanted = most;
        if longest.outcome == Outcome::Timeout {
            advice.warnings.push(too_long(most));
        }
    }
    let is_cut = longest.outcome == Outcome::Completed && had.is_none_or(|it| wanted < it);
    let is_held = latest.has_request()
        && (all.iter().any(|it| it.restraint.is_some()) && is_cut
            || is_tied(latest) && longest.outcome == Outcome::Completed);
    let least = (longest.elapsed_seconds * (1.0 + margin / 2.0) + SLACK_SECONDS / 2.0) as u64;
    let is_close = had.is_some_and(|it| {
        it == wanted
            || longest.outcome == Outcome::Completed && (least..=wanted + wanted / 4).contains(&it)
    });
    advice.reasons.push(match longest.outcome {
        Outcome::Timeout => timed_out(longest),
        _ if is_held || is_close => format!("time: job {label} took {took}; its limit stays"),
        _ => format!("time: job {label} took {took}; the figure adds a margin"),
    });
    if is_held || is_close {
        advice.time_seconds = had.or(Some(wanted));
    } else {
        advice.time_seconds = Some(wanted);
        advice.options.push(time_option(wanted));
        let is_far_over = had.is_some_and(|it| it >= (2 * wanted).max(wanted + WORTHWHILE_SECONDS));
        if !is_cut || is_far_over {
            advice.worthwhile_options.push(time_option(wanted));
        }
    }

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

/// The limit of each attempt, for runs whose work varies. It is empty where the limit must stay.
pub(super) fn for_attempts(
    runs: &[&Run],
    latest: &Run,
    settings: &Settings,
    advice: &mut Advice,
) -> Vec<u64> {
    let margin = settings.margins.time.unwrap_or(DEFAULT_MARGIN);
    let Some(longest) = longest(runs, margin).filter(|_| !is_tied(latest)) else {
        let reason = "time: its limit stays, as other options of its request go by it";
        advice.reasons.push(reason.into());
        return Vec::new();
    };
    let (label, took) = (&longest.label, time(longest.elapsed_seconds));
    advice.reasons.push(match longest.outcome {
        Outcome::Timeout => timed_out(longest),
        _ => format!("time: the longest run, job {label}, took {took}; the figure adds a margin"),
    });
    let (first, most) = (
        limit_seconds(longest, margin),
        roomiest(runs, Run::most_seconds),
    );
    let is_short = |it: &u64| *it < first && longest.outcome == Outcome::Timeout;
    advice.warnings.extend(most.filter(is_short).map(too_long));
    let of_attempt = |attempt: u32| {
        let progress = f64::from(attempt) / f64::from(settings.retries.max(1));
        let factor = 1.0 + (LAST_FACTOR - 1.0) * progress;
        rounded(first as f64 * factor).min(most.unwrap_or(u64::MAX))
    };
    let over = latest
        .most_seconds()
        .filter(|it| *it < of_attempt(settings.retries));
    advice
        .warnings
        .extend(over.map(|it| needs_other_partition(latest, &time(it as f64))));
    (0..=settings.retries).map(of_attempt).collect()
}

/// The run that calls for the highest limit.
fn longest<'a>(runs: &[&'a Run], margin: f64) -> Option<&'a Run> {
    let order = |it: &&Run| {
        (
            limit_seconds(it, margin),
            (it.elapsed_seconds * 1000.0) as u64,
        )
    };
    runs.iter().copied().max_by_key(order)
}

fn is_tied(latest: &Run) -> bool {
    let layout = &latest.profile.layout;
    let is_unknown = |it: &&str| *it != "signal" || latest.signal_seconds.is_none();
    let mut tied = Request::TIED_TO_TIME.into_iter().filter(is_unknown);
    // The steps of a component or of an salloc do not show how long the whole job takes.
    tied.any(|it| layout.has_any(&[it]))
        || layout.has_any(&[Request::HETEROGENEOUS, Request::SALLOC])
}

fn timed_out(run: &Run) -> String {
    let (label, took) = (&run.label, time(run.elapsed_seconds));
    format!("time: job {label} timed out, so it takes more than {took}; the figure is one to try")
}

fn too_long(most_seconds: u64) -> String {
    format!(
        "its partition allows {} at most (MaxTime), which may not be enough: use another, or have \
         the job save its state and go on in a second one",
        time(most_seconds as f64)
    )
}

fn limit_seconds(run: &Run, margin: f64) -> u64 {
    let factor = match run.outcome {
        Outcome::Timeout => AFTER_TIMEOUT,
        _ => 1.0 + margin,
    };
    rounded(run.elapsed_seconds * factor + SLACK_SECONDS + run.signal_seconds.unwrap_or(0) as f64)
}

fn rounded(seconds: f64) -> u64 {
    let seconds = seconds.min(u32::MAX.into());
    let step = if seconds > 3600.0 { 900.0 } else { 60.0 };
    ((seconds / step).ceil() * step) as u64
}
