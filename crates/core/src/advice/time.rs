//! The figure for `--time`.

use super::output::{Advice, Settings};
use super::run::{Run, median, name_runs};
use crate::record::{Outcome, Request};
use crate::units::time;

const DEFAULT_MARGIN: f64 = 0.25;
const AFTER_TIMEOUT: f64 = 2.0;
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
    let Some(longest) = runs.iter().max_by_key(|it| {
        (
            limit_seconds(it, margin),
            (it.elapsed_seconds * 1000.0) as u64,
        )
    }) else {
        let reason = "time: no run has completed, so nothing shows how long one takes";
        advice.reasons.push(reason.into());
        return;
    };
    let layout = &latest.profile.layout;
    let (label, took) = (&longest.label, time(longest.elapsed_seconds));
    let had = (layout.request.as_ref().and_then(|it| it.time_seconds)).or(layout.site.time_seconds);
    let mut wanted = limit_seconds(longest, margin);
    // A limit that the job was given above MaxTime shows that slurm.conf is not the last word.
    let most = layout.site.partition.and_then(|it| it.max_time_seconds);
    if let Some(most) = most.filter(|it| *it < wanted && had <= Some(*it)) {
        wanted = most;
        if longest.outcome == Outcome::Timeout {
            advice.warnings.push(format!(
                "its partition allows {} at most (MaxTime), which may not be enough: use another, \
                 or have the job save its state and go on in a second one",
                time(most as f64)
            ));
        }
    }
    let is_cut = longest.outcome == Outcome::Completed && had.is_none_or(|it| wanted < it);
    // The steps of a component or of an salloc do not show how long the whole job takes.
    let is_tied = layout.has_any(&Request::TIED_TO_TIME)
        || layout.has_any(&[Request::HETEROGENEOUS, Request::SALLOC]);
    let is_held = latest.has_request()
        && (all.iter().any(|it| it.restraint.is_some()) && is_cut
            || is_tied && longest.outcome == Outcome::Completed);
    let least = (longest.elapsed_seconds * (1.0 + margin / 2.0) + SLACK_SECONDS / 2.0) as u64;
    let is_close = had.is_some_and(|it| {
        it == wanted
            || longest.outcome == Outcome::Completed && (least..=wanted + wanted / 4).contains(&it)
    });
    advice.reasons.push(match longest.outcome {
        Outcome::Timeout => format!(
            "time: job {label} timed out, so it takes more than {took}; the figure is one to try"
        ),
        _ if is_held || is_close => format!("time: job {label} took {took}; its limit stays"),
        _ => format!("time: job {label} took {took}; the figure adds a margin"),
    });
    if is_held || is_close {
        advice.time_seconds = had.or(Some(wanted));
    } else {
        advice.time_seconds = Some(wanted);
        advice.options.push(option(wanted));
        let is_far_over = had.is_some_and(|it| it >= (2 * wanted).max(wanted + WORTHWHILE_SECONDS));
        if !is_cut || is_far_over {
            advice.worthwhile_options.push(option(wanted));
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

fn limit_seconds(run: &Run, margin: f64) -> u64 {
    let factor = match run.outcome {
        Outcome::Timeout => AFTER_TIMEOUT,
        _ => 1.0 + margin,
    };
    let seconds = (run.elapsed_seconds * factor + SLACK_SECONDS).min(u32::MAX.into());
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
