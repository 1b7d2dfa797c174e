//! What is asked of the kernel by system call, because that is cheaper than reading a file.
//!
//! Below a [`Root::folder`] no call is made. The answer comes from the file that holds the same
//! fact, or is "unavailable" where no file does.

use std::io;
use std::os::fd::OwnedFd;

use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions, getpgid, pidfd_open, waitid};
use steptally_accounting::usage::Usage;
use steptally_core::units::SECOND_NS;

use crate::procfs::process::{Stat, soft_limit, ticks_to_ns};
use crate::procfs::{kib_to_bytes, values};
use crate::root::Root;
use crate::sys;

/// In a folder: the target of the link `proc/self`.
pub fn own_pid(root: &Root) -> Option<u32> {
    if root.is_system() {
        return Some(std::process::id());
    }
    let link = std::fs::read_link(root.proc("self")).ok()?;
    link.to_str()?.parse().ok()
}

/// The CPU time of all of a process's threads. `None` if `pid` is no process.
pub fn process_cpu_ns(root: &Root, pid: u32) -> Option<u64> {
    if root.is_system() {
        return sys::process_cpu_ns(pid);
    }
    stat(root, pid).map(|it| ticks_to_ns(it.user_ticks.saturating_add(it.system_ticks)))
}

pub fn process_group(root: &Root, pid: u32) -> Option<u32> {
    if root.is_system() {
        let group = getpgid(Pid::from_raw(pid as i32)).ok()?;
        return Some(group.as_raw_nonzero().get() as u32);
    }
    stat(root, pid).map(|it| it.process_group)
}

/// 0 if the session's leader is outside our pid namespace.
pub fn session(root: &Root, pid: u32) -> Option<u32> {
    if root.is_system() {
        return sys::session(pid).ok();
    }
    stat(root, pid).map(|it| it.session)
}

/// This needs no /proc, and leaves the child to be waited for.
pub fn is_own_child(root: &Root, pid: u32) -> bool {
    if root.is_system() {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        return Pid::from_raw(pid as i32)
            .is_some_and(|it| waitid(WaitId::Pid(it), options).is_ok());
    }
    stat(root, pid).is_some_and(|it| Some(it.parent_pid) == own_pid(root))
}

/// `None` before Linux 5.3, and in a folder.
pub fn open_pidfd(root: &Root, pid: u32) -> Option<OwnedFd> {
    let pid = Pid::from_raw(pid as i32).filter(|_| root.is_system())?;
    pidfd_open(pid, PidfdFlags::empty()).ok()
}

/// The soft `RLIMIT_LOCKS`, by `prlimit`. `None` if the kernel refuses.
pub fn lock_limit(root: &Root, pid: u32) -> Option<u64> {
    if root.is_system() {
        return sys::lock_limit(pid).ok();
    }
    let limits = std::fs::read(root.process(pid, "limits")).ok()?;
    Some(soft_limit(&limits, "Max file locks").unwrap_or(libc::RLIM_INFINITY))
}

/// By `kcmp`. `None` if the kernel lacks or refuses it, and in a folder.
pub fn share_address_space(root: &Root, pid: u32, other: u32) -> Option<bool> {
    (root.is_system()).then(|| sys::share_address_space(pid, other).ok())?
}

/// A perf event, of user mode only if no more is allowed. A folder has none.
pub fn open_fault_counter(root: &Root, pid: u32, period: u64) -> io::Result<OwnedFd> {
    if !root.is_system() {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let open = |user_mode_only| sys::open_fault_counter(pid, period, user_mode_only);
    open(false).or_else(|_| open(true))
}

/// What the children that we have waited for used, but for their I/O, and the largest RSS among
/// them. A folder does not tell that RSS.
pub fn children_usage(root: &Root) -> Option<(Usage, Option<u64>)> {
    if !root.is_system() {
        return Some((stat(root, own_pid(root)?)?.reaped(), None));
    }
    let usage = sys::children_rusage();
    let ns = |time: libc::timeval| time.tv_sec as u64 * SECOND_NS + time.tv_usec as u64 * 1000;
    let totals = Usage {
        cpu_ns: ns(usage.ru_utime) + ns(usage.ru_stime),
        system_ns: ns(usage.ru_stime),
        faults: (usage.ru_minflt + usage.ru_majflt) as u64,
        major_faults: usage.ru_majflt as u64,
        ..Usage::default()
    };
    Some((totals, Some(usage.ru_maxrss as u64 * 1024)))
}

/// The node's RAM.
pub fn memory_bytes(root: &Root) -> Option<u64> {
    if root.is_system() {
        let info = rustix::system::sysinfo();
        return Some(info.totalram * u64::from(info.mem_unit));
    }
    meminfo_bytes(root, "MemTotal")
}

pub fn has_swap(root: &Root) -> Option<bool> {
    if root.is_system() {
        return Some(rustix::system::sysinfo().totalswap > 0);
    }
    meminfo_bytes(root, "SwapTotal").map(|bytes| bytes > 0)
}

fn stat(root: &Root, pid: u32) -> Option<Stat> {
    Stat::parse(&std::fs::read(root.process(pid, "stat")).ok()?)
}

fn meminfo_bytes(root: &Root, key: &str) -> Option<u64> {
    values(&std::fs::read(root.proc("meminfo")).ok()?, [key])[0].map(kib_to_bytes)
}
