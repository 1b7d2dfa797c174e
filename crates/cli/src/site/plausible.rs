//! Keeps out of the totals the runs that no real job can have had. A record is its owner's to forge.

use steptally_core::units::GIB;

use super::cluster::Cluster;
use crate::runs::row::RunRow;

const MOST_NODES: u32 = 65_536;
/// GiB, CPUs and GPUs.
const MOST_ON_A_NODE: [f64; 3] = [65_536.0, 4096.0, 256.0];
const MOST_HOURS: f64 = 5.0 * 365.0 * 24.0;
/// A cluster may have been larger, and a job can hold more than a node has on paper.
const CLUSTER_SLACK: f64 = 2.0;
/// CPU time is counted for a moment before and after the time that Slurm gives a job.
const SLACK_HOURS: f64 = 1.0 / 60.0;

/// Why the run cannot be true, if it cannot. `cluster` is the one that Slurm has described.
pub fn why_impossible(run: &RunRow, cluster: Option<&Cluster>) -> Option<&'static str> {
    let (job, assessment) = (&run.job, &run.assessment);
    let hours = job.elapsed_seconds / 3600.0;
    if ![hours, job.suspended_seconds / 3600.0]
        .iter()
        .all(|it| (0.0..=MOST_HOURS).contains(it))
    {
        return Some("its length is impossible");
    }
    let heard = u32::try_from(assessment.nodes.len()).unwrap_or(u32::MAX);
    let nodes = f64::from(
        job.about
            .node_count
            .unwrap_or(0)
            .max(heard)
            .clamp(1, MOST_NODES),
    );
    let is_within = |most: [f64; 3]| {
        let unmeasured = [0.0, 0.0, assessment.unmeasured_gpu_hours];
        (assessment
            .hours
            .each()
            .into_iter()
            .zip(most)
            .zip(unmeasured))
        .all(|((it, most), unmeasured)| {
            let range = 0.0..=most * (hours + SLACK_HOURS);
            it.each()
                .iter()
                .chain([&unmeasured])
                .all(|it| range.contains(it))
        })
    };
    if !is_within(MOST_ON_A_NODE.map(|it| it * nodes)) {
        return Some("it claims more than any node has");
    }
    let is_own =
        |it: &&Cluster| it.name.eq_ignore_ascii_case(&job.about.cluster) && !it.states.is_empty();
    let cluster = cluster.filter(is_own)?;
    let nodes = nodes.min(cluster.states.len() as f64);
    let [cpus, bytes] = cluster.most_on(nodes as usize).map(|it| it as f64);
    // RealMemory is 1 MiB where slurm.conf does not set it.
    let gib = Some(bytes / GIB as f64).filter(|it| *it >= nodes);
    let most = [
        gib.unwrap_or(MOST_ON_A_NODE[0] * nodes),
        cpus,
        MOST_ON_A_NODE[2] * nodes,
    ];
    (!is_within(most.map(|it| it * CLUSTER_SLACK)))
        .then_some("it claims more than this cluster's nodes have")
}
