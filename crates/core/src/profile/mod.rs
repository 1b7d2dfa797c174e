//! What a run's records say about its shape and its course. Findings and advice both rest on it.

mod cpu_need;
mod growth;
mod layout;
mod nodes;
mod series;
mod waits;

pub use self::cpu_need::CpuNeed;
pub use self::growth::Growth;
pub use self::layout::Layout;
pub use self::nodes::{by_node, is_launched, most_at_once};
pub use self::series::{Column, node_cpus, series};
pub use self::waits::{Waits, storage_bytes};
use crate::report::Report;

#[derive(Debug, Clone)]
pub struct Profile {
    pub layout: Layout,
    pub cpus: CpuNeed,
    pub growth: Option<Growth>,
    pub waits: Waits,
}

impl Profile {
    pub fn of(report: &Report) -> Self {
        let layout = Layout::of(report);
        Self {
            cpus: CpuNeed::of(report, &layout),
            growth: Growth::of(report),
            waits: Waits::of(report, &layout),
            layout,
        }
    }
}
