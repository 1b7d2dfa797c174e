//! How good each node's records of a run are.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::record::{CgroupKind, Record, Source};
use crate::report::Report;

/// A node has the last of these that holds for any of its records.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeQuality {
    /// The extern step needs no cgroup, so it does not show whether other steps would get one.
    ExternOnly,
    Cgroup,
    NoCgroup,
    Incomplete,
}

pub(super) fn of(report: &Report) -> BTreeMap<String, NodeQuality> {
    let mut nodes = BTreeMap::<&str, NodeQuality>::new();
    for record in report.records() {
        let own = kind(record);
        let kind = nodes.entry(&record.node).or_insert(own);
        *kind = own.max(*kind);
    }
    BTreeMap::from_iter(nodes.into_iter().map(|(node, kind)| (node.into(), kind)))
}

/// Whether a memory cgroup counted the step. `None` for the extern step, which needs none.
pub fn has_cgroup(record: &Record) -> Option<bool> {
    let is_counted = match &record.cgroup {
        Some(cgroup) => cgroup.kind != CgroupKind::None,
        None => (record.sources.iter()).any(|it| matches!(it, Source::CgroupV1 | Source::CgroupV2)),
    };
    (record.step != "extern").then_some(is_counted)
}

fn kind(record: &Record) -> NodeQuality {
    match has_cgroup(record) {
        _ if !record.complete => NodeQuality::Incomplete,
        None => NodeQuality::ExternOnly,
        Some(true) => NodeQuality::Cgroup,
        Some(false) => NodeQuality::NoCgroup,
    }
}
