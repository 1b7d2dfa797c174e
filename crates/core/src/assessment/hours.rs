//! The hours that a run asked for, used, and could have given back by following its advice.

use serde::Serialize;

use crate::advice::{Advice, Run};
use crate::profile::{Layout, Profile};
use crate::record::{GpuPart, MemoryUnit};
use crate::report::{GpuUse, Report};
use crate::request::with_margin;
use crate::units::GIB;

/// Suspended time is in none of these.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Hours {
    pub asked: f64,
    pub used: f64,
    /// What its owner could have left to others by changing the request.
    pub recoverable: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Resources {
    /// Each node's peak counts as used for all of the time.
    pub gib_hours: Hours,
    /// CPUs that Slurm added to the request do not count as asked for.
    pub core_hours: Hours,
    pub gpu_hours: Hours,
}

impl Hours {
    pub fn each(self) -> [f64; 3] {
        [self.asked, self.used, self.recoverable]
    }

    fn new(asked: f64, used: f64, spare: f64) -> Self {
        let spare = spare.min(asked - used);
        Self {
            asked,
            used,
            recoverable: if spare > 0.0 { spare } else { 0.0 },
        }
    }
}

impl Resources {
    pub fn each(&self) -> [Hours; 3] {
        [self.gib_hours, self.core_hours, self.gpu_hours]
    }

    pub(super) fn of(report: &Report, run: &Run, advice: &Advice) -> Self {
        let (profile, hours) = (run.profile(), report.elapsed_seconds / 3600.0);
        let layout = &profile.layout;
        let spare_hours = if run.shows_need() { hours } else { 0.0 };
        let peaks = (report.nodes().into_values()).map(|it| it.0.peak_bytes as f64);
        let gib = |bytes: f64| bytes / GIB as f64;
        let allocated_bytes = report.allocated_bytes().unwrap_or(0) as f64;
        let asked_cpus = match layout.has_added_cpus() {
            true => layout.asked_cpus(),
            false => layout.allocated_cpus,
        };
        let gpus = whole_gpus(report).count() as f64;
        let kept_gpus = (advice.gpus_per_node)
            .filter(|it| *it < profile.gpus.had_on_node)
            .map_or(gpus, |it| f64::from(it) * f64::from(advice.nodes));
        let busy =
            whole_gpus(report).filter_map(|it| Some(it.mean_utilization? * it.measured_seconds));
        Self {
            gib_hours: Hours::new(
                gib(allocated_bytes) * hours,
                gib(peaks.fold(0.0, |a, b| a + b)) * hours,
                gib(spare_bytes(report, allocated_bytes, profile, advice)) * spare_hours,
            ),
            core_hours: Hours::new(
                f64::from(asked_cpus) * hours,
                report.cpu.total_seconds() / 3600.0,
                spare_cpus(asked_cpus, profile, advice) * spare_hours,
            ),
            gpu_hours: Hours::new(
                gpus * hours,
                busy.fold(0.0, |a, b| a + b) / 3600.0,
                (gpus - kept_gpus) * spare_hours,
            ),
        }
    }
}

pub(super) fn unmeasured_gpu_hours(report: &Report) -> f64 {
    let unmeasured = whole_gpus(report).map(|it| match it.mean_utilization {
        Some(_) => it.unread_seconds,
        None => report.elapsed_seconds,
    });
    unmeasured.fold(0.0, |a, b| a + b) / 3600.0
}

fn whole_gpus(report: &Report) -> impl Iterator<Item = &GpuUse> {
    (report.gpus.iter()).filter(|it| it.device.part != GpuPart::Shard)
}

fn spare_bytes(report: &Report, had_bytes: f64, profile: &Profile, advice: &Advice) -> f64 {
    let layout = &profile.layout;
    let Some(limit_bytes) = report.memory.limit_bytes.filter(|it| *it > 0) else {
        return 0.0;
    };
    let kept_bytes = if profile.wastes_exclusive_nodes() {
        with_margin(advice.need_bytes) as f64 * f64::from(advice.nodes)
    } else if layout.has_whole_nodes() {
        // Nobody else could have had what it left on a node that it kept.
        had_bytes * kept_share_of_nodes(layout, advice)
    } else if is_harmless_default(layout, limit_bytes) {
        had_bytes
    } else if advice.nodes < layout.nodes {
        advice.mem_bytes as f64 * f64::from(advice.nodes)
    } else {
        had_bytes * advice.mem_bytes as f64 / limit_bytes as f64
    };
    had_bytes - kept_bytes
}

/// A default for each CPU or GPU is the site's own measure of what goes with one. A default for
/// the node keeps other jobs out only if it is most of the node.
fn is_harmless_default(layout: &Layout, limit_bytes: u64) -> bool {
    let Some(request) = &layout.request else {
        return false;
    };
    let is_for_node =
        (layout.site.memory.or(request.memory)).is_none_or(|it| it.per == MemoryUnit::Node);
    let node_bytes = layout.site.partition.and_then(|it| it.max_node_bytes);
    match request.memory {
        None => !is_for_node || node_bytes.is_none_or(|it| limit_bytes <= it / 2),
        // The job's environment has the default too, and the usual default is for each CPU.
        Some(_) => !request.is_as_made && !is_for_node,
    }
}

fn spare_cpus(asked: u32, profile: &Profile, advice: &Advice) -> f64 {
    let layout = &profile.layout;
    let freed = |tasks: u32, cpus_per_task: u32| {
        let kept = layout.cpus_given_for(tasks, cpus_per_task);
        let less_asked = asked.saturating_sub(tasks.saturating_mul(cpus_per_task));
        f64::from(layout.allocated_cpus.saturating_sub(kept).min(less_asked))
    };
    if profile.wastes_exclusive_nodes() {
        freed(profile.cpus.wanted_in_all.max(advice.tasks), 1)
    } else if layout.has_whole_nodes() {
        f64::from(asked) * (1.0 - kept_share_of_nodes(layout, advice))
    } else if advice.tasks.saturating_mul(advice.cpus_per_task) < layout.asked_cpus() {
        freed(advice.tasks, advice.cpus_per_task)
    } else {
        0.0
    }
}

fn kept_share_of_nodes(layout: &Layout, advice: &Advice) -> f64 {
    f64::from(advice.nodes) / f64::from(layout.nodes)
}
