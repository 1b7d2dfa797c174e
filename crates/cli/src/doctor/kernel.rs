//! Whether this machine's kernel offers the sources that the figures come from.

use std::fs;

use rustix::process::{PidfdFlags, getpid, pidfd_open};
use steptally_linux::sys;

use super::check_result::CheckResult;
use crate::places::own_uid;

const CHECK: &str = "kernel";

pub fn check() -> Vec<CheckResult> {
    let pid = std::process::id();
    let has = |path: &str, word: &str| fs::read_to_string(path).is_ok_and(|it| it.contains(word));
    if !has("/proc/self/status", "RssAnon") {
        let message = "/proc does not show RssAnon, so memory cannot be measured";
        return vec![CheckResult::fault(
            CHECK,
            message,
            "mount /proc, on Linux 4.5 or later",
        )];
    }
    // The plugin is root, so what a user is refused says nothing about it.
    let has_perf = match own_uid() {
        0 => sys::open_fault_counter(pid, 1 << 20, true).is_ok(),
        _ => fs::exists("/proc/sys/kernel/perf_event_paranoid").unwrap_or(false),
    };
    let sources = [
        (
            has("/proc/self/smaps", "Private_Dirty"),
            "/proc/PID/smaps",
            "the bounds are wide for forks that share pages",
            "CONFIG_PROC_PAGE_MONITOR",
        ),
        (
            has("/proc/self/io", "rchar"),
            "/proc/PID/io",
            "I/O is not counted",
            "CONFIG_TASK_IO_ACCOUNTING",
        ),
        (
            has("/proc/vmstat", "oom_kill"),
            "oom_kill in /proc/vmstat",
            "kills for a full node go unexplained",
            "CONFIG_VM_EVENT_COUNTERS (Linux 4.13 or later)",
        ),
        (
            has_perf,
            "perf_event_open",
            "children that nobody waits for may lose their CPU time",
            "CONFIG_PERF_EVENTS",
        ),
        (
            sys::share_address_space(pid, pid).is_ok(),
            "kcmp",
            "the bounds are wide while a vfork child lives",
            "CONFIG_KCMP",
        ),
        (
            pidfd_open(getpid(), PidfdFlags::empty()).is_ok(),
            "pidfd_open",
            "processes are signalled by pid",
            "pidfds (Linux 5.3 or later)",
        ),
    ];
    let missing = sources
        .iter()
        .filter(|it| !it.0)
        .map(|(_, source, effect, option)| {
            CheckResult::warning(
                CHECK,
                format!("the kernel does not offer {source}: {effect}"),
                format!("use a kernel with {option}, and let no seccomp filter on slurmd block it"),
            )
        });
    let mut findings: Vec<CheckResult> = missing.collect();
    if findings.is_empty() {
        findings.push(CheckResult::ok(
            CHECK,
            "this machine's kernel offers every source",
        ));
    }
    findings
}
