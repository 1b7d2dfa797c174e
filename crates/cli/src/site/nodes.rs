//! Which nodes deliver, and how well.

use std::collections::{BTreeMap, HashMap};

use steptally_core::assessment::NodeQuality;

use super::cluster::Cluster;
use super::report::{Node, NodeProblem};

/// For each cluster and node, its jobs by their [`NodeQuality`].
#[derive(Debug, Default)]
pub struct NodeCounts(BTreeMap<String, BTreeMap<String, [u64; 4]>>);

impl NodeCounts {
    pub fn add(&mut self, cluster: String, nodes: impl Iterator<Item = (String, NodeQuality)>) {
        let counts = self.0.entry(cluster.to_ascii_lowercase()).or_default();
        nodes.for_each(|(node, kind)| counts.entry(node).or_default()[kind as usize] += 1);
    }

    /// The cluster's nodes that have delivered nothing.
    pub fn silent<'a>(&self, cluster: &'a Cluster) -> Vec<&'a str> {
        let heard = self.0.get(&cluster.name.to_ascii_lowercase());
        let nodes = cluster.states.keys().map(String::as_str);
        nodes
            .filter(|node| heard.is_none_or(|it| !it.contains_key(*node)))
            .collect()
    }

    /// `jobs_run` has the silent nodes, if sacct has answered.
    pub fn nodes(
        mut self,
        cluster: Option<&Cluster>,
        jobs_run: &HashMap<String, u64>,
    ) -> Vec<Node> {
        if let Some(cluster) = cluster {
            let counts = self.0.entry(cluster.name.to_ascii_lowercase()).or_default();
            // Any other is gone, or a record has made it up.
            counts.retain(|node, _| cluster.states.contains_key(node));
            for node in cluster.states.keys() {
                counts.entry(node.clone()).or_default();
            }
        }
        let mut nodes = Vec::new();
        for (name, counts) in self.0 {
            let own = cluster.filter(|it| it.name.eq_ignore_ascii_case(&name));
            nodes.extend(counts.into_iter().map(|(node, counts)| {
                let jobs_run = own.and(jobs_run.get(&node).copied());
                Node {
                    cluster: name.clone(),
                    problem: problem(counts, jobs_run),
                    jobs: counts.iter().sum(),
                    incomplete_jobs: counts[NodeQuality::Incomplete as usize],
                    jobs_without_cgroup: counts[NodeQuality::NoCgroup as usize],
                    state: own.and_then(|it| it.states.get(&node).cloned()),
                    jobs_run,
                    node,
                }
            }));
        }
        nodes
    }
}

fn problem(counts: [u64; 4], jobs_run: Option<u64>) -> Option<NodeProblem> {
    let of = |kind: NodeQuality| counts[kind as usize];
    Some(match counts.iter().sum() {
        0 if jobs_run == Some(0) => NodeProblem::NoJobs,
        0 => NodeProblem::Silent,
        all if all == of(NodeQuality::Incomplete) => NodeProblem::OnlyIncomplete,
        _ if of(NodeQuality::NoCgroup) >= of(NodeQuality::Cgroup).max(1) => NodeProblem::NoCgroup,
        _ => return None,
    })
}
