//! Findings about GPUs that a job held and left idle, and why.

use crate::label::{counted, name_gpus};
use crate::profile::{CpuLoad, Profile, by_node, is_well_measured};
use crate::record::{GpuPart, Outcome};
use crate::report::{GpuUse, IdleStretch, Report};
use crate::units::{size, time};

/// A shorter job has not shown what it does with a GPU: one that finished, and any other.
const SHORTEST_FINISHED_SECONDS: f64 = 2.0;
const SHORTEST_UNFINISHED_SECONDS: f64 = 60.0;
/// An idle stretch matters if it is this share of the job's time, or else very long.
const IDLE_SHARE: f64 = 0.25;
const VERY_LONG_IDLE_SECONDS: f64 = 3600.0;
/// It must also be this long: one that lasts to the end, and one after which work comes.
const SHORTEST_LAST_IDLE_SECONDS: f64 = 5.0;
const SHORTEST_PAUSE_SECONDS: f64 = 60.0;
/// A quarter of a GPU would hold a job that stays within this share of its time and its memory.
const SMALL_SHARE: f64 = 0.25;
/// Less than this is no work to judge a GPU by.
const SHORTEST_WORK_SECONDS: f64 = 5.0;
/// Opening a GPU keeps it busy for a moment: for less than this share of the busiest one's use.
const SLIGHT_SHARE: f64 = 0.005;
const BUSY_CPUS: f64 = 0.5;

pub fn gpu_unused(report: &Report, profile: &Profile) -> Option<String> {
    let is_unused = unused_test(report);
    let unused = Vec::from_iter(report.gpus.iter().filter(|it| is_unused(it)));
    let holds_memory = unused.iter().any(|it| it.was_opened == Some(true));
    let (unused, all) = (unused.len(), report.gpus.len());
    let shortest_seconds = match report.outcome {
        Outcome::Completed => SHORTEST_FINISHED_SECONDS,
        _ => SHORTEST_UNFINISHED_SECONDS,
    };
    if unused == 0 || report.working_seconds() < shortest_seconds {
        return None;
    }
    let which = name_gpus(unused, all);
    let verb = match report.outcome {
        Outcome::Running => "has so far not",
        _ => "never",
    };
    let holding = match holds_memory {
        true => {
            ", though it held memory there, as TensorFlow and JAX do on every GPU that they see"
        }
        false => "",
    };
    let remedy = match profile.layout.has_whole_nodes() {
        true => "do without whole nodes, which bring all their GPUs",
        false => "ask for fewer",
    };
    Some(match unused == all {
        true => format!(
            "it {verb} opened {which}. Check that the program is built for GPUs and told to use \
             one, or ask for none"
        ),
        false => {
            format!("it {verb} used {which}{holding}. Have the program use them all, or {remedy}")
        }
    })
}

/// Whether the job left a GPU unopened, or did next to nothing on it beside its busiest.
fn unused_test(report: &Report) -> impl Fn(&GpuUse) -> bool {
    let shares = report.gpus.iter().filter_map(|it| it.mean_utilization);
    let slight = shares.fold(0.0, f64::max) * SLIGHT_SHARE;
    move |gpu| {
        let is_slight =
            |share: f64| share < slight && share * gpu.measured_seconds < SHORTEST_WORK_SECONDS;
        let is_unused = match gpu.was_opened {
            Some(true) => gpu
                .most_utilization_in(0.0, f64::MAX)
                .is_some_and(is_slight),
            other => other.is_some(),
        };
        is_unused && is_well_measured(gpu, report)
    }
}

pub fn gpu_idle(report: &Report, profile: &Profile) -> Option<String> {
    let is_unused = unused_test(report);
    let used = report.gpus.iter().filter(|it| !is_unused(it));
    let idle = Vec::from_iter(used.filter_map(|it| Some((it, idle(it, report)?))));
    let &(gpu, stretch) = (idle.iter()).max_by(|a, b| a.1.seconds().total_cmp(&b.1.seconds()))?;
    let (from, to) = (stretch.from_seconds, stretch.to_seconds);
    // The first and last moments belong to the work on either side.
    let inner = (
        from + stretch.seconds() / 10.0,
        to - stretch.seconds() / 10.0,
    );
    let held_bytes = gpu.level_in(inner.0, inner.1).memory_bytes.unwrap_or(0);
    let when = match (from <= 0.0, lasts(stretch, report)) {
        (true, true) => "all the time".into(),
        (true, false) => format!("for the first {}", time(to - from)),
        (false, true) => format!("from {} on, for {}", time(from), time(to - from)),
        (false, false) => format!("for {}, from {} on", time(to - from), time(from)),
    };
    let holding = match held_bytes {
        0 => String::new(),
        bytes => format!(", with {} of memory in use", size(bytes)),
    };
    let nodes = by_node(report);
    let records = nodes.get(gpu.node.as_str()).map_or(&[][..], |it| it);
    let load = CpuLoad::between(inner, records, report, &profile.layout);
    let works = |it: &GpuUse| it.level_in(inner.0, inner.1).utilization > Some(0.0);
    let cause = match load.is_some_and(|it| it.wanted >= BUSY_CPUS) {
        _ if report.gpus.iter().any(works) => {
            "Its other GPUs were at work meanwhile: share the work out more evenly, or ask for fewer"
        }
        true => "Its CPUs were at work meanwhile: that part could be a job of its own, with no GPU",
        false => {
            "Its CPUs were idle too, so it was waiting: for input, for files, or for something that hung"
        }
    };
    let verb = if idle.len() == 1 { "was" } else { "were" };
    let which = name_gpus(idle.len(), report.gpus.len());
    Some(format!("{which} {verb} idle {when}{holding}. {cause}"))
}

/// The longest stretch that matters, of a GPU that the job may have opened.
fn idle(gpu: &GpuUse, report: &Report) -> Option<IdleStretch> {
    let by_share =
        (IDLE_SHARE * (gpu.measured_seconds + gpu.unread_seconds)).min(VERY_LONG_IDLE_SECONDS);
    let matters = |it: &IdleStretch| {
        // A job that is still running may yet begin its work.
        let is_last = lasts(*it, report) && report.outcome != Outcome::Running;
        it.seconds()
            >= by_share.max(match is_last {
                true => SHORTEST_LAST_IDLE_SECONDS,
                false => SHORTEST_PAUSE_SECONDS,
            })
    };
    let stretches = gpu.idle_stretches.iter().copied().filter(matters);
    let longest = stretches.max_by(|a, b| a.seconds().total_cmp(&b.seconds()));
    longest.filter(|_| gpu.was_opened != Some(false))
}

fn lasts(stretch: IdleStretch, report: &Report) -> bool {
    stretch.to_seconds >= report.timeline_seconds - 0.01
}

pub fn gpu_starved(report: &Report, profile: &Profile) -> Option<String> {
    let (utilization, load) = profile.gpus.starved?;
    let gpus = match report.gpus.len() {
        1 => "GPU was",
        _ => "GPUs were",
    };
    Some(format!(
        "its {gpus} busy only {:.0}% of the time while its {} had no time to spare, as behind a \
         data loader. If the program can use more CPUs, such as for more loader workers, ask for them",
        100.0 * utilization,
        counted(load.cpus.into(), "CPU", "CPUs")
    ))
}

pub fn gpu_oversized(report: &Report, profile: &Profile) -> Option<String> {
    let small = |gpu: &GpuUse| {
        let (from, to) = gpu.working_period()?;
        let (peak_bytes, total_bytes) = (gpu.peak_memory_bytes?, gpu.device.total_memory_bytes?);
        let share = gpu.most_utilization_in(from, to)?;
        let is_small =
            share <= SMALL_SHARE && peak_bytes as f64 <= SMALL_SHARE * total_bytes as f64;
        let has_shown = to - from >= SHORTEST_WORK_SECONDS && is_well_measured(gpu, report);
        (is_small && has_shown && gpu.device.part == GpuPart::Whole).then_some((
            share,
            peak_bytes,
            total_bytes,
        ))
    };
    // Only a run that finished has shown all the memory that it needs.
    if report.outcome != Outcome::Completed || profile.gpus.starved.is_some() {
        return None;
    }
    let opened = report.gpus.iter().filter(|it| it.was_opened != Some(false));
    let figures: Vec<_> = opened.map(small).collect::<Option<_>>()?;
    let &(_, peak_bytes, total_bytes) = figures.iter().max_by_key(|it| it.1)?;
    Some(format!(
        "it kept {} busy for {:.0}% of the time at most, with {} of {}. A smaller GPU, a MIG slice \
         or a shard would probably do",
        name_gpus(figures.len(), report.gpus.len()),
        100.0 * figures.iter().map(|it| it.0).fold(0.0, f64::max),
        size(peak_bytes),
        size(total_bytes)
    ))
}
