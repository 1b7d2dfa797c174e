//! Threads that the C library does not know of, so that its changes of user do not wait for them.
//!
//! glibc's `seteuid` signals every thread in its list, and waits until each has run a handler. One
//! that sleeps in the kernel, behind a dead file server or another process's mmap lock, never does.
//! So a listed thread lends its thread-local storage to one made by `clone`, as the caller of
//! `vfork` does to its child, and only waits. That wait can always take the signal.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::{getegid, geteuid, getgid, getuid};
use rustix::thread::{futex, set_thread_res_gid, set_thread_res_uid};

/// It is a whole number of pages of any size.
const GUARD_BYTES: usize = 64 << 10;
const AS_A_THREAD: c_int = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SYSVSEM
    | libc::CLONE_CHILD_CLEARTID;

type Body = Option<Box<dyn FnOnce() + Send>>;

/// Runs `body` on an unlisted thread, with our real user's identity for good, and waits for its
/// end. If there can be no such thread, it runs on this one.
///
/// Only for a thread of [`super::spawn`]'s, which takes no signal but the C library's own.
pub(super) fn run(stack_bytes: usize, body: Box<dyn FnOnce() + Send>) {
    let mut body = Some(body);
    if let Some(stack) = Stack::new(stack_bytes) {
        // The kernel clears it, and wakes us, once the thread has left its stack.
        let is_running = AtomicU32::new(1);
        // SAFETY: the stack, `body` and `is_running` outlive the thread, as we wait for its end.
        // Until then we make raw system calls only, so it has our thread-local storage to itself.
        // The handler that glibc may run here meanwhile uses neither errno nor the allocator.
        let tid = unsafe {
            libc::clone(
                enter,
                stack.top(),
                AS_A_THREAD,
                (&raw mut body).cast(),
                null_mut::<c_int>(),
                null_mut::<c_void>(),
                is_running.as_ptr(),
            )
        };
        while tid > 0 && is_running.load(Ordering::Acquire) != 0 {
            let _ = futex::wait(&is_running, futex::Flags::empty(), 1, None);
        }
    }
    if let Some(body) = body {
        body();
    }
}

extern "C" fn enter(body: *mut c_void) -> c_int {
    // SAFETY: it is the `body` of `run`, which leaves it alone until this thread has ended.
    let body = unsafe { &mut *body.cast::<Body>() }.take();
    // The host may have been using the job's identity as this thread was made.
    if (geteuid(), getegid()) != (getuid(), getgid()) {
        let _ = set_thread_res_uid(None, getuid(), None);
        let _ = set_thread_res_gid(None, getgid(), None);
    }
    let _ = body.map(|body| catch_unwind(AssertUnwindSafe(body)));
    0
}

/// A thread's stack, above pages that fault.
struct Stack {
    base: *mut c_void,
    bytes: usize,
}

impl Stack {
    fn new(usable_bytes: usize) -> Option<Self> {
        let bytes = GUARD_BYTES + usable_bytes;
        let rights = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK;
        // SAFETY: the kernel chooses an address that nothing uses.
        let base = unsafe { libc::mmap(null_mut(), bytes, rights, kind, -1, 0) };
        let stack = (base != libc::MAP_FAILED).then(|| Self { base, bytes })?;
        // SAFETY: the guard is the start of the new mapping.
        (unsafe { libc::mprotect(base, GUARD_BYTES, libc::PROT_NONE) } == 0).then_some(stack)
    }

    fn top(&self) -> *mut c_void {
        self.base.wrapping_byte_add(self.bytes)
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no thread runs on it any more.
        unsafe { libc::munmap(self.base, self.bytes) };
    }
}
