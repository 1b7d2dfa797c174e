//! The memory of a first attempt and of its retries, so that the expected waste is least.
//!
//! An attempt is made if the one before it was too small, and holds its memory for the task's whole
//! time. So the expected cost is the sum, over the attempts, of each one's size times the time of
//! the tasks that get as far as it. What the tasks really use is the same for any choice.

use crate::request::scaled;

/// The last attempt has room for so many times the most that was seen, as a task that outgrows it
/// ends its workflow.
pub(super) const LAST_FACTOR: f64 = 3.0;
/// That room may add this share to the memory held. Where it would add more, as when the largest
/// tasks are common, the last attempt only covers those.
const PRICE_OF_ROOM: f64 = 0.15;
/// Up to so many finished runs, the first attempt covers them all, with the whole margin. With
/// more, the margin shrinks in proportion.
pub(super) const FEW_RUNS: usize = 4;
/// A run that is so many runs old has a quarter of the newest one's weight.
const RECENT_RUNS: f64 = 32.0;
/// The sizes to choose from are taken at so many evenly spaced shares of the runs.
const CANDIDATES: f64 = 32.0;
/// The gaps between so many of the largest runs say how far a new maximum is likely to go.
const TOP_GAPS: usize = 8;
/// What counts as one more such gap, as a logarithm, so that equal runs do not rule a larger one out.
const PRIOR_GAP: f64 = 0.05;
/// Whatever the gaps say, a new maximum has these chances of being so many times the largest run.
const SURPRISES: [(f64, f64); 2] = [(0.07, 1.5), (0.03, LAST_FACTOR)];
/// The rest of its chance is shared evenly among so many sizes.
const MAXIMUM_SIZES: u32 = 5;

/// An attempt is at least so many times the one before it, or a task would likely fail both.
const LEAST_STEP: f64 = 1.1;
/// The same for the last attempt, which would otherwise have nothing to catch.
const LEAST_LAST_STEP: f64 = 1.5;

/// What one run shows, as requests on its fullest node.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sample {
    /// The least under which it would have run. If it did not finish, it needs more than this.
    pub least_bytes: u64,
    /// What to ask for it, with no margin and with the whole of it.
    pub bare_bytes: u64,
    pub safe_bytes: u64,
    pub seconds: f64,
    pub has_finished: bool,
    /// How many runs of its array, or of its run of a workflow, came before it.
    pub place_in_batch: usize,
}

/// One size that the next task may need.
#[derive(Debug, Clone, Copy)]
struct Chance {
    least_bytes: u64,
    request_bytes: u64,
    share: f64,
    seconds: f64,
}

/// A size to choose, and what it is too small for: a share of the tasks, and their mean time.
#[derive(Debug, Clone, Copy)]
struct Candidate {
    bytes: u64,
    failing_share: f64,
    failing_seconds: f64,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Attempts {
    pub bytes: Vec<u64>,
    pub retry_share: f64,
}

/// `samples` are oldest first, and one at least has finished. `round` gives the request that
/// Slurm would be sent for a size.
pub(super) fn choose(
    samples: &[Sample],
    retries: u32,
    max_retry_share: f64,
    round: impl Fn(u64) -> u64,
) -> Option<Attempts> {
    let safe_bytes = round(samples.iter().map(|it| it.safe_bytes).max()?);
    let seen = |it: &Sample| {
        if it.has_finished {
            it.safe_bytes
        } else {
            it.least_bytes
        }
    };
    let last_bytes = round(scaled(samples.iter().map(seen).max()?, LAST_FACTOR)).max(safe_bytes);
    let finished = samples.iter().filter(|it| it.has_finished).count();
    let chances = chances(samples, (FEW_RUNS as f64 / finished as f64).min(1.0));
    let mut sizes = Vec::from_iter(spaced_sizes(&chances).map(&round));
    sizes.retain(|it| *it <= safe_bytes || scaled(*it, LEAST_LAST_STEP) <= last_bytes);
    sizes.extend([safe_bytes, last_bytes]);
    sizes.sort_unstable();
    sizes.dedup();
    let candidates = candidates(&sizes, &chances);

    let may_be_first = |it: &Candidate| {
        let is_a_fair_risk = finished > FEW_RUNS && it.failing_share <= max_retry_share;
        it.bytes == safe_bytes || it.bytes < safe_bytes && is_a_fair_risk
    };
    let all_seconds: f64 = chances.iter().map(|it| it.share * it.seconds).sum();
    // The cheapest attempts that end at the last of these candidates.
    let cheapest = |candidates: &[Candidate]| {
        let firsts = candidates.iter().zip(cheapest_retries(candidates, retries));
        let plans = firsts.filter(|it| may_be_first(it.0));
        let plans = plans
            .map(|(first, (rest, later))| (first.bytes as f64 * all_seconds + rest, *first, later));
        plans.min_by(|a, b| a.0.total_cmp(&b.0))
    };
    let up_to_safe = &candidates[..candidates.partition_point(|it| it.bytes <= safe_bytes)];
    let (roomy, lean) = (cheapest(&candidates)?, cheapest(up_to_safe)?);
    // A task that is too large for every attempt is taken to be run again by hand.
    let lean_cost = lean.0 + up_to_safe.last()?.failing_seconds * last_bytes as f64;
    let (_, first, later) = if roomy.0 <= lean_cost * (1.0 + PRICE_OF_ROOM) {
        roomy
    } else {
        lean
    };
    let mut bytes = [vec![first.bytes], later].concat();
    // Attempts to spare go just below the last, where few tasks come, in steps of equal ratio.
    let spare = (retries as usize + 1).saturating_sub(bytes.len());
    let last_bytes = bytes.pop()?;
    let from_bytes = bytes.last().copied().unwrap_or(last_bytes);
    let ratio = (last_bytes as f64 / from_bytes as f64).powf(1.0 / (spare + 1) as f64);
    let steps =
        (1..=spare as i32).map(|it| round(scaled(from_bytes, ratio.powi(it))).min(last_bytes));
    bytes.extend(steps.chain([last_bytes]));
    Some(Attempts {
        bytes,
        retry_share: first.failing_share,
    })
}

/// For each candidate, the cheapest sizes that can follow it and end at the last, and their cost.
fn cheapest_retries(candidates: &[Candidate], retries: u32) -> Vec<(f64, Vec<u64>)> {
    let dead_end = |at: usize| {
        if at + 1 == candidates.len() {
            0.0
        } else {
            f64::INFINITY
        }
    };
    let mut after = Vec::from_iter((0..candidates.len()).map(|at| (dead_end(at), Vec::new())));
    for _ in 0..retries {
        // Each candidate looks only at higher ones, which still have one retry fewer.
        for (at, candidate) in candidates.iter().enumerate() {
            let cost = |next: usize| {
                candidate.failing_seconds * candidates[next].bytes as f64 + after[next].0
            };
            let is_a_step = |next: &usize| {
                next + 1 == candidates.len()
                    || candidates[*next].bytes >= scaled(candidate.bytes, LEAST_STEP)
            };
            let later = (at + 1..candidates.len()).filter(is_a_step);
            let next = later.min_by(|a, b| cost(*a).total_cmp(&cost(*b)));
            if let Some(next) = next {
                after[at] = (
                    cost(next),
                    [&[candidates[next].bytes], &after[next].1[..]].concat(),
                );
            }
        }
    }
    after
}

/// What the next task may need, smallest first. `caution` is the share of the margin that it gets.
fn chances(samples: &[Sample], caution: f64) -> Vec<Chance> {
    let weights = recency(samples);
    let sum: f64 = weights.iter().sum();
    // Of n runs that are alike, the next is the largest once in n + 1 times.
    let maximum_share = 1.0 / (1.0 + sum * sum / weights.iter().map(|it| it * it).sum::<f64>());
    let shares = weights.iter().map(|it| it / sum * (1.0 - maximum_share));
    let mut runs = Vec::from_iter(samples.iter().zip(shares));
    runs.sort_unstable_by_key(|(it, _)| (it.least_bytes, !it.has_finished));

    // The finished runs that are larger than an unfinished one share its chance.
    let finished = runs.iter().filter(|it| it.0.has_finished);
    let mut larger_share: f64 = finished.map(|it| it.1).sum();
    let largest_finished = runs.iter().rposition(|it| it.0.has_finished);
    let (mut chances, mut gain) = (Vec::new(), 1.0);
    for (at, (sample, share)) in runs.into_iter().enumerate() {
        // A task that ended at once still held its memory for a moment.
        let seconds = sample.seconds.max(1.0);
        let margin_bytes = sample.safe_bytes.saturating_sub(sample.bare_bytes);
        if sample.has_finished {
            larger_share -= share;
            chances.push(Chance {
                least_bytes: sample.least_bytes,
                request_bytes: sample
                    .bare_bytes
                    .saturating_add(scaled(margin_bytes, caution)),
                share: share * gain,
                seconds,
            });
        } else if Some(at) < largest_finished {
            gain += share / larger_share.max(f64::EPSILON);
        } else {
            // It takes at least as long as those that finished.
            chances.push(Chance {
                least_bytes: sample.bare_bytes,
                request_bytes: sample.safe_bytes,
                share,
                seconds: chances
                    .last()
                    .map_or(seconds, |it: &Chance| it.seconds.max(seconds)),
            });
        }
    }
    chances.sort_by_key(|it| it.least_bytes);
    chances.extend(new_maxima(&chances, maximum_share));
    chances.sort_by_key(|it| it.least_bytes);
    chances
}

/// Each sample's weight. The order within a large batch says little, so weights then fall more slowly.
fn recency(samples: &[Sample]) -> Vec<f64> {
    let batch = samples
        .iter()
        .map(|it| it.place_in_batch)
        .max()
        .unwrap_or(0);
    let recent = RECENT_RUNS.max(batch as f64 / 2.0);
    let ages = (0..samples.len()).rev();
    ages.map(|age| (1.0 + age as f64 / recent).powi(-2))
        .collect()
}

/// The sizes of a task that is larger than all of `seen`, which are smallest first. Their
/// logarithms are exponential: the k-th gap from the top, times k, is then a sample of the scale.
fn new_maxima(seen: &[Chance], share: f64) -> Vec<Chance> {
    let ratio =
        |pair: &[Chance]| pair[1].least_bytes.max(1) as f64 / pair[0].least_bytes.max(1) as f64;
    let top = seen.windows(2).rev().take(TOP_GAPS).zip(1..);
    let mut gaps = Vec::from_iter(top.map(|(pair, k)| ratio(pair).ln() * f64::from(k)));
    gaps.sort_by(f64::total_cmp);
    // The median, as one gap may be that between two kinds of input.
    let median = gaps.get(gaps.len().saturating_sub(1) / 2).unwrap_or(&0.0);
    let count = gaps.len() as f64;
    let scale = (median / std::f64::consts::LN_2 * count + PRIOR_GAP) / (count + 1.0);

    let usual_share = 1.0 - SURPRISES.iter().map(|it| it.0).sum::<f64>();
    let usual = (0..MAXIMUM_SIZES).map(|at| {
        let larger = (f64::from(at) + 0.5) / f64::from(MAXIMUM_SIZES);
        (
            usual_share / f64::from(MAXIMUM_SIZES),
            larger.powf(-scale).min(LAST_FACTOR),
        )
    });
    let seconds = seen.iter().map(|it| it.share * it.seconds).sum::<f64>() / (1.0 - share);
    let beyond = |largest: &Chance, (part, factor): (f64, f64)| Chance {
        least_bytes: scaled(largest.least_bytes, factor),
        request_bytes: (largest.request_bytes)
            .saturating_add(scaled(largest.least_bytes, factor - 1.0)),
        share: share * part,
        seconds,
    };
    let sizes = usual.chain(SURPRISES);
    sizes
        .filter_map(|it| Some(beyond(seen.last()?, it)))
        .collect()
}

/// A bounded number of the requests: where the shares have added up to another step, and where
/// the next is a tenth larger.
fn spaced_sizes(chances: &[Chance]) -> impl Iterator<Item = u64> {
    let (mut share, mut from_bytes) = (0.0, chances.first().map_or(0, |it| it.least_bytes));
    let top = chances
        .len()
        .saturating_sub(TOP_GAPS + MAXIMUM_SIZES as usize + SURPRISES.len());
    chances.iter().enumerate().filter_map(move |(at, it)| {
        share += it.share;
        let next_bytes = chances.get(at + 1).map_or(u64::MAX, |it| it.least_bytes);
        let is_taken =
            at >= top || share >= 1.0 / CANDIDATES || next_bytes > scaled(from_bytes, 1.1);
        is_taken.then(|| {
            (share, from_bytes) = (0.0, next_bytes);
            it.request_bytes
        })
    })
}

/// Both lists are smallest first.
fn candidates(sizes: &[u64], chances: &[Chance]) -> Vec<Candidate> {
    let mut larger = chances.iter().rev().peekable();
    let (mut failing_share, mut failing_seconds) = (0.0, 0.0);
    let mut candidates = Vec::from_iter(sizes.iter().rev().map(|&bytes| {
        while let Some(it) = larger.next_if(|it| it.least_bytes > bytes) {
            failing_share += it.share;
            failing_seconds += it.share * it.seconds;
        }
        Candidate {
            bytes,
            failing_share,
            failing_seconds,
        }
    }));
    candidates.reverse();
    candidates
}
