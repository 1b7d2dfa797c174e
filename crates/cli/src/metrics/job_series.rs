//! The figures of one running job on one node.

use std::collections::BTreeMap;

use steptally_core::gpu_allocation::MOST_GPUS;
use steptally_core::record::{EventKind, Gpu, GpuFigure, GpuLevel, Record};
use steptally_core::report::WATCHER;
use steptally_core::view::gpu_label;

use super::exposition::{Exposition, Metric};
use super::job::{NodeJob, age_seconds, is_job_long};

/// Twice the longest `interval=`. A step whose checkpoint is older is no longer being measured.
const STALE_SECONDS: f64 = 600.0;
/// A driver that has been silent for longer is hung, and its last reading tells nothing of now.
const GPU_STALE_SECONDS: f64 = 15.0;

const MEMORY: Metric = Metric {
    name: "job_memory_bytes",
    help: "Memory in use by the job's running steps on the node, without file cache.",
};
const PEAK: Metric = Metric {
    name: "job_memory_peak_bytes",
    help: "The most memory that the job has had in use on the node at one instant.",
};
const LIMIT: Metric = Metric {
    name: "job_memory_limit_bytes",
    help: "Memory allocated to the job on the node.",
};
const OVER_LIMIT: Metric = Metric {
    name: "job_over_limit",
    help: "1 if a step that still runs has been proven over its own or the job's memory limit.",
};
const CPU: Metric = Metric {
    name: "job_cpu_seconds_total",
    help: "CPU time of the job on the node, with that of its ended steps.",
};
const CPUS: Metric = Metric {
    name: "job_cpus",
    help: "CPUs allocated to the job on the node, or else to its running steps there.",
};
const SAMPLER_CPU: Metric = Metric {
    name: "job_sampler_cpu_seconds_total",
    help: "CPU time that steptally has spent on measuring the job on the node.",
};
const AGE: Metric = Metric {
    name: "job_checkpoint_age_seconds",
    help: "Age of the oldest checkpoint among the job's running steps on the node.",
};
const GPUS: Metric = Metric {
    name: "job_gpus",
    help: "GPUs of the job's running steps on the node.",
};
const GPU_USE: Metric = Metric {
    name: "job_gpu_utilization_ratio",
    help: "The job's use of the GPU at the last reading, from 0 to 1.",
};
const GPU_MEMORY: Metric = Metric {
    name: "job_gpu_memory_bytes",
    help: "The job's memory on the GPU at the last reading.",
};
const GPU_CAPACITY: Metric = Metric {
    name: "job_gpu_memory_capacity_bytes",
    help: "All the memory of the GPU or MIG instance.",
};
const GPU_WHOLE_DEVICE: Metric = Metric {
    name: "job_gpu_whole_device",
    help: "1 if the job's part could not always be told, so use or memory may be the whole GPU's.",
};

pub fn add(out: &mut Exposition, job: &NodeJob, is_switched_off: bool, now_ms: u64) {
    let (labels, records) = (&job.labels, job.running_records());
    let oldest_ms = job.running.iter().map(|it| it.written_ms).min();
    let age = oldest_ms.map(|it| age_seconds(it, now_ms));
    // The limit can change, so the newest word on it counts.
    let limits = (job.running.iter())
        .filter_map(|it| Some((it.written_ms, it.record.job_memory.limit_bytes?)));
    let limit_bytes = limits.max().map(|(_, bytes)| bytes as f64);
    let gpus = gpus(job);
    out.set(AGE, labels, age);
    out.set(LIMIT, labels, limit_bytes);
    out.set(CPUS, labels, cpus(job).map(f64::from));
    out.set(
        GPUS,
        labels,
        (!gpus.is_empty()).then_some(gpus.len() as f64),
    );
    // Figures that stand still would pass for those of an idle job.
    if is_switched_off || job.lacks_a_file || age > Some(STALE_SECONDS) {
        return;
    }

    let totals = job.totals();
    let memory_bytes = (records.clone()).try_fold(0, |sum: u64, it| {
        Some(sum.saturating_add(it.now.as_ref()?.memory_bytes))
    });
    let mut events = records.flat_map(|it| &it.events);
    let is_over = events.any(|it| matches!(it.what, EventKind::OverLimit { .. }));
    let seconds = |ms: u64| ms as f64 / 1000.0;
    out.set(MEMORY, labels, memory_bytes.map(|it| it as f64));
    // The steps' checkpoints are from different moments, so their sum never raises the peak.
    out.set(PEAK, labels, totals.peak_bytes as f64);
    out.set(OVER_LIMIT, labels, limit_bytes.map(|_| f64::from(is_over)));
    out.set(SAMPLER_CPU, labels, seconds(totals.sampler_ms));
    for (mode, ms) in [("user", totals.user_ms), ("system", totals.system_ms)] {
        out.set(CPU, &labels.with("mode", mode), seconds(ms));
    }

    for (name, reading) in gpus {
        let Some((gpu, level)) = reading else {
            continue;
        };
        let uuid = gpu.device.uuid.as_deref().unwrap_or_default();
        let labels = &labels.with("gpu", name).with("uuid", uuid);
        let capacity_bytes = gpu.device.total_memory_bytes;
        let is_whole = gpu.whole_device.iter().any(|it| *it != GpuFigure::Energy);
        out.set(GPU_USE, labels, level.utilization);
        out.set(GPU_MEMORY, labels, level.memory_bytes.map(|it| it as f64));
        out.set(GPU_CAPACITY, labels, capacity_bytes.map(|it| it as f64));
        out.set(GPU_WHOLE_DEVICE, labels, f64::from(is_whole));
    }
}

/// Slurm tells the job's CPUs on a node only to a job-long step, and not to each of those.
fn cpus(job: &NodeJob) -> Option<u32> {
    let records = job.running_records();
    let on_only_node = (records.clone()).filter(|it| it.job.node_count == Some(1));
    let job_long = records.clone().filter(|it| is_job_long(it));
    let working = records.filter(|it| it.job.name.as_deref() != Some(WATCHER));
    (on_only_node.filter_map(|it| it.job.cpus).max())
        .or(job_long.filter_map(|it| it.cpus).max())
        .or(working.filter_map(|it| it.cpus).reduce(u32::saturating_add))
}

/// Each GPU by its name. A step's reading counts the whole job, so the newest is taken, not a sum.
fn gpus(job: &NodeJob) -> BTreeMap<String, Option<(&Gpu, GpuLevel)>> {
    let mut steps = Vec::from_iter(&job.running);
    steps.sort_by_key(|it| it.written_ms);
    let mut gpus = BTreeMap::new();
    for record in steps.into_iter().map(|it| &it.record) {
        for gpu in record.gpus.iter().take(MOST_GPUS) {
            let newest: &mut Option<_> = gpus.entry(gpu_label(&gpu.device)).or_default();
            *newest = current_level(record, gpu).map(|it| (gpu, it)).or(*newest);
        }
    }
    gpus
}

fn current_level(record: &Record, gpu: &Gpu) -> Option<GpuLevel> {
    let silent_seconds = record.elapsed_seconds - gpu.timeline.last()?.seconds;
    gpu.now.filter(|_| silent_seconds <= GPU_STALE_SECONDS)
}
