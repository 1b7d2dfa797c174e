//! What a job did with one GPU, from its start to its end.

use serde::Serialize;

use super::node::{NodeGpus, USUAL_GAP_SECONDS, vacant_span};
use crate::gpu_timeline::{GpuTimeline, Stretch, stretches};
use crate::record::{
    Gpu, GpuCommand, GpuDevice, GpuFigure, GpuLevel, GpuPart, GpuProcess, GpuSpan,
};

const MOST_IDLE_STRETCHES: usize = 8;
/// An idle stretch is at least this long, and this share of the job's time.
const SHORTEST_IDLE_SECONDS: f64 = 2.0;
const SHORTEST_IDLE_SHARE: f64 = 0.01;

/// What was not measured is absent. Times count from the start of the job's first step.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct GpuUse {
    /// Absent for one that no step was given.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[cfg_attr(feature = "schema", schemars(default))]
    pub node: String,
    #[serde(flatten)]
    pub device: GpuDevice,
    /// The share of `measured_seconds` in which it ran any of the job's kernels, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mean_utilization: Option<f64>,
    /// The most that the job's processes held at one moment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_memory_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub energy_joules: Option<f64>,
    /// How much of the job's time the figures cover.
    pub measured_seconds: f64,
    /// The rest of it, suspended time aside.
    pub unread_seconds: f64,
    /// Whether a process of the job was on it. Absent if that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub was_opened: Option<bool>,
    /// Other processes used it too. They count only in the figures that `whole_device` names.
    pub is_shared: bool,
    pub whole_device: Vec<GpuFigure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub now: Option<GpuLevel>,
    /// The longest ones, in order of time.
    pub idle_stretches: Vec<IdleStretch>,
    pub commands: Vec<GpuCommand>,
    pub processes: Vec<GpuProcess>,
    pub timeline: Vec<GpuSpan>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct IdleStretch {
    pub from_seconds: f64,
    pub to_seconds: f64,
}

/// A job's timeline, and how much longer it had its allocation.
#[derive(Debug, Clone, Copy)]
pub struct JobTime {
    pub start_ms: u64,
    pub seconds: f64,
    pub suspended_seconds: f64,
    pub before_seconds: f64,
    pub after_seconds: f64,
}

impl IdleStretch {
    pub fn seconds(&self) -> f64 {
        self.to_seconds - self.from_seconds
    }
}

impl GpuUse {
    pub(in crate::report) fn on_node(node: &str, found: NodeGpus, time: JobTime) -> Vec<Self> {
        let offset = found.started_ms.saturating_sub(time.start_ms) as f64 / 1000.0;
        let of = |gpu: Gpu| {
            let timeline = over_job(&gpu.timeline, offset, time.seconds, found.is_open_ended);
            Self::of(node, Gpu { timeline, ..gpu }, time)
        };
        found.gpus.into_iter().map(of).collect()
    }

    /// One that no step was given. Unless `is_idle`, something may have used it all the same.
    pub(in crate::report) fn unassigned(time: JobTime, is_idle: bool) -> Self {
        let idle = GpuSpan {
            seconds: time.seconds,
            unread_seconds: time.suspended_seconds,
            utilization: Some(0.0),
            memory_bytes: Some(0),
            ..GpuSpan::default()
        };
        let timeline = Vec::from_iter(is_idle.then_some(idle));
        Self::of(
            "",
            Gpu {
                timeline,
                ..Gpu::default()
            },
            time,
        )
    }

    fn of(node: &str, mut gpu: Gpu, time: JobTime) -> Self {
        let is_unattributed = gpu.has_unattributed && !gpu.was_opened;
        if is_unattributed {
            count_unattributed(&mut gpu);
        }
        let read = stretches(&gpu.timeline);
        let is_measured = read.clone().any(|it| it.is_read());
        let read_seconds = read.clone().fold(0.0, |sum, it| sum + it.read_seconds());
        let unread_seconds = (time.seconds - time.suspended_seconds - read_seconds).max(0.0);
        let vacant = vacant_span(gpu.timeline.iter());
        let [before, after] = [
            (-time.before_seconds, 0.0),
            (time.seconds, time.seconds + time.after_seconds),
        ]
        .map(|(from_seconds, to)| Stretch {
            from_seconds,
            span: vacant(from_seconds, to),
        })
        .map(|it| Some(it).filter(|it| it.seconds() > 0.0));
        let all = before.into_iter().chain(read).chain(after);
        let measured_seconds = all.clone().fold(0.0, |sum, it| sum + it.read_seconds());
        let is_shared = gpu.is_shared
            || gpu.has_unattributed && all.clone().any(|it| it.span.unattributed_bytes > 0);
        let energy_joules = (gpu.energy_counter_joules.map(|[from, to]| to - from))
            .filter(|it| *it > 0.0)
            .map(|it| (it * 10.0).round() / 10.0);
        let has_others = is_shared || is_unattributed || gpu.device.part == GpuPart::Shard;
        (gpu.whole_device).extend(
            energy_joules
                .filter(|_| has_others)
                .map(|_| GpuFigure::Energy),
        );
        Self {
            node: node.into(),
            mean_utilization: mean(all.clone(), |it| it.span.utilization)
                .map(|it| (it * 10_000.0).round() / 10_000.0),
            peak_memory_bytes: all.clone().filter_map(|it| it.span.memory_bytes).max(),
            measured_seconds: (measured_seconds * 1000.0).round() / 1000.0,
            unread_seconds: (unread_seconds * 1000.0).round() / 1000.0,
            was_opened: (gpu.was_opened || is_measured && !is_unattributed)
                .then_some(gpu.was_opened),
            idle_stretches: idle_stretches(all, measured_seconds),
            energy_joules,
            is_shared,
            device: gpu.device,
            whole_device: gpu.whole_device,
            // One step may have lacked readings that another had.
            problem: (gpu.problem).filter(|_| !is_measured || unread_seconds > USUAL_GAP_SECONDS),
            now: gpu.now,
            commands: gpu.commands,
            processes: gpu.processes,
            timeline: gpu.timeline,
        }
    }

    pub fn is_unassigned(&self) -> bool {
        self.node.is_empty()
    }

    pub fn is_measured(&self) -> bool {
        self.mean_utilization.is_some() || self.peak_memory_bytes.is_some()
    }

    /// The most that the job can have used it, on average between two moments.
    pub fn most_utilization_in(&self, from_seconds: f64, to_seconds: f64) -> Option<f64> {
        mean(
            self.between(from_seconds, to_seconds),
            Stretch::most_utilization,
        )
    }

    /// The job's mean use and highest memory between two moments.
    pub fn level_in(&self, from_seconds: f64, to_seconds: f64) -> GpuLevel {
        let parts = self.between(from_seconds, to_seconds);
        GpuLevel {
            utilization: mean(parts.clone(), |it| it.span.utilization),
            memory_bytes: parts.filter_map(|it| it.span.memory_bytes).max(),
        }
    }

    /// From its first work for the job to its last.
    pub fn working_period(&self) -> Option<(f64, f64)> {
        let mut busy = stretches(&self.timeline).filter(|it| it.span.utilization > Some(0.0));
        let first = busy.next()?;
        Some((
            first.from_seconds,
            busy.last().unwrap_or(first).span.seconds,
        ))
    }

    fn between(&self, from: f64, to: f64) -> impl Iterator<Item = Stretch> + Clone {
        let inside = move |it: &Stretch| it.from_seconds < to && it.span.seconds > from;
        let cut = move |it: Stretch| it.part(it.from_seconds.max(from), it.span.seconds.min(to));
        stretches(&self.timeline).filter(inside).map(cut)
    }
}

fn mean(all: impl Iterator<Item = Stretch>, of: fn(&Stretch) -> Option<f64>) -> Option<f64> {
    let weighed = all.filter_map(|it| Some((of(&it)?.clamp(0.0, 1.0), it.read_seconds())));
    let (sum, seconds) = weighed.fold((0.0, 0.0), |(sum, all), (value, seconds)| {
        (sum + value * seconds, all + seconds)
    });
    (seconds > 0.0 && seconds.is_finite()).then(|| sum / seconds)
}

/// Adds the job's time before the node's first step, and after its last.
fn over_job(spans: &[GpuSpan], offset: f64, job_seconds: f64, is_open_ended: bool) -> Vec<GpuSpan> {
    let (vacant, mut timeline) = (vacant_span(spans.iter()), GpuTimeline::default());
    let moved = spans.iter().map(|it| GpuSpan {
        seconds: offset + it.seconds,
        ..*it
    });
    let spans = [vacant(0.0, offset)].into_iter().chain(moved);
    spans.for_each(|it| timeline.add(it, usize::MAX));
    let last = match is_open_ended {
        true => Stretch::unread(timeline.end_seconds(), job_seconds).span,
        false => vacant(timeline.end_seconds(), job_seconds),
    };
    timeline.add(last, usize::MAX);
    timeline.spans()
}

/// Where no process could be tied to the job, the device's figures are all that there is to show.
fn count_unattributed(gpu: &mut Gpu) {
    for span in &mut gpu.timeline {
        let (share, bytes) = (span.unattributed_utilization, span.unattributed_bytes);
        span.utilization = span.utilization.map(|it| it + share);
        span.memory_bytes = span.memory_bytes.map(|it| it.saturating_add(bytes));
        (span.unattributed_utilization, span.unattributed_bytes) = (0.0, 0);
    }
    gpu.whole_device = vec![GpuFigure::Utilization, GpuFigure::Memory];
}

fn idle_stretches(all: impl Iterator<Item = Stretch>, job_seconds: f64) -> Vec<IdleStretch> {
    let is_quiet =
        |it: &Stretch| it.is_idle() || !it.is_read() && it.seconds() <= USUAL_GAP_SECONDS;
    let all = Vec::from_iter(all);
    let runs = all.chunk_by(|a, b| is_quiet(a) && is_quiet(b));
    let shortest = SHORTEST_IDLE_SECONDS.max(SHORTEST_IDLE_SHARE * job_seconds);
    let is_long = |run: &&[Stretch]| {
        let idle = run.iter().filter(|it| it.is_idle());
        idle.map(Stretch::seconds).sum::<f64>() >= shortest
    };
    let mut found = Vec::from_iter(runs.filter(is_long).map(|run| IdleStretch {
        from_seconds: run[0].from_seconds,
        to_seconds: run[run.len() - 1].span.seconds,
    }));
    found.sort_by(|a, b| b.seconds().total_cmp(&a.seconds()));
    found.truncate(MOST_IDLE_STRETCHES);
    found.sort_by(|a, b| a.from_seconds.total_cmp(&b.from_seconds));
    found
}
