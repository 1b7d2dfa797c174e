//! Keeps out of totals the runs that no real job can have had. A record is its owner's to forge.

use steptally_core::units::GIB;

use crate::list::row::Job;
use crate::runs::row::RunRow;
use crate::site::cluster::Cluster;

const MOST_NODES: u32 = 65_536;
/// GiB, CPUs and GPUs, which is the order of all such arrays here.
const MOST_ON_A_NODE: [f64; 3] = [65_536.0, 4096.0, 256.0];
const MOST_HOURS: f64 = 5.0 * 365.0 * 24.0;
/// A cluster may have been larger, and a job can hold more than a node has on paper.
const CLUSTER_SLACK: f64 = 2.0;
/// CPU time is counted for a moment before and after the time that Slurm gives a job.
const SLACK_HOURS: f64 = 1.0 / 60.0;
const TOO_MUCH: &str = "it claims more than any node has, or less than nothing";

/// Why the figures that `list` adds up cannot be true, if they cannot.
pub fn why_impossible_in_list(job: &Job) -> Option<&'static str> {
    let usage = &job.usage;
    let hours = [
        [usage.allocated_gib_hours, usage.wasted_gib_hours],
        [usage.allocated_core_hours, usage.wasted_core_hours],
        [usage.allocated_gpu_hours, usage.wasted_gpu_hours],
    ];
    let nodes = job.about.node_count.unwrap_or(1);
    why_impossible_anywhere(job, nodes, hours.map(|it| it.map(|it| it.unwrap_or(0.0))))
}

/// The same for those of `site`. `cluster` is the one that Slurm has described.
pub fn why_impossible(run: &RunRow, cluster: Option<&Cluster>) -> Option<&'static str> {
    let (job, assessment) = (&run.job, &run.assessment);
    let mut hours = assessment
        .hours
        .each()
        .map(|it| [it.asked, it.used, it.recoverable, 0.0]);
    hours[2][3] = assessment.unmeasured_gpu_hours;
    let heard = u32::try_from(assessment.nodes.len()).unwrap_or(u32::MAX);
    let nodes = job.about.node_count.unwrap_or(1).max(heard);
    let overage = assessment
        .overage
        .peak_bytes
        .max(assessment.overage.most_bytes);
    let is_too_far_over = overage as f64 / GIB as f64 > MOST_ON_A_NODE[0];
    let by_cluster = || {
        let cluster = cluster.filter(|it| it.name.eq_ignore_ascii_case(&job.about.cluster))?;
        let nodes = Some(cluster.states.len().min(nodes.max(1) as usize)).filter(|it| *it > 0)?;
        let [cpus, bytes] = cluster.most_on(nodes).map(|it| it as f64);
        let [any_gib, _, gpus] = MOST_ON_A_NODE.map(|it| it * nodes as f64);
        // RealMemory is 1 MiB where slurm.conf does not set it.
        let gib = Some(bytes / GIB as f64).filter(|it| *it >= nodes as f64);
        let most = [gib.unwrap_or(any_gib), cpus, gpus].map(|it| it * CLUSTER_SLACK);
        (!fits(job, hours, most)).then_some("it claims more than this cluster's nodes have")
    };
    (why_impossible_anywhere(job, nodes, hours).or(is_too_far_over.then_some(TOO_MUCH)))
        .or_else(by_cluster)
}

fn why_impossible_anywhere<const N: usize>(
    job: &Job,
    nodes: u32,
    hours: [[f64; N]; 3],
) -> Option<&'static str> {
    let is_possible = |seconds: &f64| (0.0..=MOST_HOURS).contains(&(seconds / 3600.0));
    if ![job.elapsed_seconds, job.suspended_seconds]
        .iter()
        .all(is_possible)
    {
        return Some("its length is impossible");
    }
    let most = MOST_ON_A_NODE.map(|it| it * f64::from(nodes.clamp(1, MOST_NODES)));
    (!fits(job, hours, most)).then_some(TOO_MUCH)
}

/// Whether `most` of each resource could give each of its figures in the job's time.
fn fits<const N: usize>(job: &Job, hours: [[f64; N]; 3], most: [f64; 3]) -> bool {
    let length = job.elapsed_seconds / 3600.0 + SLACK_HOURS;
    (hours.iter().zip(most))
        .all(|(figures, most)| figures.iter().all(|it| (0.0..=most * length).contains(it)))
}
