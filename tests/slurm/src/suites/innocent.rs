//! Jobs within their limits, which a sum of RSS or a count of file cache would kill.

use anyhow::{Result, ensure};

use crate::case::Case;
use crate::job;
use crate::report::Node;
use crate::rig::{self, mem, workload};

/// Survival proves something only about whoever could have killed, and on which figures. Where the
/// kernel enforces, steptally stands down.
fn expect_enforcement(node: &Node) -> Result<()> {
    let enforcer = if (rig::KERNEL_LIMIT.is_met)() {
        "kernel"
    } else {
        "steptally"
    };
    ensure!(
        node.enforcers == [enforcer],
        "the enforcers are {:?}, not {enforcer}",
        node.enforcers
    );
    ensure!(
        node.used("cgroup_v1") == rig::kernel_counts(),
        "{:?} is wrong about the memory cgroup",
        node.sources
    );
    Ok(())
}

fn finishes(name: &'static str, limit_mib: u64) -> Case {
    Case::new(&format!("{name}_under_{limit_mib}"), move || {
        let job = job::srun(&mem(limit_mib), &format!("{} {name}", workload()))?.completed()?;
        expect_enforcement(job.report.node()?)?;
        let memory = &job.report.memory;
        ensure!(
            memory.peak_bytes < memory.limit_bytes,
            "reported as over its limit: {memory:?}"
        );
        job.truth()?.expect_within_bounds(memory)
    })
    .needs(rig::ENFORCEMENT)
}

pub fn cases() -> Vec<Case> {
    vec![
        finishes("pool", 2048),
        // A cgroup charges the pool's 400 MiB of page tables too, and then this limit is too low.
        finishes("draining-pool", 1200).needs(rig::NO_KERNEL_LIMIT),
        finishes("shedding-forks", 1400),
        finishes("loader", 440),
        finishes("serial", 150),
        finishes("cache", 300),
        finishes("mapped", 300),
        finishes("vfork", 800),
    ]
}
