//! What a site's report needs to know of one run.

mod hours;
mod nodes;
mod overage;

use std::collections::BTreeMap;

pub use self::hours::{Hours, Resources};
pub use self::nodes::{NodeQuality, has_cgroup};
pub use self::overage::Overage;
use crate::advice::{Advice, Run};
use crate::report::Report;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Assessment {
    pub hours: Resources,
    /// The part of the GPU-hours asked for in which use was not measured.
    pub unmeasured_gpu_hours: f64,
    /// Whether the run showed all that it needs. If not, nothing of it is recoverable.
    pub shows_need: bool,
    pub overage: Overage,
    /// The codes of its findings.
    pub findings: Vec<String>,
    pub nodes: BTreeMap<String, NodeQuality>,
}

impl Assessment {
    /// `report` must be made of whole records, not of outlines.
    pub fn of(report: &Report) -> Self {
        let run = Run::of(report);
        let advice = Advice::of(std::slice::from_ref(&run)).unwrap_or_default();
        let code = |code| Some(serde_json::json!(code).as_str()?.to_owned());
        Self {
            hours: Resources::of(report, &run, &advice),
            unmeasured_gpu_hours: hours::unmeasured_gpu_hours(report),
            shows_need: run.shows_need(),
            overage: Overage::of(report),
            findings: Vec::from_iter(advice.findings.iter().filter_map(|it| code(it.code))),
            nodes: nodes::of(report),
        }
    }
}
