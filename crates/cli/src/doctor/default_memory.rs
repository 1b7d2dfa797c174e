//! What memory Slurm gives a job that asks for none, and whether that is of use.

use std::collections::HashSet;

use steptally_slurm::conf::{Entry, number};

use super::site::Site;

pub const PER_CPU: &str = "DefMemPerCPU";
pub const PER_NODE: &str = "DefMemPerNode";

/// A setting that gives the default.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Source {
    pub setting: &'static str,
    /// Zero stands for all of a node's memory.
    pub mib: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    /// A job gets all of a node that it could have shared.
    Absent,
    /// The same, and a zero is the cause.
    Zero(&'static str),
    /// No node has as much, so the job is refused.
    TooLarge(Source),
}

pub fn flaw(site: &Site, partition: Option<&Entry>) -> Option<Flaw> {
    flaw_of(
        site,
        partition,
        of_partition(site, partition).or(of_cluster(site)),
    )
}

/// The flaw that there would be with this default.
pub fn flaw_of(site: &Site, partition: Option<&Entry>, default: Option<Source>) -> Option<Flaw> {
    match default {
        Some(it) if it.mib > 0 => {
            exceeds_nodes(site, partition, it.mib).then_some(Flaw::TooLarge(it))
        }
        _ if partition.is_some_and(gives_whole_nodes) => None,
        // scontrol shows no default as a DefMemPerNode.
        Some(it) if !site.has_no_files => Some(Flaw::Zero(it.setting)),
        _ => Some(Flaw::Absent),
    }
}

/// The partition's own default, where it replaces the cluster's.
pub fn of_partition(site: &Site, partition: Option<&Entry>) -> Option<Source> {
    let found = first_given([PER_NODE, PER_CPU], |key| partition?.get(key))?;
    // Before 25.05 Slurm takes a zero for each CPU as a default that is set.
    (found.mib > 0 || found.setting == PER_CPU && site.is_before((25, 5))).then_some(found)
}

pub fn of_cluster(site: &Site) -> Option<Source> {
    let order = match site.is_before((22, 5)) {
        true => [PER_CPU, PER_NODE],
        false => [PER_NODE, PER_CPU],
    };
    first_given(order, |key| site.slurm.get(key))
}

/// Even as zero, the first hides the second.
fn first_given<'a>(
    order: [&'static str; 2],
    get: impl Fn(&str) -> Option<&'a str>,
) -> Option<Source> {
    order.into_iter().find_map(|setting| {
        let mib = number(get(&setting.to_ascii_lowercase())?).unwrap_or(0);
        Some(Source { setting, mib })
    })
}

fn gives_whole_nodes(partition: &Entry) -> bool {
    let values = ["oversubscribe", "shared", "exclusive"].map(|it| partition.get(it));
    (values.into_iter().flatten())
        .any(|it| ["exclusive", "node"].contains(&&*it.to_ascii_lowercase()))
}

fn exceeds_nodes(site: &Site, partition: Option<&Entry>, mib: u64) -> bool {
    // A node with no RealMemory has a finding of its own.
    let is_too_small = |node: &Entry| usable_mib(node).is_some_and(|it| it < mib);
    let sets: HashSet<_> = site.slurm.node_sets().map(|it| it.name).collect();
    // Where the list names a node set, any node may be in the partition.
    let members = (partition.and_then(Entry::members))
        .filter(|names| {
            !names
                .iter()
                .any(|it| sets.contains(it) || it.eq_ignore_ascii_case("all"))
        })
        .map(HashSet::<String>::from_iter);
    let is_member = |node: &Entry| {
        (members.as_ref())
            .is_none_or(|all| node.hosts().iter().flatten().any(|it| all.contains(it)))
    };
    let mut nodes = site.slurm.nodes().filter(is_member).peekable();
    nodes.peek().is_some() && nodes.all(|it| is_too_small(&it))
}

/// What jobs can have of a node's memory, if its line says.
pub fn usable_mib(node: &Entry) -> Option<u64> {
    let mib = |key| node.get(key).and_then(number);
    mib("realmemory")
        .filter(|it| *it > 1)?
        .checked_sub(mib("memspeclimit").unwrap_or(0))
}
