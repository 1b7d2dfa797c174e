//! What a run's records say about its shape and its course. Findings and advice both rest on it.

mod cpu_need;
mod gpu_need;
mod growth;
mod layout;
mod nodes;
mod series;
mod waits;

pub use self::cpu_need::CpuNeed;
pub use self::gpu_need::{CpuLoad, GpuNeed, is_well_measured};
pub use self::growth::Growth;
pub use self::layout::Layout;
pub use self::nodes::{by_node, is_launched, most_at_once};
pub use self::series::{Column, node_cpus, series};
pub use self::waits::{Crowd, Waits, storage_bytes};
use crate::report::Report;

#[derive(Debug, Clone)]
pub struct Profile {
    pub layout: Layout,
    pub cpus: CpuNeed,
    pub gpus: GpuNeed,
    pub growth: Option<Growth>,
    pub waits: Waits,
}

impl Profile {
    pub fn of(report: &Report) -> Self {
        let layout = Layout::of(report);
        Self {
            cpus: CpuNeed::of(report, &layout),
            gpus: GpuNeed::of(report, &layout),
            growth: Growth::of(report).filter(|_| !is_filling_a_heap(report)),
            waits: Waits::of(report, &layout),
            layout,
        }
    }

    /// Whether `--exclusive` alone gave it whole nodes, of whose CPUs it wanted half at most.
    pub fn wastes_exclusive_nodes(&self) -> bool {
        let layout = &self.layout;
        layout.is_exclusive_and_half_idle(self.cpus.wanted_in_all)
            && layout.site.partition.is_none_or(|it| !it.gives_whole_nodes)
    }
}

/// Such growth ends where the heap's setting says, which is under the limit.
fn is_filling_a_heap(report: &Report) -> bool {
    let heaps = report.heaviest().and_then(|it| it.heaps);
    let room_bytes = heaps
        .filter(|it| it.max_bytes.is_some())
        .map_or(0, |it| it.room_bytes);
    let full_bytes = report.memory.peak_bytes.saturating_add(room_bytes);
    room_bytes > 0 && report.memory.limit_bytes.is_none_or(|it| full_bytes <= it)
}
