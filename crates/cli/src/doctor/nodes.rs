//! Lines about nodes and partitions on which slurmctld refuses to start.

use std::collections::{HashMap, HashSet};

use steptally_slurm::conf::Entry;

use super::check_result::{CheckResult, listed};
use super::site::Site;

const CHECK: &str = "startup";

pub fn check(site: &Site) -> Vec<CheckResult> {
    let mut findings = Vec::new();
    let mut refuse = |why: String, fix: &str| {
        findings.push(CheckResult::fault(
            CHECK,
            format!("slurmctld refuses to start: {why}"),
            fix,
        ));
    };
    let Some(lists) = site
        .slurm
        .nodes()
        .map(|it| it.hosts())
        .collect::<Option<Vec<_>>>()
    else {
        refuse(
            "a NodeName is no list of nodes".into(),
            "write it as in NodeName=node[01-16,20]",
        );
        return findings;
    };
    let mut names = HashSet::new();
    let repeated: Vec<_> = (lists.into_iter().flatten())
        .filter(|it| !names.insert(it.clone()))
        .collect();
    if !repeated.is_empty() {
        refuse(
            format!("more than one NodeName line has {}", listed(&repeated)),
            "keep one line for each node",
        );
    }
    if names.is_empty() && site.is_before((22, 5)) {
        refuse(
            "there is no NodeName line".into(),
            "add the line that `slurmd -C` prints on each node",
        );
    }
    for (why, fix) in site.slurm.nodes().flat_map(|it| slips(&it)) {
        refuse(why, fix);
    }
    let sets: HashMap<_, _> = site
        .slurm
        .node_sets()
        .map(|it| (it.name.clone(), it))
        .collect();
    let members = |entry: &Entry| {
        (entry.members()).unwrap_or_else(|| Vec::from_iter(entry.get("nodes").map(String::from)))
    };
    let mut partitions = HashSet::new();
    for partition in site.slurm.partitions() {
        let name = &partition.name;
        if !partitions.insert(name.clone()) {
            refuse(
                format!("partition {name} is defined twice"),
                "keep one line for each partition",
            );
        }
        let own = members(&partition);
        let in_sets = own.iter().filter_map(|it| sets.get(it)).flat_map(members);
        let mut unknown = Vec::from_iter(in_sets);
        let through = if unknown.iter().all(|it| names.contains(it)) {
            ""
        } else {
            ", through a NodeSet,"
        };
        unknown.extend(own.into_iter().filter(|it| !sets.contains_key(it)));
        unknown.retain(|it| !names.contains(it) && !it.eq_ignore_ascii_case("all"));
        if !unknown.is_empty() {
            refuse(
                format!(
                    "partition {name} lists{through} {}, which no NodeName line has",
                    listed(&unknown)
                ),
                "correct that list of Nodes, or add the nodes",
            );
        }
    }
    if partitions.is_empty() && site.is_before((23, 2)) {
        refuse(
            "there is no PartitionName line".into(),
            "add one such as PartitionName=main Nodes=ALL Default=YES",
        );
    }
    findings.extend(qos_without_database(site));
    findings
}

fn qos_without_database(site: &Site) -> Option<CheckResult> {
    let mut partitions = site.slurm.partitions().filter(|_| !site.has_database());
    let partition = partitions.find(|it| it.get("qos").is_some_and(|it| !it.is_empty()))?;
    let why = format!(
        "partition {} has a QOS, and without slurmdbd there is none",
        partition.name
    );
    let fix = "correct the partition's line, or set up slurmdbd";
    Some(match site.slurm.release >= Some((25, 11)) {
        true => CheckResult::fault(CHECK, format!("slurmctld refuses to start: {why}"), fix),
        false => CheckResult::warning(
            CHECK,
            format!("{why}; from Slurm 25.11 slurmctld refuses to start so"),
            fix,
        ),
    })
}

/// The cause and the fix for each slip on a line about nodes.
fn slips(node: &Entry) -> Vec<(String, &'static str)> {
    let (name, count) = (&node.name, node.hosts().map_or(0, |it| it.len()));
    let mut slips = Vec::new();
    for setting in ["NodeAddr", "NodeHostname", "BcastAddr", "Port"] {
        let given = node
            .hosts_in(&setting.to_ascii_lowercase())
            .map(|it| it.len());
        if let Some(given) = given.filter(|it| *it > 1 && *it != count) {
            slips.push((
                format!("the ranges differ in length: {count} in NodeName={name}, and {given} in its {setting}"),
                "correct the line, so that each node has one",
            ));
        }
    }
    if let Some(state) = node.get("state").filter(|it| !is_state(it)) {
        slips.push((
            format!("NodeName={name} has State={state}, which is no state"),
            "correct it to UNKNOWN, DOWN, DRAIN, FAIL, FUTURE or CLOUD",
        ));
    }
    slips
}

fn is_state(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    [
        "unknown",
        "down",
        "idle",
        "allocated",
        "error",
        "mixed",
        "future",
    ]
    .contains(&&*text)
        || ["cloud", "drain", "fail"]
            .iter()
            .any(|it| text.starts_with(it))
}
