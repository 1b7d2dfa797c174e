//! Every workload's peak and CPU time, through the plugin and through `steptally run`.

use anyhow::{Context, Result};

use crate::case::Case;
use crate::job::{self, ROOMY};
use crate::report::Report;
use crate::rig::{self, workload};
use crate::truth::Truth;

pub const MEMORY: &[&str] = &[
    "pool",
    "two-level-pool",
    "cow",
    "spike",
    "spike-thp",
    "spike-fork",
    "spike-exec",
    "cache",
    "mapped",
    "madv-free",
    "memfd",
    "shared-anonymous",
    "sysv",
    "sysv-detached",
    "memfd-unmapped",
    "shm-unlinked",
    "tmpfs",
    "loader",
    "hugetlb",
    "swap",
];

pub const PROCESSES: &[&str] = &[
    "serial",
    "vfork",
    "orphan",
    "orphan-exec",
    "unwaited",
    "zombie-leader",
    "names",
    "thread-child",
    "pid-namespace",
];

/// What the measuring side has to work with.
#[derive(Clone, Copy)]
struct Means {
    root: bool,
    memory_cgroup: bool,
    perf: bool,
    kcmp: bool,
}

impl Means {
    fn suffice_for_memory(self, name: &str) -> bool {
        match name {
            "tmpfs" => self.memory_cgroup,
            // Emulated, the sampler cannot keep up with the child, and only a cgroup's peak is left.
            "spike-fork" | "spike-exec" if (rig::GUEST.is_met)() => self.memory_cgroup,
            "names" => self.root,
            "vfork" => self.kcmp || self.memory_cgroup,
            _ => true,
        }
    }

    /// `steptally run` can adopt orphans and wait for them; slurmstepd cannot.
    fn suffice_for_cpu(self, name: &str) -> bool {
        match name {
            "unwaited" => self.perf,
            "orphan" | "orphan-exec" => self.perf || !self.root,
            _ => true,
        }
    }

    fn check(self, name: &str, truth: &Truth, report: &Report) -> Result<()> {
        if self.suffice_for_memory(name) {
            truth.expect_memory(&report.memory)?;
        }
        truth.expect_honest_bounds(report)?;
        truth.expect_no_extra_cpu(&report.cpu_of_work())?;
        let complete = truth.expect_no_lost_cpu(&report.cpu_of_work());
        if complete.is_ok() || self.suffice_for_cpu(name) {
            return complete;
        }
        report
            .expect_note("CPU time is a lower bound")
            .context("CPU time is missing")
    }
}

fn case(name: &'static str, body: impl FnOnce() -> Result<()> + Send + 'static) -> Case {
    let case = Case::new(name, body).undisturbed();
    match name {
        "tmpfs" => case.alone(),
        "hugetlb" | "swap" => case.needs(rig::GUEST),
        "pid-namespace" => case.needs(rig::USER_NAMESPACES),
        _ => case,
    }
}

fn command(name: &str) -> String {
    match name {
        // Scaled down, it gives back and grows again between two of the guest's samples,
        // and nothing then shows which came first.
        "madv-free" if (rig::GUEST.is_met)() => format!("workload {name}"),
        _ => format!("{} {name}", workload()),
    }
}

pub fn under_plugin(names: &[&'static str]) -> Vec<Case> {
    let test = |name| {
        let means = Means {
            root: true,
            memory_cgroup: rig::kernel_counts(),
            perf: !rig::is_denied("perf"),
            kcmp: !rig::is_denied("kcmp"),
        };
        let job = job::srun(ROOMY, &command(name))?.completed()?;
        let checked = means.check(name, &job.truth()?, &job.report);
        checked.with_context(|| format!("notes: {:?}", job.report.notes))
    };
    names
        .iter()
        .map(|&name| case(name, move || test(name)))
        .collect()
}

fn run_case(name: &'static str, masked: bool) -> Case {
    case(name, move || {
        let means = Means {
            root: false,
            memory_cgroup: false,
            perf: !masked && rig::users_may_use_perf(),
            kcmp: !masked,
        };
        let wrapper = if masked {
            "workload deny perf,pidfd,kcmp --"
        } else {
            ""
        };
        let (output, report) = job::measure(wrapper, &format!("{} {name}", workload()))?;
        report.expect_outcome("completed")?;
        means.check(name, &Truth::in_turn(&output.succeeded()?.stdout)?, &report)
    })
}

pub fn under_run() -> Vec<Case> {
    MEMORY
        .iter()
        .chain(PROCESSES)
        .map(|name| run_case(name, false))
        .collect()
}

pub fn under_masked_run() -> Vec<Case> {
    ["spike-fork", "vfork", "orphan", "unwaited"]
        .map(|name| run_case(name, true))
        .into()
}
