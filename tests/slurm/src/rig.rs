//! The cluster that this program runs in: what it offers, and its files.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Result, anyhow};

use crate::case::Need;

/// Only ends a test that hangs; nothing is expected to come near it.
pub const PATIENCE: Duration = Duration::from_secs(150);
/// The same for a figure that is true already. slurmctld retries slurmdbd only every 10 s.
pub const RECORD_PATIENCE: Duration = Duration::from_secs(60);

pub const PLUGIN: Need = Need {
    what: "the plugin",
    is_met: || plugstack().contains("steptally.so"),
};
pub const NO_PLUGIN: Need = Need {
    what: "a cluster without the plugin",
    is_met: || !(PLUGIN.is_met)(),
};
pub const ENFORCEMENT: Need = Need {
    what: "enforce=kill",
    is_met: || plugstack().contains("enforce=kill"),
};
pub const TWO_NODES: Need = Need {
    what: "two nodes",
    is_met: || setting("RIG_NODES") != "1",
};
pub const CGROUP_V1: Need = Need {
    what: "cgroup v1",
    is_met: || setting("RIG_CGROUPS") == "v1",
};
pub const KERNEL_LIMIT: Need = Need {
    what: "ConstrainRAMSpace",
    is_met: has_memory_cgroup,
};
pub const NO_KERNEL_LIMIT: Need = Need {
    what: "no ConstrainRAMSpace",
    is_met: || !has_memory_cgroup(),
};
pub const OWN_CGROUP: Need = Need {
    what: "a cluster where steptally makes the cgroup",
    is_met: || memory_cgroup() == "steptally",
};
pub const COUNTING_CGROUPS: Need = Need {
    what: "cgroups that count in perf's place",
    is_met: cgroups_replace_perf,
};
pub const CGROUP_TRACKING: Need = Need {
    what: "proctrack/cgroup",
    is_met: || setting("RIG_PROCTRACK") == "cgroup",
};
pub const SMALL_PID_MAX: Need = Need {
    what: "--pid-max",
    is_met: || !setting("RIG_PID_MAX").is_empty(),
};
pub const EXTERN_STEP: Need = Need {
    what: "PrologFlags=Contain",
    is_met: || read(path("slurm.conf")).contains("PrologFlags=Contain"),
};
/// Swap and huge pages are settings of the whole machine, which only the guest may change.
pub const GUEST: Need = Need {
    what: "the guest's swap and huge pages",
    is_met: || setting("RIG_GUEST") == "yes",
};
pub const USER_NAMESPACES: Need = Need {
    what: "unprivileged user namespaces",
    is_met: || {
        crate::process::run("unshare --user true").is_ok_and(|output| output.status.success())
    },
};

pub fn setting(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Whether Slurm has the kernel limit memory.
pub fn has_memory_cgroup() -> bool {
    setting("RIG_CONSTRAIN") == "yes"
}

/// Whose cgroup should count a step's memory: `slurm`, `steptally` or `none`.
pub fn memory_cgroup() -> String {
    let whose = setting("RIG_MEMORY_CGROUP");
    if is_denied("cgroup") || whose == "steptally" && plugstack().contains("cgroup=off") {
        return "none".into();
    }
    whose
}

/// Whether the kernel counts a step's memory, in Slurm's cgroup or in ours.
pub fn kernel_counts() -> bool {
    memory_cgroup() != "none"
}

/// Whether cgroups count a step's CPU time and faults too, and keep its peak.
pub fn cgroups_replace_perf() -> bool {
    let has_cpuacct = Path::new("/sys/fs/cgroup/cpuacct/tasks").exists();
    kernel_counts() && (has_cpuacct || (GUEST.is_met)())
}

/// Whether slurmd runs with `source` denied to it (see `workload deny`).
pub fn is_denied(source: &str) -> bool {
    setting("TEST_DENIED")
        .split(',')
        .any(|denied| denied == source)
}

pub fn users_may_use_perf() -> bool {
    read("/proc/sys/kernel/perf_event_paranoid")
        .trim()
        .parse()
        .is_ok_and(|level: i32| level <= 2)
}

pub fn has_program(name: &str) -> bool {
    env::split_paths(&setting("PATH")).any(|folder| folder.join(name).exists())
}

fn scale() -> u64 {
    setting("TEST_SCALE").parse().unwrap_or(1)
}

/// The start of a command line that runs a workload at this cluster's scale.
pub fn workload() -> String {
    format!("workload --scale {}", scale())
}

/// The bytes that a workload's `mib` come to at this cluster's scale.
pub fn scaled(mib: u64) -> u64 {
    (mib << 20) / scale()
}

/// The option that asks Slurm for `mib` at this cluster's scale.
pub fn mem(mib: u64) -> String {
    format!("--mem={}M", mib.div_ceil(scale()))
}

pub fn path(name: &str) -> PathBuf {
    Path::new(&setting("RIG_DIR")).join(name)
}

/// A path in the user's home that no other case uses.
pub fn fresh_path(kind: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!(
        "{}/home/{kind}-{}",
        setting("RIG_DIR"),
        NEXT.fetch_add(1, Ordering::Relaxed)
    )
}

/// Empty if there is no such file.
pub fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn plugstack() -> String {
    read(path("plugstack.conf"))
}

/// Runs `body` with these options after the usual ones. The plugin is `required` meanwhile, so that
/// any failure of a hook shows. Only for cases that run alone.
pub fn with_plugin_options<T>(options: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut changed = plugstack().trim_end().replace("optional ", "required ");
    if options.starts_with("dir=") {
        changed = changed.replace(&format!("dir={}", path("records").display()), "");
    }
    with_plugstack(&format!("{changed} {options}\n"), body)
}

/// Runs `body` with this plugstack.conf. Only for cases that run alone.
pub fn with_plugstack<T>(text: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let usual = plugstack();
    fs::write(path("plugstack.conf"), text)?;
    let result = body();
    fs::write(path("plugstack.conf"), usual)?;
    result
}

/// Tries until `attempt` succeeds, and otherwise gives its last error.
pub fn eventually<T>(patience: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + patience;
    loop {
        let started = Instant::now();
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if started > deadline => {
                return Err(anyhow!("still, after {patience:?}: {error:#}"));
            }
            // Where an attempt is slow, as under emulation, leave most of the CPU to the job.
            Err(_) => thread::sleep(
                (started.elapsed() * 3).clamp(Duration::from_millis(100), Duration::from_secs(1)),
            ),
        }
    }
}
