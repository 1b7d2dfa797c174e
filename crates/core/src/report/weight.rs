//! How much memory a record takes.

use std::collections::BTreeMap;

use crate::record::{EventKind, Gpu, Record};

/// About what a record takes that was parsed from `text_bytes` of JSON. Its text is no longer than
/// that, but a list can be far larger.
pub fn weight_bytes(record: &Record, text_bytes: usize) -> u64 {
    let of_event = |what: &EventKind| match what {
        EventKind::OverLimit { scene, .. } => list(&scene.largest),
        EventKind::KernelOom { scene, victims, .. } => list(&scene.largest) + list(victims),
        _ => 0,
    };
    let commands = record.commands.iter();
    let parts = [
        size_of::<Record>() + text_bytes,
        list(&record.timeline),
        list(&record.tasks),
        record.gpus.iter().map(gpu_weight_bytes).sum(),
        list(&record.commands) + commands.map(|it| map(&it.gauges)).sum::<usize>(),
        map(&record.gauges),
        list(&record.peak_processes),
        list(&record.events),
        record.events.iter().map(|it| of_event(&it.what)).sum(),
        list(&record.acquittals) + list(&record.caveats) + list(&record.srun_options),
        (record.now.as_ref()).map_or(0, |it| list(&it.live) + list(&it.dead)),
        (record.request.as_ref()).map_or(0, |it| list(&it.gpus) + list(&it.others)),
    ];
    parts.iter().sum::<usize>() as u64
}

pub(super) fn gpu_weight_bytes(gpu: &Gpu) -> usize {
    let device = &gpu.device;
    let texts = [
        &device.uuid,
        &device.pci_address,
        &device.model,
        &gpu.problem,
    ];
    let texts = (texts.into_iter().flatten())
        .chain(gpu.commands.iter().map(|it| &it.name))
        .chain(gpu.processes.iter().map(|it| &it.name));
    let lists = list(&gpu.timeline) + list(&gpu.commands) + list(&gpu.processes);
    size_of::<Gpu>() + lists + texts.map(String::len).sum::<usize>()
}

fn list<T>(items: &[T]) -> usize {
    size_of_val(items)
}

/// A tree's nodes have room for 11 entries, and are at least half full.
fn map(entries: &BTreeMap<String, u64>) -> usize {
    entries.len().div_ceil(6) * 400
}
