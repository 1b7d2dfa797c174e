//! How good each node's records of a run are.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::record::{CgroupKind, Record, Source};
use crate::report::Report;

/// A node has the last of these that holds for any of its records.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeRecords {
    /// The extern step needs no cgroup, so it does not show whether other steps would get one.
    ExternOnly,
    Cgroup,
    NoCgroup,
    Incomplete,
}

pub(super) fn of(report: &Report) -> BTreeMap<String, NodeRecords> {
    let mut nodes = BTreeMap::<&str, NodeRecords>::new();
    for record in report.records() {
        let own = kind(record);
        let kind = nodes.entry(&record.node).or_insert(own);
        *kind = own.max(*kind);
    }
    BTreeMap::from_iter(nodes.into_iter().map(|(node, kind)| (node.into(), kind)))
}

fn kind(record: &Record) -> NodeRecords {
    let has_cgroup = match &record.cgroup {
        Some(cgroup) => cgroup.kind != CgroupKind::None,
        None => (record.sources.iter()).any(|it| matches!(it, Source::CgroupV1 | Source::CgroupV2)),
    };
    match () {
        () if !record.complete => NodeRecords::Incomplete,
        () if record.step == "extern" => NodeRecords::ExternOnly,
        () if has_cgroup => NodeRecords::Cgroup,
        () => NodeRecords::NoCgroup,
    }
}
