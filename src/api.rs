//! The C API. cbindgen turns this file into `include/steptally.h`.

use std::ffi::{c_char, c_int};

use steptally_accounting::account::Account;
use steptally_accounting::table;

use crate::boundary::contain;
use crate::step;

/// The whole step on this node.
#[repr(C)]
pub struct Totals {
    /// Memory in use by the live processes, shared pages counted once.
    pub memory_bytes: u64,
    pub peak_bytes: u64,
    pub peak_min_bytes: u64,
    pub peak_max_bytes: u64,
    /// The plain sum of RSS at the last sample, which is how Slurm counts.
    pub rss_sum_bytes: u64,
    /// CPU time and I/O are those of all processes, live and dead.
    pub user_ns: u64,
    pub system_ns: u64,
    pub read_bytes: u64,
    pub write_bytes: u64,
    pub live_count: u64,
    pub dead_count: u64,
}

/// One process. A dead one stays until it has been waited for and a sample has seen that.
#[repr(C)]
pub struct Prec {
    /// With `pid`, it names the process for good.
    pub start_ticks: u64,
    /// All that it maps and the kernel cannot drop, shared or not. 0 once it is dead.
    pub memory_bytes: u64,
    pub cpu_ns: u64,
    pub pid: u32,
    pub parent_pid: u32,
    /// The rank of its task.
    pub task: u32,
    pub live: bool,
    /// Any bytes, ending in NUL.
    pub name: [c_char; 16],
}

/// Takes a sample now. Returns 0, or -1 if no step is being measured.
#[unsafe(no_mangle)]
pub extern "C" fn steptally_poll() -> c_int {
    contain("steptally_poll", -1, || {
        if step::current().is_some_and(step::Step::poll) {
            0
        } else {
            -1
        }
    })
}

/// Fills `totals`. Pass `sizeof *totals` as `size`. Returns 0, or -1 if no step is being measured.
///
/// # Safety
/// `totals` must be null or valid for writing `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptally_get_totals(totals: *mut Totals, size: usize) -> c_int {
    let found = contain("steptally_get_totals", None, || {
        step::current()?.sampler.with_account(totals_of)
    });
    match found.filter(|_| !totals.is_null()) {
        Some(found) => {
            // SAFETY: passed on to the caller.
            unsafe { write_sized(&found, totals.cast(), size) };
            0
        }
        None => -1,
    }
}

/// Copies up to `capacity` precs, oldest first. Pass `sizeof *precs` as `size`.
/// Returns how many the table holds, which may be more, or -1 if no step is being measured.
///
/// # Safety
/// `precs` must be null or valid for writing `capacity` times `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steptally_get_precs(
    precs: *mut Prec,
    capacity: usize,
    size: usize,
) -> c_int {
    let copy = |account: &Account| account.table().iter().map(prec_of).collect::<Vec<_>>();
    let Some(found) = contain("steptally_get_precs", None, || {
        step::current()?.sampler.with_account(copy)
    }) else {
        return -1;
    };
    for (index, prec) in found
        .iter()
        .enumerate()
        .take(if precs.is_null() { 0 } else { capacity })
    {
        // SAFETY: `index` is below `capacity`, for which the caller vouches.
        unsafe { write_sized(prec, precs.cast::<u8>().add(index * size), size) };
    }
    found.len() as c_int
}

/// Serves a caller built with an older or a newer header: fields that we lack read as zero.
///
/// # Safety
/// `to` must be valid for writing `size` bytes.
unsafe fn write_sized<T>(value: &T, to: *mut u8, size: usize) {
    // SAFETY: no more is read than `value` holds, and no more is written than `size`.
    unsafe {
        to.write_bytes(0, size);
        to.copy_from_nonoverlapping(std::ptr::from_ref(value).cast(), size.min(size_of::<T>()));
    }
}

fn totals_of(account: &Account) -> Totals {
    let level = account.memory().level_now();
    let (peak, usage) = (account.memory().peak(), account.usage());
    let (live_count, dead_count) = account.population();
    Totals {
        memory_bytes: level.total.best,
        peak_bytes: peak.best,
        peak_min_bytes: peak.min,
        peak_max_bytes: peak.max,
        rss_sum_bytes: level.rss_sum.bytes,
        user_ns: usage.cpu_ns - usage.system_ns,
        system_ns: usage.system_ns,
        read_bytes: usage.read_bytes,
        write_bytes: usage.write_bytes,
        live_count,
        dead_count,
    }
}

fn prec_of(prec: &table::Prec) -> Prec {
    let mut name = [0; 16];
    for (slot, byte) in name.iter_mut().zip(prec.name.as_bytes()) {
        *slot = *byte as c_char;
    }
    Prec {
        start_ticks: prec.id.start_ticks,
        memory_bytes: prec.space().map_or(0, |it| it.footprint.held_bytes()),
        cpu_ns: prec.own.cpu_ns,
        pid: prec.id.pid,
        parent_pid: prec.parent_pid,
        task: prec.task,
        live: prec.is_live(),
        name,
    }
}
