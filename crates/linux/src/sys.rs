//! The system calls that rustix does not wrap. Every function here is safe to call.

use std::io;
use std::mem::{MaybeUninit, size_of};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null, null_mut};

use libc::{c_int, c_long};
use rustix::process::{Gid, Pid};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities, set_thread_groups};
use steptally_core::units::SECOND_NS;

/// This signal is ignored by default, so a stray one cannot hurt the host, and never queued twice.
const ALARM_SIGNAL: c_int = libc::SIGURG;
const F_SETSIG: c_int = 10;

fn checked(result: c_long) -> io::Result<c_long> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// The CPU time of all of a process's threads. `None` if `pid` is no process, or only a thread.
pub(crate) fn process_cpu_ns(pid: u32) -> Option<u64> {
    // The kernel's encoding of a process's scheduler clock; libc would spend a call checking it.
    let clock = (!(pid as i32) << 3) | 2;
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for writing, and a wrong clock id only gives an error.
    let result = unsafe { libc::clock_gettime(clock, &mut time) };
    (result == 0).then(|| time.tv_sec as u64 * SECOND_NS + time.tv_nsec as u64)
}

pub fn share_address_space(pid: u32, other: u32) -> io::Result<bool> {
    const KCMP_VM: c_long = 1;
    // SAFETY: kcmp takes only numbers.
    let order = unsafe {
        libc::syscall(
            libc::SYS_kcmp,
            c_long::from(pid),
            c_long::from(other),
            KCMP_VM,
            0,
            0,
        )
    };
    checked(order).map(|order| order == 0)
}

/// The soft `RLIMIT_LOCKS` of a process. Another user's needs `CAP_SYS_RESOURCE`.
pub(crate) fn lock_limit(pid: u32) -> io::Result<u64> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: with no new limit, prlimit only writes to `limit`.
    let result = unsafe { libc::prlimit(pid as i32, libc::RLIMIT_LOCKS, null(), &mut limit) };
    checked(result.into()).map(|_| limit.rlim_cur)
}

/// rustix's own call does not allow for the 0 of a session from another pid namespace.
pub(crate) fn session(pid: u32) -> io::Result<u32> {
    // SAFETY: getsid takes only a number.
    checked(unsafe { libc::getsid(pid as i32) }.into()).map(|it| it as u32)
}

/// Whether the process has exited and been waited for, so that its pid is free again.
pub(crate) fn is_reaped(pidfd: BorrowedFd<'_>) -> bool {
    let (fd, no_info) = (c_long::from(pidfd.as_raw_fd()), null::<libc::siginfo_t>());
    // SAFETY: the call may be given no siginfo, and signal 0 sends nothing.
    let sent = unsafe { libc::syscall(libc::SYS_pidfd_send_signal, fd, 0, no_info, 0) };
    checked(sent).is_err_and(|it| it.raw_os_error() == Some(libc::ESRCH))
}

/// How many of the host's descriptors we take for tasks' counters, and again for busy processes.
pub fn descriptor_allowance() -> usize {
    const MOST: u64 = 2048;
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.map_or(MOST, |it| MOST.min(it / 4)) as usize
}

/// The totals of all children that this process has waited for.
pub fn children_rusage() -> libc::rusage {
    let mut usage = MaybeUninit::zeroed();
    // SAFETY: all zeros is a valid rusage, and getrusage only writes to it.
    unsafe {
        libc::getrusage(libc::RUSAGE_CHILDREN, usage.as_mut_ptr());
        usage.assume_init()
    }
}

/// The first version of `perf_event_attr`, which every kernel takes.
#[repr(C)]
#[derive(Default)]
struct PerfEventAttr {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    wakeup_events: u32,
    breakpoint_type: u32,
    config1: u64,
}

/// Counts the page faults of `pid` and all its future descendants, and overflows every `period`.
/// A read gives the count and the time for which they were on a CPU.
pub fn open_fault_counter(pid: u32, period: u64, user_mode_only: bool) -> io::Result<OwnedFd> {
    const TYPE_SOFTWARE: u32 = 1;
    const PAGE_FAULTS: u64 = 2;
    const TOTAL_TIME_RUNNING: u64 = 1 << 1;
    const INHERIT: u64 = 1 << 1;
    const EXCLUDE_KERNEL: u64 = 1 << 5;
    const FD_CLOEXEC: c_long = 1 << 3;
    const NONE: c_long = -1;
    let attr = PerfEventAttr {
        kind: TYPE_SOFTWARE,
        size: size_of::<PerfEventAttr>() as u32,
        config: PAGE_FAULTS,
        sample_period: period,
        read_format: TOTAL_TIME_RUNNING,
        flags: INHERIT | if user_mode_only { EXCLUDE_KERNEL } else { 0 },
        ..PerfEventAttr::default()
    };
    // SAFETY: `attr` is valid for the size that it states, and the kernel only reads it.
    let fd = checked(unsafe {
        libc::syscall(
            libc::SYS_perf_event_open,
            &attr,
            c_long::from(pid),
            NONE,
            NONE,
            FD_CLOEXEC,
        )
    })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as c_int) })
}

/// Directs a counter's overflows to the calling thread alone, to be read from [`alarm_fd`].
pub fn route_alarm_here(counter: BorrowedFd<'_>) -> io::Result<()> {
    const F_SETOWN_EX: c_int = 15;
    const F_OWNER_TID: c_int = 0;
    let owner = [F_OWNER_TID, rustix::thread::gettid().as_raw_nonzero().get()];
    // SAFETY: `owner` has the layout of `f_owner_ex`, and F_SETSIG takes a number.
    unsafe {
        checked(libc::fcntl(counter.as_raw_fd(), F_SETSIG, ALARM_SIGNAL).into())?;
        checked(libc::fcntl(counter.as_raw_fd(), F_SETOWN_EX, &owner).into())?;
    }
    Ok(())
}

/// Has the kernel send `signal` to `pid` when the pipe's other end is closed, however that comes about.
pub fn signal_at_hangup(end: BorrowedFd<'_>, pid: u32, signal: c_int) -> io::Result<()> {
    // SAFETY: all three commands take a number.
    unsafe {
        checked(libc::fcntl(end.as_raw_fd(), F_SETSIG, signal).into())?;
        checked(libc::fcntl(end.as_raw_fd(), libc::F_SETOWN, pid as c_int).into())?;
        checked(libc::fcntl(end.as_raw_fd(), libc::F_SETFL, libc::O_ASYNC).into())?;
    }
    Ok(())
}

/// Readable while the alarm is pending for the polling thread, which must have it blocked.
pub fn alarm_fd() -> io::Result<OwnedFd> {
    let set = signal_set(&[ALARM_SIGNAL]);
    // SAFETY: `set` is initialised, and -1 asks for a new descriptor, which nothing else owns.
    unsafe {
        let fd = libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK);
        checked(fd.into()).map(|_| OwnedFd::from_raw_fd(fd))
    }
}

pub fn signal_set(signals: &[c_int]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: sigemptyset initialises the set, and sigaddset refuses a wrong number.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), *signal);
        }
        set.assume_init()
    }
}

/// Runs `action` with every signal blocked, so that a thread that it starts never takes one.
pub fn with_signals_blocked<T>(action: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (signal_set(&[]), signal_set(&[]));
    // SAFETY: both sets are initialised, and only this thread's mask changes.
    unsafe {
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
    }
    let result = action();
    // SAFETY: as above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut()) };
    result
}

/// Runs `action` in a child, with every signal blocked. It must take no lock of another thread's.
pub(crate) fn fork(action: impl FnOnce()) -> io::Result<Pid> {
    // Not through glibc, which would let in the signal that `with_steady_identity` holds off.
    let before = change_raw_mask(libc::SIG_BLOCK, u64::MAX);
    // SAFETY: the child runs `action` on its own copy of memory and never returns. glibc's
    // allocator works after a fork, and a lock that stays taken can only make the child hang.
    let forked = checked(unsafe { libc::fork() }.into()).map(|pid| {
        Pid::from_raw(pid as i32).unwrap_or_else(|| {
            let has_panicked = catch_unwind(AssertUnwindSafe(action)).is_err();
            // SAFETY: it runs none of the host's exit handlers.
            unsafe { libc::_exit(has_panicked.into()) }
        })
    });
    change_raw_mask(libc::SIG_SETMASK, before);
    forked
}

/// For a child of [`fork`], which never drops the values that own those descriptors.
pub(crate) fn close_all_but_stdio() {
    let open = Vec::from_iter(crate::procfs::numbered_entries("/proc/self/fd"));
    for fd in open.into_iter().filter(|it| *it > 2) {
        // SAFETY: it takes only a number, and the child has no other thread that could use it.
        unsafe { libc::close(fd as c_int) };
    }
}

/// A program that [`fork`]'s child has started has them all blocked.
pub fn unblock_signals() {
    change_raw_mask(libc::SIG_SETMASK, 0);
}

/// Ends all threads, and runs none of a library's exit handlers, which may hang.
pub fn exit_at_once() -> ! {
    // SAFETY: it takes only a number.
    unsafe { libc::_exit(0) }
}

/// Makes this thread, and no other, use files as `uid` and `gid`. Returns the previous pair.
pub fn set_file_identity(uid: u32, gid: u32) -> io::Result<(u32, u32)> {
    // SAFETY: these take only numbers. They report no errors; -1 asks what is now in force.
    let (before, now) = unsafe {
        let gid_before = libc::setfsgid(gid) as u32;
        let uid_before = libc::setfsuid(uid) as u32;
        ((uid_before, gid_before), libc::setfsuid(u32::MAX) as u32)
    };
    if now == uid {
        Ok(before)
    } else {
        // SAFETY: it takes only a number.
        unsafe { libc::setfsgid(before.1) };
        Err(io::ErrorKind::PermissionDenied.into())
    }
}

/// Leaves this thread only these groups, and no right to look through other processes' roots:
/// both would outlast a change of file identity. Slurm's changes of user undo it.
pub fn shed_privileges(groups: &[u32]) {
    let groups: Vec<_> = groups.iter().map(|it| Gid::from_raw(*it)).collect();
    let _ = set_thread_groups(&groups);
    if let Ok(mut sets) = capabilities(None) {
        sets.effective.remove(CapabilitySet::SYS_PTRACE);
        let _ = set_capabilities(None, sets);
    }
}

/// Gives this thread a umask of its own, as the process's is whatever the user chose.
pub fn set_own_umask(mask: u32) {
    // SAFETY: CLONE_FS only parts this thread's umask and directories from the other threads'.
    unsafe {
        if libc::unshare(libc::CLONE_FS) == 0 {
            libc::umask(mask);
        }
    }
}

/// Runs `action` with this thread using files as our real user, whatever other threads do.
///
/// slurmstepd changes the whole process's effective user at times that we cannot foresee, as when
/// the extern step ends. glibc does that by signalling each thread, so the signal waits until we
/// are done. Otherwise we would lose root's rights midway, or regain them inside a user's folder.
pub fn with_steady_identity<T>(action: impl FnOnce() -> T) -> T {
    struct Restore(u64);
    impl Drop for Restore {
        fn drop(&mut self) {
            let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
            let _ = set_file_identity(uid.as_raw(), gid.as_raw());
            change_raw_mask(libc::SIG_SETMASK, self.0);
        }
    }
    const GLIBC_SETXID_SIGNAL: u32 = 33;
    let _restore = Restore(change_raw_mask(
        libc::SIG_BLOCK,
        1 << (GLIBC_SETXID_SIGNAL - 1),
    ));
    let _ = set_file_identity(
        rustix::process::getuid().as_raw(),
        rustix::process::getgid().as_raw(),
    );
    action()
}

/// glibc's own call leaves out the signals that it keeps for itself. Returns the previous mask.
fn change_raw_mask(how: c_int, mask: u64) -> u64 {
    let mut before = 0_u64;
    // SAFETY: both pointers are valid for the 8 bytes that the kernel is told of.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            c_long::from(how),
            &mask,
            &mut before,
            size_of::<u64>(),
        )
    };
    before
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_identity_changes_nothing() {
        let own = (
            rustix::process::geteuid().as_raw(),
            rustix::process::getegid().as_raw(),
        );
        assert!(set_file_identity(u32::MAX, 4321).is_err());
        assert_eq!(set_file_identity(own.0, own.1).unwrap(), own);
    }

    #[test]
    fn a_thread_that_sheds_privileges_keeps_only_the_given_groups() {
        if !rustix::process::geteuid().is_root() {
            return eprintln!("skipped: changing groups needs root");
        }
        let groups = || rustix::process::getgroups().unwrap();
        let before = groups();
        let shed = std::thread::spawn(move || {
            shed_privileges(&[4321]);
            (groups(), capabilities(None).unwrap().effective)
        });
        let (kept, rights) = shed.join().unwrap();
        assert_eq!((kept, groups()), (vec![Gid::from_raw(4321)], before));
        assert!(!rights.contains(CapabilitySet::SYS_PTRACE));
    }
}
