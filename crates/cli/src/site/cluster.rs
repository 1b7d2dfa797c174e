//! What Slurm says of this cluster's nodes.

use std::collections::{BTreeMap, HashMap};

use steptally_core::name::printable;
use steptally_core::units::MIB;
use steptally_slurm::host_list;

use crate::slurm_command::{self, Unasked};

/// With more nodes than this, sacct is asked about all, as an argument's length is limited.
const MOST_NAMED_NODES: usize = 1000;
/// A job that has only just started has delivered nothing yet.
const FIRST_DELIVERY_SECONDS: u64 = 60;

#[derive(Debug)]
pub struct Cluster {
    pub name: String,
    /// Each node's state, in sinfo's word.
    pub states: BTreeMap<String, String>,
    /// Its nodes' CPUs, and their memory, each with the largest first.
    cpus: Vec<u64>,
    memory_bytes: Vec<u64>,
}

impl Cluster {
    pub fn ask(name: &str) -> Result<Self, Unasked> {
        let arguments = ["--all", "--Node", "--noheader", "--format=%N|%c|%m|%T"];
        let output = slurm_command::output("sinfo", arguments.map(String::from), None)?;
        let mut cluster = Self {
            name: name.into(),
            states: BTreeMap::new(),
            cpus: Vec::new(),
            memory_bytes: Vec::new(),
        };
        for line in output.lines() {
            let [node, cpus, mib, state] = Vec::from_iter(line.split('|'))[..] else {
                continue;
            };
            // A node has a line for each of its partitions.
            if cluster
                .states
                .insert(node.into(), printable(state))
                .is_none()
            {
                cluster.cpus.push(cpus.parse().unwrap_or(0));
                cluster.memory_bytes.push(mib.parse().unwrap_or(0) * MIB);
            }
        }
        for sizes in [&mut cluster.cpus, &mut cluster.memory_bytes] {
            sizes.sort_unstable_by(|a, b| b.cmp(a));
        }
        Ok(cluster)
    }

    /// The most CPUs, and the most memory, that so many of its nodes have together.
    pub fn most_on(&self, nodes: usize) -> [u64; 2] {
        [&self.cpus, &self.memory_bytes].map(|it| it.iter().take(nodes).sum())
    }
}

/// How many jobs Slurm ran on each of these nodes between two times.
pub fn jobs_run(
    nodes: &[&str],
    [since, until]: &[String; 2],
) -> Result<HashMap<String, u64>, Unasked> {
    let arguments = [
        "-aXnP".into(),
        "--format=State,ElapsedRaw,NodeList".into(),
        format!("--starttime={since}"),
        format!("--endtime={until}"),
    ];
    let only = (nodes.len() <= MOST_NAMED_NODES).then(|| format!("--nodelist={}", nodes.join(",")));
    let output = slurm_command::output("sacct", arguments.into_iter().chain(only), None)?;
    let mut counts = HashMap::from_iter(nodes.iter().map(|it| ((*it).to_owned(), 0)));
    for line in output.lines() {
        let [state, seconds, list] = Vec::from_iter(line.split('|'))[..] else {
            continue;
        };
        if state != "RUNNING" || seconds.parse().unwrap_or(0) >= FIRST_DELIVERY_SECONDS {
            for node in host_list::expand(list).unwrap_or_default() {
                counts.entry(node).and_modify(|it| *it += 1);
            }
        }
    }
    Ok(counts)
}
