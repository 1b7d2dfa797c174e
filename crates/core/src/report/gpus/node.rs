//! Merges what a node's records say of each GPU.
//!
//! Each record's timeline counts the whole job, so timelines are never added: at each moment, the
//! record that saw best speaks for all.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::gpu_allocation::MOST_GPUS;
use crate::gpu_timeline::{GpuTimeline, Stretch, stretches};
use crate::record::{Gpu, GpuCommand, GpuDevice, GpuSpan, Record};

/// A gap in the readings as at a step's start or end. It is no problem, and ends no idle stretch.
pub(super) const USUAL_GAP_SECONDS: f64 = 2.5;
const MOST_SPANS: usize = 600;
const MOST_PROCESSES: usize = 16;

/// The timelines begin at `started_ms`.
#[derive(Debug, Clone)]
pub struct NodeGpus {
    pub started_ms: u64,
    pub gpus: Vec<Gpu>,
    /// A step has not been heard to end, so its GPUs may have been used since its record.
    pub is_open_ended: bool,
}

/// One record's word on a GPU.
type Part<'a> = (&'a Record, &'a Gpu);

impl NodeGpus {
    pub fn concerns(record: &Record) -> bool {
        !record.gpus.is_empty() || counted_only(record).is_some()
    }

    pub fn of<'a>(records: impl Iterator<Item = &'a Record> + Clone) -> Option<Self> {
        let records = records.filter(|it| Self::concerns(it));
        let mut by_device = BTreeMap::<_, Vec<Part<'_>>>::new();
        for record in records.clone() {
            for gpu in record.gpus.iter().take(MOST_GPUS) {
                let device = &gpu.device;
                let name = (device.index.is_none()).then_some((&device.pci_address, &device.uuid));
                (by_device.entry((device.index, name)).or_default()).push((record, gpu));
            }
        }
        let started_ms = records.clone().map(|it| it.started_ms).min()?;
        let merged = (by_device.into_values().take(MOST_GPUS)).map(|it| merge(it, started_ms));
        let mut gpus = Vec::from_iter(merged);
        if gpus.is_empty() {
            let count = records.clone().filter_map(counted_only).max()?;
            gpus.resize((count as usize).min(MOST_GPUS), Gpu::default());
        }
        let mut with_gpus = records.filter(|it| !it.gpus.is_empty());
        Some(Self {
            started_ms,
            gpus,
            is_open_ended: with_gpus.any(|it| !it.has_ended()),
        })
    }

    /// Drops the detail, for a node that is one of very many. No total changes.
    pub fn shorten(&mut self) {
        for gpu in &mut self.gpus {
            let mut timeline = GpuTimeline::default();
            gpu.timeline.iter().for_each(|it| timeline.add(*it, 8));
            (gpu.timeline, gpu.processes) = (timeline.spans(), Vec::new());
        }
    }
}

/// How many GPUs a step had that did not measure them, as an older release did not.
fn counted_only(record: &Record) -> Option<u32> {
    record.site.as_ref()?.gpus
}

fn merge(mut parts: Vec<Part<'_>>, started_ms: u64) -> Gpu {
    parts.sort_by_key(|(record, _)| Reverse(record.updated_ms() - record.started_ms));
    let gpus = || parts.iter().map(|it| it.1);
    let told = |it: &&GpuDevice| (it.is_substitute, it.model.is_some());
    let device = (gpus().map(|it| &it.device).rev().max_by_key(told)).cloned();
    let device = device.unwrap_or_default();
    // Another device's counter is no measure of this one.
    let same = gpus().filter(|it| it.device.pci_address == device.pci_address);
    let mut whole_device = Vec::from_iter(gpus().flat_map(|it| it.whole_device.clone()));
    whole_device.sort_unstable();
    whole_device.dedup();
    let mut commands = BTreeMap::<&str, GpuCommand>::new();
    for command in gpus().flat_map(|it| &it.commands) {
        (commands
            .entry(&command.name)
            .and_modify(|it| it.add(command)))
        .or_insert_with(|| command.clone());
    }
    let mut processes = Vec::from_iter(gpus().flat_map(|it| &it.processes));
    processes.sort_by_key(|it| Reverse(it.importance()));
    let latest = (parts.iter().filter(|it| it.1.now.is_some())).max_by_key(|it| it.0.updated_ms());
    Gpu {
        peak_memory_bytes: gpus().filter_map(|it| it.peak_memory_bytes).max(),
        busy_seconds: gpus().filter_map(|it| it.busy_seconds).reduce(|a, b| a + b),
        energy_counter_joules: (same.filter_map(|it| it.energy_counter_joules))
            .reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]),
        was_opened: gpus().any(|it| it.was_opened),
        is_shared: gpus().any(|it| it.is_shared),
        has_unattributed: gpus().any(|it| it.has_unattributed),
        problem: (gpus().find_map(|it| it.problem.clone())).or_else(|| {
            parts
                .iter()
                .any(fell_silent)
                .then(|| "the driver did not answer".into())
        }),
        now: latest.and_then(|it| it.1.now),
        commands: commands.into_values().collect(),
        processes: processes
            .into_iter()
            .take(MOST_PROCESSES)
            .cloned()
            .collect(),
        timeline: overlay(&parts, started_ms),
        whole_device,
        device,
    }
}

fn fell_silent((record, gpu): &Part<'_>) -> bool {
    let read_seconds: f64 = stretches(&gpu.timeline).map(|it| it.read_seconds()).sum();
    record.elapsed_seconds - record.suspended_seconds() - read_seconds > USUAL_GAP_SECONDS
}

/// `parts` has the longest records first. Time in which no step had the GPU is idle.
fn overlay(parts: &[Part<'_>], started_ms: u64) -> Vec<GpuSpan> {
    let all = Vec::from_iter(parts.iter().flat_map(|it| placed(*it, started_ms)));
    let edges = all.iter().flat_map(|it| [it.from_seconds, it.span.seconds]);
    let mut edges = Vec::from_iter(edges.chain([0.0]));
    edges.sort_by(f64::total_cmp);
    edges.dedup();
    let mut cells: Vec<Option<Stretch>> = vec![None; edges.len() - 1];
    let quality = |it: &Stretch| (it.is_read(), it.span.unattributed_bytes == 0);
    for stretch in &all {
        let place = |seconds: f64| edges.partition_point(|it| *it < seconds);
        for cell in &mut cells[place(stretch.from_seconds)..place(stretch.span.seconds)] {
            if cell.is_none_or(|it| quality(stretch) > quality(&it)) {
                *cell = Some(*stretch);
            }
        }
    }
    // A spike that only one record saw goes into the cell in which its span ends.
    let peak = all.iter().max_by_key(|it| it.span.memory_bytes);
    let vacant = vacant_span(all.iter().map(|it| &it.span));
    let mut timeline = GpuTimeline::default();
    for (cell, edges) in cells.iter().zip(edges.windows(2)) {
        let level = cell.map_or(vacant(edges[0], edges[1]), |it| {
            it.part(edges[0], edges[1]).span
        });
        let spike = peak.filter(|it| it.span.seconds == edges[1]);
        let memory_bytes = (level.memory_bytes).max(spike.and_then(|it| it.span.memory_bytes));
        timeline.add(
            GpuSpan {
                memory_bytes,
                ..level
            },
            MOST_SPANS,
        );
    }
    timeline.spans()
}

/// Makes spans for time in which no step had a GPU. They have only the figures that `spans` have.
pub(super) fn vacant_span<'a>(
    mut spans: impl Iterator<Item = &'a GpuSpan> + Clone,
) -> impl Fn(f64, f64) -> GpuSpan + 'static {
    let utilization = spans.clone().find_map(|it| it.utilization).map(|_| 0.0);
    let memory_bytes = spans.find_map(|it| it.memory_bytes).map(|_| 0);
    move |from_seconds, seconds| match (utilization, memory_bytes) {
        (None, None) => Stretch::unread(from_seconds, seconds).span,
        _ => GpuSpan {
            seconds,
            utilization,
            memory_bytes,
            ..GpuSpan::default()
        },
    }
}

/// All of a record's time, counted from `started_ms`.
fn placed((record, gpu): Part<'_>, started_ms: u64) -> impl Iterator<Item = Stretch> {
    let offset = record.started_ms.saturating_sub(started_ms) as f64 / 1000.0;
    let read = stretches(&gpu.timeline);
    let read_until = read.clone().last().map_or(0.0, |it| it.span.seconds);
    let all = read.chain([Stretch::unread(read_until, record.elapsed_seconds)]);
    let moved = all.map(move |it| Stretch {
        from_seconds: offset + it.from_seconds,
        span: GpuSpan {
            seconds: offset + it.span.seconds,
            ..it.span
        },
    });
    moved.filter(|it| it.seconds() > 0.0 && it.seconds().is_finite())
}

/// Scales the job's timeline to the step's own totals, which is all that a record has of them.
pub fn as_steps_own(mut gpu: Gpu) -> Gpu {
    let busy = |it: Stretch| it.span.utilization.unwrap_or(0.0) * it.read_seconds();
    let jobs_seconds: f64 = stretches(&gpu.timeline).map(busy).sum();
    let share = (gpu.busy_seconds.unwrap_or(0.0) / jobs_seconds).min(1.0);
    for span in &mut gpu.timeline {
        span.utilization = span.utilization.map(|it| it * share);
        span.memory_bytes = span.memory_bytes.min(gpu.peak_memory_bytes);
    }
    gpu.was_opened = !gpu.commands.is_empty();
    gpu
}
